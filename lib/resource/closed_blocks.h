/*
 * Blocks that went with their device, which was closed or reset, and that the application has yet
 * to free. Only their addresses are kept, so that such a free is no error and harms no newer block.
 */
#ifndef TN_CLOSED_BLOCKS_H
#define TN_CLOSED_BLOCKS_H

#include "lib/resource/resource.h"

/* Frees all that the application holds of the resource, and notes the addresses. */
void tn_closed_blocks_free(tarn_resource *resource);
/* Only notes them, for a resource that is about to be disabled. */
void tn_closed_blocks_note(tarn_resource *resource);
/* After a CUDA context has gone: keeps the driver from reusing those that it has let go of. */
void tn_closed_blocks_occupy(void);
/* Frees one at this address, and a newer block that waited for that. False if there is none. */
bool tn_closed_block_release(const void *ptr);

/*
 * A closed device's block whose address could not be occupied is ambiguous: a newer block may start
 * there too, and tarn_free does not say which it means. So the newer one goes with the last free.
 */
extern atomic_size_t tn_ambiguous_blocks;
/* For tarn_free, while there are any. TN_NOT_HELD if `ptr` is not the address of one. */
TN_COLD tarn_status tn_ambiguous_free(void *ptr);

#endif
