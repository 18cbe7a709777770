/* CUDA streams and events. */
#include "lib/backend/cuda/driver.h"

/* What the driver's stream 0 is called. */
#define FIRST_ID (TN_STREAM_IS_USABLE + 1)

static bool is_default(tarn_stream stream)
{
    return (uintptr_t)stream <= TN_STREAM_PER_THREAD;
}

static tarn_status refuse_capture(tarn_stream stream)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = tn_cu.StreamIsCapturing(stream, &capture);

    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        return tarn_fail(TARN_ERR_UNSUPPORTED, "the legacy default stream cannot be used while a "
                                               "blocking stream is being captured into a graph");
    TN_TRY(tn_cuda_check(result, "cuStreamIsCapturing"));
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE)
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
    struct cuda_frame frame = {0};
    unsigned long long driver_id = 0;
    tarn_status status;

    /* The handle of a host context is odd. The driver would follow it and crash. */
    if (TN_UNLIKELY(!is_default(stream) && (uintptr_t)stream % 2 != 0))
        return tarn_fail(TARN_ERR_INVALID, "%p is not a CUDA stream, so %s cannot use it",
                         (void *)stream, device->label);
    /* A stream of its own says which context is meant, so none has to be current. */
    if (TN_UNLIKELY(is_default(stream) || device->is_guarded ||
                    !atomic_load_explicit(&device->native, memory_order_relaxed)))
        TN_TRY(tn_cuda_enter(device, TN_CUDA_PLAIN, &frame));
    status = refuse_capture(stream); /* first: asking for the id would invalidate a capture */
    if (status == TARN_OK && id) {
        if ((uintptr_t)stream == TN_STREAM_PER_THREAD) {
            *id = per_thread_id();
        } else {
            status = TN_CU(StreamGetId, stream, &driver_id);
            *id = driver_id + FIRST_ID;
        }
    }
    return tn_cuda_leave(&frame, status);
}

/* `out` stays as it is for a stream whose capture was invalidated, which will not say. */
static tarn_status context_of(struct device *device, tarn_stream stream, CUcontext *out)
{
    struct cuda_frame frame;
    void *green = NULL;
    CUresult result;

    TN_TRY(tn_cuda_enter(device, TN_CUDA_PLAIN, &frame));
    result = tn_cu.StreamGetPrimaryCtx ? tn_cu.StreamGetPrimaryCtx(stream, out, &green)
                                       : tn_cu.StreamGetCtx(stream, out);
    return tn_cuda_leave(&frame, result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                                     ? TARN_OK
                                     : tn_cuda_check(result, "cuStreamGetCtx"));
}

static tarn_status stream_home(struct device *device, tarn_stream stream, struct device **out)
{
    CUcontext context = NULL;
    CUcontext primary;

    *out = device;
    if (is_default(stream))
        return TARN_OK;
    TN_TRY(context_of(device, stream, &context));
    if (!context || context == atomic_load(&device->native))
        return TARN_OK;
    if ((*out = tn_cuda_private_device(context)) != NULL)
        return TARN_OK;
    TN_TRY(tn_cuda_gpu_of(context, out));
    TN_TRY(tn_cuda_context(*out, &primary));
    if (context != primary)
        return tarn_fail(TARN_ERR_UNSUPPORTED,
                         "stream %p belongs to a CUDA context other than the primary one of %s: "
                         "make that known with tarn_device_adopt",
                         (void *)stream, (*out)->label);
    return TARN_OK;
}

static tarn_status stream_create(struct device *device, tarn_stream *out)
{
    TN_CUDA_RETURN(device, TN_CUDA_RELAXED, StreamCreate, out, CU_STREAM_NON_BLOCKING);
}

static tarn_status clamp_priority(struct device *device, int *priority)
{
    struct cuda_frame frame;
    int least = 0;
    int greatest = 0; /* the most urgent, and so the lowest number */

    TN_TRY(tn_cuda_enter(device, TN_CUDA_PLAIN, &frame));
    TN_TRY(tn_cuda_leave(&frame, TN_CU(CtxGetStreamPriorityRange, &least, &greatest)));
    *priority = *priority > least ? least : *priority < greatest ? greatest : *priority;
    return TARN_OK;
}

static tarn_status create_with_priority(struct device *device, int priority, tarn_stream *out)
{
    TN_CUDA_RETURN(device, TN_CUDA_RELAXED, StreamCreateWithPriority, out, CU_STREAM_NON_BLOCKING,
                   priority);
}

static void stream_destroy(struct device *device, tarn_stream stream)
{
    TN_CUDA_DISPOSE(device, StreamDestroy, stream);
}

static tarn_status answer(CUresult result, const char *call, bool *ready)
{
    *ready = result == CUDA_SUCCESS;
    return result == CUDA_ERROR_NOT_READY ? TARN_OK : tn_cuda_check(result, call);
}

static tarn_status stream_query(struct device *device, tarn_stream stream, bool *idle)
{
    struct cuda_frame frame;

    TN_TRY(tn_cuda_enter(device, TN_CUDA_RELAXED, &frame));
    return tn_cuda_leave(&frame, answer(tn_cu.StreamQuery(stream), "cuStreamQuery", idle));
}

static tarn_status stream_synchronize(struct device *device, tarn_stream stream)
{
    TN_CUDA_RETURN(device, TN_CUDA_RELAXED, StreamSynchronize, stream);
}

static tarn_status stream_wait(struct device *device, tarn_stream stream, tn_event event)
{
    TN_CUDA_RETURN(device, TN_CUDA_PLAIN, StreamWaitEvent, stream, event, 0);
}

static tarn_status event_create(struct device *device, tn_event *out)
{
    TN_CUDA_RETURN(device, TN_CUDA_RELAXED, EventCreate, out, CU_EVENT_DISABLE_TIMING);
}

static void event_destroy(struct device *device, tn_event event)
{
    TN_CUDA_DISPOSE(device, EventDestroy, event);
}

static tarn_status event_record(struct device *device, tn_event event, tarn_stream stream)
{
    TN_CUDA_RETURN(device, TN_CUDA_PLAIN, EventRecord, event, stream);
}

static tarn_status event_query(struct device *device, tn_event event, bool *done)
{
    struct cuda_frame frame;

    TN_TRY(tn_cuda_enter(device, TN_CUDA_RELAXED, &frame));
    return tn_cuda_leave(&frame, answer(tn_cu.EventQuery(event), "cuEventQuery", done));
}

static tarn_status event_synchronize(struct device *device, tn_event event)
{
    TN_CUDA_RETURN(device, TN_CUDA_RELAXED, EventSynchronize, event);
}

static tarn_status timed_event_create(struct device *device, tn_event *out)
{
    TN_CUDA_RETURN(device, TN_CUDA_RELAXED, EventCreate, out, CU_EVENT_DEFAULT);
}

static tarn_status elapsed(struct device *device, tn_event from, tn_event to, double *seconds)
{
    struct cuda_frame frame;
    float milliseconds = 0;

    TN_TRY(tn_cuda_enter(device, TN_CUDA_RELAXED, &frame));
    TN_TRY(tn_cuda_leave(&frame, TN_CU(EventElapsedTime, &milliseconds, from, to)));
    *seconds = milliseconds / 1e3;
    return TARN_OK;
}

TN_HOT bool was_reset(const struct device *device)
{
    CUcontext context = atomic_load_explicit(&device->native, memory_order_acquire);
    unsigned long long id = 0;
    CUresult result;

    if (!context || device->is_guarded)
        return false;
    result = tn_cu.CtxGetId(context, &id);
    return result == CUDA_SUCCESS ? id != atomic_load(&device->native_id)
                                  : result == CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

TN_NOINLINE static uint64_t identify_in_context(struct device *device, tarn_stream stream,
                                                bool is_raw)
{
    uint64_t id = TN_STREAM_IS_USABLE;

    if (!tn_device_is_intact(device) ||
        stream_inspect(device, stream, is_raw ? &id : NULL) != TARN_OK)
        return TN_STREAM_IS_UNUSABLE;
    return id;
}

TN_HOT bool is_not_captured(tarn_stream stream)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;

    return tn_cu.StreamIsCapturing(stream, &capture) == CUDA_SUCCESS &&
           capture == CU_STREAM_CAPTURE_STATUS_NONE;
}

/* After a reset it has a new id anyway. */
TN_NOINLINE static uint64_t identify_raw(tarn_stream stream)
{
    unsigned long long id = 0;

    return is_not_captured(stream) && tn_cu.StreamGetId(stream, &id) == CUDA_SUCCESS
               ? id + FIRST_ID
               : TN_STREAM_IS_UNUSABLE;
}

static uint64_t identify(struct device *device, tarn_stream stream, bool is_raw)
{
    if (TN_UNLIKELY(device->is_guarded || (uintptr_t)stream == TN_STREAM_PER_THREAD))
        return identify_in_context(device, stream, is_raw);
    if (is_raw)
        return identify_raw(stream);
    /* `loss` is set before the context is replaced. */
    if (TN_UNLIKELY(was_reset(device) || atomic_load(&device->loss) != TN_NOTHING_LOST))
        return TN_STREAM_IS_UNUSABLE;
    return TN_LIKELY(tn_stream_is_legacy(stream) || is_not_captured(stream))
               ? TN_STREAM_IS_USABLE
               : TN_STREAM_IS_UNUSABLE;
}

/* An event is recorded only in the context that made it. Any context's stream may wait for it. */
static tarn_status order_across(struct device *device, tarn_stream stream, bool is_free)
{
    tn_event event = NULL;
    tarn_status status;

    TN_TRY(is_free ? TN_CU(EventCreate, &event, CU_EVENT_DISABLE_TIMING)
                   : event_create(device, &event));
    status = is_free ? TN_CU(EventRecord, event, stream) : event_record(device, event, stream);
    if (status == TARN_OK)
        status =
            is_free ? stream_wait(device, stream, event) : TN_CU(StreamWaitEvent, stream, event, 0);
    (void)tn_cu.EventDestroy(event);
    return status;
}

static tarn_status bridge(struct device *device, tarn_stream stream, bool is_free)
{
    CUcontext own;
    CUcontext theirs = NULL;
    CUdevice ordinal = 0;
    CUresult result;

    if (!is_default(stream) || tn_cuda_current_if_known())
        return TARN_OK;
    result = tn_cu.CtxGetDevice(&ordinal);
    /* A context that was destroyed has no work. */
    if (result == CUDA_ERROR_CONTEXT_IS_DESTROYED || result == CUDA_ERROR_INVALID_CONTEXT)
        return TARN_OK;
    TN_TRY(tn_cuda_check(result, "cuCtxGetDevice"));
    if (ordinal != device->ordinal)
        return TARN_OK;
    TN_TRY(tn_cuda_context(device, &own));
    TN_TRY(TN_CU(CtxGetCurrent, &theirs));
    if (!theirs || theirs == own)
        return TARN_OK;
    TN_TRY(refuse_capture(stream));
    return order_across(device, stream, is_free);
}

const struct backend_streams tn_cuda_streams = {
    .capture_of = tn_cuda_capture_of,
    .capture_follows = tn_cuda_capture_follows,
    .watch_graph = tn_cuda_watch_graph,
    .drain = tn_cuda_drain,
    .inspect = stream_inspect,
    .identify = identify,
    .was_reset = was_reset,
    .bridge = bridge,
    .home = stream_home,
    .create = stream_create,
    .clamp_priority = clamp_priority,
    .create_with_priority = create_with_priority,
    .destroy = stream_destroy,
    .query = stream_query,
    .synchronize = stream_synchronize,
    .wait = stream_wait,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_query = event_query,
    .event_synchronize = event_synchronize,
    .timed_event_create = timed_event_create,
    .elapsed = elapsed,
};
