/* The HIP runtime's calls, and the frame that each stands in. Part of driver/driver.h. */
#ifndef TN_HIP_CALLS_H
#define TN_HIP_CALLS_H

#if HIP_VERSION_MAJOR == 5 && HIP_VERSION_MINOR < 3
hipError_t hipUserObjectCreate(gpu_user_object *, void *, void (*)(void *), unsigned, unsigned);
hipError_t hipGraphRetainUserObject(hipGraph_t, gpu_user_object, unsigned, unsigned);
#endif

/* Each has the type that AMD's header gives it. Every version from 5.2 on has these. */
#define TN_HIP_CALLS(X)                                                                            \
    X(DriverGetVersion, hipRuntimeGetVersion)                                                      \
    X(GetErrorName, hipGetErrorName)                                                               \
    X(GetLastError, hipGetLastError)                                                               \
    X(DeviceGetCount, hipGetDeviceCount)                                                           \
    X(DeviceGetName, hipDeviceGetName)                                                             \
    X(DeviceGetAttribute, hipDeviceGetAttribute)                                                   \
    X(DeviceTotalMem, hipDeviceTotalMem)                                                           \
    X(DeviceCanAccessPeer, hipDeviceCanAccessPeer)                                                 \
    X(DeviceGetDefaultMemPool, hipDeviceGetDefaultMemPool)                                         \
    X(DeviceSynchronize, hipDeviceSynchronize)                                                     \
    X(GetDevice, hipGetDevice)                                                                     \
    X(SetDevice, hipSetDevice)                                                                     \
    X(CtxGetStreamPriorityRange, hipDeviceGetStreamPriorityRange)                                  \
    X(ThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode)                         \
    X(MemGetInfo, hipMemGetInfo)                                                                   \
    X(MemAlloc, hipMalloc)                                                                         \
    X(MemFree, hipFree)                                                                            \
    X(MemHostAlloc, hipHostMalloc)                                                                 \
    X(MemFreeHost, hipHostFree)                                                                    \
    X(MemHostRegister, hipHostRegister)                                                            \
    X(MemHostUnregister, hipHostUnregister)                                                        \
    X(MemAllocManaged, hipMallocManaged)                                                           \
    X(MemPrefetchAsync, hipMemPrefetchAsync)                                                       \
    X(MemGetAddressRange, hipMemGetAddressRange)                                                   \
    X(PointerGetAttributes, hipPointerGetAttributes)                                               \
    X(MemsetD8Async, hipMemsetD8Async)                                                             \
    X(MemcpyAsync, hipMemcpyAsync)                                                                 \
    X(MemcpyDtoHAsync, hipMemcpyDtoHAsync)                                                         \
    X(MemcpyPeerAsync, hipMemcpyPeerAsync)                                                         \
    X(MemPoolCreate, hipMemPoolCreate)                                                             \
    X(MemPoolDestroy, hipMemPoolDestroy)                                                           \
    X(MemPoolSetAttribute, hipMemPoolSetAttribute)                                                 \
    X(MemPoolGetAttribute, hipMemPoolGetAttribute)                                                 \
    X(MemPoolTrimTo, hipMemPoolTrimTo)                                                             \
    X(MemAllocFromPoolAsync, hipMallocFromPoolAsync)                                               \
    X(MemFreeAsync, hipFreeAsync)                                                                  \
    X(MemGetAllocationGranularity, hipMemGetAllocationGranularity)                                 \
    X(MemAddressReserve, hipMemAddressReserve)                                                     \
    X(MemAddressFree, hipMemAddressFree)                                                           \
    X(MemCreate, hipMemCreate)                                                                     \
    X(MemRelease, hipMemRelease)                                                                   \
    X(MemMap, hipMemMap)                                                                           \
    X(MemUnmap, hipMemUnmap)                                                                       \
    X(MemSetAccess, hipMemSetAccess)                                                               \
    X(IpcGetMemHandle, hipIpcGetMemHandle)                                                         \
    X(IpcOpenMemHandle, hipIpcOpenMemHandle)                                                       \
    X(IpcCloseMemHandle, hipIpcCloseMemHandle)                                                     \
    X(StreamCreate, hipStreamCreateWithFlags)                                                      \
    X(StreamCreateWithPriority, hipStreamCreateWithPriority)                                       \
    X(StreamDestroy, hipStreamDestroy)                                                             \
    X(StreamGetDevice, hipGetStreamDeviceId)                                                       \
    X(StreamIsCapturing, hipStreamIsCapturing)                                                     \
    X(StreamGetCaptureInfo, hipStreamGetCaptureInfo_v2)                                            \
    X(StreamQuery, hipStreamQuery)                                                                 \
    X(StreamSynchronize, hipStreamSynchronize)                                                     \
    X(StreamWaitEvent, hipStreamWaitEvent)                                                         \
    X(StreamWaitValue, hipStreamWaitValue64)                                                       \
    X(StreamWriteValue, hipStreamWriteValue64)                                                     \
    X(EventCreate, hipEventCreateWithFlags)                                                        \
    X(EventDestroy, hipEventDestroy)                                                               \
    X(EventRecord, hipEventRecord)                                                                 \
    X(EventQuery, hipEventQuery)                                                                   \
    X(EventSynchronize, hipEventSynchronize)                                                       \
    X(EventElapsedTime, hipEventElapsedTime)                                                       \
    X(GraphNodeGetDependencies, hipGraphNodeGetDependencies)                                       \
    X(ModuleLoadDataEx, hipModuleLoadDataEx)                                                       \
    X(ModuleUnload, hipModuleUnload)                                                               \
    X(ModuleGetFunction, hipModuleGetFunction)                                                     \
    X(OccupancyMaxPotentialBlockSize, hipModuleOccupancyMaxPotentialBlockSize)                     \
    X(LaunchKernel, hipModuleLaunchKernel)

/* From 5.3 on, else NULL. */
#define TN_HIP_LATER_CALLS(X)                                                                      \
    X(UserObjectCreate, hipUserObjectCreate)                                                       \
    X(GraphRetainUserObject, hipGraphRetainUserObject)

struct hip_calls {
#define X(name, symbol) __typeof__(symbol) *name; /* NOLINT(bugprone-macro-parentheses) */
    TN_HIP_CALLS(X)
    TN_HIP_LATER_CALLS(X)
#undef X
};

struct hip_call_names {
#define X(name, symbol) const char *name;
    TN_HIP_CALLS(X)
    TN_HIP_LATER_CALLS(X)
#undef X
};

extern struct hip_calls tn_hip_calls;
extern const struct hip_call_names tn_hip_call_names;
extern const struct toolkit tn_hip_toolkit;

#define TN_CALL_NAME(name) tn_hip_call_names.name
#define TN_ON_NUMA_NODE hipMemLocationTypeInvalid /* no page is pinned */

/*
 * A failure is noted for hipGetLastError, where the application would take it for its own. From
 * 7.0 on "not ready" is not, and clearing then would lose an error of the application's.
 */
static inline hipError_t tn_result(hipError_t result)
{
    if (TN_UNLIKELY(result != hipSuccess) && (HIP_VERSION_MAJOR < 7 || result != hipErrorNotReady))
        (void)tn_hip_calls.GetLastError();
    return result;
}

/* The legacy stream's second handle is known only from 6.2 on. */
static inline hipStream_t tn_native(tarn_stream stream)
{
    return tn_stream_is_legacy(stream) ? NULL : stream;
}

tarn_status tn_hip_current(struct device **out);
struct device *tn_hip_current_if_known(void);
bool tn_hip_distrusts_pages(void);
void tn_hip_destroy_finished_streams(void);
void tn_hip_trim(struct device *device);

tarn_status tn_hip_event_create(struct device *device, tn_event *out);
tarn_status tn_hip_timed_event_create(struct device *device, tn_event *out);
void tn_hip_event_destroy(struct device *device, tn_event handle);
tarn_status tn_hip_event_record(struct device *device, tn_event handle, tarn_stream stream);
tarn_status tn_hip_event_query(struct device *device, tn_event handle, bool *done);
tarn_status tn_hip_event_synchronize(struct device *device, tn_event handle);
tarn_status tn_hip_wait(struct device *device, tarn_stream stream, tn_event handle);
tarn_status tn_hip_elapsed(struct device *device, tn_event from, tn_event to, double *seconds);

struct frame {
    bool switched;
    bool relaxed;
    int ordinal; /* that was current */
    hipStreamCaptureMode mode;
};

/* Makes the device current. On success tn_leave must follow; it returns `status`. */
tarn_status tn_hip_enter(struct device *device, enum frame_kind kind, struct frame *frame);
tarn_status tn_hip_leave(struct frame *frame, tarn_status status);
#define tn_enter tn_hip_enter
#define tn_leave tn_hip_leave

#endif
