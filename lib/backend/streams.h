/* The part of the backend table for streams, events and captures. */
#ifndef TN_BACKEND_STREAMS_H
#define TN_BACKEND_STREAMS_H

#include "lib/backend/device.h"

/* The two handles besides NULL that stand for a default stream, with either vendor. */
#define TN_STREAM_LEGACY ((uintptr_t)1)
#define TN_STREAM_PER_THREAD ((uintptr_t)2)

TN_HOT bool tn_stream_is_legacy(tarn_stream stream)
{
    return (uintptr_t)stream <= TN_STREAM_LEGACY;
}

/* From `identify`. Neither is an id. */
#define TN_STREAM_IS_USABLE UINT64_C(1)
#define TN_STREAM_IS_UNUSABLE UINT64_MAX

/* From `capture_of`: a capture that has been invalidated, and will yield no graph. */
#define TN_CAPTURE_DOOMED UINT64_MAX

typedef void *tn_event; /* the backend's own */

/* How far a stream had come in a capture. Starts as zeros; the owner frees `nodes`. */
struct capture_position {
    uint64_t capture;
    void **nodes;
    size_t count;
};

/* What streams that run behind the caller need. */
struct backend_streams {
    /*
     * Fails with TARN_ERR_UNSUPPORTED if the stream is being captured. Otherwise gives, unless
     * `id` is NULL, a number above 1. Another stream gets the same one only if it has the same
     * handle and device, and all of this one's work has finished.
     */
    tarn_status (*inspect)(struct device *, tarn_stream, uint64_t *id);
    /*
     * For the fast path, on a stream that `inspect` has seen: the stream's id with `is_raw`, else
     * TN_STREAM_IS_USABLE. TN_STREAM_IS_UNUSABLE if it is being captured, or the device was reset.
     */
    uint64_t (*identify)(struct device *, tarn_stream, bool is_raw);
    /* Whether the context that tarn has used has been destroyed. Never fails, and sets no message.
     */
    bool (*was_reset)(const struct device *);
    /*
     * A default stream's handle means another stream while a context is current that is on this GPU
     * and is no device of tarn's, such as a green one. Then this orders that stream after the
     * device's own, or with `is_free` before it. Otherwise it does nothing.
     */
    tarn_status (*bridge)(struct device *, tarn_stream, bool is_free);
    /* The device that the stream belongs to; the one given, if its capture was invalidated. */
    tarn_status (*home)(struct device *, tarn_stream, struct device **out);
    tarn_status (*create)(struct device *, tarn_stream *out);
    tarn_status (*clamp_priority)(struct device *, int *priority);
    tarn_status (*create_with_priority)(struct device *, int priority, tarn_stream *out);
    /* It does not wait for the stream's work. Where that means keeping it, `trim` tries again. */
    void (*destroy)(struct device *, tarn_stream);
    void (*trim)(struct device *); /* or NULL */
    tarn_status (*query)(struct device *, tarn_stream, bool *idle);
    tarn_status (*synchronize)(struct device *, tarn_stream);
    tarn_status (*wait)(struct device *, tarn_stream, tn_event);

    /* The number of the capture that the stream is in; 0 if none. */
    tarn_status (*capture_of)(struct device *, tarn_stream, uint64_t *capture);
    /*
     * Whether the graph orders the captured stream's next work after `position`, as far as can be
     * found out. Either way, that becomes the stream's present one.
     */
    bool (*capture_follows)(struct device *, tarn_stream, struct capture_position *position);
    /* Has `gone` called, on a thread of the driver's, once that capture's graph can run no more. */
    tarn_status (*watch_graph)(struct device *, tarn_stream, void (*gone)(void *), void *data);
    /* Waits for all the device's work, that of destroyed streams too. See cuda/drain.c. */
    tarn_status (*drain)(struct device *);
    /* Of a stream that another thread is destroying, it waits only for the recorded events. */
    bool drain_misses_dying_streams;

    tarn_status (*event_create)(struct device *, tn_event *out);
    void (*event_destroy)(struct device *, tn_event);
    tarn_status (*event_record)(struct device *, tn_event, tarn_stream);
    tarn_status (*event_query)(struct device *, tn_event, bool *done);
    tarn_status (*event_synchronize)(struct device *, tn_event);
    /* An event that notes the time too, and the time between two that are done. */
    tarn_status (*timed_event_create)(struct device *, tn_event *out);
    tarn_status (*elapsed)(struct device *, tn_event from, tn_event to, double *seconds);
};

#endif
