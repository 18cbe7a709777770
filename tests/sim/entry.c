/* The way into the driver: looking calls up, counting them, failing them, and noting faults. */
#include "tests/sim/sim.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static _Thread_local const char *call_in_progress;

static struct sim_tally *tallies;
static size_t fault_count;
static char first_fault[SIM_FAULT_LENGTH];
static bool is_shut_down;
static const char *last_failed = "";

static struct mischief {
    const char *call;
    size_t calls_to_pass;
    size_t calls_to_fail;
    CUresult error;
    CUresult sticky_error;
    const char *waitless_file;
    size_t largest_reservation;
    size_t asks_to_run;
    void (*interloper)(void);
    size_t calls_before_interloper;
    const char *delayed_call;
    unsigned delay_milliseconds;
} mischief;

void sim_lock(void)
{
    pthread_mutex_lock(&mutex);
}

void sim_unlock(void)
{
    sim_bar_cpu(sim_active_streams != NULL);
    pthread_mutex_unlock(&mutex);
}

void sim_sleep(void)
{
    pthread_cond_wait(&progress, &mutex);
}

void sim_wake(void)
{
    pthread_cond_broadcast(&progress);
}

static _Noreturn void die(const char *reason)
{
    (void)fprintf(stderr, "simulated driver: %s\n", reason);
    _exit(SIM_EXIT_FAULT);
}

void *sim_resize(void *ptr, size_t bytes)
{
    ptr = realloc(ptr, bytes);
    if (!ptr)
        die("the host is out of memory");
    return ptr;
}

void *sim_new(size_t bytes)
{
    return memset(sim_resize(NULL, bytes), 0, bytes);
}

CUresult sim_fault(CUresult result, const char *format, ...)
{
    va_list arguments;
    int length;

    if (fault_count++ > 0)
        return result;
    length = snprintf(first_fault, sizeof first_fault, "%s: ", call_in_progress);
    va_start(arguments, format);
    (void)vsnprintf(first_fault + length, sizeof first_fault - (size_t)length, format, arguments);
    va_end(arguments);
    return result;
}

/* So that a program which knows nothing of the simulator fails too. */
__attribute__((destructor)) static void report_untaken_faults(void)
{
    sim_lock();
    if (fault_count > 0)
        die(first_fault);
    sim_unlock();
}

static bool is_named(const struct sim_tally *tally, const char *name)
{
    return strncmp(name, "cu", 2) == 0 && strcmp(name + 2, tally->name) == 0;
}

static bool is_due_to_fail(const struct sim_tally *tally)
{
    if (mischief.calls_to_fail == 0 || (mischief.call && !is_named(tally, mischief.call)))
        return false;
    if (mischief.calls_to_pass > 0) {
        mischief.calls_to_pass--;
        return false;
    }
    mischief.calls_to_fail--;
    last_failed = tally->name;
    return true;
}

static bool has(unsigned needs, enum sim_needs need)
{
    return (needs & need) == need;
}

static _Thread_local size_t calls_of_thread;

size_t sim_calls_of_thread(void)
{
    return calls_of_thread;
}

CUresult sim_enter(struct sim_tally *tally, unsigned needs)
{
    calls_of_thread++;
    sim_lock();
    if (mischief.delayed_call && is_named(tally, mischief.delayed_call))
        usleep(mischief.delay_milliseconds * 1000);
    call_in_progress = tally->name;
    if (is_shut_down)
        die("called after it was shut down");
    if (tally->count++ == 0) {
        tally->next = tallies;
        tallies = tally;
    }
    if (is_due_to_fail(tally))
        return mischief.error;
    if (has(needs, SIM_INIT) && !sim_initialised)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (has(needs, SIM_CONTEXT) && !sim_current())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (has(needs, SIM_CONTEXT) && sim_current()->is_reset)
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    if (has(needs, SIM_HEALTH))
        SIM_TRY(mischief.sticky_error);
    return has(needs, SIM_UNSAFE) ? sim_capture_check_unsafe() : CUDA_SUCCESS;
}

void sim_leave(const CUresult *entered)
{
    void (*interloper)(void) = NULL;

    (void)entered;
    if (mischief.calls_before_interloper > 0 && --mischief.calls_before_interloper == 0)
        interloper = mischief.interloper;
    sim_unlock();
    if (interloper)
        interloper();
}

bool sim_drops_wait(const void *caller)
{
    Dl_info info;

    return mischief.waitless_file && dladdr(caller, &info) &&
           strstr(basename(info.dli_fname), mischief.waitless_file);
}

bool sim_refuses_reservation(size_t bytes)
{
    return mischief.largest_reservation && bytes > mischief.largest_reservation;
}

const struct sim_call *sim_find_call(const char *name)
{
    static const struct sim_call *const subjects[] = {
        sim_capture_calls, sim_context_calls,      sim_copy_calls,   sim_device_calls,
        sim_event_calls,   sim_graph_calls,        sim_memory_calls, sim_page_calls,
        sim_pool_calls,    sim_sharing_calls,      sim_stream_calls, sim_program_calls,
        sim_kernel_calls,  sim_graph_memory_calls, sim_value_calls,
    };
    const char *missing = getenv("TARN_SIM_MISSING");

    if (missing && strcmp(missing, name) == 0)
        return NULL;
    for (size_t i = 0; i < sizeof subjects / sizeof subjects[0]; i++)
        for (const struct sim_call *call = subjects[i]; call->name; call++)
            if (strcmp(call->name, name) == 0)
                return call;
    return NULL;
}

/* Other versions have other parameters, so a caller that asks for one gets nothing. */
EXPORTED CUresult cuGetProcAddress_v2(const char *symbol, void **pfn, int cudaVersion,
                                      cuuint64_t flags,
                                      CUdriverProcAddressQueryResult *symbolStatus)
{
    bool as_simulated =
        cudaVersion / 1000 == 12 && flags != CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    const struct sim_call *call = as_simulated ? sim_find_call(symbol) : NULL;

    *pfn = call ? (void *)call->function : sim_other_form(symbol, cudaVersion, flags);
    if (call && cudaVersion >= 12030 && strcmp(symbol, "cuStreamGetCaptureInfo") == 0)
        *pfn = (void *)sim_find_call("cuStreamGetCaptureInfo_v3")->function;
    if (call && cudaVersion >= 12030 && strcmp(symbol, "cuGraphNodeGetDependencies") == 0)
        *pfn = (void *)sim_find_call("cuGraphNodeGetDependencies_v2")->function;
    if (call && cudaVersion >= 12050 && strcmp(symbol, "cuStreamGetCtx") == 0)
        *pfn = (void *)sim_StreamGetCtx_v2;
    if (call && cudaVersion >= 12050 && strcmp(symbol, "cuCtxCreate") == 0)
        *pfn = (void *)sim_CtxCreate_v4;
    if (symbolStatus)
        *symbolStatus = *pfn ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

static size_t take_faults(char first[SIM_FAULT_LENGTH])
{
    size_t count;

    sim_lock();
    count = fault_count;
    memcpy(first, first_fault, sizeof first_fault);
    fault_count = 0;
    first_fault[0] = '\0';
    sim_unlock();
    return count;
}

static size_t calls(const char *name)
{
    size_t count = 0;

    sim_lock();
    for (const struct sim_tally *tally = tallies; tally; tally = tally->next)
        if (!name || is_named(tally, name))
            count += tally->count;
    sim_unlock();
    return count;
}

static size_t alive(enum sim_object kind)
{
    size_t count;

    sim_lock();
    count = sim_alive[kind];
    sim_unlock();
    return count;
}

static void cpu_access(const void *ptr, size_t bytes, bool writes)
{
    sim_lock();
    call_in_progress = "the CPU";
    sim_access(NULL, (uintptr_t)ptr, bytes, writes);
    sim_unlock();
}

static void fail_call(const char *name, size_t nth, size_t times, int error)
{
    sim_lock();
    mischief.call = name;
    mischief.calls_to_pass = nth - 1;
    mischief.calls_to_fail = times;
    mischief.error = (CUresult)error;
    sim_unlock();
}

static const char *failed_call(void)
{
    const char *name;

    sim_lock();
    name = last_failed;
    sim_unlock();
    return name;
}

static void fail_for_good(int error)
{
    sim_lock();
    mischief.sticky_error = (CUresult)error;
    sim_unlock();
}

static void drop_waits_from(const char *file)
{
    sim_lock();
    mischief.waitless_file = file;
    sim_unlock();
}

static void limit_reservations(size_t bytes)
{
    sim_lock();
    mischief.largest_reservation = bytes;
    sim_unlock();
}

static void interrupt(size_t nth, void (*interloper)(void))
{
    sim_lock();
    mischief.interloper = interloper;
    mischief.calls_before_interloper = nth;
    sim_unlock();
}

size_t sim_asks_to_run(void)
{
    return mischief.asks_to_run;
}

static void slow_down(size_t asks)
{
    sim_lock();
    mischief.asks_to_run = asks;
    sim_unlock();
}

static void delay_call(const char *name, unsigned milliseconds)
{
    sim_lock();
    mischief.delayed_call = name;
    mischief.delay_milliseconds = milliseconds;
    sim_unlock();
}

static void behave(void)
{
    sim_lock();
    mischief = (struct mischief){0};
    sim_unlock();
}

static void shut_down(void)
{
    sim_lock();
    is_shut_down = true;
    sim_unlock();
}

EXPORTED const struct sim_controls tarn_sim_controls = {
    .take_faults = take_faults,
    .calls = calls,
    .alive = alive,
    .cpu_access = cpu_access,
    .fail_call = fail_call,
    .failed_call = failed_call,
    .fail_for_good = fail_for_good,
    .drop_waits_from = drop_waits_from,
    .limit_reservations = limit_reservations,
    .interrupt = interrupt,
    .slow_down = slow_down,
    .delay_call = delay_call,
    .stall = sim_stall,
    .launch = sim_launch,
    .block_in_launch = sim_block_in_launch,
    .hide = sim_hide,
    .ask_value = sim_ask_value,
    .behave = behave,
    .shut_down = shut_down,
};
