/* Stand-ins for the calls that tarn makes to cuBLAS, cuSOLVER and NVML. */
#include "tests/sim/sim.h"

#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
#define DEFINE(type, name, ...)                                                                    \
    EXPORTED type name(__VA_ARGS__);                                                               \
    type name(__VA_ARGS__)

enum { BLAS_ALLOC_FAILED = 3, SOLVER_INTERNAL_ERROR = 7 };
enum { NVML_NOT_SUPPORTED = 3, NVML_NOT_FOUND = 6 };

EXPORTED struct sim_features tarn_sim_features;

/* Counted, and made to fail, as "cuLibraryHandleCreate". */
static CUresult LibraryHandleCreate(struct sim_library_handle **out)
{
    SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE);
    struct sim_device *device = sim_device(sim_current()->ordinal);

    if (device->total_bytes - device->used_bytes < SIM_HANDLE_BYTES)
        return CUDA_ERROR_OUT_OF_MEMORY;
    device->used_bytes += SIM_HANDLE_BYTES;
    tarn_sim_features.library_handles++;
    *out = sim_new(sizeof **out);
    (*out)->context = sim_current();
    (*out)->deterministic_mode = 1;
    return CUDA_SUCCESS;
}

static CUresult LibraryHandleDestroy(struct sim_library_handle *handle)
{
    SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE);
    if (handle->context != sim_current())
        return sim_fault(CUDA_ERROR_INVALID_CONTEXT, "the handle is another context's");
    sim_device(sim_current()->ordinal)->used_bytes -= SIM_HANDLE_BYTES;
    tarn_sim_features.library_handles--;
    free(handle);
    return CUDA_SUCCESS;
}

DEFINE(int, cublasCreate_v2, struct sim_library_handle **out)
{
    return LibraryHandleCreate(out) == CUDA_SUCCESS ? 0 : BLAS_ALLOC_FAILED;
}

DEFINE(int, cublasDestroy_v2, struct sim_library_handle *handle)
{
    return (int)LibraryHandleDestroy(handle);
}

DEFINE(int, cublasSetStream_v2, struct sim_library_handle *handle, void *stream)
{
    handle->stream = stream;
    handle->workspace = NULL;
    return 0;
}

DEFINE(int, cublasSetWorkspace_v2, struct sim_library_handle *handle, void *workspace, size_t bytes)
{
    handle->workspace = workspace;
    return bytes == 0;
}

/* It computes nothing, but writes to a workspace that it was given, as a real reduction does. */
DEFINE(int, cublasSasum_v2, const struct sim_library_handle *handle, int count, const float *values,
       int step, const float *sum)
{
    if (count <= 0 || !values || step <= 0 || !sum)
        return 1;
    if (!handle->workspace)
        return 0;
    return (int)SIM_FUNCTION(MemsetD8Async, (CUdeviceptr, unsigned char, size_t, CUstream))(
        (uintptr_t)handle->workspace, 0, sizeof *sum, handle->stream);
}

#define SETTING(library, name, field)                                                              \
    DEFINE(int, library##Set##name, struct sim_library_handle *handle, int value)                  \
    {                                                                                              \
        handle->field = value;                                                                     \
        return 0;                                                                                  \
    }                                                                                              \
    DEFINE(int, library##Get##name, const struct sim_library_handle *handle, int *value)           \
    {                                                                                              \
        *value = handle->field;                                                                    \
        return 0;                                                                                  \
    }

/* The rest are missing, as they are from older libraries. */
SETTING(cublas, AtomicsMode, atomics)
SETTING(cublas, PointerMode_v2, pointer_mode)
SETTING(cublas, MathMode, math_mode)
SETTING(cublas, SmCountTarget, sm_count_target)
SETTING(cusolverDn, DeterministicMode, deterministic_mode)

DEFINE(int, cublasGetStream_v2, const struct sim_library_handle *handle, void **stream)
{
    *stream = handle->stream;
    return 0;
}

/* The real one is as vague about a lack of memory. */
DEFINE(int, cusolverDnCreate, struct sim_library_handle **out)
{
    return LibraryHandleCreate(out) == CUDA_SUCCESS ? 0 : SOLVER_INTERNAL_ERROR;
}

DEFINE(int, cusolverDnDestroy, struct sim_library_handle *handle)
{
    if (handle->own_buffer)
        (void)SIM_FUNCTION(MemFree, (CUdeviceptr))(handle->own_buffer);
    return cublasDestroy_v2(handle);
}

DEFINE(int, cusolverDnSetStream, struct sim_library_handle *handle, void *stream)
{
    if (!handle->first_stream && stream != CU_STREAM_PER_THREAD)
        handle->first_stream = stream;
    return cublasSetStream_v2(handle, stream);
}

DEFINE(int, cusolverDnSpotrf_bufferSize, const struct sim_library_handle *handle, int triangle,
       int order, const float *matrix, int stride, int *length)
{
    *length = order;
    return !handle || triangle > 1 || !matrix || stride < order;
}

/* It computes nothing, but writes to the handle's own buffer where the real one may. */
DEFINE(int, cusolverDnSpotrf, struct sim_library_handle *handle, int triangle, int order,
       const float *matrix, int stride, const float *work, int length, const int *info)
{
    if (triangle > 1 || !matrix || stride < order || !work || length < order || !info)
        return 1;
    if (!handle->stream || handle->stream != handle->first_stream)
        return 0;
    if (!handle->own_buffer &&
        SIM_FUNCTION(MemAlloc, (CUdeviceptr *, size_t))(&handle->own_buffer, 1) != CUDA_SUCCESS)
        return SOLVER_INTERNAL_ERROR;
    return (int)SIM_FUNCTION(MemsetD8Async, (CUdeviceptr, unsigned char, size_t, CUstream))(
        handle->own_buffer, 0, 1, handle->stream);
}

DEFINE(int, cusolverDnGetStream, const struct sim_library_handle *handle, void **stream)
{
    return cublasGetStream_v2(handle, stream);
}

static unsigned long long millijoules[SIM_MAX_DEVICES];

static unsigned milliwatts_of(const unsigned long long *board)
{
    return 100000 * (unsigned)(&millijoules[SIM_MAX_DEVICES] - board);
}

/* Both kinds of name end with the GPU's ordinal. */
static int find_board(const char *name, const char *start, void **board)
{
    size_t length = strlen(start);

    if (strncmp(name, start, length) != 0 || (unsigned)(name[length] - '0') >= SIM_MAX_DEVICES)
        return NVML_NOT_FOUND;
    *board = &millijoules[SIM_MAX_DEVICES - 1 - (name[length] - '0')];
    return 0;
}

DEFINE(int, nvmlInit_v2, void)
{
    return 0;
}

DEFINE(const char *, nvmlErrorString, int result)
{
    return result == NVML_NOT_SUPPORTED ? "Not Supported" : "Not Found";
}

DEFINE(int, nvmlDeviceGetHandleByUUID, const char *uuid, void **board)
{
    return tarn_sim_features.nvml_lacks_uuids
               ? NVML_NOT_FOUND
               : find_board(uuid, "GPU-f0f1f2f3-f4f5-f6f7-f8f9-fafbfcfdfe0", board);
}

DEFINE(int, nvmlDeviceGetHandleByPciBusId_v2, const char *bus_id, void **board)
{
    return tarn_sim_features.nvml_lacks_uuids ? find_board(bus_id, "0000:0", board)
                                              : NVML_NOT_FOUND;
}

struct field_value {
    unsigned field, scope;
    long long timestamp, latency;
    int type, result;
    unsigned value;
};

DEFINE(int, nvmlDeviceGetFieldValues, const void *board, int count, struct field_value *values)
{
    bool known = count == 1 && values->field == 186 && !tarn_sim_features.nvml_lacks_instant_power;

    values->result = known ? 0 : NVML_NOT_SUPPORTED;
    values->type = 1;
    values->value = known ? milliwatts_of(board) : 0;
    return 0;
}

DEFINE(int, nvmlDeviceGetPowerUsage, const void *board, unsigned *milliwatts)
{
    *milliwatts = milliwatts_of(board) - 1000;
    return 0;
}

DEFINE(int, nvmlDeviceGetTotalEnergyConsumption, unsigned long long *board, unsigned long long *out)
{
    if (tarn_sim_features.nvml_lacks_energy)
        return NVML_NOT_SUPPORTED;
    *out = *board += tarn_sim_features.nvml_energy_is_stuck ? 0 : milliwatts_of(board);
    return 0;
}
