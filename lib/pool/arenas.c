/* A pool's arenas: making them, and retiring those of streams that have gone. */
#include "lib/device/device.h"
#include "lib/pool/pool.h"

#include <stdlib.h>

#define SLAB_GROUPS 32
#define RECORDS_AT_A_TIME 32
#define FEWEST_ARENAS_TO_SWEEP 16

static bool add_slab(struct pool *pool)
{
    struct record_group *slab = aligned_alloc(sizeof *slab, SLAB_GROUPS * sizeof *slab);

    if (!slab)
        return false;
    for (size_t i = SLAB_GROUPS; i-- > 0;) {
        for (size_t j = TN_GROUP_RECORDS; j-- > 0;) {
            slab[i].labels[j] = NULL;
            tn_block_push(&pool->spare, &slab[i].records[j]);
        }
    }
    slab->next_slab = pool->slabs;
    pool->slabs = slab;
    pool->slab_bytes += SLAB_GROUPS * sizeof *slab;
    return true;
}

static void free_slabs(struct pool *pool)
{
    for (struct record_group *slab; (slab = pool->slabs) != NULL; free(slab)) {
        pool->slabs = slab->next_slab;
        for (size_t i = 0; i < SLAB_GROUPS; i++)
            for (size_t j = 0; j < TN_GROUP_RECORDS; j++)
                tn_label_unref(slab[i].labels[j]);
    }
}

static struct block *new_record(struct pool *pool)
{
    return pool->spare || add_slab(pool) ? tn_block_pop(&pool->spare) : NULL;
}

struct span *tn_pool_add_segment(struct pool *pool, uintptr_t start, size_t size)
{
    struct segment *segment = malloc(sizeof *segment);
    struct block *block = segment && tn_spans_stock(&pool->map) ? new_record(pool) : NULL;

    if (!block) {
        free(segment);
        return NULL;
    }
    *segment =
        (struct segment){.start = start,
                         .size = size,
                         .range = {.start = start, .size = size, .allocator = &pool->resource}};
    return tn_spans_add(&pool->map, segment, block);
}

static bool has_two_spare(const struct arena *arena)
{
    return arena->spare && arena->spare->next;
}

bool tn_pool_stock(struct pool *pool, struct arena *arena)
{
    /* A sealed arena has no fast path to keep supplied, and there may be thousands. */
    int wanted = arena->capture ? 2 : RECORDS_AT_A_TIME;
    struct block *record;

    if (has_two_spare(arena))
        return true;
    for (int i = 0; i < wanted && (record = new_record(pool)) != NULL; i++)
        tn_block_push(&arena->spare, record);
    return has_two_spare(arena);
}

/* With the lane's lock. From here on the fast path cannot find the arena. */
static void evict(struct arena *arena)
{
    tn_arena_close_account(arena);
    tn_lane_remove_tenant(arena->lane, &arena->tenant);
}

/*
 * Nobody says when a raw stream dies. An arena that is empty and at rest may as well have, and one
 * whose handle another stream has taken has.
 */
static bool evict_if_unused(struct arena *arena)
{
    struct lane *lane = arena->lane;
    bool unused;

    if (arena->pins > 0 || arena->is_waiter)
        return false;
    tn_arena_lock(arena);
    unused = (arena->live_count == 0 || tn_lane_is(lane, TN_LANE_NAMELESS)) &&
             !tn_lane_is_attached(lane) && tn_lane_finished(lane) >= tn_lane_last_stamp(lane);
    if (unused)
        evict(arena);
    tn_arena_unlock(arena);
    return unused;
}

static void move_live(struct arena *arena, struct block *block, struct arena *shared_arena)
{
    tn_arena_unlist(arena, tn_arena_find(arena, (void *)block->start, block->state));
    tn_arena_take_back(arena, block);
    tn_arena_make_room(shared_arena);
    tn_arena_list(shared_arena, block, 0, block->is_large);
    (void)tn_arena_hand_out(shared_arena, block, block->requested, block->state);
}

/* Whole spans move, so none of this needs memory. Neither arena has a fast path to lock out. */
static void move_span(struct pool *pool, struct span *span)
{
    struct heap *heap = span->heap;
    struct heap *heir = &pool->shared_arena->heaps[heap->is_large];
    struct block *freed = NULL;

    for (struct block *block = span->edge.after; block != &span->edge; block = block->after) {
        if (block->state == TN_BLOCK_FREE)
            tn_block_push(&freed, tn_heap_carve_at(heap, block, block->start, block->size, NULL));
        else if (block->state != TN_BLOCK_ASIDE)
            move_live(heap->arena, block, pool->shared_arena);
    }
    heap->used_bytes -= span->size;
    tn_span_disown(&pool->map, span);
    tn_span_graft(&pool->map, span, heir);
    while (freed)
        tn_heap_release(heir, tn_block_pop(&freed), 0, &pool->spare);
}

void tn_pool_dissolve(struct pool *pool, struct arena *arena)
{
    tn_arena_lock(arena);
    tn_arena_flush(arena, UINT64_MAX);
    tn_arena_unlock(arena);
    for (size_t i = 0; i < TN_COUNT(arena->heaps); i++)
        while (arena->heaps[i].spans)
            move_span(pool, arena->heaps[i].spans);
    while (arena->spare)
        tn_block_push(&pool->spare, tn_block_pop(&arena->spare));
}

void tn_arena_discard(struct arena *arena)
{
    tn_lane_close(arena->lane);
    tn_arena_delete(arena);
}

void tn_pool_sweep(struct pool *pool)
{
    size_t late_peaks = 0;

    if (pool->arena_count < tn_max(pool->sweep_at, FEWEST_ARENAS_TO_SWEEP))
        return;
    pool->sweep_at = SIZE_MAX; /* one thread at a time */
    tn_pool_collect_finished(pool);
    tn_pool_sum_peaks(pool);
    for (struct arena **link = &pool->arenas; *link != pool->shared_arena;) {
        struct arena *arena = *link;

        if (!evict_if_unused(arena)) {
            link = &arena->next;
            continue;
        }
        *link = arena->next;
        pool->arena_count--;
        late_peaks += tn_max(arena->folded_peak, arena->peak_bytes) - arena->live_bytes;
        tn_pool_dissolve(pool, arena);
        tn_arena_discard(arena);
    }
    pool->shared_arena->peak_bytes +=
        late_peaks; /* what they did since the sum counts in the next */
    pool->sweep_at = 2 * pool->arena_count;
}

static struct arena *tenant_of(const struct pool *pool, struct lane *lane)
{
    struct thread_slot *slot = tn_lock_enter(&lane->lock);
    struct tenant *tenant = lane->tenants;

    while (tenant && tenant->owner != pool)
        tenant = tenant->next;
    tn_lock_leave(&lane->lock, slot);
    return (struct arena *)tenant;
}

static void add_arena(struct pool *pool, struct arena *arena)
{
    arena->heaps[TN_SMALL].lends = arena->heaps[TN_LARGE].lends = true;
    arena->next = pool->arenas;
    pool->arenas = arena;
    pool->arena_count++;
}

tarn_status tn_pool_arena_of(struct pool *pool, struct lane *lane, struct arena **out)
{
    struct arena *arena = *out = tenant_of(pool, lane);

    if (arena)
        return TARN_OK;
    arena = *out = tn_arena_new(lane, pool->defers);
    if (!arena)
        return tn_fail_metadata();
    add_arena(pool, arena);
    tn_lane_ref(lane);
    tn_arena_lock(arena);
    tn_pool_start_batches(pool, arena);
    arena->tenant = (struct tenant){
        .owner = pool,
        .quick_owner = tn_pool_allows_fast_path(pool) ? pool : NULL,
        .next = lane->tenants,
    };
    lane->tenants = &arena->tenant;
    tn_arena_unlock(arena);
    tn_pool_size_batches(pool, false);
    return TARN_OK;
}

struct arena *tn_idle_arena_new(bool defers)
{
    struct lane *lane = tn_lane_open_idle(tn_device_host());
    struct arena *arena = lane ? tn_arena_new(lane, defers) : NULL;

    if (lane && !arena)
        tn_lane_close(lane);
    return arena;
}

tarn_status tn_pool_open_shared_arena(struct pool *pool)
{
    pool->shared_arena = tn_idle_arena_new(pool->defers);
    if (!pool->shared_arena)
        return tn_fail_metadata();
    add_arena(pool, pool->shared_arena);
    return TARN_OK;
}

tarn_status tn_place_open(struct pool *pool, tarn_stream stream, struct place *place)
{
    struct device *device = pool->resource.device;
    tarn_status status;

    *place = (struct place){0};
    status = tn_lane_open(device, stream, &place->lane);
    if (status == TARN_OK)
        place->lane = tn_lane_open_for_thread(place->lane);
    if (status != TARN_ERR_UNSUPPORTED)
        return status;
    TN_TRY(tn_graph_of(device, stream, &place->graph));
    if (!place->graph)
        return status;
    TN_TRY(tn_lane_open_captured(device, stream, &place->lane));
    if (tn_lane_pass(place->lane) == TN_LANE_PROMISED)
        return tarn_fail(TARN_ERR_UNSUPPORTED,
                         "stream %p is attached, and is being captured into a graph behind "
                         "tarn's back: call tarn_stream_begin_capture_scope first",
                         (void *)stream);
    place->branch = tn_lane_branch(place->lane, stream);
    return TARN_OK;
}

void tn_place_close(const struct place *place)
{
    if (place->lane)
        tn_lane_close(place->lane);
    tn_graph_unref(place->graph);
}

tarn_status tn_pool_enter(struct pool *pool, const struct place *place, struct arena **out)
{
    if (place->graph)
        return tn_pool_enter_sealed(pool, place, out);
    TN_TRY(tn_pool_arena_of(pool, place->lane, out));
    (*out)->pins++;
    return TARN_OK;
}

void tn_pool_leave(struct pool *pool, struct arena *arena)
{
    if (arena->capture)
        tn_pool_leave_sealed(pool, arena);
    else
        arena->pins--;
}

void tn_pool_close_arenas(struct pool *pool)
{
    tn_pool_close_delays(pool);
    while (pool->arenas) {
        struct arena *arena = pool->arenas;

        pool->arenas = arena->next;
        tn_arena_lock(arena);
        evict(arena);
        tn_arena_unlock(arena);
        tn_arena_discard(arena);
    }
    free_slabs(pool);
}
