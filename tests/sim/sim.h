/*
 * A simulated CUDA driver. One mutex guards all of it, and every function here needs that held.
 *
 * Each file has one subject and a table of the driver calls that it adds. A call is a static
 * function named without its "cu", with the parameters that CUDA 12.0 gave it, and begins with
 * SIM_ENTER.
 */
#ifndef SIM_H
#define SIM_H

#include "tests/sim/controls.h"
#include "tests/sim/features.h"

#include <cuda.h>
#include <stdatomic.h>
#include <stdint.h>

#define SIM_MAX_DEVICES 16
#define SIM_PAGE ((size_t)2 << 20)

#define SIM_TRY(call)                                                                              \
    do {                                                                                           \
        CUresult tried = (call);                                                                   \
        if (tried != CUDA_SUCCESS)                                                                 \
            return tried;                                                                          \
    } while (0)

static inline size_t sim_round_up(size_t value, size_t unit)
{
    return (value + unit - 1) / unit * unit;
}

/* entry.c */

struct sim_call {
    const char *name;
    void (*function)(void);
};

/* clang-format off */
#define SIM_CALL(name) {"cu" #name, (void (*)(void))(name)}
/* clang-format on */

extern const struct sim_call sim_capture_calls[], sim_context_calls[], sim_copy_calls[],
    sim_device_calls[], sim_event_calls[], sim_graph_calls[], sim_memory_calls[], sim_page_calls[],
    sim_pool_calls[], sim_sharing_calls[], sim_stream_calls[], sim_program_calls[],
    sim_kernel_calls[], sim_graph_memory_calls[], sim_value_calls[];

extern struct sim_features tarn_sim_features;

const struct sim_call *sim_find_call(const char *name);
/* For a call that is made of another. The mutex must not be held. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the parameters bring their own */
#define SIM_FUNCTION(name, parameters) ((CUresult(*) parameters)sim_find_call("cu" #name)->function)

enum sim_needs {
    SIM_NOTHING = 0,
    SIM_INIT = 1,
    SIM_HEALTH = 2 | SIM_INIT,    /* fails after a sticky error */
    SIM_CONTEXT = 4 | SIM_HEALTH, /* a current one */
    SIM_UNSAFE = 8 | SIM_HEALTH   /* a capture forbids it, unless the thread's mode is relaxed */
};

struct sim_tally {
    const char *name;
    size_t count;
    struct sim_tally *next;
};

/* Takes the mutex, which sim_leave gives up. */
CUresult sim_enter(struct sim_tally *tally, unsigned needs);
void sim_leave(const CUresult *entered);

#define SIM_ENTER(needs)                                                                           \
    static struct sim_tally tally = {.name = __func__};                                            \
    __attribute__((cleanup(sim_leave))) CUresult entered = sim_enter(&tally, needs);               \
    SIM_TRY(entered)

void sim_lock(void);
void sim_unlock(void);
/* Gives up the mutex until the next sim_wake. */
void sim_sleep(void);
void sim_wake(void);
/* Notes a fault of the call in progress, and returns `result`. */
CUresult sim_fault(CUresult result, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* How many calls this thread has made. */
size_t sim_calls_of_thread(void);
bool sim_drops_wait(const void *caller);
size_t sim_asks_to_run(void);
bool sim_refuses_reservation(size_t bytes);
/* realloc that ends the process rather than fail; sim_new's memory is zeroed. */
void *sim_resize(void *ptr, size_t bytes);
void *sim_new(size_t bytes);

/* forms.c: what cuGetProcAddress finds outside the tables, or NULL. */
void *sim_other_form(const char *name, int version, cuuint64_t flags);

/* handles.c */

extern size_t sim_alive[SIM_OBJECT_KINDS];

void *sim_handle_open(enum sim_object kind, void *object);
/* NULL, and a fault, if the handle is dead or of another kind. */
void *sim_handle_object(enum sim_object kind, const void *handle);
void sim_handle_close(void *handle);
/* Closes the streams, events and modules that were made in the context. */
void sim_handles_reset(CUcontext context);

/* devices.c and contexts.c */

struct sim_device {
    size_t total_bytes;
    size_t used_bytes;
};

struct CUctx_st {
    CUdevice ordinal;
    unsigned retains; /* 0 once a private one is destroyed */
    struct sim_stream *legacy;
    unsigned long long id;
    bool is_reset;     /* and not retained since */
    CUcontext primary; /* of a green context, else NULL */
};

extern bool sim_initialised;

/* NULL if there is none of that number. */
struct sim_device *sim_device(CUdevice ordinal);
/* Devices are linked in groups, by default 0 with 1 and 2 with 3. */
bool sim_are_peers(CUdevice a, CUdevice b);
/* Two peers have a connection while any mapping needs it, and a device has only so many. */
CUresult sim_connect(CUdevice a, CUdevice b);
void sim_disconnect(CUdevice a, CUdevice b);
/* Whether TARN_SIM_LACKS names the feature. */
bool sim_lacks(CUdevice_attribute feature);
/* A feature that no attribute shows: cuMemFree and cuMemFreeHost wait for the device. */
#define SIM_FREE_WAITS ((CUdevice_attribute)0)
/* Another: cuMemCreate makes all the kinds of page that the attributes promise. */
#define SIM_PERMISSION ((CUdevice_attribute)-1)
/* CUDA 12.0 has no names for these. */
#define SIM_NUMA_ID ((CUdevice_attribute)134)
#define SIM_HOST_PAGES ((CUdevice_attribute)141)
#define SIM_ON_NUMA_NODE ((CUmemLocationType)3)
int sim_driver_version(void);
CUcontext sim_current(void);
/* Green contexts share their primary context's memory and events. */
static inline CUcontext sim_primary_of(CUcontext context)
{
    return context->primary ? context->primary : context;
}

/* A fault if the context, or the one that an object belongs to, was destroyed. */
CUresult sim_context_check(CUcontext context);

/* order.c: happens-before */

/* The first `count` operations of a stream. */
struct sim_point {
    struct sim_stream *stream;
    uint64_t count;
};

/* A vector clock, in order of stream id, without what the host has seen finish. */
struct sim_clock {
    struct sim_point *points;
    size_t length;
};

bool sim_clock_covers(const struct sim_clock *clock, struct sim_point point);
void sim_clock_merge(struct sim_clock *clock, const struct sim_clock *other);
void sim_clock_clear(struct sim_clock *clock);
/* The host has learnt that this work is finished, so all later work is ordered after it. */
void sim_clock_observe(const struct sim_clock *clock);
/* Checks and notes an access by the stream's last operation, or by the CPU if that is NULL. */
void sim_access(struct sim_stream *stream, uintptr_t start, size_t bytes, bool writes);
/* Whether any work on the range has not been seen to finish. */
bool sim_is_in_use(uintptr_t start, size_t bytes);
void sim_forget_accesses(uintptr_t start, size_t bytes);

/* queue.c: deferred work */

/* Never freed, since clocks and events name it long after its handle has gone. */
struct sim_stream {
    uint64_t id;
    CUcontext context;
    bool blocking;
    int priority; /* only noted */
    struct sim_capture *capture;
    struct sim_clock clock;
    uint64_t queued; /* counts of operations: seen <= done <= queued */
    uint64_t wanted; /* nothing runs before somebody needs it */
    uint64_t done;
    uint64_t seen;
    uint64_t polled; /* the furthest that was asked about, `asks` times so far */
    size_t asks;
    size_t launches; /* that are blocked in it */
    struct sim_work *first;
    struct sim_work *last;
    bool active;
    bool is_hidden;                             /* from a wait for its context */
    struct sim_value *first_value, *last_value; /* that the host cannot read yet */
    struct sim_stream *next_active;
    struct sim_stream *older;
};

/* A moment in a stream, with all that comes before it. */
struct sim_mark {
    struct sim_point point;
    struct sim_clock clock;
};

/* Those with work that the host has not seen finish. */
extern struct sim_stream *sim_active_streams;

struct sim_stream *sim_stream_new(CUcontext context, bool blocking);
/* The mark shares the stream's clock, and is good until the stream is next used. */
struct sim_mark sim_stream_end(struct sim_stream *stream);
/* `action`, unless NULL, runs with the mutex held on `data`, which is then freed. */
void sim_queue(struct sim_stream *stream, void (*action)(void *data), void *data);
void sim_queue_host_function(struct sim_stream *stream, CUhostFn function, void *data);
void sim_queue_kernel(struct sim_stream *stream, CUhostFn function, void *data);
void sim_queue_stall(struct sim_stream *stream, atomic_bool *is_over);
void sim_queue_wait(struct sim_stream *stream, struct sim_mark mark);
/* Both tell the host of what has finished. */
CUresult sim_poll(struct sim_mark mark);
void sim_await(struct sim_mark mark);
/* For a host that waits by asking: the work runs, and a stall in its way is a fault. */
void sim_insist(struct sim_point point);
/* Waits for a context's work, or for all. Only a wait that CUDA promises counts as `observed`. */
void sim_await_context(CUcontext context, bool observed);

/* streams.c */

/* A stream that is about to get work, ordered against the legacy stream as CUDA says. */
CUresult sim_stream_use(CUstream handle, struct sim_stream **out);
CUresult sim_stream_find(CUstream handle, struct sim_stream **out);
CUresult sim_StreamGetCtx_v2(CUstream handle, CUcontext *context, CUcontext *green);
CUresult sim_CtxCreate_v4(CUcontext *context, const void *options, unsigned flags,
                          CUdevice ordinal);

/*
 * While a launch is blocked on a full queue, a real driver holds back every other call on that
 * stream. It holds back all calls that create or destroy an event or a stream, or that allocate
 * with cuMemAlloc or cuMemHostAlloc: for those, `stream` is NULL.
 */
void sim_await_launches(const struct sim_stream *stream);
/* Four controls. The mutex must not be held. */
void sim_hide(void *handle);
void sim_stall(void *handle, void *is_over);
void sim_launch(void *handle, void (*function)(void *), void *data);
void sim_block_in_launch(void *handle, void (*function)(void *), void *data);

/* values.c */

CUresult sim_queue_value(struct sim_stream *stream, CUdeviceptr word, uint64_t value);
/* Lets the host read what the stream has been seen to write. */
void sim_values_show(struct sim_stream *stream);
/* A control. The mutex must not be held. */
int sim_ask_value(const void *word);

/* capture.c: each of the checks invalidates the captures that it runs into */

bool sim_capture_is_invalid(const struct sim_stream *stream);
CUresult sim_capture_check_unsafe(void);
CUresult sim_capture_check_legacy(CUcontext context);
CUresult sim_capture_check_context(CUcontext context);
CUresult sim_capture_check_stream(struct sim_stream *stream, CUresult error);

/* A captured event. */
struct sim_record {
    cuuint64_t capture; /* 0: it is an ordinary one */
    size_t step;
};

struct sim_step;

CUresult sim_capture_add(struct sim_stream *stream, struct sim_step step);
CUresult sim_capture_record(struct sim_stream *stream, struct sim_record *record);
/* Draws the stream into the event's capture, if it is not there yet. */
CUresult sim_capture_wait(struct sim_stream *stream, struct sim_record record);
CUresult sim_capture_check_record(struct sim_record record);

/* copies.c */

struct sim_copy {
    CUdeviceptr to;
    CUdeviceptr from; /* 0 in a memset */
    unsigned char value;
    size_t bytes;
    CUcontext to_context; /* of a peer copy; otherwise the stream's context reaches both ends */
    CUcontext from_context;
};

CUresult sim_queue_copy(struct sim_stream *stream, const struct sim_copy *copy);

/* graphs.c */

#define SIM_MAX_BRANCHES 16

struct sim_step {
    enum {
        SIM_STEP_COPY,
        SIM_STEP_HOST_FUNCTION,
        SIM_STEP_RECORD,
        SIM_STEP_WAIT,
        SIM_STEP_VALUE,
        SIM_STEP_ALLOC,
        SIM_STEP_FREE
    } kind;
    size_t branch; /* which of the captured streams; 0 began the capture */
    struct sim_copy copy;
    CUhostFn function;
    void *data;
    CUdeviceptr word;
    uint64_t value;
    size_t record;                      /* the step that a wait is for */
    const struct sim_allocation *block; /* that it allocates or frees */
    CUgraphNode previous;               /* in its branch, or NULL */
};

struct sim_graph;

CUgraph sim_graph_new(struct sim_graph **graph);
/* Returns the step's number. */
size_t sim_graph_add(struct sim_graph *graph, struct sim_step step);
const struct sim_step *sim_graph_step(const struct sim_graph *graph, size_t number);
/* Whether the first branch ends after all the work. */
bool sim_graph_is_joined(const struct sim_graph *graph);
CUresult sim_graph_destroy(CUgraph handle);

/* graph_memory.c */

CUresult sim_capture_alloc(struct sim_stream *stream, size_t size, CUdeviceptr *address);
CUresult sim_capture_free(struct sim_stream *stream, CUdeviceptr address);
void sim_replay_memory(struct sim_stream *stream, const struct sim_step *step);

/* memory.c */

struct sim_allocation {
    uintptr_t start;
    size_t size;
    char *bytes; /* at `start` only if it is pinned: the CPU faults on a device pointer */
    bool pinned; /* managed memory is, too */
    uint64_t id;
    bool managed;
    bool of_graph;
    bool imports;    /* another process's memory */
    int file;        /* that holds the bytes of an export or an import, or 0 */
    bool registered; /* pinned, and the bytes are the application's */
    struct sim_pool *pool;
    CUcontext context;
    struct sim_page *page; /* of mapped memory, which only the devices in `users` may touch */
    unsigned users;
    CUdevice home;
    void *addresses; /* the mapping that holds a device pointer's place */
};

/* Both give NULL if the host has no addresses left. */
void *sim_map(size_t size, int protection);
struct sim_allocation *sim_allocation_new(size_t size, bool pinned);
/* Enters a copy, and returns that. */
struct sim_allocation *sim_allocation_list(const struct sim_allocation *made);
struct sim_allocation *sim_allocation_at(uintptr_t start);
/* The one that holds the whole range, or NULL and a fault. */
struct sim_allocation *sim_allocation_find(uintptr_t start, size_t bytes);
/* Makes the pointer invalid for new work. The bytes stay until sim_allocation_unmap. */
void sim_allocation_unlist(struct sim_allocation *allocation);
void sim_allocation_unmap(void *allocation);
size_t sim_cost_of(size_t size);
/* For cuMemAlloc's block or a graph's. The device has the memory again once the stream gets there.
 */
void sim_free_behind(struct sim_stream *stream, struct sim_allocation *allocation);
/* Frees what a reset of the device destroys. */
void sim_allocations_reset(CUcontext context);
/* Makes the CPU fault on all managed memory, or ends that, if devices lack concurrent access. */
void sim_bar_cpu(bool barred);

/* pools.c */

/* What a synchronize does to pools that hold more than their release threshold. */
void sim_pools_release(void);
bool sim_pool_is_open_to(const struct sim_pool *pool, CUdevice ordinal);
/* As cuMemFree, which waits for nothing before it frees a pool's block. */
void sim_pool_free_now(struct sim_allocation *allocation);

#endif
