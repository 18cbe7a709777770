/* Filling, copying, pinning and sharing memory. */
#ifndef TARN_MEMORY_H
#define TARN_MEMORY_H

#include <tarn/event.h>

TARN_BEGIN_DECLS

typedef enum tarn_copy_direction {
    TARN_COPY_DETECT = 0,
    TARN_COPY_HOST_TO_HOST, /* "host" is ordinary or pinned memory */
    TARN_COPY_HOST_TO_DEVICE,
    TARN_COPY_DEVICE_TO_HOST,
    TARN_COPY_DEVICE_TO_DEVICE
} tarn_copy_direction;

/* memset in the stream's order. For ordinary host memory it waits for the stream. */
TARN_API tarn_status tarn_context_memset(tarn_context *context, void *ptr, int value, size_t bytes);

/*
 * memcpy in the stream's order; the ranges may not overlap. A direction must be true, and with one
 * GPU saves looking the pointers up. Host to host is a plain memcpy if the stream is idle. A
 * context on the host refuses a GPU's memory.
 */
TARN_API tarn_status tarn_context_copy(tarn_context *context, void *to, const void *from,
                                       size_t bytes, tarn_copy_direction direction);

/* A copy on a stream from the device's pool, after the events. The caller owns `done`. */
TARN_API tarn_status tarn_copy_async(int device, void *to, const void *from, size_t bytes,
                                     size_t after_count, tarn_event *const *after,
                                     tarn_event **done);

/*
 * Declares that the live block around `ptr` is used on `stream` too; `device` says whose default
 * streams are meant. After the block's free, by whichever call, its memory is not reused before
 * the work that is queued on that stream by then:
 *  - if the stream is a context's, or is attached at the free, the freeing stream waits for it;
 *  - otherwise it may be gone. `pool` and `vmm` then keep the block until the stream is next seen,
 *    and nothing waits. Other stacks, and all on HIP, wait on the host for the stream's device.
 * If the stream is being captured, the free takes effect when that graph is destroyed.
 */
TARN_API tarn_status tarn_stream_use_block(int device, tarn_stream stream, const void *ptr);
TARN_API tarn_status tarn_context_use_block(tarn_context *context, const void *ptr);

/*
 * The same for every stream of the device, destroyed ones too: for a caller who cannot name them.
 * `pool` and `vmm` keep the freed block until tarn next waits for the whole device: at a trim, when
 * they cannot grow, and in a free once 64 such blocks or 256 MiB have gathered. Other stacks, and
 * all on HIP, wait in each free. These waits leave graph captures valid.
 */
TARN_API tarn_status tarn_device_use_block(int device, const void *ptr);

/*
 * Page-locks the application's own memory, for all GPUs. Calls for the same range are counted:
 * unpin once for each, and before the memory is freed. Ranges may overlap, and are then locked as
 * one; a call that changes what is locked that way waits for all devices. Meanwhile other threads
 * may copy and fill that memory through tarn, but may not pass it to CUDA's own calls or to a
 * kernel. On the host these only count.
 */
TARN_API tarn_status tarn_host_pin(int device, void *ptr, size_t bytes);
TARN_API tarn_status tarn_host_unpin(int device, void *ptr, size_t bytes);

#ifdef TARN_PER_THREAD_DEFAULT_STREAM
TARN_PER_THREAD_FORM(tarn_stream_use_block, (int device, tarn_stream stream, const void *ptr),
                     (device, stream, ptr))
#define tarn_stream_use_block tarn_stream_use_block_per_thread
#endif

TARN_END_DECLS

#endif
