/* Streams and kernels. */
#include "tests/hip/stand_in.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

struct stream {
    hipStream_t handle;
    int ordinal;
    uint64_t serial;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *streams;
static _Atomic uint64_t last_serial;

static int compare(const void *one, const void *other)
{
    uintptr_t first = (uintptr_t)((const struct stream *)one)->handle;
    uintptr_t second = (uintptr_t)((const struct stream *)other)->handle;

    return (first > second) - (first < second);
}

CUstream stream_of(hipStream_t stream)
{
    if ((CUstream)stream == CU_STREAM_LEGACY && !IS_AT_LEAST(6, 2))
        misuse("the stream handle 1 means nothing before HIP 6.2");
    return (CUstream)stream;
}

static struct stream look_up(hipStream_t handle)
{
    struct stream **found;
    struct stream stream = {.ordinal = -1};

    if ((uintptr_t)stream_of(handle) <= (uintptr_t)CU_STREAM_PER_THREAD)
        return (struct stream){handle, current_device(), UINT64_MAX};
    pthread_mutex_lock(&mutex);
    found = tfind(&(struct stream){.handle = handle}, &streams, compare);
    if (found)
        stream = **found;
    pthread_mutex_unlock(&mutex);
    return stream;
}

uint64_t serial_of(hipStream_t stream)
{
    return look_up(stream).serial;
}

int hipGetStreamDeviceId(hipStream_t stream)
{
    return look_up(stream).ordinal;
}

static hipError_t remember(hipStream_t handle)
{
    struct stream *stream = malloc(sizeof *stream);

    if (!stream)
        misuse("the host is out of memory");
    *stream = (struct stream){handle, current_device(), ++last_serial};
    pthread_mutex_lock(&mutex);
    if (!tsearch(stream, &streams, compare))
        misuse("the host is out of memory");
    pthread_mutex_unlock(&mutex);
    return hipSuccess;
}

static void forget(hipStream_t handle)
{
    struct stream **found;
    struct stream *stream;

    pthread_mutex_lock(&mutex);
    found = tfind(&(struct stream){.handle = handle}, &streams, compare);
    if (!found)
        misuse("a stream that does not exist is destroyed");
    stream = *found;
    tdelete(stream, &streams, compare);
    pthread_mutex_unlock(&mutex);
    free(stream);
}

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned int flags)
{
    TRY(FORWARD(StreamCreate, (CUstream *)stream, flags));
    return remember(*stream);
}

hipError_t hipStreamCreateWithPriority(hipStream_t *stream, unsigned int flags, int priority)
{
    TRY(FORWARD(StreamCreateWithPriority, (CUstream *)stream, flags, priority));
    return remember(*stream);
}

hipError_t hipStreamGetPriority(hipStream_t stream, int *priority)
{
    return FORWARD(StreamGetPriority, stream_of(stream), priority);
}

hipError_t await(CUstream stream)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    hipError_t error;

    TRY(FORWARD(ThreadExchangeStreamCaptureMode, &mode));
    error = FORWARD(StreamSynchronize, stream);
    (void)CU(ThreadExchangeStreamCaptureMode, &mode);
    return error;
}

bool is_capturing(hipStream_t stream)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;

    (void)CU(StreamIsCapturing, stream_of(stream), &capture);
    return capture != CU_STREAM_CAPTURE_STATUS_NONE;
}

/* The stream is gone for everybody else before its work has finished. */
hipError_t hipStreamDestroy(hipStream_t stream)
{
    hipError_t error = hipSuccess;

    forget(stream);
    if (simulator())
        simulator()->hide(stream);
    if (!is_capturing(stream))
        error = await(stream_of(stream));
    TRY(FORWARD(StreamDestroy, stream_of(stream)));
    return error;
}

hipError_t hipStreamQuery(hipStream_t stream)
{
    return FORWARD(StreamQuery, stream_of(stream));
}

hipError_t hipStreamSynchronize(hipStream_t stream)
{
    return FORWARD(StreamSynchronize, stream_of(stream));
}

hipError_t hipLaunchHostFunc(hipStream_t stream, hipHostFn_t fn, void *userData)
{
    return FORWARD(LaunchHostFunc, stream_of(stream), fn, userData);
}

/* The image is PTX, for want of an AMD GPU. HIP ignores the options, and so writes no log. */
hipError_t hipModuleLoadDataEx(hipModule_t *module, const void *image, unsigned int numOptions,
                               hipJitOption *options, /* NOLINT(readability-non-const-parameter) */
                               void **optionValues)
{
    (void)numOptions;
    (void)options;
    (void)optionValues;
    return FORWARD(ModuleLoadDataEx, (CUmodule *)module, image, 0, NULL, NULL);
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image)
{
    return hipModuleLoadDataEx(module, image, 0, NULL, NULL);
}

hipError_t hipModuleUnload(hipModule_t module)
{
    return FORWARD(ModuleUnload, (CUmodule)module);
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *kname)
{
    return FORWARD(ModuleGetFunction, (CUfunction *)function, (CUmodule)module, kname);
}

hipError_t hipModuleOccupancyMaxPotentialBlockSize(int *gridSize, int *blockSize, hipFunction_t f,
                                                   size_t dynSharedMemPerBlk, int blockSizeLimit)
{
    return FORWARD(OccupancyMaxPotentialBlockSize, gridSize, blockSize, (CUfunction)f, NULL,
                   dynSharedMemPerBlk, blockSizeLimit);
}

hipError_t hipModuleLaunchKernel(hipFunction_t f, unsigned int gridDimX, unsigned int gridDimY,
                                 unsigned int gridDimZ, unsigned int blockDimX,
                                 unsigned int blockDimY, unsigned int blockDimZ,
                                 unsigned int sharedMemBytes, hipStream_t stream,
                                 void **kernelParams, void **extra)
{
    return FORWARD(LaunchKernel, (CUfunction)f, gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY,
                   blockDimZ, sharedMemBytes, stream_of(stream), kernelParams, extra);
}
