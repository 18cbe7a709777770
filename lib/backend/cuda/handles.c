/* cuBLAS and cuSOLVER handles. The little that is needed of their headers is spelled out here. */
#include "lib/backend/cuda/library.h"

#include <dlfcn.h>
#include <stdio.h>

enum { NOT_INITIALIZED = 1, BLAS_ALLOC_FAILED = 3, BLAS_INTERNAL_ERROR = 14 };
enum { SOLVER_ALLOC_FAILED = 2, SOLVER_INTERNAL_ERROR = 7 };

/* With less than this free, a vague failure to start is taken for a lack of memory. */
#define ROOM_TO_START (512 * TN_MIB)

struct handle_calls {
    int (*create)(void **handle);
    int (*destroy)(void *handle);
    int (*set_stream)(void *handle, CUstream stream);
    int (*set_atomics_mode)(void *handle, int mode);
};

#define MOST_SETTINGS 8

struct vendor {
    struct library library;
    struct handle_calls call;
    const char *prefix;
    const char *settings[MOST_SETTINGS]; /* each is an int, which an older library may lack */
    atomic_int defaults[MOST_SETTINGS];  /* as a new handle has them: the environment sets some */
    int alloc_failed;
    int internal_error;
};

static struct vendor blas = {
    .library = {.title = "cuBLAS",
                .variable = "TARN_CUBLAS_LIBRARY",
                .files = {"libcublas.so.13", "libcublas.so.12"},
                .first_needs = 13,
                .calls = {{"cublasCreate_v2", &blas.call.create},
                          {"cublasDestroy_v2", &blas.call.destroy},
                          {"cublasSetStream_v2", &blas.call.set_stream},
                          {"cublasSetAtomicsMode", &blas.call.set_atomics_mode}}},
    .prefix = "cublas",
    .settings = {"PointerMode_v2", "MathMode", "SmCountTarget", "EmulationStrategy",
                 "EmulationSpecialValuesSupport", "FixedPointEmulationMantissaControl",
                 "FixedPointEmulationMaxMantissaBitCount", "FixedPointEmulationMantissaBitOffset"},
    .alloc_failed = BLAS_ALLOC_FAILED,
    .internal_error = BLAS_INTERNAL_ERROR,
};

static struct vendor solver = {
    .library = {.title = "cuSOLVER",
                .variable = "TARN_CUSOLVER_LIBRARY",
                .files = {"libcusolver.so.12", "libcusolver.so.11"},
                .first_needs = 13,
                .calls = {{"cusolverDnCreate", &solver.call.create},
                          {"cusolverDnDestroy", &solver.call.destroy},
                          {"cusolverDnSetStream", &solver.call.set_stream}}},
    .prefix = "cusolverDn",
    .settings = {"DeterministicMode", "MathMode", "EmulationStrategy",
                 "EmulationSpecialValuesSupport", "FixedPointEmulationMantissaControl",
                 "FixedPointEmulationMaxMantissaBitCount", "FixedPointEmulationMantissaBitOffset"},
    .alloc_failed = SOLVER_ALLOC_FAILED,
    .internal_error = SOLVER_INTERNAL_ERROR,
};

static tarn_status check(const struct vendor *vendor, int result, const char *what)
{
    if (result == 0)
        return TARN_OK;
    return tarn_fail(result == vendor->alloc_failed ? TARN_ERR_OUT_OF_MEMORY : TARN_ERR_DRIVER,
                     "%s failed to %s, with status %d", vendor->library.title, what, result);
}

/* NULL if the library lacks it. */
static void *accessor(const struct vendor *vendor, const char *verb, const char *setting)
{
    char name[64];

    (void)snprintf(name, sizeof name, "%s%s%s", vendor->prefix, verb, setting);
    return dlsym(atomic_load(&vendor->library.loaded), name);
}

static int setting_of(const struct vendor *vendor, void *handle, size_t index)
{
    int (*get)(void *, int *) =
        (int (*)(void *, int *))accessor(vendor, "Get", vendor->settings[index]);
    int value = 0;

    return get && get(handle, &value) == 0 ? value : 0;
}

static tarn_status create(struct vendor *vendor, struct device *device, void **handle)
{
    struct cuda_frame frame;
    size_t free_bytes = 0;
    int result;

    TN_TRY(tn_library_load(&vendor->library));
    TN_TRY(tn_cuda_enter(device, TN_CUDA_RELAXED, &frame));
    result = vendor->call.create(handle);
    if ((result == NOT_INITIALIZED || result == vendor->internal_error) &&
        tn_cuda_backend.free_bytes(device, &free_bytes) == TARN_OK && free_bytes < ROOM_TO_START)
        result = vendor->alloc_failed;
    for (size_t i = 0; result == 0 && i < MOST_SETTINGS && vendor->settings[i]; i++)
        atomic_store(&vendor->defaults[i], setting_of(vendor, *handle, i));
    return tn_cuda_leave(&frame, check(vendor, result, "create a handle"));
}

static tarn_status reset(const struct vendor *vendor, struct device *device, void *handle,
                         bool atomics)
{
    int (*set_pointer)(void *, int *) = (int (*)(void *, int *))accessor(
        vendor, "Set", "FixedPointEmulationMantissaBitCountPointer");
    struct cuda_frame frame;
    int result;

    TN_TRY(tn_cuda_enter(device, TN_CUDA_RELAXED, &frame));
    if (set_pointer)
        (void)set_pointer(handle, NULL);
    result = vendor->call.set_atomics_mode ? vendor->call.set_atomics_mode(handle, atomics) : 0;
    for (size_t i = 0; result == 0 && i < MOST_SETTINGS && vendor->settings[i]; i++) {
        int wanted = atomic_load(&vendor->defaults[i]);

        if (setting_of(vendor, handle, i) != wanted)
            result = ((int (*)(void *, int))accessor(vendor, "Set", vendor->settings[i]))(handle,
                                                                                          wanted);
    }
    return tn_cuda_leave(&frame, check(vendor, result, "set a handle's modes"));
}

static void destroy(const struct vendor *vendor, struct device *device, void *handle)
{
    struct cuda_frame frame;

    if (tn_cuda_enter(device, TN_CUDA_RELAXED, &frame) != TARN_OK)
        return;
    (void)vendor->call.destroy(handle);
    (void)tn_cuda_leave(&frame, TARN_OK);
}

static tarn_status bind(const struct vendor *vendor, struct device *device, void *handle,
                        tarn_stream stream)
{
    struct cuda_frame frame;

    TN_TRY(tn_cuda_enter(device, TN_CUDA_RELAXED, &frame));
    return tn_cuda_leave(&frame, check(vendor, vendor->call.set_stream(handle, stream),
                                       "bind a handle to its stream"));
}

static tarn_status blas_create(struct device *device, void **handle)
{
    return create(&blas, device, handle);
}

static void blas_destroy(struct device *device, void *handle)
{
    destroy(&blas, device, handle);
}

static tarn_status blas_reset(struct device *device, void *handle, bool atomics)
{
    return reset(&blas, device, handle, atomics);
}

static tarn_status blas_bind(struct device *device, void *handle, tarn_stream stream)
{
    return bind(&blas, device, handle, stream);
}

static tarn_status blas_find(const char *name, void *function)
{
    return tn_library_find(&blas.library, name, function);
}

const struct backend_library tn_cublas = {
    .create = blas_create,
    .destroy = blas_destroy,
    .reset = blas_reset,
    .bind = blas_bind,
    .find = blas_find,
};

static tarn_status solver_create(struct device *device, void **handle)
{
    return create(&solver, device, handle);
}

static void solver_destroy(struct device *device, void *handle)
{
    destroy(&solver, device, handle);
}

static tarn_status solver_reset(struct device *device, void *handle, bool atomics)
{
    return reset(&solver, device, handle, atomics);
}

static tarn_status solver_bind(struct device *device, void *handle, tarn_stream stream)
{
    return bind(&solver, device, handle, stream);
}

static tarn_status solver_find(const char *name, void *function)
{
    return tn_library_find(&solver.library, name, function);
}

const struct backend_library tn_cusolver = {
    .create = solver_create,
    .destroy = solver_destroy,
    .reset = solver_reset,
    .bind = solver_bind,
    .find = solver_find,
};
