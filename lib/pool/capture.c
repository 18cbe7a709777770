/*
 * Allocating and freeing on a stream that is being captured into a graph.
 *
 * A graph may run on any stream, at any time until it is gone. So each captured stream gets a
 * sealed arena, which belongs to no stream and lends to nobody. What enters it has no work left on
 * it, and is reused only by the same stream of the same capture, whose order the graph keeps. Any
 * other block freed there waits in the arena's list. When the graph is gone, the shared arena gets
 * it all.
 *
 * Sealed arenas are in none of the pool's lists, so no request costs more for the graphs that live.
 */
#include "lib/pool/pool.h"

#include <stdlib.h>

/* What one pool keeps for one graph. */
struct capture {
    struct tree_node node; /* by the graph's address */
    struct pool *pool;
    struct arena *arenas;
    size_t holds; /* the graph's, and one for each call in progress */
};

static struct graph *graph_of(const struct capture *capture)
{
    return (struct graph *)capture->node.key;
}

const struct graph *tn_arena_graph(const struct arena *arena)
{
    return arena->capture ? graph_of(arena->capture) : NULL;
}

/* With every arena of the graph dissolved, so that no block goes back to one of them. */
static void pass_on(struct pool *pool, struct arena *sealed)
{
    while (sealed->waiting) {
        struct block *block = tn_pop_waiting(sealed);

        if (block->stamp > 0)
            tn_add_waiting(pool, sealed->heir, block, block->stamp);
        else
            tn_end_waiting(pool, block);
    }
    if (sealed->heir)
        sealed->heir->pins--;
}

static void drop_hold(struct capture *capture)
{
    struct pool *pool = capture->pool;

    if (--capture->holds > 0)
        return;
    tn_tree_remove(&pool->captures, &capture->node);
    for (struct arena *arena = capture->arenas; arena; arena = arena->next)
        tn_pool_dissolve(pool, arena);
    for (struct arena *arena = capture->arenas, *next; arena; arena = next) {
        next = arena->next;
        pass_on(pool, arena);
        tn_pool_uncount(pool, arena);
        tn_lane_close(arena->captured);
        tn_arena_discard(arena);
    }
    tn_graph_unref(graph_of(capture));
    free(capture);
}

/* With the pool's mutex. */
static void hold_for_graph(void *object)
{
    struct capture *capture = object;

    capture->holds++;
    tarn_resource_ref(&capture->pool->resource);
}

static void release_for_graph(void *object)
{
    struct pool *pool = ((struct capture *)object)->pool;

    pthread_mutex_lock(&pool->mutex);
    drop_hold(object);
    pthread_mutex_unlock(&pool->mutex);
    tarn_resource_unref(&pool->resource);
}

/* With a hold for the caller. */
static struct capture *capture_for(struct pool *pool, struct graph *graph)
{
    struct capture *capture =
        TN_CONTAINER(tn_tree_find(pool->captures, (uintptr_t)graph), struct capture, node);

    if (!capture && (capture = calloc(1, sizeof *capture)) != NULL) {
        capture->pool = pool;
        tn_graph_ref(graph);
        tn_tree_insert(&pool->captures, &capture->node, (uintptr_t)graph);
    }
    if (capture)
        capture->holds++;
    return capture;
}

static tarn_status arena_for(struct capture *capture, const struct place *place, struct arena **out)
{
    struct arena *arena = capture->arenas;

    while (arena && (arena->captured != place->lane || arena->branch != place->branch))
        arena = arena->next;
    if (!arena) {
        TN_TRY(tn_graph_keep(graph_of(capture), capture, hold_for_graph, release_for_graph));
        arena = tn_idle_arena_new(capture->pool->defers);
        if (!arena)
            return tn_fail_metadata();
        tn_lane_ref(place->lane);
        arena->captured = place->lane;
        arena->branch = place->branch;
        arena->capture = capture;
        arena->next = capture->arenas;
        capture->arenas = arena;
    }
    *out = arena;
    return TARN_OK;
}

tarn_status tn_pool_enter_sealed(struct pool *pool, const struct place *place, struct arena **out)
{
    struct capture *capture = capture_for(pool, place->graph);
    tarn_status status = capture ? arena_for(capture, place, out) : tn_fail_metadata();

    if (capture && status != TARN_OK)
        drop_hold(capture);
    return status;
}

void tn_pool_leave_sealed(struct pool *pool, struct arena *arena)
{
    tn_pool_recount(pool, arena);
    drop_hold(arena->capture);
}

tarn_status tn_pool_fill_sealed(const struct request *request)
{
    struct pool *pool = request->pool;
    struct request shared_arena = *request;
    struct claims claims = {0};
    tarn_status status;

    shared_arena.arena = pool->shared_arena;
    shared_arena.heap = &pool->shared_arena->heaps[request->heap->is_large];
    shared_arena.on_host = true;
    shared_arena.urgent = false;
    TN_TRY(tn_pool_set_aside(&shared_arena, &claims.first));
    claims.first->next = NULL;
    status = tn_claims_settle(request, &claims);
    tn_claims_release(pool, &claims);
    return status;
}

/* A block from outside the graph may be in use by the work that was queued before the capture. */
tarn_status tn_sealed_stamp(struct pool *pool, struct arena *sealed, const struct arena *owner,
                            uint64_t *stamp)
{
    *stamp = 0;
    if (owner->capture == sealed->capture)
        return TARN_OK;
    if (!sealed->heir) {
        TN_TRY(tn_pool_arena_of(pool, sealed->captured, &sealed->heir));
        sealed->heir->pins++;
    }
    *stamp = tn_lane_tick(sealed->captured);
    return TARN_OK;
}
