#include "tests/support/target.h"

#include "tests/support/driver.h"
#include "tests/support/runner.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int test_device = TARN_DEVICE_HOST;
const struct sim_controls *sim;

static const char *name;
static size_t alive_before[SIM_OBJECT_KINDS];
static bool may_leak;

const char *target_name(void)
{
    return name;
}

/* Once it is loaded, every dlopen of the driver by name finds it. */
static const char *load_simulator(void)
{
    void *library = dlopen(built_file("TARN_TEST_SIM_DIR", "sim", DRIVER_LIBRARY), RTLD_NOW);

    if (!library)
        return dlerror();
    sim = dlsym(library, SIM_CONTROLS);
    return sim ? NULL : "the " DRIVER_LIBRARY " in TARN_TEST_SIM_DIR is not the simulator";
}

/* It stands in for AMD's other libraries too. */
static const char *load_stand_in(void)
{
    if (!is_fresh_process) {
        setenv("TARN_VENDOR", "hip", 1);
        if (strcmp(HIP_LIBRARY, "libamdhip64.so.5") != 0)
            setenv("TARN_HIP_VMM", "1", 0);
        setenv("TARN_HIPBLAS_LIBRARY", HIP_LIBRARY, 1);
        setenv("TARN_HIPSOLVER_LIBRARY", HIP_LIBRARY, 1);
        setenv("TARN_ROCM_SMI_LIBRARY", HIP_LIBRARY, 1);
    }
    return dlopen(built_file("TARN_TEST_HIP_DIR", "hip", HIP_LIBRARY), RTLD_NOW) ? NULL : dlerror();
}

static bool is_named(const char *one, const char *other)
{
    return strcmp(name, one) == 0 || strcmp(name, other) == 0;
}

static bool has_stand_in(void)
{
    return is_named("hip-sim", "hip-gpu");
}

/* A fresh process must not start the driver to find out. */
bool on_hip(void)
{
    const char *vendor = getenv("TARN_VENDOR");

    return has_gpu() && (has_stand_in() || (vendor && strcmp(vendor, "hip") == 0));
}

const char *target_choose(void)
{
    const char *problem = NULL;
    bool is_simulated;

    name = getenv("TARN_TEST_TARGET");
    if (!name || !(is_named("host", "gpu") || is_named("sim", "hip-sim") || has_stand_in()))
        return "set TARN_TEST_TARGET to host, sim, gpu, hip-sim or hip-gpu";
    is_simulated = is_named("sim", "hip-sim");
    test_device = strcmp(name, "host") == 0 ? TARN_DEVICE_HOST : 0;
    /* A fresh process has its parent's settings, and those that its test added. */
    if (!is_fresh_process) {
        unsetenv("TARN_RESOURCE");
        /* Streams that share one of the hardware's queues may hold each other up. */
        setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
        if (!has_gpu()) {
            setenv("CUDA_VISIBLE_DEVICES", "", 1);
            setenv("ROCR_VISIBLE_DEVICES", "", 1);
        } else if (is_simulated) {
            unsetenv("CUDA_VISIBLE_DEVICES");
            unsetenv("TARN_VENDOR");
        }
    }
    if (is_simulated)
        problem = load_simulator();
    return problem || !has_stand_in() ? problem : load_stand_in();
}

static void count_alive(void)
{
    for (size_t kind = 0; sim && kind < SIM_OBJECT_KINDS; kind++)
        alive_before[kind] = sim->alive((enum sim_object)kind);
}

const char *target_verify(void)
{
    tarn_device_info info = {.struct_size = sizeof info};
    const char *problem;
    int current = 0;

    if (tarn_device_get_info(test_device, &info) != TARN_OK ||
        tarn_get_current_device(&current) != TARN_OK)
        return tarn_last_error();
    if (current != test_device)
        return "the target is the host, but tarn sees a GPU";
    if (!has_gpu())
        return NULL;
    if (strcmp(info.vendor, "hip") == 0 && !sim)
        setenv("TARN_VENDOR", "hip", 1);
    if (strcmp(info.vendor, BY_VENDOR("cuda", "hip")) != 0)
        return "tarn chose another vendor than the target's";
    if (dlsym(dlopen(DRIVER_LIBRARY, RTLD_NOW), SIM_CONTROLS) != sim)
        return sim ? "the target is sim, but tarn loaded another driver"
                   : "the target is gpu, but tarn loaded the simulator";
    problem = driver_warm_up();
    count_alive();
    return problem;
}

/* What tarn keeps for reuse is no leak, and must not reach the next test. */
static void release_spares(void)
{
    int count = 0;

    (void)tarn_get_device_count(&count);
    for (int device = TARN_DEVICE_HOST; device < count; device++)
        (void)tarn_device_trim(device);
}

void target_reset(void)
{
    char ignored[SIM_FAULT_LENGTH];

    may_leak = false;
    if (is_fresh_process)
        return;
    if (sim)
        sim->behave();
    (void)tarn_reset_device_resource(test_device, NULL);
    (void)tarn_reset_pinned_resource(test_device, NULL);
    release_spares();
    if (has_gpu())
        driver_settle();
    (void)hip_take_error();
    if (sim)
        (void)sim->take_faults(ignored);
    count_alive();
}

static void check_leak(enum sim_object kind, const char *what, size_t allowance)
{
    if (sim->alive(kind) > alive_before[kind] + allowance)
        FAIL("%zu %s leaked", sim->alive(kind) - alive_before[kind], what);
}

void target_check(void)
{
    char first[SIM_FAULT_LENGTH];
    size_t count = sim ? sim->take_faults(first) : 0;
    int error;

    if (count > 0)
        FAIL("the simulator saw %zu faults, first in %s", count, first);
    if ((error = hip_take_error()) != CU_OK)
        FAIL("HIP's last error is %d, which the application would take for its own", error);
    if (!sim || may_leak || is_fresh_process)
        return;
    release_spares();
    check_leak(SIM_MODULE, "modules", 0);
    check_leak(SIM_STREAM, "streams", 0);
    check_leak(SIM_POOL, "driver pools", 0);
    check_leak(SIM_ALLOCATION, "driver allocations", 0);
    check_leak(SIM_PAGE_HANDLE, "memory handles", 0);
    check_leak(SIM_EVENT, "events", 0);
}

void allow_leaks(void)
{
    may_leak = true;
}

void expect_sim_fault(const char *words)
{
    char first[SIM_FAULT_LENGTH];

    EXPECT_SIZE(sim->take_faults(first), >, 0);
    EXPECT_TEXT(first, words);
}

void require_host(void)
{
    if (has_gpu())
        skip("it is for a machine without a GPU");
}

void require_gpu(void)
{
    if (!has_gpu())
        skip("it needs a GPU");
}

void require_real_gpu(void)
{
    if (!has_gpu() || sim)
        skip("it needs a real GPU");
}

void require_sim(void)
{
    if (!sim)
        skip("it needs the simulated driver");
}

void require_two_gpus(void)
{
    int count = 0;

    if (is_fresh_process)
        return; /* its parent has asked */
    EXPECT_OK(tarn_get_device_count(&count));
    if (count < 2)
        skip("it needs two GPUs");
}

void require_cuda(const char *for_what)
{
    static char reason[128];

    (void)snprintf(reason, sizeof reason, "it needs CUDA, for %s", for_what);
    if (on_hip())
        skip(reason);
}

void require_hip(void)
{
    if (!on_hip())
        skip("it needs HIP");
}

void require_ptx(void)
{
    if (!has_stand_in())
        require_cuda("a kernel in PTX");
}

void require_stranded_frees(void)
{
    require_cuda("frees that a raw stream has no event for");
}

void require_free_maps(void)
{
    require_cuda("maps that do not wait for the legacy stream");
}

bool has_user_objects(void)
{
    int (*get_version)(int *);
    int version = 0;

    if (!on_hip())
        return true;
    *(void **)&get_version = dlsym(dlopen(HIP_LIBRARY, RTLD_NOW), "hipRuntimeGetVersion");
    return get_version(&version) == 0 && version >= 60200000;
}

void require_captures(void)
{
    require_gpu();
    if (!has_user_objects())
        skip("it captures, and this HIP has no user objects");
}

void require_page_export(void)
{
    require_gpu();
    require_cuda("the export of pages");
}

void require_pages(void)
{
    const char *choice = getenv("TARN_HIP_VMM");

    if (on_hip() && (!choice || strcmp(choice, "1") != 0))
        skip("it needs HIP's mapped pages, and TARN_HIP_VMM is not 1");
}
