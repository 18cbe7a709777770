/*
 * Events that outlive their stream.
 *
 * One of HIP's own keeps a pointer to the stream that it was recorded on. To ask about it reads
 * freed memory once that stream is destroyed, and invalidates a capture that the stream has begun
 * since. A wait for it does nothing while the stream is being destroyed. So an event is a counter
 * here. HIP's serve only in a capture, and for a context's timer, which keeps its stream alive.
 */
#include "lib/backend/driver/driver.h"
#include "lib/backend/hip/counters.h"

#include <stdlib.h>

struct event {
    struct counter *counter; /* NULL in a timed one */
    tn_event native;         /* otherwise made when it is first needed, and never asked */
    bool is_captured;
};

/* Before 6.3 a stream keeps its finished commands on the host until one of HIP's events comes. */
static bool needs_native_records(const struct device *device)
{
    return device->driver_version < 6030;
}

static tarn_status create(struct device *device, bool is_timed, tn_event *out)
{
    struct event *event = calloc(1, sizeof *event);
    tarn_status status;

    if (!event)
        return tn_fail_metadata();
    status = is_timed ? tn_hip_native_timed_event_create(device, &event->native)
                      : tn_counter_take(device, &event->counter);
    if (status == TARN_OK && !is_timed && needs_native_records(device))
        status = tn_hip_native_event_create(device, &event->native);
    if (status == TARN_OK)
        *out = event;
    else
        tn_hip_event_destroy(device, event);
    return status;
}

tarn_status tn_hip_event_create(struct device *device, tn_event *out)
{
    return create(device, false, out);
}

tarn_status tn_hip_timed_event_create(struct device *device, tn_event *out)
{
    return create(device, true, out);
}

void tn_hip_event_destroy(struct device *device, tn_event handle)
{
    struct event *event = handle;

    if (event->counter)
        tn_counter_give(device, event->counter);
    if (event->native)
        tn_hip_native_event_destroy(device, event->native);
    free(event);
}

/* Refuses the legacy stream while a blocking one is being captured. */
static tarn_status ask_if_captured(struct device *device, tarn_stream stream, bool *out)
{
    tarn_status status = tn_hip_streams.inspect(device, stream, NULL);

    *out = status == TARN_ERR_UNSUPPORTED && !tn_stream_is_legacy(stream);
    return *out ? TARN_OK : status;
}

tarn_status tn_hip_event_record(struct device *device, tn_event handle, tarn_stream stream)
{
    struct event *event = handle;

    if (!event->counter)
        return tn_hip_native_event_record(device, event->native, stream);
    TN_TRY(ask_if_captured(device, stream, &event->is_captured));
    if (event->is_captured && !event->native)
        TN_TRY(tn_hip_native_event_create(device, &event->native));
    if (event->is_captured || needs_native_records(device))
        TN_TRY(tn_hip_native_event_record(device, event->native, stream));
    return event->is_captured ? TARN_OK : tn_counter_write(device, &event->counter, stream);
}

/* Once the capture has ended, HIP would say that such an event is done. */
static tarn_status refuse_captured(const struct event *event)
{
    return event->is_captured
               ? tarn_fail(TARN_ERR_UNSUPPORTED, "the event was recorded during a graph capture")
               : TARN_OK;
}

tarn_status tn_hip_event_query(struct device *device, tn_event handle, bool *done)
{
    const struct event *event = handle;

    TN_TRY(refuse_captured(event));
    return event->counter ? tn_counter_query(device, event->counter, done)
                          : tn_hip_native_event_query(device, event->native, done);
}

tarn_status tn_hip_event_synchronize(struct device *device, tn_event handle)
{
    const struct event *event = handle;

    TN_TRY(refuse_captured(event));
    return event->counter ? tn_counter_await(device, event->counter)
                          : tn_hip_native_event_synchronize(device, event->native);
}

/* Most versions would run the wait at once, and leave it out of the graph. */
tarn_status tn_hip_wait(struct device *device, tarn_stream stream, tn_event handle)
{
    const struct event *event = handle;
    bool is_captured;

    if (!event->counter || event->is_captured)
        return tn_hip_native_wait(device, stream, event->native);
    TN_TRY(ask_if_captured(device, stream, &is_captured));
    if (is_captured)
        return tarn_fail(TARN_ERR_UNSUPPORTED,
                         "stream %p is being captured into a graph, and cannot wait for an event "
                         "from outside it",
                         (void *)stream);
    return tn_counter_order(device, event->counter, stream);
}

tarn_status tn_hip_elapsed(struct device *device, tn_event from, tn_event to, double *seconds)
{
    return tn_hip_native_elapsed(device, ((struct event *)from)->native,
                                 ((struct event *)to)->native, seconds);
}
