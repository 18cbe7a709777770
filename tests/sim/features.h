/*
 * What tests of contexts can see and set in the simulator, as dlsym(driver, SIM_FEATURES). It also
 * stands in for cuBLAS, cuSOLVER and NVML, when TARN_CUBLAS_LIBRARY and its like name it.
 */
#ifndef SIM_FEATURES_H
#define SIM_FEATURES_H

#include <stdbool.h>
#include <stddef.h>

#define SIM_FEATURES "tarn_sim_features"

/* What creating a handle takes of the device's memory. */
#define SIM_HANDLE_BYTES ((size_t)8 << 20)
#define SIM_BEST_BLOCK 768

/* A handle of either library points to this. */
struct sim_library_handle {
    void *context;
    void *stream;
    void *workspace;
    int atomics;
    int pointer_mode;
    int math_mode;
    int sm_count_target;
    int deterministic_mode;
    void *first_stream;            /* of cuSOLVER, on which it uses `own_buffer` as the workspace */
    unsigned long long own_buffer; /* made on first use */
};

/* For one thread at a time. */
struct sim_features {
    unsigned grid[3]; /* of the last launch, which runs no code */
    unsigned block[3];
    unsigned context_flags; /* of the last context that was created */
    int cache_preference;
    size_t private_contexts;
    size_t library_handles;
    bool opens_own_handles; /* of IPC, as if another process had exported them */

    /* NVML's boards are in reverse order. That of GPU n draws 100 * (n + 1) W, and uses as many J
     * between two readings. */
    bool nvml_lacks_energy;
    bool nvml_energy_is_stuck;
    bool nvml_lacks_instant_power; /* the average is 1 W less */
    bool nvml_lacks_uuids;
};

#endif
