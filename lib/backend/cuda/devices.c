/* GPUs and their contexts. */
#include "lib/backend/cuda/driver.h"

#include <pthread.h>

static struct device *all_gpus;
static int gpu_count;
static _Atomic(CUcontext) primaries[TN_MAX_GPUS]; /* a reset keeps the handle */

static tarn_status describe(struct device *device, int ordinal)
{
    device->backend = &tn_cuda_backend;
    TN_TRY(TN_CU(DriverGetVersion, &device->driver_version));
    TN_TRY(TN_CU(DeviceGetName, device->name, (int)sizeof device->name, ordinal));
    return TN_CU(DeviceTotalMem, &device->total_bytes, ordinal);
}

tarn_status tn_cuda_discover(void *driver, struct device *gpus, int *count)
{
    int found = 0;

    *count = 0;
    all_gpus = gpus;
    TN_TRY(tn_cuda_start(driver));
    TN_TRY(TN_CU(DeviceGetCount, &found));
    if (found <= 0)
        return tarn_fail(TARN_ERR_NO_DEVICE, "the CUDA driver sees no GPU");
    if (found > TN_MAX_GPUS)
        return tarn_fail(TARN_ERR_DRIVER, "%d GPUs are visible, and tarn handles %d", found,
                         TN_MAX_GPUS);
    for (int ordinal = 0; ordinal < found; ordinal++)
        TN_TRY(describe(&gpus[ordinal], ordinal));
    *count = gpu_count = found;
    return TARN_OK;
}

struct device *tn_cuda_device(int ordinal)
{
    return &all_gpus[ordinal];
}

tarn_status tn_cuda_has(const struct device *device, CUdevice_attribute attribute, bool *out)
{
    int value = 0;
    CUresult result = tn_cu.DeviceGetAttribute(&value, attribute, device->ordinal);

    *out = result == CUDA_SUCCESS && value;
    return result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED
               ? TARN_OK
               : tn_cuda_check(result, "cuDeviceGetAttribute");
}

tarn_status tn_cuda_require(const struct device *device, CUdevice_attribute attribute,
                            const char *what)
{
    bool supported;

    TN_TRY(tn_cuda_has(device, attribute, &supported));
    if (!supported)
        return tarn_fail(TARN_ERR_UNSUPPORTED, "the driver offers no %s on %s (%s)", what,
                         device->label, device->name);
    return TARN_OK;
}

static struct device *device_with(CUcontext context)
{
    if (!context)
        return tn_cuda_device(0);
    for (int ordinal = 0; ordinal < gpu_count; ordinal++)
        if (context == atomic_load_explicit(&all_gpus[ordinal].native, memory_order_relaxed))
            return &all_gpus[ordinal];
    return tn_cuda_private_device(context);
}

struct device *tn_cuda_current_if_known(void)
{
    CUcontext context = NULL;

    return tn_cu.CtxGetCurrent(&context) == CUDA_SUCCESS ? device_with(context) : NULL;
}

tarn_status tn_cuda_current(struct device **out)
{
    CUcontext context = NULL;
    CUdevice ordinal = 0;

    /* Asked first, since compute-sanitizer reports each call that fails. */
    TN_TRY(TN_CU(CtxGetCurrent, &context));
    if ((*out = device_with(context)) != NULL)
        return TARN_OK;
    /* A primary context that was reset stays current, and will not say whose it is. */
    for (; ordinal < gpu_count && context != atomic_load(&primaries[ordinal]);)
        ordinal++;
    if (ordinal == gpu_count)
        TN_TRY(TN_CU(CtxGetDevice, &ordinal));
    *out = tn_cuda_device(ordinal);
    return TARN_OK;
}

tarn_status tn_cuda_gpu_of(CUcontext context, struct device **out)
{
    struct cuda_frame frame = {.pushed = true};
    CUdevice ordinal = 0;

    TN_TRY(TN_CU(CtxPushCurrent, context));
    TN_TRY(tn_cuda_leave(&frame, TN_CU(CtxGetDevice, &ordinal)));
    *out = tn_cuda_device(ordinal);
    return TARN_OK;
}

static tarn_status retain(struct device *device, CUcontext *out)
{
    unsigned long long id = 0;

    TN_TRY(TN_CU(DevicePrimaryCtxRetain, out, device->ordinal));
    TN_TRY(TN_CU(CtxGetId, *out, &id));
    atomic_store(&primaries[device->ordinal], *out);
    atomic_store(&device->native_id, id);
    atomic_store(&device->native, *out);
    return TARN_OK;
}

tarn_status tn_cuda_context(struct device *device, CUcontext *out)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    tarn_status status = TARN_OK;

    *out = atomic_load_explicit(&device->native, memory_order_acquire);
    if (TN_LIKELY(*out))
        return TARN_OK;
    pthread_mutex_lock(&mutex);
    *out = atomic_load(&device->native);
    if (!*out)
        status = atomic_load(&device->loss) == TN_HANDLES_LOST
                     ? tarn_fail(TARN_ERR_NO_DEVICE, "%s was reset", device->label)
                     : retain(device, out);
    pthread_mutex_unlock(&mutex);
    return status;
}

static tarn_status fill_frame(struct device *device, enum cuda_frame_kind kind,
                              struct cuda_frame *frame)
{
    CUcontext wanted = NULL;
    CUcontext current = NULL;

    if (TN_UNLIKELY(device->is_guarded)) {
        /* In this order, either the closing thread sees the caller or the caller sees it. */
        atomic_fetch_add(&device->callers, 1);
        frame->guarded = device;
        TN_TRY(tn_device_check_open(device));
    }
    TN_TRY(tn_cuda_context(device, &wanted));
    TN_TRY(TN_CU(CtxGetCurrent, &current));
    if (current != wanted) {
        TN_TRY(TN_CU(CtxPushCurrent, wanted));
        frame->pushed = true;
    }
    if (kind == TN_CUDA_RELAXED) {
        TN_TRY(TN_CU(ThreadExchangeStreamCaptureMode, &frame->mode));
        frame->relaxed = true;
    }
    return TARN_OK;
}

tarn_status tn_cuda_switch(struct device *device, enum cuda_frame_kind kind,
                           struct cuda_frame *frame)
{
    tarn_status status = fill_frame(device, kind, frame);

    return TN_LIKELY(status == TARN_OK) ? TARN_OK : tn_cuda_leave(frame, status);
}

tarn_status tn_cuda_switch_back(struct cuda_frame *frame, tarn_status status)
{
    CUcontext popped;

    /* The call in the frame has taken effect, so its status stands whatever these two say. */
    if (frame->relaxed)
        (void)tn_cu.ThreadExchangeStreamCaptureMode(&frame->mode);
    if (frame->pushed)
        (void)tn_cu.CtxPopCurrent(&popped);
    if (frame->guarded)
        atomic_fetch_sub(&frame->guarded->callers, 1);
    return status;
}
