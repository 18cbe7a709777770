/* Finding free memory in other heaps. */
#include "resources/pool/pool.h"

/* With more arenas than this, asking them all costs more than the rest of a request. */
#define CROWD 32

/* What a crowded pool may grow by, as a share of itself, before it asks them all again. */
#define UNASKED_SHARE 32

static bool is_crowded(const struct request *request)
{
    return request->pool->arena_count > CROWD && !request->urgent && !request->own_only;
}

static bool lends_to(const struct request *request, const struct arena *arena)
{
    return request->own_only ? arena == request->arena : tn_arena_lends(arena);
}

/*
 * With the heap's lock: whether its free memory is on offer, which empties its cache. A small
 * heap in steady use needs its slack, and would only come back for it.
 */
static bool open_heap(const struct request *request, struct heap *heap)
{
    struct arena *arena = heap->arena;

    if (!lends_to(request, arena))
        return false;
    if (!tn_heap_is_small(heap))
        return true;
    if (!request->urgent && heap != request->heap &&
        2 * (heap->used_bytes - arena->cached_bytes) >= heap->span_bytes)
        return false;
    tn_arena_flush(arena);
    return true;
}

/* With the heap's lock. */
static tarn_status pack_fit(const struct request *request, struct heap *heap, struct parcel *parcel)
{
    struct block *block;
    uintptr_t start;
    bool may;

    if (!open_heap(request, heap))
        return TARN_OK;
    block = tn_heap_search(heap, request->size, request->alignment);
    if (!block)
        return TARN_OK;
    TN_TRY(tn_may_take(request, heap, block, &may));
    if (!may)
        return TARN_OK;
    start = tn_round_up(block->start, request->alignment);
    return tn_parcel_pack(request, heap, block, start,
                          tn_min(request->helping, block->start + block->size - start),
                          block->stamp, parcel);
}

static tarn_status borrow_from(const struct request *request, struct arena *donor, bool *found)
{
    for (size_t i = 0; i < TN_COUNT(donor->heaps); i++) {
        struct heap *heap = &donor->heaps[i];
        struct parcel parcel = {0};
        tarn_status status;

        /* Checked without the donor's lock, whose favourite is costly to disturb. */
        if (heap == request->heap || heap->span_bytes < request->size)
            continue;
        tn_arena_lock(donor);
        status = pack_fit(request, heap, &parcel);
        tn_arena_unlock(donor);
        TN_TRY(status);
        *found = parcel.span != NULL;
        if (*found)
            return tn_parcel_deliver(request, &parcel, NULL);
    }
    return TARN_OK;
}

/* From the two arenas that cost no wait. */
static tarn_status borrow_nearby(const struct request *request, bool *found)
{
    TN_TRY(borrow_from(request, request->pool->commons, found));
    return *found ? TARN_OK : borrow_from(request, request->arena, found);
}

/* A crowd is asked from where it last gave, since those before that had nothing. */
static tarn_status borrow_from_others(const struct request *request, bool *found)
{
    struct pool *pool = request->pool;
    struct arena *first = is_crowded(request) && pool->last_donor ? pool->last_donor : pool->arenas;
    struct arena *donor = first;

    do {
        if (donor != request->arena && donor != pool->commons)
            TN_TRY(borrow_from(request, donor, found));
        if (*found)
            pool->last_donor = donor;
        donor = donor->next ? donor->next : pool->arenas;
    } while (!*found && donor != first);
    return TARN_OK;
}

/* With the heap's lock: the size of a block that the request would take, else 0. */
static tarn_status size_on_offer(const struct request *request, const struct heap *heap,
                                 const struct block *block, size_t *size)
{
    bool may = block->state == TN_BLOCK_FREE;

    if (may && heap != request->heap)
        TN_TRY(tn_may_take(request, heap, block, &may));
    *size = may ? block->size : 0;
    return TARN_OK;
}

tarn_status tn_offer_at_ends(const struct request *request, const struct span *span, size_t *front,
                             size_t *back)
{
    struct heap *heap = span->heap;
    tarn_status status = TARN_OK;

    *front = *back = 0;
    tn_arena_lock(heap->arena);
    if (open_heap(request, heap)) {
        status = size_on_offer(request, heap, span->edge.after, front);
        *back = *front;
        if (status == TARN_OK && span->edge.before != span->edge.after)
            status = size_on_offer(request, heap, span->edge.before, back);
    }
    tn_arena_unlock(heap->arena);
    return status;
}

/* The segment is no smaller than the request. `start` is 0 if it has no run that is long enough. */
static tarn_status find_run(const struct request *request, const struct segment *segment,
                            uintptr_t *start)
{
    uintptr_t latest = segment->start + segment->size - request->size;
    uintptr_t run = segment->start;

    *start = 0;
    for (const struct span *span = segment->first; span && run <= latest; span = span->higher) {
        size_t front;
        size_t back;

        TN_TRY(tn_offer_at_ends(request, span, &front, &back));
        if (tn_range_fits(run, span->start + front - run, request->size, request->alignment)) {
            *start = tn_round_up(run, request->alignment);
            break;
        }
        if (front != span->size)
            run = span->start + span->size - back;
    }
    return TARN_OK;
}

static tarn_status borrow_run(const struct request *request, bool *found)
{
    const struct span_map *map = &request->pool->map;

    if (map->span_count == map->segment_count)
        return TARN_OK;
    for (const struct segment *segment = map->newest; segment && !*found;
         segment = segment->older) {
        uintptr_t start = 0;

        if (segment->first->higher && segment->size >= request->size)
            TN_TRY(find_run(request, segment, &start));
        if (start)
            TN_TRY(tn_borrow_range(request, start, start + request->size, found));
    }
    return TARN_OK;
}

/* Each of many small heaps grows now and then, and need not ask all the others each time. */
static tarn_status borrow_small_in_crowd(const struct request *request, bool *found)
{
    struct pool *pool = request->pool;

    if (pool->reserved_bytes >= pool->reserved_at_miss &&
        pool->reserved_bytes - pool->reserved_at_miss < pool->reserved_at_miss / UNASKED_SHARE)
        return TARN_OK;
    if (tn_prefers_growth(request) && !request->avoids_waits)
        return TARN_OK; /* it would take from none of them */
    TN_TRY(borrow_from_others(request, found));
    if (!*found)
        TN_TRY(borrow_run(request, found));
    if (!*found)
        pool->reserved_at_miss = pool->reserved_bytes;
    return TARN_OK;
}

/* A large block that goes from stream to stream lies at a span's end, where no arena is asked. */
static tarn_status borrow_large_in_crowd(const struct request *request, bool *found)
{
    TN_TRY(borrow_run(request, found));
    return *found ? TARN_OK : borrow_from_others(request, found);
}

tarn_status tn_borrow(const struct request *request, bool *found)
{
    *found = false;
    TN_TRY(borrow_nearby(request, found));
    if (*found)
        return TARN_OK;
    if (is_crowded(request))
        return tn_heap_is_small(request->heap) ? borrow_small_in_crowd(request, found)
                                               : borrow_large_in_crowd(request, found);
    TN_TRY(borrow_from_others(request, found));
    return *found ? TARN_OK : borrow_run(request, found);
}

/*
 * With the span's lock: packs the free memory from `*at`, or steps over what is the request's
 * already. Does neither if the owner has used it since it was seen.
 */
static tarn_status pack_piece(const struct request *request, const struct span *span, uintptr_t *at,
                              uintptr_t end, struct parcel *parcel)
{
    struct block *first = span->edge.after;
    struct block *block = *at < first->start + first->size ? first : span->edge.before;
    uintptr_t block_end = block->start + block->size;
    struct lane *lane = span->heap->arena->lane;

    if (block->state != TN_BLOCK_FREE || *at < block->start ||
        !lends_to(request, span->heap->arena))
        return TARN_OK;
    if (span->heap == request->heap) {
        *at = block_end;
        return TARN_OK;
    }
    if (request->arena == request->pool->commons) {
        if (block->stamp > lane->finished)
            return TARN_OK; /* the commons has no stream that could wait */
    } else if (span->heap->arena != request->arena) {
        tarn_status status = tn_lane_cover(lane, block->stamp);

        if (status != TARN_OK)
            return status == TARN_ERR_UNSUPPORTED ? TARN_OK : status;
    }
    return tn_parcel_pack(request, span->heap, block, *at, tn_min(end, block_end) - *at,
                          block->stamp, parcel);
}

tarn_status tn_borrow_range(const struct request *request, uintptr_t start, uintptr_t end,
                            bool *found)
{
    *found = false;
    while (start < end) {
        const struct span *span = tn_span_at(&request->pool->map, start);
        struct arena *owner = span->heap->arena;
        struct parcel parcel = {0};
        uintptr_t at = start;
        tarn_status status;

        tn_arena_lock(owner);
        status = pack_piece(request, span, &at, end, &parcel);
        tn_arena_unlock(owner);
        TN_TRY(status);
        if (parcel.span)
            TN_TRY(tn_parcel_deliver(request, &parcel, &at));
        if (at == start)
            return TARN_OK;
        start = at;
    }
    *found = true;
    return TARN_OK;
}
