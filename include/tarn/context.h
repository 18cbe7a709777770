/* Device contexts: a stream of tarn's own, and memory in its order. */
#ifndef TARN_CONTEXT_H
#define TARN_CONTEXT_H

#include <tarn/resource.h>

TARN_BEGIN_DECLS

/*
 * Reference counted. Threads may share one, but a context for each thread is faster. Its stream
 * type, its timer and its energy meter are for one thread at a time.
 */
typedef struct tarn_context tarn_context;

/* With a barrier, every call that queues work returns only when the stream has finished. */
typedef enum tarn_stream_type {
    TARN_STREAM_NON_BLOCKING = 0, /* its own: from the device's stream pool, or wrapped */
    TARN_STREAM_DEFAULT,          /* the device's legacy default stream */
    TARN_STREAM_NON_BLOCKING_WITH_BARRIER,
    TARN_STREAM_DEFAULT_WITH_BARRIER
} tarn_stream_type;

typedef struct tarn_context_options {
    size_t struct_size;
    tarn_stream_type stream_type;
    int priority;       /* of its own stream. Lower is more urgent; clamped to the device's range */
    int cublas_atomics; /* not 0: cuBLAS may use atomics, so results may differ between runs */
} tarn_context_options;
#define TARN_CONTEXT_OPTIONS_INIT TARN_SIZED_INIT(tarn_context_options)

typedef struct tarn_context_info {
    size_t struct_size;
    int device;
    tarn_stream_type stream_type;
    int priority; /* after clamping */
} tarn_context_info;
#define TARN_CONTEXT_INFO_INIT TARN_SIZED_INIT(tarn_context_info)

typedef struct tarn_alloc_options {
    size_t struct_size;
    size_t alignment;        /* 0: 256 */
    tarn_memory_kind memory; /* TARN_MEMORY_DEVICE or _PINNED: which registry slot serves it */
    int zero;                /* not 0: fill with zeros; at once if the CPU can touch it */
} tarn_alloc_options;
#define TARN_ALLOC_OPTIONS_INIT TARN_SIZED_INIT(tarn_alloc_options)

/*
 * Makes a context. Its own stream comes from the device's stream pool, which hands out only
 * streams whose earlier work has finished. `options` may be NULL.
 */
TARN_API tarn_status tarn_context_create(int device, const tarn_context_options *options,
                                         tarn_context **out);

/*
 * Makes a context whose own stream is the application's. That must outlive the context, and
 * tarn never destroys it. It keeps the priority that it has.
 */
TARN_API tarn_status tarn_context_wrap(int device, tarn_stream stream,
                                       const tarn_context_options *options, tarn_context **out);

/*
 * Both accept NULL. The last unref does not wait, except during a capture on HIP: queued work
 * finishes and blocks stay valid.
 */
TARN_API tarn_context *tarn_context_ref(tarn_context *context);
TARN_API void tarn_context_unref(tarn_context *context);

/*
 * The context's stream, for your own launches and copies, until the context is gone or changes
 * type. Do not destroy it. It may be captured into a graph at any time, unless you attach it
 * (tarn_stream_attach). Another context gets it only once it is detached again.
 */
TARN_API tarn_stream tarn_context_stream(tarn_context *context);

TARN_API tarn_status tarn_context_get_info(tarn_context *context, tarn_context_info *info);

/*
 * Later work is ordered after earlier work, and the library handles move to the new stream. No
 * other thread may be using the context.
 */
TARN_API tarn_status tarn_context_set_stream_type(tarn_context *context, tarn_stream_type type);

/* tarn_resource_alloc on the context's stream, from a resource in its device's registry. */
TARN_API tarn_status tarn_context_alloc(tarn_context *context, size_t bytes,
                                        const tarn_alloc_options *options, void **out);

/* tarn_free on the context's stream. The block may come from any context or resource. */
TARN_API tarn_status tarn_context_free(tarn_context *context, void *ptr);

/*
 * As realloc, in the stream's order: `*ptr` may move, and a failure leaves it as it was. The
 * block stays in its resource, so `memory` counts only if `*ptr` is NULL. `zero` clears the bytes
 * that are added. Zero bytes frees the block and gives NULL. A large block of a bare `vmm` grows
 * with no copy, if this context allocated it.
 */
TARN_API tarn_status tarn_context_resize(tarn_context *context, void **ptr, size_t bytes,
                                         const tarn_alloc_options *options);

/* Waits for the work queued on the context's stream, or asks whether there is none. */
TARN_API tarn_status tarn_context_synchronize(tarn_context *context);
TARN_API tarn_status tarn_context_query(tarn_context *context, int *idle);

/*
 * Orders the later work of `context` after the work that `other` has now. They may be on any two
 * devices. Only a context on the host waits during the call.
 */
TARN_API tarn_status tarn_context_wait_for(tarn_context *context, tarn_context *other);

/*
 * Makes `count` contexts, each on a stream of its own and ordered after the parent's work so far.
 * They inherit its options.
 */
TARN_API tarn_status tarn_context_fork(tarn_context *parent, size_t count, tarn_context **children);

typedef enum tarn_join_mode {
    TARN_JOIN_RELEASE = 0, /* drop a reference to each child, and set its entry to NULL */
    TARN_JOIN_KEEP,
    TARN_JOIN_SYNC /* keep them, and order each after all the others too */
} tarn_join_mode;

/* Orders the parent after the children's work so far. They must be on the parent's device. */
TARN_API tarn_status tarn_context_join(tarn_context *parent, size_t count, tarn_context **children,
                                       tarn_join_mode mode);

/*
 * Once a device's pool has this many streams of a priority, it reclaims idle ones before it makes
 * more. Until it is set, it is TARN_STREAM_POOL_THRESHOLD from the environment, or 16.
 */
TARN_API tarn_status tarn_device_set_stream_threshold(int device, size_t threshold);
TARN_API tarn_status tarn_device_get_stream_threshold(int device, size_t *threshold);

#ifdef TARN_PER_THREAD_DEFAULT_STREAM
TARN_PER_THREAD_FORM(tarn_context_wrap,
                     (int device, tarn_stream stream, const tarn_context_options *options,
                      tarn_context **out),
                     (device, stream, options, out))
#define tarn_context_wrap tarn_context_wrap_per_thread
static inline tarn_stream tarn_context_stream_per_thread(tarn_context *context)
{
    tarn_stream stream = tarn_context_stream(context);

    return stream || !context ? stream : (tarn_stream)1; /* cudaStreamLegacy */
}
#define tarn_context_stream tarn_context_stream_per_thread
#endif

TARN_END_DECLS

#endif
