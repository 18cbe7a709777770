/* The inside of a context, and what the files of this folder share. */
#ifndef TN_CONTEXT_H
#define TN_CONTEXT_H

#include "lib/context/device_cache.h"
#include "lib/device/device.h"

#include <tarn/event.h>
#include <time.h>

/* No lane has this key, so the fast path declines without a test of its own. */
#define TN_NO_FAST_PATH UINTPTR_MAX

struct tarn_context {
    struct lane *lane; /* of the stream in use: one of the three below */
    uintptr_t key;     /* the lane's; TN_NO_FAST_PATH with a barrier */
    tarn_stream stream;
    struct device *device;
    struct device_cache *cache;
    tarn_context_options options;

    /* Each is taken when it is first needed, and kept to the end. */
    TN_CACHE_ALIGNED struct pooled_stream *pooled;
    struct lane *wrapped;
    struct lane *legacy;

    void *memory;    /* to free */
    unsigned resets; /* of the device, at the context's creation */
    atomic_size_t refs;
    _Atomic(struct handle *) handles[TN_LIBRARIES];

    tarn_event *timer_start; /* while the timer runs */
    bool is_metering;
    uint64_t start_millijoules;
};

struct tarn_event {
    struct owned_handle owned;
    tn_event native; /* NULL where work is done at once */
    enum spare_kind kind;
    bool is_captured;
    struct timespec recorded; /* of a timed event with no native one */
    struct readings behind;   /* the frees that the event stands behind */
    atomic_size_t refs;
};

static inline bool tn_context_has_barrier(const tarn_context *context)
{
    return context->key == TN_NO_FAST_PATH;
}

/* Fails if its stream has gone with the device, which was closed or reset. */
static inline tarn_status tn_context_check(const tarn_context *context)
{
    return tn_device_check_since(context->device, context->resets, "context");
}

static inline bool tn_context_is_gone(const tarn_context *context)
{
    return tn_device_is_closed(context->device) ||
           context->resets != atomic_load(&context->device->resets);
}

/* Around a call that queues work. The first refuses what would make the second fail too late. */
static inline tarn_status tn_context_begin(const tarn_context *context)
{
    TN_TRY(tn_context_check(context));
    return tn_context_has_barrier(context) ? tn_stream_check(context->device, context->stream)
                                           : TARN_OK;
}

static inline tarn_status tn_context_end(const tarn_context *context)
{
    return tn_context_has_barrier(context) ? tn_lane_synchronize(context->lane) : TARN_OK;
}

/* context.c */

/* The options have been checked. `wrapped` is NULL for a stream from the pool. */
tarn_status tn_context_open(struct device *device, const tarn_context_options *options,
                            tarn_stream wrapped, tarn_context **out);

/* alloc.c */

tarn_status tn_alloc_options_read(const tarn_alloc_options *options, tarn_alloc_options *given);
/* A free with no barrier. */
tarn_status tn_context_give_back(const tarn_context *context, void *ptr);
/* Undoes an allocation after a failure, and keeps that failure's message. */
tarn_status tn_context_undo_alloc(const tarn_context *context, void **ptr, tarn_status status);
/*
 * Zeroes the end of a new block. One that the CPU can touch is the caller's at once, so all that
 * fills it must have finished.
 */
tarn_status tn_context_finish_block(const tarn_context *context, tarn_memory_kind memory, void *end,
                                    size_t zeros);

/* event.c: none of these has a barrier */

tarn_status tn_context_record(const tarn_context *context, enum spare_kind kind, tarn_event **out);
tarn_status tn_context_wait(const tarn_context *context, size_t count, tarn_event *const *events);
/* TARN_ERR_UNSUPPORTED if one was recorded during a capture. */
tarn_status tn_events_refuse_captured(size_t count, tarn_event *const *events);
/* Ends a call that gives an event, unless `done` is NULL. This one has the barrier. */
tarn_status tn_context_end_with_event(const tarn_context *context, enum spare_kind kind,
                                      tarn_event **done);

/* copy.c: with no barrier */

tarn_status tn_context_fill(const tarn_context *context, void *ptr, int value, size_t bytes);
tarn_status tn_context_copy(const tarn_context *context, void *to, const void *from, size_t bytes,
                            bool on_host);

/* handles.c */

/* Moves the context's handles to its present stream, which is ordered after the last. */
tarn_status tn_handles_rebind(tarn_context *context);
void tn_handles_return(tarn_context *context);

/* pin.c */

struct pins_hold {
    uintptr_t starts[2];
    size_t bytes;
    struct pins_hold *next;
};

/*
 * Returns how many of the bytes, at least one, cross no locked region's edge at either address.
 * Those stay as they are, locked or not, until the release. Call only the backend in between.
 */
size_t tn_pins_hold(struct pins_hold *hold, const void *to, const void *from, size_t bytes);
void tn_pins_release(const struct pins_hold *hold);
void tn_pins_forget(struct device *device);

#endif
