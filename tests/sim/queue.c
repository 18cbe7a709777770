/*
 * Work runs as late as it may: when the host waits for it, asks about it a second time, or has a
 * host function behind it. All host functions share one thread, as they may on real hardware.
 * A kernel that a test has given a body has a thread of its own.
 */
#include "tests/sim/sim.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

struct sim_work {
    struct sim_point after; /* of a wait */
    void (*action)(void *data);
    CUhostFn host_function;
    atomic_bool *is_over; /* of a stall */
    bool is_kernel;
    bool has_begun; /* of a kernel */
    void *data;
    struct sim_work *next;
};

struct sim_stream *sim_active_streams;

static bool host_thread_runs;

struct sim_stream *sim_stream_new(CUcontext context, bool blocking)
{
    static struct sim_stream *newest;
    struct sim_stream *stream = sim_new(sizeof *stream);

    stream->id = newest ? newest->id + 1 : 1;
    stream->context = context;
    stream->blocking = blocking;
    stream->older = newest;
    newest = stream;
    return stream;
}

struct sim_mark sim_stream_end(struct sim_stream *stream)
{
    return (struct sim_mark){{stream, stream->queued}, stream->clock};
}

static void append(struct sim_stream *stream, struct sim_work work)
{
    struct sim_work *copy = sim_new(sizeof *copy);
    struct sim_point now = {stream, ++stream->queued};

    *copy = work;
    *(stream->first ? &stream->last->next : &stream->first) = copy;
    stream->last = copy;
    sim_clock_merge(&stream->clock, &(struct sim_clock){&now, 1});
    if (!stream->active) {
        stream->active = true;
        stream->next_active = sim_active_streams;
        sim_active_streams = stream;
    }
}

static void retire_first(struct sim_stream *stream)
{
    struct sim_work *work = stream->first;

    stream->first = work->next;
    stream->done++;
    free(work);
}

static bool is_done(struct sim_point point)
{
    return point.stream->done >= point.count;
}

/* Returns whether that is news. */
static bool want(struct sim_point point)
{
    if (point.stream->wanted >= point.count)
        return false;
    point.stream->wanted = point.count;
    return true;
}

static bool wants_host_thread(const struct sim_stream *stream)
{
    return stream->done < stream->wanted && stream->first->host_function &&
           !stream->first->is_kernel;
}

static void run_wanted_work(void);

static void start_thread(void *(*body)(void *), void *data)
{
    pthread_t thread;

    if (pthread_create(&thread, NULL, body, data) != 0)
        abort();
    pthread_detach(thread);
}

static void run_function(struct sim_stream *stream)
{
    const struct sim_work *work = stream->first;

    sim_unlock();
    work->host_function(work->data);
    sim_lock();
    retire_first(stream);
    run_wanted_work();
}

static void *run_kernel(void *stream)
{
    sim_lock();
    run_function(stream);
    sim_unlock();
    return NULL;
}

/* Returns whether anything changed. */
static bool step(struct sim_stream *stream)
{
    struct sim_work *work = stream->first;

    if (stream->done >= stream->wanted)
        return false;
    if (work->is_kernel && !work->has_begun) {
        work->has_begun = true;
        start_thread(run_kernel, stream);
    }
    if (work->host_function || (work->is_over && !*work->is_over))
        return false;
    if (work->after.stream && !is_done(work->after))
        return want(work->after);
    if (work->action)
        work->action(work->data);
    free(work->data);
    retire_first(stream);
    return true;
}

static void drop_seen_streams(void)
{
    for (struct sim_stream **link = &sim_active_streams; *link;) {
        struct sim_stream *stream = *link;

        sim_values_show(stream);
        stream->active = stream->seen < stream->queued;
        if (stream->active) {
            link = &stream->next_active;
        } else {
            *link = stream->next_active;
            sim_clock_clear(&stream->clock);
        }
    }
}

static struct sim_stream *next_for_host_thread(void)
{
    struct sim_stream *stream = sim_active_streams;

    while (stream && !wants_host_thread(stream))
        stream = stream->next_active;
    return stream;
}

static void *run_host_functions(void *unused)
{
    sim_lock();
    for (struct sim_stream *stream; (stream = next_for_host_thread()) != NULL;)
        run_function(stream);
    host_thread_runs = false;
    sim_unlock();
    return unused;
}

static void run_wanted_work(void)
{
    for (bool changed = true; changed;) {
        changed = false;
        for (struct sim_stream *stream = sim_active_streams; stream; stream = stream->next_active)
            while (step(stream))
                changed = true;
    }
    if (!host_thread_runs && next_for_host_thread()) {
        host_thread_runs = true;
        start_thread(run_host_functions, NULL);
    }
    sim_wake();
}

void sim_queue(struct sim_stream *stream, void (*action)(void *data), void *data)
{
    append(stream, (struct sim_work){.action = action, .data = data});
}

/* A function is wanted from the start, so only another one can keep it from its turn. */
static void queue_function(struct sim_stream *stream, struct sim_work work)
{
    append(stream, work);
    want(sim_stream_end(stream).point);
    run_wanted_work();
}

void sim_queue_host_function(struct sim_stream *stream, CUhostFn function, void *data)
{
    queue_function(stream, (struct sim_work){.host_function = function, .data = data});
}

void sim_queue_kernel(struct sim_stream *stream, CUhostFn function, void *data)
{
    queue_function(stream,
                   (struct sim_work){.host_function = function, .is_kernel = true, .data = data});
}

void sim_queue_stall(struct sim_stream *stream, atomic_bool *is_over)
{
    append(stream, (struct sim_work){.is_over = is_over});
}

void sim_queue_wait(struct sim_stream *stream, struct sim_mark mark)
{
    if (sim_clock_covers(&stream->clock, mark.point))
        return;
    sim_clock_merge(&stream->clock, &mark.clock);
    append(stream, (struct sim_work){.after = mark.point});
}

/* The stream whose first work keeps the point from being reached. */
static struct sim_stream *obstacle_to(struct sim_point point)
{
    while (point.stream->first->after.stream && !is_done(point.stream->first->after))
        point = point.stream->first->after;
    return point.stream;
}

static void finish(struct sim_point point)
{
    want(point);
    for (run_wanted_work(); !is_done(point);) {
        struct sim_stream *obstacle = obstacle_to(point);
        atomic_bool *is_over = obstacle->first->is_over;

        if (!is_over) {
            sim_sleep();
            continue;
        }
        if (!atomic_exchange(is_over, true))
            sim_fault(CUDA_SUCCESS,
                      "a stall: it waits for stream %" PRIu64
                      ", and so for the gate of stream %" PRIu64,
                      point.stream->id, obstacle->id);
        run_wanted_work();
    }
}

void sim_insist(struct sim_point point)
{
    want(point);
    run_wanted_work();
    if (!is_done(point) && obstacle_to(point)->first->is_over)
        finish(point);
}

static void observe(const struct sim_clock *clock)
{
    sim_clock_observe(clock);
    drop_seen_streams();
}

CUresult sim_poll(struct sim_mark mark)
{
    struct sim_stream *stream = mark.point.stream;

    /* What was asked about before may run now, so a caller that keeps asking gets its answer. */
    if (++stream->asks + 1 >= sim_asks_to_run()) {
        want((struct sim_point){stream, stream->polled});
        stream->asks = 0;
    }
    run_wanted_work();
    if (stream->polled < mark.point.count)
        stream->polled = mark.point.count;
    if (!is_done(mark.point))
        return CUDA_ERROR_NOT_READY;
    observe(&mark.clock);
    return CUDA_SUCCESS;
}

void sim_await(struct sim_mark mark)
{
    struct sim_clock clock = {0}; /* the mark's own may change while this thread sleeps */

    sim_clock_merge(&clock, &mark.clock);
    finish(mark.point);
    observe(&clock);
    sim_clock_clear(&clock);
}

void sim_await_context(CUcontext context, bool observed)
{
    struct sim_clock all = {0};

    for (struct sim_stream *stream = sim_active_streams; stream; stream = stream->next_active)
        if (!stream->is_hidden &&
            (!context || stream->context == context || stream->context->primary == context))
            sim_clock_merge(&all, &stream->clock);
    for (size_t i = 0; i < all.length; i++)
        finish(all.points[i]);
    if (observed)
        observe(&all);
    sim_clock_clear(&all);
}
