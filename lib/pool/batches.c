/*
 * How many frees of a stream share one marker.
 *
 * A marker costs as much as fifteen frees, and until it is recorded no other stream can tell that
 * the batch's memory has finished. So a batch ends when the stream's live bytes have fallen from
 * their peak by an eighth and an allowance. Steady churn then needs hardly any markers, and a
 * stream that frees everything leaves no more than the allowance without one.
 *
 * A raw stream, which may die, has such batches only while it has the pool to itself. Otherwise it
 * parks a few small blocks, where nobody takes them. So do the legacy stream, and every stream with
 * memory that the CPU can touch. A large block that the legacy stream frees in a batch gets its
 * marker when it is reused.
 */
#include "lib/pool/pool.h"

#define SHARED_ALLOWANCE ((ptrdiff_t)(256 * TN_KIB))
#define SOLE_ALLOWANCE ((ptrdiff_t)(32 * TN_MIB))
#define NO_ALLOWANCE (-(PTRDIFF_MAX / 2))

/* Programs start their streams early, so a pool that still has one after this many keeps it. */
#define CAUTIOUS_MARKS 1024
/* With less room than this, any free may be the one that another stream has to wait for. */
#define LITTLE_ROOM (32 * TN_MIB)
/* For so many frees each gets a marker then, and as many more whenever a request does wait. */
#define EXACT_MARKS 4096

void tn_arena_size_batches(struct arena *arena)
{
    bool is_exact = arena->exact_marks > 0 || arena->defers;
    bool is_sole = tn_arena_is_sole(arena);

    arena->allowance = is_exact ? NO_ALLOWANCE : is_sole ? SOLE_ALLOWANCE : SHARED_ALLOWANCE;
    /* Among several streams a large block is its own batch, so a wait covers no later work. */
    arena->quick_limit = is_sole ? arena->recent_capacity : 0;
    tn_arena_set_peak(arena, arena->peak_bytes);
}

void tn_arena_begin_batch(struct arena *arena)
{
    tn_arena_unpark(arena);
    arena->exact_marks -= arena->exact_marks > 0;
    arena->cautious_marks -= arena->cautious_marks > 0;
    arena->folded_peak = tn_max(arena->folded_peak, arena->peak_bytes);
    arena->peak_bytes = arena->live_bytes;
    arena->low_bytes = PTRDIFF_MIN;
    if (tn_arena_is_sole(arena))
        tn_recent_make_room(arena);
    tn_arena_size_batches(arena);
}

void tn_arena_mark_if_due(struct arena *arena, struct thread_slot **slot)
{
    struct lane *lane = arena->lane;
    uint64_t stamp;

    if (arena->low_bytes != TN_BATCH_IS_DUE)
        return;
    tn_arena_begin_batch(arena);
    /* Without the marker, other streams only get the memory later. */
    (void)tn_lane_end_batch(lane, slot, &stamp);
}

void tn_wish_for_parked(const struct request *request)
{
    for (struct arena *arena = request->pool->arenas; arena; arena = arena->next) {
        tn_arena_lock(arena);
        if (arena->parked)
            tn_call_wish(request, arena, arena->last_parked->stamp);
        tn_arena_unlock(arena);
    }
}

void tn_pool_start_batches(const struct pool *pool, struct arena *arena)
{
    arena->is_shared = pool->is_shared;
    arena->exact_marks = pool->is_full ? EXACT_MARKS : 0;
    arena->cautious_marks = pool->resource.device->backend->streams ? CAUTIOUS_MARKS : 0;
    tn_arena_size_batches(arena);
}

void tn_pool_size_batches(struct pool *pool, bool is_short)
{
    const struct heap *unused = &pool->shared_arena->heaps[TN_LARGE];
    size_t capacity = tn_max(tn_min(pool->max_bytes, pool->ceiling_bytes), pool->reserved_bytes);
    size_t taken = pool->reserved_bytes -
                   tn_min(pool->reserved_bytes, unused->span_bytes - unused->used_bytes);
    bool is_shared = pool->arena_count > 2 || taken >= capacity / 2;
    bool is_full = capacity - taken < LITTLE_ROOM;
    bool turns_exact = is_short || (is_full && !pool->is_full);
    bool changes = turns_exact || is_shared != pool->is_shared;

    if (!pool->resource.device->backend->streams)
        return;
    pool->is_shared = is_shared;
    pool->is_full = is_full;
    for (struct arena *arena = pool->arenas; changes && arena != pool->shared_arena;
         arena = arena->next) {
        tn_arena_lock(arena);
        arena->is_shared = is_shared;
        if (turns_exact)
            arena->exact_marks = EXACT_MARKS;
        tn_arena_size_batches(arena);
        tn_arena_unlock(arena);
    }
}
