/* Streams. */
#include "lib/backend/driver/driver.h"

tarn_status TN_OWN(refuse_capture)(tarn_stream stream)
{
    gpu_capture_status capture = GPU_CAPTURE_NONE;
    gpu_result result = TN_RESULT(StreamIsCapturing, tn_native(stream), &capture);

    if (result == GPU_CAPTURE_IMPLICIT)
        return tarn_fail(TARN_ERR_UNSUPPORTED, "the legacy default stream cannot be used while a "
                                               "blocking stream is being captured into a graph");
    TN_TRY(tn_check(result, TN_CALL_NAME(StreamIsCapturing)));
    if (capture != GPU_CAPTURE_NONE)
        return tarn_fail(TARN_ERR_UNSUPPORTED,
                         "stream %p is being captured into a graph, during which only `pool`, "
                         "`vmm` and `async` can allocate and free on it",
                         (void *)stream);
    return TARN_OK;
}

/* The top bit keeps these apart from the driver's ids. */
static uint64_t per_thread_id(void)
{
    static _Atomic uint64_t next = UINT64_C(1) << 63;
    static _Thread_local uint64_t id;

    if (id == 0)
        id = atomic_fetch_add(&next, 1);
    return id;
}

static tarn_status stream_inspect(struct device *device, tarn_stream stream, uint64_t *id)
{
    struct frame frame = {0};
    tarn_status status;

    /* The handle of a host context is odd. The driver would follow it and crash. */
    if (TN_UNLIKELY(!tn_stream_is_default(stream) && (uintptr_t)stream % 2 != 0))
        return tarn_fail(TARN_ERR_INVALID, "%p is not a " GPU_VENDOR " stream, so %s cannot use it",
                         (void *)stream, device->label);
    /* A stream of its own says which context is meant, so none has to be current. */
    if (TN_UNLIKELY(tn_stream_is_default(stream) || device->is_guarded ||
                    !atomic_load_explicit(&device->native, memory_order_relaxed)))
        TN_TRY(tn_enter(device, TN_PLAIN, &frame));
    status =
        TN_OWN(refuse_capture)(stream); /* first: asking for the id would invalidate a capture */
    if (status == TARN_OK && id && (uintptr_t)stream == TN_STREAM_PER_THREAD)
        *id = per_thread_id();
    else if (status == TARN_OK && id)
        status = TN_OWN(stream_id)(stream, id);
    return tn_leave(&frame, status);
}

static tarn_status stream_create(struct device *device, tarn_stream *out)
{
    TN_RETURN_CALL(device, TN_RELAXED, StreamCreate, out, GPU_NON_BLOCKING);
}

static tarn_status clamp_priority(struct device *device, int *priority)
{
    struct frame frame;
    int least = 0;
    int greatest = 0; /* the most urgent, and so the lowest number */

    TN_TRY(tn_enter(device, TN_PLAIN, &frame));
    TN_TRY(tn_leave(&frame, TN_CALL(CtxGetStreamPriorityRange, &least, &greatest)));
    *priority = *priority > least ? least : *priority < greatest ? greatest : *priority;
    return TARN_OK;
}

static tarn_status create_with_priority(struct device *device, int priority, tarn_stream *out)
{
    TN_RETURN_CALL(device, TN_RELAXED, StreamCreateWithPriority, out, GPU_NON_BLOCKING, priority);
}

static tarn_status stream_query(struct device *device, tarn_stream stream, bool *idle)
{
    struct frame frame;

    TN_TRY(tn_enter(device, TN_RELAXED, &frame));
    return tn_leave(&frame, tn_answer(TN_RESULT(StreamQuery, tn_native(stream)),
                                      TN_CALL_NAME(StreamQuery), idle));
}

static tarn_status stream_synchronize(struct device *device, tarn_stream stream)
{
    TN_RETURN_CALL(device, TN_RELAXED, StreamSynchronize, tn_native(stream));
}

/* HIP's own events will do only in some cases: see hip/events.c. */
#define EVENTS(name) TN_EITHER(tn_cuda_native_##name, tn_hip_##name)

const struct backend_streams TN_OWN(streams) = {
    .capture_of = TN_OWN(capture_of),
    .capture_follows = TN_OWN(capture_follows),
    .watch_graph = TN_OWN(watch_graph),
    .drain = TN_OWN(drain),
    .drain_misses_dying_streams = TN_EITHER(false, true),
    .inspect = stream_inspect,
    .identify = TN_OWN(identify),
    .was_reset = TN_OWN(was_reset),
    .bridge = TN_OWN(bridge),
    .home = TN_OWN(stream_home),
    .create = stream_create,
    .clamp_priority = clamp_priority,
    .create_with_priority = create_with_priority,
    .destroy = TN_OWN(destroy_stream),
    .trim = TN_EITHER(NULL, tn_hip_trim),
    .query = stream_query,
    .synchronize = stream_synchronize,
    .wait = EVENTS(wait),
    .event_create = EVENTS(event_create),
    .event_destroy = EVENTS(event_destroy),
    .event_record = EVENTS(event_record),
    .event_query = EVENTS(event_query),
    .event_synchronize = EVENTS(event_synchronize),
    .timed_event_create = EVENTS(timed_event_create),
    .elapsed = EVENTS(elapsed),
};
