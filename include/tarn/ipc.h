/* Sharing a block of GPU memory with another process of the same machine. */
#ifndef TARN_IPC_H
#define TARN_IPC_H

#include <stdint.h>
#include <tarn/resource.h>

TARN_BEGIN_DECLS

/* 128 bytes for good, with no pointer inside: send it by any means. */
typedef struct tarn_ipc_handle {
    uint64_t format;
    uint64_t offset;          /* of the exported pointer in what is shared */
    uint64_t bytes;           /* from there to the end of the block */
    unsigned char driver[64]; /* with legacy IPC, a cudaIpcMemHandle_t */
    uint64_t reserved[5];
} tarn_ipc_handle;

/*
 * `ptr` is any address within a live block. TARN_ERR_UNSUPPORTED unless its stack supports legacy
 * IPC (see tarn_resource_info), or ends in `vmm` on a GPU that can export pages. Nothing is ordered
 * or counted between processes: finish the work on the block before the other one reads, and free
 * it only after that one has closed it.
 *
 * The other process can reach the block's neighbours: a pool's whole segment, and whatever else
 * lies in its first and last page. To share nothing more, take a multiple of 2 MiB from `cuda`.
 *
 * A handle of `vmm` holds a secret, and opens until its block is freed or this process ends. The
 * first one starts a thread that answers on a Unix socket; TARN_ERR_IO if the system refuses that.
 */
TARN_API tarn_status tarn_ipc_export(const void *ptr, tarn_ipc_handle *handle);

/*
 * In another process: gives the exported pointer, for use on `device`, which is the exporter's GPU
 * or a peer of it. The memory belongs to no resource, so close it, once for each open.
 *
 * For a handle of `vmm`: TARN_ERR_INVALID if its block or its process is gone, or is in another
 * network namespace; TARN_ERR_IO if that process gives no answer for 30 seconds.
 */
TARN_API tarn_status tarn_ipc_open(int device, const tarn_ipc_handle *handle, void **out);

/* Waits for the work on its device first. NULL is fine; TARN_ERR_INVALID if it is not open. */
TARN_API tarn_status tarn_ipc_close(void *ptr);

TARN_END_DECLS

#endif
