/* The way to the driver, the thread's device and its last error. */
#include "tests/hip/stand_in.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_DEVICES 64
#define COUNT(array) (sizeof(array) / sizeof(array)[0])

static __typeof__(cuGetProcAddress_v2) *get_address;
static const struct sim_controls *controls;
static CUresult start_result = CUDA_ERROR_NO_DEVICE;
static _Atomic(CUcontext) contexts[MOST_DEVICES];

static _Thread_local int current;
static _Thread_local bool is_bound;
static _Thread_local CUresult bind_result;
static _Thread_local hipError_t last_error;

void misuse(const char *what)
{
    (void)fprintf(stderr, "stand-in for HIP: %s\n", what);
    abort();
}

static void *look_up(const char *name)
{
    void *function = NULL;

    if (!get_address || get_address(name, &function, 12000, 1, NULL) != CUDA_SUCCESS || !function)
        misuse(name);
    return function;
}

#define UNBOUND(name, ...) ((__typeof__(&cu##name))look_up("cu" #name))(__VA_ARGS__)

static void start_driver(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);

    *(void **)&get_address = driver ? dlsym(driver, "cuGetProcAddress_v2") : NULL;
    controls = driver ? dlsym(driver, SIM_CONTROLS) : NULL;
    if (get_address)
        start_result = UNBOUND(Init, 0);
}

static CUresult start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, start_driver);
    return start_result;
}

const struct sim_controls *simulator(void)
{
    (void)start();
    return controls;
}

static CUresult retain(int ordinal)
{
    CUcontext context = NULL;
    CUresult result = start();

    if (ordinal < 0 || ordinal >= MOST_DEVICES)
        return CUDA_ERROR_INVALID_DEVICE;
    if (result != CUDA_SUCCESS || contexts[ordinal])
        return result;
    result = UNBOUND(DevicePrimaryCtxRetain, &context, ordinal);
    if (result == CUDA_SUCCESS)
        contexts[ordinal] = context;
    return result;
}

CUcontext context_of(int ordinal)
{
    return retain(ordinal) == CUDA_SUCCESS ? contexts[ordinal] : NULL;
}

static CUresult bind(int ordinal)
{
    CUresult result = retain(ordinal);

    if (result == CUDA_SUCCESS)
        result = UNBOUND(CtxSetCurrent, contexts[ordinal]);
    if (result == CUDA_SUCCESS) {
        current = ordinal;
        is_bound = true;
    }
    return result;
}

static CUresult refuse(void)
{
    return bind_result;
}

void *find_call(const char *name, void *_Atomic *cached)
{
    if (!is_bound && (bind_result = bind(current)) != CUDA_SUCCESS)
        return (void *)refuse;
    if (!*cached)
        *cached = look_up(name);
    return *cached;
}

int current_device(void)
{
    return current;
}

/* The codes that both have are the same numbers. From 7.0 on "not ready" is no failure. */
hipError_t noted(CUresult result)
{
    hipError_t error = result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION ? hipErrorSharedObjectInitFailed
                                                                    : (hipError_t)result;

    if (error != hipSuccess && (error != hipErrorNotReady || !IS_AT_LEAST(7, 0)))
        last_error = error;
    return error;
}

hipError_t hipPeekAtLastError(void)
{
    return last_error;
}

hipError_t hipGetLastError(void)
{
    hipError_t error = last_error;

    last_error = hipSuccess;
    return error;
}

const char *hipGetErrorName(hipError_t hip_error)
{
    static const struct {
        hipError_t error;
        const char *name;
    } names[] = {
#define NAMED(error) {error, #error}
        NAMED(hipErrorInvalidValue),  NAMED(hipErrorOutOfMemory),    NAMED(hipErrorNoDevice),
        NAMED(hipErrorInvalidHandle), NAMED(hipErrorIllegalAddress), NAMED(hipErrorNotSupported),
    };

    for (size_t i = 0; i < COUNT(names); i++)
        if (names[i].error == hip_error)
            return names[i].name;
    return "hipErrorUnknown";
}

hipError_t hipRuntimeGetVersion(int *runtimeVersion)
{
    *runtimeVersion = HIP_VERSION;
    return hipSuccess;
}

hipError_t hipGetDeviceCount(int *count)
{
    *count = 0;
    TRY(noted(start()));
    return noted(UNBOUND(DeviceGetCount, count));
}

hipError_t hipGetDevice(int *deviceId)
{
    *deviceId = current;
    return hipSuccess;
}

hipError_t hipSetDevice(int deviceId)
{
    return noted(bind(deviceId));
}

hipError_t hipDeviceGetName(char *name, int len, hipDevice_t device)
{
    return noted(UNBOUND(DeviceGetName, name, len, device));
}

hipError_t hipDeviceTotalMem(size_t *bytes, hipDevice_t device)
{
    return noted(UNBOUND(DeviceTotalMem, bytes, device));
}

hipError_t hipDeviceCanAccessPeer(int *canAccessPeer, int deviceId, int peerDeviceId)
{
    return noted(UNBOUND(DeviceCanAccessPeer, canAccessPeer, deviceId, peerDeviceId));
}

/* Each GPU is on a bus of its own, which libraries.c knows too. */
hipError_t hipDeviceGetAttribute(int *pi, hipDeviceAttribute_t attr, int deviceId)
{
    static const struct {
        hipDeviceAttribute_t hip;
        CUdevice_attribute cuda;
    } pairs[] = {
#define PAIR(hip, cuda) {hipDeviceAttribute##hip, CU_DEVICE_ATTRIBUTE_##cuda}
        PAIR(ClockRate, CLOCK_RATE),
        PAIR(ComputeCapabilityMajor, COMPUTE_CAPABILITY_MAJOR),
        PAIR(ComputeCapabilityMinor, COMPUTE_CAPABILITY_MINOR),
        PAIR(ConcurrentManagedAccess, CONCURRENT_MANAGED_ACCESS),
        PAIR(IsLargeBar, GPU_DIRECT_RDMA_SUPPORTED),
        PAIR(L2CacheSize, L2_CACHE_SIZE),
        PAIR(ManagedMemory, MANAGED_MEMORY),
        PAIR(MaxSharedMemoryPerBlock, MAX_SHARED_MEMORY_PER_BLOCK),
        PAIR(MaxThreadsPerBlock, MAX_THREADS_PER_BLOCK),
        PAIR(MaxThreadsPerMultiProcessor, MAX_THREADS_PER_MULTIPROCESSOR),
        PAIR(MemoryBusWidth, GLOBAL_MEMORY_BUS_WIDTH),
        PAIR(MemoryClockRate, MEMORY_CLOCK_RATE),
        PAIR(MemoryPoolsSupported, MEMORY_POOLS_SUPPORTED),
        PAIR(MultiprocessorCount, MULTIPROCESSOR_COUNT),
        PAIR(PageableMemoryAccess, PAGEABLE_MEMORY_ACCESS),
#if IS_AT_LEAST(6, 0)
        PAIR(VirtualMemoryManagementSupported, VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
#endif
        PAIR(WarpSize, WARP_SIZE),
    };

    *pi = attr == hipDeviceAttributePciBusId ? deviceId + 1 : 0;
    if (attr == hipDeviceAttributePciBusId || attr == hipDeviceAttributePciDeviceId ||
        (attr == hipDeviceAttributePciDomainID && IS_AT_LEAST(6, 0)))
        return hipSuccess;
    for (size_t i = 0; i < COUNT(pairs); i++)
        if (pairs[i].hip == attr)
            return noted(UNBOUND(DeviceGetAttribute, pi, pairs[i].cuda, deviceId));
    return noted(CUDA_ERROR_INVALID_VALUE);
}

hipError_t hipDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    return FORWARD(CtxGetStreamPriorityRange, leastPriority, greatestPriority);
}

hipError_t hipDeviceSynchronize(void)
{
    if (is_any_capturing())
        return noted(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return noted(FIND(CUresult(*)(void), "cuCtxSynchronize")());
}
