/*
 * CUDA contexts other than a GPU's primary one. Each is a device: its number works wherever a
 * device's does, and it has its own registry slots, stream pool and library handles. Numbers are
 * never used twice, and 128 may be open at a time.
 */
#ifndef TARN_CUDA_CONTEXT_H
#define TARN_CUDA_CONTEXT_H

#include <tarn/device.h>

TARN_BEGIN_DECLS

/* CUcontext passes without a cast. */
typedef struct CUctx_st *tarn_cuda_context;

typedef enum tarn_cache_preference {
    TARN_CACHE_PREFER_NONE = 0,
    TARN_CACHE_PREFER_SHARED,
    TARN_CACHE_PREFER_L1,
    TARN_CACHE_PREFER_EQUAL
} tarn_cache_preference;

/* The values are CUDA's, and any other CU_CTX_* flag may be given too. */
#define TARN_SCHEDULE_SPIN 1U
#define TARN_SCHEDULE_YIELD 2U
#define TARN_SCHEDULE_BLOCKING 4U

typedef struct tarn_private_options {
    size_t struct_size;
    unsigned flags;
    tarn_cache_preference cache;
} tarn_private_options;
#define TARN_PRIVATE_OPTIONS_INIT TARN_SIZED_INIT(tarn_private_options)

/* Creates a CUDA context on the GPU, without making it current. `options` may be NULL. */
TARN_API tarn_status tarn_device_create_private(int gpu, const tarn_private_options *options,
                                                int *device);

/*
 * Makes a device of the application's context; with NULL, of the current one. Close the device
 * before destroying the context. A primary context, or one that is a device already, is refused.
 */
TARN_API tarn_status tarn_device_adopt(tarn_cuda_context context, int *device);

/*
 * Waits for the device, frees all its blocks and whatever else tarn made in it, and destroys the
 * CUDA context unless that was adopted. Refused while the device is pushed.
 *
 * From then on, and meanwhile on other threads, its contexts, events, modules, resources, pins and
 * blocks may be released in any order, which does nothing, as does closing it again. Other calls
 * give TARN_ERR_NO_DEVICE.
 * If a newer block gets the address of one that is not released yet, tarn_free frees it at the last
 * of the two calls.
 */
TARN_API tarn_status tarn_device_close(int device);

/* Of any GPU or private device; tarn keeps the ownership that it had. */
TARN_API tarn_status tarn_device_get_cuda_context(int device, tarn_cuda_context *out);

/*
 * Makes any GPU or private device the thread's current one, until the pop, which must name the
 * device that is current. The host can be pushed only where there is no GPU.
 */
TARN_API tarn_status tarn_device_push(int device);
TARN_API tarn_status tarn_device_pop(int device);

TARN_END_DECLS

#endif
