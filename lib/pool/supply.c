/* What a pool does, in order of cost, when a stream's own free memory cannot serve a request. */
#include "lib/pool/supply.h"

/* A stream that takes turns with others runs short again before it has freed this many blocks. */
#define STEADY_FREES 16

/* With the arena's lock. */
static void *hand_over(struct supply *supply, struct block *block)
{
    const struct request *request = &supply->request;
    struct arena *arena = request->arena;

    if (block->stamp > arena->reusable_to)
        supply->barrier_behind = block->stamp;
    block = tn_heap_carve_at(request->heap, block, tn_round_up(block->start, request->alignment),
                             request->size, &arena->spare);
    if (!supply->holder)
        return block;
    tn_arena_make_room(arena);
    tn_arena_list(arena, block, supply->size_class, request->heap->is_large);
    return tn_arena_hand_out(arena, block, supply->bytes, supply->holder);
}

/* The result stays NULL if the request's heap has no block for it. */
static tarn_status take(struct supply *supply)
{
    const struct request *request = &supply->request;
    struct arena *arena = request->arena;
    struct thread_slot *slot = tn_lock_enter(&arena->lane->lock);
    const struct block *cached = arena->cache[supply->size_class];
    struct block *block = NULL;
    bool stocked = true;

    if (cached && cached->start % request->alignment == 0)
        supply->result = tn_arena_alloc_cached(arena, supply->bytes, supply->holder);
    else
        block = tn_heap_search(request->heap, request->size, request->alignment);
    if (block)
        stocked = tn_pool_stock(request->pool, arena);
    if (block && stocked)
        supply->result = hand_over(supply, block);
    tn_lock_leave(&arena->lane->lock, slot);
    return stocked ? TARN_OK : tn_fail_metadata();
}

static tarn_status flush_if_worthwhile(struct supply *supply, bool *again)
{
    const struct request *request = &supply->request;
    struct arena *arena = request->arena;

    (void)again;
    if (request->heap->is_large)
        return TARN_OK;
    tn_arena_lock(arena);
    if (request->heap->offered_at > 0)
        request->heap->is_steady =
            tn_lane_last_stamp(arena->lane) >= request->heap->offered_at + STEADY_FREES;
    request->heap->offered_at = 0;
    if (request->urgent || tn_arena_should_flush(arena))
        tn_arena_flush(arena, UINT64_MAX);
    tn_arena_unlock(arena);
    return TARN_OK;
}

/* Makes the claims free memory of the request's heap, unless `status` is a failure. */
static tarn_status take_over(const struct request *request, struct claims *claims,
                             tarn_status status)
{
    if (status == TARN_OK)
        status = tn_claims_settle(request, claims);
    if (status == TARN_OK && claims->first)
        tn_pinning_open(request->pool, claims->first, request->size);
    tn_claims_release(request->pool, claims);
    return status;
}

static tarn_status collect(struct supply *supply, bool *again)
{
    (void)again;
    tn_collect_waiting(&supply->request);
    return TARN_OK;
}

/* Takes memory that is known to be ready, with no wait and no question to the driver. */
static tarn_status borrow(struct supply *supply, bool *again)
{
    struct claims claims = {0};

    return take_over(&supply->request, &claims, tn_claim(&supply->request, &claims, again));
}

static tarn_status borrow_own(struct supply *supply, bool *again)
{
    supply->request.own_only = true;
    TN_TRY(borrow(supply, again));
    supply->request.own_only = false;
    return TARN_OK;
}

/* Asks about what `collect` and `borrow` had to pass over, and tries those two again. */
static tarn_status ask_and_borrow(struct supply *supply, bool *again)
{
    const struct request *request = &supply->request;

    supply->request.has_asked = true;
    if (tn_call_has_wishes(request->call)) {
        TN_TRY(tn_call_inquire(request, request->urgent ? TN_COVER : TN_POLL));
        tn_collect_waiting(request);
        TN_TRY(take(supply));
        if (!supply->result)
            TN_TRY(borrow(supply, again));
    }
    if (!*again && !supply->result)
        tn_note_crowd_was_asked(request);
    return TARN_OK;
}

static tarn_status rescue_stranded(struct supply *supply, bool *again)
{
    bool has_tried;
    bool found;

    (void)again;
    TN_TRY(tn_rescue_stranded(&supply->request, &has_tried));
    if (!has_tried)
        return TARN_OK;
    tn_collect_waiting(&supply->request);
    return borrow(supply, &found);
}

static tarn_status borrow_soonest(struct supply *supply, bool *again)
{
    struct request request = supply->request;
    struct claims claims = {0};
    tarn_status status;

    tn_pool_size_batches(request.pool, true);
    supply->awaited = tn_marker_serial_now();
    tn_collect_waiting(&request);
    request.preferred_size = request.size;
    status = take_over(&request, &claims, tn_claim_soonest(&request, &claims, again));
    /* A stream that broke its promise cannot be waited for, and keeps its memory. */
    *again &= status == TARN_OK;
    return status == TARN_ERR_UNSUPPORTED ? TARN_OK : status;
}

/* For the blocks that are in no heap before they have finished. */
static tarn_status await_and_borrow(struct supply *supply, bool *again)
{
    const struct request *request = &supply->request;
    bool found;

    /* Moving pages waits for no more than their own work, so that is tried first. */
    if (!request->pool->waiters || tn_is_doomed(request) ||
        (request->pool->source->moves_memory && !request->may_wait))
        return TARN_OK;
    TN_TRY(tn_await_waiting(request, supply->awaited, again));
    if (*again)
        supply->refused_size = SIZE_MAX;
    tn_collect_waiting(request);
    return borrow(supply, &found);
}

/* For a raw stream's open batch that means waiting for the whole device. */
static tarn_status await_parked(struct supply *supply, bool *again)
{
    const struct request *request = &supply->request;

    (void)again;
    tn_call_forget_wishes(request->call);
    tn_wish_for_parked(request);
    if (!tn_call_has_wishes(request->call) || tn_is_doomed(request))
        return TARN_OK;
    supply->refused_size = SIZE_MAX;
    return tn_call_inquire(request, TN_AWAIT);
}

/* What another thread has added meanwhile is looked at before growing. */
static tarn_status queue_to_grow(struct supply *supply, bool *again)
{
    const struct request *request = &supply->request;
    struct pool *pool = request->pool;
    size_t before = pool->reserved_bytes;

    pool->queued_bytes += request->preferred_size;
    tn_call_hold_upstream(request);
    pool->queued_bytes -= request->preferred_size;
    if (pool->reserved_bytes <= before)
        return TARN_OK;
    TN_TRY(take(supply));
    return supply->result ? TARN_OK : borrow(supply, again);
}

/* From here on the block is not rounded up to a class, and so is not cached either. */
static tarn_status become_urgent(struct supply *supply, bool *again)
{
    (void)again;
    tn_pool_collect_finished(supply->request.pool);
    supply->request.urgent = true;
    supply->request.size = tn_round_up(supply->bytes, TN_UNIT);
    if (supply->size_class != 0 && supply->request.size != tn_class_size(supply->bytes))
        supply->size_class = 0;
    supply->request.max_bits = TN_LARGEST_SEGMENT_BITS;
    /* Such a pool moves the pages, and never opens a segment to smaller blocks. */
    if (supply->request.pool->source->moves_memory) {
        supply->refused_size = SIZE_MAX;
        supply->request.max_bits = tn_log2(supply->request.size);
    }
    return TARN_OK;
}

/* From here on growth may wait, on the host, for the memory that it takes apart. */
static tarn_status become_patient(struct supply *supply, bool *again)
{
    (void)again;
    supply->request.may_wait = true;
    if (supply->request.pool->source->moves_memory)
        supply->refused_size = SIZE_MAX;
    return TARN_OK;
}

/* clang-format off */
static supply_step *const steps[] = {
    /* While there is room, nothing waits. */
    flush_if_worthwhile, collect, borrow, ask_and_borrow, rescue_stranded,
    queue_to_grow, tn_grow_amply, tn_grow_modestly,
    become_urgent, flush_if_worthwhile, collect, borrow, ask_and_borrow, tn_grow_exactly,
    /* One block's work is waited for. */
    borrow_soonest, await_and_borrow,
    /* Memory is taken apart. For `pool` over `cuda` that waits for the whole device. */
    become_patient, tn_shrink_enough, tn_grow_modestly,
    tn_shrink_fully, tn_grow_modestly, tn_grow_exactly,
    /* Other threads have gone on freeing meanwhile, and some blocks have no marker. */
    await_parked, queue_to_grow, borrow_soonest, await_and_borrow,
    tn_shrink_fully, tn_grow_exactly,
    NULL,
};

static supply_step *const sealed_steps[] = {
    flush_if_worthwhile, tn_fill_sealed,
    become_urgent, flush_if_worthwhile, borrow_own, tn_fill_sealed,
    NULL,
};
/* clang-format on */

static tarn_status run_steps(struct supply *supply)
{
    supply_step *const *step = supply->request.arena->capture ? sealed_steps : steps;

    TN_TRY(take(supply));
    while (!supply->result && *step) {
        bool again = false;

        TN_TRY((*step)(supply, &again));
        if (!supply->result)
            TN_TRY(take(supply));
        step += !again;
    }
    if (supply->result)
        return TARN_OK;
    supply->message.serial = tn_error()->serial;
    *tn_error() = supply->message;
    return supply->refusal;
}

tarn_status tn_supply_serve(struct supply *supply)
{
    struct request *request = &supply->request;

    supply->result = NULL;
    supply->refused_size = SIZE_MAX;
    supply->refused_at = 0;
    supply->refusal = TARN_ERR_OUT_OF_MEMORY;
    request->preferred_size = tn_preferred_size(request);
    request->max_bits = tn_pinning_allowance(request->pool, request->size);
    return run_steps(supply);
}

tarn_status tn_pool_set_aside(const struct request *request, struct block **out)
{
    struct supply supply = {.request = *request, .bytes = request->size};
    tarn_status status = tn_supply_serve(&supply);

    *out = supply.result;
    return status;
}
