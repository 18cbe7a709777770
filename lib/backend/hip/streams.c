/* Who a HIP stream is, its place in a capture, and waiting for them all. */
#include "lib/backend/driver/driver.h"
#include "lib/backend/hip/counters.h"

static tarn_status ordinal_of(tarn_stream stream, int *out)
{
    *out = tn_hip_calls.StreamGetDevice(tn_native(stream));
    return *out >= 0 && *out < tn_hip_gpu_count
               ? TARN_OK
               : tarn_fail(TARN_ERR_INVALID, "%p is not a HIP stream", (void *)stream);
}

/*
 * Streams have ids only from 7.1 on. But destroying one waits for its work, so the next stream with
 * its handle may as well be taken for the same, if it is on the same GPU.
 */
tarn_status tn_hip_stream_id(tarn_stream stream, uint64_t *id)
{
    int ordinal;

    TN_TRY(ordinal_of(stream, &ordinal));
    *id = (uintptr_t)tn_native(stream) * TN_MAX_GPUS + (unsigned)ordinal + TN_FIRST_STREAM_ID;
    return TARN_OK;
}

uint64_t tn_hip_identify(struct device *device, tarn_stream stream, bool is_raw)
{
    uint64_t id = TN_STREAM_IS_USABLE;

    if (tn_stream_is_legacy(stream) && !device->is_guarded)
        return id;
    return tn_hip_streams.inspect(device, stream, is_raw ? &id : NULL) == TARN_OK
               ? id
               : TN_STREAM_IS_UNUSABLE;
}

/* Nothing shows that hipDeviceReset has been called. */
bool tn_hip_was_reset(const struct device *device)
{
    (void)device;
    return false;
}

/* A GPU has one context, and so one stream for each default handle. */
tarn_status tn_hip_bridge(struct device *device, tarn_stream stream, bool is_free)
{
    (void)device;
    (void)stream;
    (void)is_free;
    return TARN_OK;
}

tarn_status tn_hip_stream_home(struct device *device, tarn_stream stream, struct device **out)
{
    int ordinal = device->ordinal;

    if (!tn_stream_is_default(stream))
        TN_TRY(ordinal_of(stream, &ordinal));
    *out = &tn_hip_gpus[ordinal];
    return TARN_OK;
}

/*
 * hipDeviceSynchronize is refused during any capture. A free is not, and is promised to wait. But
 * hipStreamDestroy hides a stream from both before it waits for its work. The counters come last,
 * since such a stream got its last one before it was hidden.
 */
tarn_status tn_hip_drain(struct device *device)
{
    tarn_memory_kind kind;
    void *ptr;

    TN_TRY(tn_hip_alloc_a_byte(device, &kind, &ptr));
    TN_TRY(TN_TWICE(tn_hip_backend.free(device, kind, ptr, 1)));
    return tn_counters_await_all(device);
}

void tn_hip_trim(struct device *device)
{
    tn_counters_trim(device);
    tn_hip_destroy_finished_streams();
}

tarn_status tn_hip_read_capture(tarn_stream stream, gpu_capture_status *status, gpu_number *id,
                                const gpu_node **nodes, size_t *count)
{
    hipGraph_t graph;

    return TN_CALL(StreamGetCaptureInfo, tn_native(stream), status, id, &graph, nodes, count);
}

tarn_status tn_hip_read_dependencies(gpu_node node, gpu_node *nodes, size_t *count)
{
    return TN_CALL(GraphNodeGetDependencies, node, nodes, count);
}
