/* Streams, the two kinds of default stream, and host functions. */
#include "tests/sim/sim.h"

static CUresult find_default(CUstream handle, struct sim_stream **out)
{
    static _Thread_local struct sim_stream *per_thread[SIM_MAX_DEVICES];
    CUcontext context = sim_current();

    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (context->is_reset)
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    if (handle == CU_STREAM_PER_THREAD && !per_thread[context->ordinal])
        per_thread[context->ordinal] = sim_stream_new(context, true);
    *out = handle == CU_STREAM_PER_THREAD ? per_thread[context->ordinal] : context->legacy;
    return CUDA_SUCCESS;
}

CUresult sim_stream_find(CUstream handle, struct sim_stream **out)
{
    if (!handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD)
        return find_default(handle, out);
    *out = sim_handle_object(SIM_STREAM, handle);
    return *out ? sim_context_check((*out)->context) : CUDA_ERROR_INVALID_HANDLE;
}

static size_t blocked_launches;

void sim_await_launches(const struct sim_stream *stream)
{
    const size_t *launches = stream ? &stream->launches : &blocked_launches;

    while (*launches > 0)
        sim_sleep();
}

void sim_launch(void *handle, void (*function)(void *), void *data)
{
    struct sim_stream *stream;

    sim_lock();
    if (sim_stream_use(handle, &stream) == CUDA_SUCCESS)
        sim_queue_kernel(stream, function, data);
    sim_unlock();
}

void sim_hide(void *handle)
{
    struct sim_stream *stream;

    sim_lock();
    if (sim_stream_find(handle, &stream) == CUDA_SUCCESS)
        stream->is_hidden = true;
    sim_unlock();
}

void sim_stall(void *handle, void *is_over)
{
    struct sim_stream *stream;

    sim_lock();
    if (sim_stream_use(handle, &stream) == CUDA_SUCCESS)
        sim_queue_stall(stream, is_over);
    sim_unlock();
}

void sim_block_in_launch(void *handle, void (*function)(void *), void *data)
{
    struct sim_stream *stream;

    sim_lock();
    if (sim_stream_use(handle, &stream) == CUDA_SUCCESS) {
        stream->launches++;
        blocked_launches++;
        sim_unlock();
        function(data);
        sim_lock();
        stream->launches--;
        blocked_launches--;
        sim_wake();
    }
    sim_unlock();
}

CUresult sim_stream_use(CUstream handle, struct sim_stream **out)
{
    struct sim_stream *legacy;

    SIM_TRY(sim_stream_find(handle, out));
    legacy = (*out)->context->legacy;
    /* A launch blocked on the legacy stream holds up non-blocking streams too. */
    sim_await_launches(legacy);
    sim_await_launches(*out);
    if ((*out)->blocking && !(*out)->capture)
        sim_queue_wait(*out, sim_stream_end(legacy));
    if (*out != legacy)
        return CUDA_SUCCESS;
    SIM_TRY(sim_capture_check_legacy(legacy->context));
    for (struct sim_stream *other = sim_active_streams; other; other = other->next_active)
        if (other->blocking && other->context == legacy->context)
            sim_queue_wait(legacy, sim_stream_end(other));
    return CUDA_SUCCESS;
}

static struct sim_stream *open_stream(CUstream *handle, unsigned flags)
{
    struct sim_stream *stream;

    sim_await_launches(NULL);
    stream = sim_stream_new(sim_current(), !(flags & CU_STREAM_NON_BLOCKING));
    *handle = sim_handle_open(SIM_STREAM, stream);
    return stream;
}

static CUresult StreamCreate(CUstream *handle, unsigned flags)
{
    SIM_ENTER(SIM_CONTEXT);
    open_stream(handle, flags);
    return CUDA_SUCCESS;
}

static CUresult StreamCreateWithPriority(CUstream *handle, unsigned flags, int priority)
{
    SIM_ENTER(SIM_CONTEXT);
    open_stream(handle, flags)->priority = priority;
    return CUDA_SUCCESS;
}

static CUresult StreamGetPriority(CUstream handle, int *priority)
{
    SIM_ENTER(SIM_HEALTH);
    struct sim_stream *stream;

    SIM_TRY(sim_stream_find(handle, &stream));
    *priority = stream->priority;
    return CUDA_SUCCESS;
}

/* Its work goes on, and its handle is free at once. */
static CUresult StreamDestroy(CUstream handle)
{
    SIM_ENTER(SIM_HEALTH);
    sim_await_launches(NULL);
    if (!sim_handle_object(SIM_STREAM, handle))
        return CUDA_ERROR_INVALID_HANDLE;
    sim_handle_close(handle);
    return CUDA_SUCCESS;
}

static CUresult StreamGetId(CUstream handle, unsigned long long *id)
{
    SIM_ENTER(SIM_HEALTH);
    struct sim_stream *stream;

    SIM_TRY(sim_stream_find(handle, &stream));
    SIM_TRY(sim_capture_check_stream(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
    *id = stream->id;
    return CUDA_SUCCESS;
}

static CUresult StreamGetCtx(CUstream handle, CUcontext *context)
{
    SIM_ENTER(SIM_HEALTH);
    struct sim_stream *stream;

    SIM_TRY(sim_stream_find(handle, &stream));
    if (sim_capture_is_invalid(stream))
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    *context = stream->context;
    return CUDA_SUCCESS;
}

CUresult sim_StreamGetCtx_v2(CUstream handle, CUcontext *context, CUcontext *green)
{
    SIM_TRY(StreamGetCtx(handle, context));
    *green = (*context)->primary ? *context : NULL;
    *context = sim_primary_of(*context);
    return CUDA_SUCCESS;
}

static CUresult find_end(CUstream handle, struct sim_mark *end)
{
    struct sim_stream *stream;

    SIM_TRY(sim_stream_use(handle, &stream));
    *end = sim_stream_end(stream);
    return sim_capture_check_stream(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

/* The legacy stream is busy while a blocking one is, but a question puts no barrier between them.
 */
static CUresult poll_blocking_streams(CUstream handle)
{
    struct sim_stream *stream;

    SIM_TRY(sim_stream_find(handle, &stream));
    if (stream != stream->context->legacy)
        return CUDA_SUCCESS;
    sim_await_launches(stream);
    SIM_TRY(sim_capture_check_legacy(stream->context));
    for (struct sim_stream *other = sim_active_streams; other; other = other->next_active)
        if (other->blocking && other->context == stream->context)
            SIM_TRY(sim_poll(sim_stream_end(other)));
    return CUDA_SUCCESS;
}

static CUresult StreamQuery(CUstream handle)
{
    SIM_ENTER(SIM_UNSAFE);
    struct sim_mark end;

    SIM_TRY(poll_blocking_streams(handle));
    SIM_TRY(find_end(handle, &end));
    return sim_poll(end);
}

static CUresult StreamSynchronize(CUstream handle)
{
    SIM_ENTER(SIM_UNSAFE);
    struct sim_mark end;

    SIM_TRY(find_end(handle, &end));
    sim_await(end);
    sim_pools_release();
    return CUDA_SUCCESS;
}

static CUresult LaunchHostFunc(CUstream handle, CUhostFn function, void *data)
{
    SIM_ENTER(SIM_HEALTH);
    struct sim_stream *stream;

    SIM_TRY(sim_stream_use(handle, &stream));
    if (stream->capture)
        return sim_capture_add(
            stream,
            (struct sim_step){.kind = SIM_STEP_HOST_FUNCTION, .function = function, .data = data});
    sim_queue_host_function(stream, function, data);
    return CUDA_SUCCESS;
}

const struct sim_call sim_stream_calls[] = {
    SIM_CALL(StreamCreateWithPriority),
    SIM_CALL(StreamGetPriority),
    SIM_CALL(StreamCreate),
    SIM_CALL(StreamDestroy),
    SIM_CALL(StreamGetId),
    SIM_CALL(StreamGetCtx),
    SIM_CALL(StreamQuery),
    SIM_CALL(StreamSynchronize),
    SIM_CALL(LaunchHostFunc),
    {0},
};
