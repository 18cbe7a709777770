/*
 * A libamdhip64 that forwards to libcuda, the simulated one or the real one. It behaves as the
 * version of HIP whose headers it is built with, and tests/README.md lists how that is not CUDA.
 */
#ifndef HIP_STAND_IN_H
#define HIP_STAND_IN_H

#include "tests/sim/controls.h"

#include <cuda.h>
#include <hip/hip_runtime_api.h>
#include <hip/hip_version.h>
#include <stdatomic.h>
#include <stdbool.h>

#define HIDDEN __attribute__((visibility("hidden")))
#define IS_AT_LEAST(major, minor)                                                                  \
    (HIP_VERSION_MAJOR * 100 + HIP_VERSION_MINOR >= (major)*100 + (minor))

/* For what the real runtime would crash on, or get wrong without a word. */
HIDDEN _Noreturn void misuse(const char *what);

/* The driver's function as CUDA 12.0 has it. The thread then has its device's context. */
HIDDEN void *find_call(const char *name, void *_Atomic *cached);
/* HIP's code for the driver's. A failure becomes the thread's last error. */
HIDDEN hipError_t noted(CUresult result);

#define FIND(type, name)                                                                           \
    ((type) __extension__({                                                                        \
        static void *_Atomic cached;                                                               \
        find_call(name, &cached);                                                                  \
    }))
#define CU(name, ...) FIND(__typeof__(&cu##name), "cu" #name)(__VA_ARGS__)
#define FORWARD(name, ...) noted(FIND(__typeof__(&cu##name), "cu" #name)(__VA_ARGS__))
/* For those that later headers give other parameters. */
#define FORWARD_AS(parameters, name, ...)                                                          \
    noted(FIND(CUresult(*) parameters, "cu" #name)(__VA_ARGS__)) /* NOLINT(bugprone-macro-*) */

#define TRY(call)                                                                                  \
    do {                                                                                           \
        hipError_t failure = (call);                                                               \
        if (failure != hipSuccess)                                                                 \
            return failure;                                                                        \
    } while (0)

/* NULL over a real driver. */
HIDDEN const struct sim_controls *simulator(void);
HIDDEN int current_device(void);
HIDDEN CUcontext context_of(int ordinal);
HIDDEN CUstream stream_of(hipStream_t stream);
/* No two streams have the same one, but for the default ones. 0 once it is being destroyed. */
HIDDEN uint64_t serial_of(hipStream_t stream);
HIDDEN bool is_capturing(hipStream_t stream);
/* Waits for the stream, whatever is being captured elsewhere. */
HIDDEN hipError_t await(CUstream stream);
HIDDEN bool is_any_capturing(void);

static inline CUdeviceptr address(const void *ptr)
{
    return (uintptr_t)ptr;
}

#endif
