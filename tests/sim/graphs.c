/*
 * Graphs. A launch replays the captured steps, each captured stream's on a stream of the
 * executable's own, so the race check sees the order that the graph has and no more.
 */
#include "tests/sim/sim.h"

#include <pthread.h>
#include <stdlib.h>

struct CUuserObject_st {
    CUhostFn destructor;
    void *data;
    CUuserObject next;
};

struct sim_graph {
    size_t references; /* of handles, and of launches that have not finished */
    CUuserObject objects;
    struct sim_step *steps;
    size_t step_count;
    struct sim_clock launches;
};

/* What the handle of a graph or of an executable stands for. */
struct holder {
    struct sim_graph *graph;
    struct sim_stream *branches[SIM_MAX_BRANCHES];
};

static void *open_holder(enum sim_object kind, struct sim_graph *graph)
{
    struct holder *holder = sim_new(sizeof *holder);

    holder->graph = graph;
    graph->references++;
    return sim_handle_open(kind, holder);
}

static CUresult find(enum sim_object kind, const void *handle, struct holder **out)
{
    *out = sim_handle_object(kind, handle);
    return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUgraph sim_graph_new(struct sim_graph **graph)
{
    *graph = sim_new(sizeof **graph);
    return open_holder(SIM_GRAPH, *graph);
}

size_t sim_graph_add(struct sim_graph *graph, struct sim_step step)
{
    graph->steps = sim_resize(graph->steps, (graph->step_count + 1) * sizeof step);
    graph->steps[graph->step_count] = step;
    return graph->step_count++;
}

const struct sim_step *sim_graph_step(const struct sim_graph *graph, size_t number)
{
    return &graph->steps[number];
}

bool sim_graph_is_joined(const struct sim_graph *graph)
{
    bool reached[SIM_MAX_BRANCHES] = {true};
    bool *awaited = sim_new(graph->step_count + 1);
    bool joined = true;

    for (size_t i = graph->step_count; i-- > 0;) {
        const struct sim_step *step = &graph->steps[i];

        reached[step->branch] |= awaited[i];
        if (step->kind == SIM_STEP_WAIT)
            awaited[step->record] |= reached[step->branch];
        else if (step->kind != SIM_STEP_RECORD)
            joined &= reached[step->branch];
    }
    free(awaited);
    return joined;
}

static void *run_destructors(void *objects)
{
    for (CUuserObject object = objects, next; object; object = next) {
        next = object->next;
        object->destructor(object->data);
        free(object);
    }
    return NULL;
}

/* Destructors run on another thread. One that calls the driver, as none may, hangs here. */
static void unref(struct sim_graph *graph)
{
    pthread_t thread;

    if (--graph->references > 0)
        return;
    if (graph->objects)
        sim_clock_observe(&graph->launches); /* a destructor tells the host so */
    if (pthread_create(&thread, NULL, run_destructors, graph->objects) != 0)
        abort();
    pthread_join(thread, NULL);
    sim_clock_clear(&graph->launches);
    free(graph->steps);
    free(graph);
}

static CUresult close_holder(enum sim_object kind, void *handle)
{
    struct holder *holder;

    SIM_TRY(find(kind, handle, &holder));
    unref(holder->graph);
    free(holder);
    sim_handle_close(handle);
    return CUDA_SUCCESS;
}

CUresult sim_graph_destroy(CUgraph handle)
{
    return close_holder(SIM_GRAPH, handle);
}

static CUresult GraphDestroy(CUgraph handle)
{
    SIM_ENTER(SIM_HEALTH);
    return sim_graph_destroy(handle);
}

static CUresult GraphInstantiateWithFlags(CUgraphExec *executable, CUgraph handle,
                                          unsigned long long flags)
{
    SIM_ENTER(SIM_CONTEXT);
    struct holder *holder;

    SIM_TRY(find(SIM_GRAPH, handle, &holder));
    if (flags != 0)
        return sim_fault(CUDA_ERROR_INVALID_VALUE, "no flag is simulated");
    *executable = open_holder(SIM_EXECUTABLE, holder->graph);
    return CUDA_SUCCESS;
}

/* These nodes are only for the calls of graph_memory.c. CUDA promises no order, so the last is
 * first. */
static CUresult GraphGetNodes(CUgraph handle, CUgraphNode *nodes, size_t *count)
{
    SIM_ENTER(SIM_HEALTH);
    struct holder *holder;

    SIM_TRY(find(SIM_GRAPH, handle, &holder));
    if (!nodes || *count > holder->graph->step_count)
        *count = holder->graph->step_count;
    for (size_t i = 0; nodes && i < *count; i++)
        nodes[i] = (CUgraphNode)&holder->graph->steps[holder->graph->step_count - 1 - i];
    return CUDA_SUCCESS;
}

static CUresult GraphExecDestroy(CUgraphExec handle)
{
    SIM_ENTER(SIM_HEALTH);
    return close_holder(SIM_EXECUTABLE, handle);
}

static struct sim_stream *branch_of(struct holder *executable, size_t branch, CUcontext context)
{
    if (!executable->branches[branch])
        executable->branches[branch] = sim_stream_new(context, false);
    return executable->branches[branch];
}

/* Every other branch begins with a wait, and the first ends behind them all. */
static void replay(struct holder *executable, CUcontext context)
{
    const struct sim_graph *graph = executable->graph;
    struct sim_mark *marks = sim_new((graph->step_count + 1) * sizeof *marks);

    for (size_t i = 0; i < graph->step_count; i++) {
        const struct sim_step *step = &graph->steps[i];
        struct sim_stream *stream = branch_of(executable, step->branch, context);

        if (step->kind == SIM_STEP_COPY) {
            (void)sim_queue_copy(stream, &step->copy);
        } else if (step->kind == SIM_STEP_HOST_FUNCTION) {
            sim_queue_host_function(stream, step->function, step->data);
        } else if (step->kind == SIM_STEP_VALUE) {
            (void)sim_queue_value(stream, step->word, step->value);
        } else if (step->block) {
            sim_replay_memory(stream, step);
        } else if (step->kind == SIM_STEP_WAIT) {
            sim_queue_wait(stream, marks[step->record]);
        } else {
            marks[i].point = sim_stream_end(stream).point;
            sim_clock_merge(&marks[i].clock, &stream->clock);
        }
    }
    for (size_t i = 0; i < graph->step_count; i++)
        sim_clock_clear(&marks[i].clock);
    free(marks);
}

static void end_launch(void *data)
{
    unref(((struct holder *)data)->graph);
}

static CUresult GraphLaunch(CUgraphExec handle, CUstream stream_handle)
{
    SIM_ENTER(SIM_HEALTH);
    struct holder *executable;
    struct holder *launch;
    struct sim_stream *stream;
    struct sim_stream *origin;

    SIM_TRY(find(SIM_EXECUTABLE, handle, &executable));
    SIM_TRY(sim_stream_use(stream_handle, &stream));
    if (stream->capture)
        return sim_fault(CUDA_ERROR_NOT_SUPPORTED, "a launch into a capture is not simulated");
    origin = branch_of(executable, 0, stream->context);
    sim_queue_wait(origin, sim_stream_end(stream));
    replay(executable, stream->context);
    launch = sim_new(sizeof *launch);
    launch->graph = executable->graph;
    launch->graph->references++;
    sim_clock_merge(&launch->graph->launches, &origin->clock);
    sim_queue(origin, end_launch, launch);
    sim_queue_wait(stream, sim_stream_end(origin));
    return CUDA_SUCCESS;
}

static CUresult UserObjectCreate(CUuserObject *object, void *data, CUhostFn destructor,
                                 unsigned references, unsigned flags)
{
    SIM_ENTER(SIM_HEALTH);
    if (references != 1 || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        return sim_fault(CUDA_ERROR_INVALID_VALUE, "only a single reference is simulated");
    *object = sim_new(sizeof **object);
    **object = (struct CUuserObject_st){destructor, data, NULL};
    return CUDA_SUCCESS;
}

static CUresult GraphRetainUserObject(CUgraph handle, CUuserObject object, unsigned count,
                                      unsigned flags)
{
    SIM_ENTER(SIM_HEALTH);
    struct holder *holder;

    SIM_TRY(find(SIM_GRAPH, handle, &holder));
    if (count != 1 || flags != CU_GRAPH_USER_OBJECT_MOVE)
        return sim_fault(CUDA_ERROR_INVALID_VALUE, "only moving the reference is simulated");
    object->next = holder->graph->objects;
    holder->graph->objects = object;
    return CUDA_SUCCESS;
}

const struct sim_call sim_graph_calls[] = {
    SIM_CALL(GraphDestroy),          SIM_CALL(GraphInstantiateWithFlags),
    SIM_CALL(GraphExecDestroy),      SIM_CALL(GraphGetNodes),
    SIM_CALL(GraphLaunch),           SIM_CALL(UserObjectCreate),
    SIM_CALL(GraphRetainUserObject), {0},
};
