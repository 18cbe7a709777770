/* What a test can ask of the simulated driver. It is found with dlsym(driver, SIM_CONTROLS). */
#ifndef SIM_CONTROLS_H
#define SIM_CONTROLS_H

#include <stdbool.h>
#include <stddef.h>

#define SIM_CONTROLS "tarn_sim_controls"
#define SIM_FAULT_LENGTH 256

/* The exit status of a process that ends with a fault which nobody took. */
#define SIM_EXIT_FAULT 70

enum sim_object {
    SIM_STREAM,
    SIM_EVENT,
    SIM_POOL,
    SIM_GRAPH,
    SIM_EXECUTABLE,
    SIM_PAGE_HANDLE,
    SIM_MODULE,
    SIM_ALLOCATION,
    SIM_OBJECT_KINDS
};

struct sim_controls {
    /*
     * A fault is something that a real driver would let pass or crash on: a race, a dead handle, a
     * stray pointer. Returns how many there were since the last call, and the first one's text.
     */
    size_t (*take_faults)(char first[SIM_FAULT_LENGTH]);
    /* Calls so far of one function, such as "cuEventRecord"; of all, for NULL. */
    size_t (*calls)(const char *name);
    size_t (*alive)(enum sim_object kind);
    /* Tells the race check that the CPU is about to touch pinned memory. */
    void (*cpu_access)(const void *ptr, size_t bytes, bool writes);

    /* Queues a kernel that runs until `function` returns. Unlike a host function, it has a thread
     * to itself. */
    void (*launch)(void *stream, void (*function)(void *), void *data);
    /*
     * Queues a kernel that runs until the atomic_bool `is_over` is set, and that nobody may wait
     * for meanwhile. A host wait that depends on it, through any streams, is a fault, and ends it.
     */
    void (*stall)(void *stream, void *is_over);
    /*
     * Keeps this thread inside a launch on the stream, as a full queue does, until `function`
     * returns. Meanwhile the calls block that do so on a GPU: see sim_await_launches.
     */
    void (*block_in_launch)(void *stream, void (*function)(void *), void *data);

    /* Two for the stand-in for HIP. No wait for a whole device covers a hidden stream. */
    void (*hide)(void *stream);
    /* Asks about the write that a stream owes the word, if any, as a query does about an event. */
    int (*ask_value)(const void *word);

    /* The last call that `fail_call` failed, without its "cu". */
    const char *(*failed_call)(void);

    /* The function (any, for NULL) gives `error` on its `nth` call from now, and `times` in all. */
    void (*fail_call)(const char *name, size_t nth, size_t times, int error);
    /* As after a kernel's fault: every call that needs a context gives `error`. */
    void (*fail_for_good)(int error);
    /* cuStreamWaitEvent does nothing when it is called from a file with this in its name. */
    void (*drop_waits_from)(const char *file);
    /* cuMemAddressReserve refuses more than this, as on a small board. */
    void (*limit_reservations)(size_t bytes);
    /* Runs `interloper` as the `nth` call from now returns, as another thread might. */
    void (*interrupt)(size_t nth, void (*interloper)(void));
    /* Work runs only when it has been asked about so often, instead of twice. */
    void (*slow_down)(size_t asks);
    /* Each such call takes that much longer, as when other processes keep the driver busy. */
    void (*delay_call)(const char *name, unsigned milliseconds);
    /* Undoes the seven above. */
    void (*behave)(void);
    /* Any further call ends the process, as it may once the driver has shut down. */
    void (*shut_down)(void);
};

#endif
