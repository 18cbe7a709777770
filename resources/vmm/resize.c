/*
 * Growing a large block with no copy of it: in place if its addresses allow, and otherwise by
 * mapping its pages elsewhere. Only the ends that share a page with other blocks are copied then.
 *
 * Everything that can fail comes before the block changes.
 */
#include "resources/vmm/vmm.h"

#include <stdlib.h>

/* Copying is quicker than mapping, so a smaller block is not worth the calls. */
#define SMALLEST_TO_MOVE (64 * TN_MIB)

struct resizing {
    struct request request;
    const struct enlargement *wanted;
    struct block *block; /* the caller's, so it stays where it is */
    size_t size;
    struct claims head; /* the new memory before the block's own pages, and after them */
    struct claims tail;
    uintptr_t first; /* of the addresses that the own pages have now */
    uintptr_t end;
};

/* Puts pages behind a range that ends in a hole, from `map_start` on. May let go. */
static bool build(struct resizing *resizing, uintptr_t start, uintptr_t map_start, uintptr_t end)
{
    struct pool *pool = resizing->request.pool;
    struct site site = {start, map_start, tn_round_up(end, pool->granule) - map_start,
                        tn_span_at(&pool->map, map_start)};

    resizing->request.size = end - start;
    return site.hole && site.hole->heap == tn_vmm_of(&resizing->request)->holes &&
           site.hole->segment == tn_span_at(&pool->map, start)->segment &&
           site.hole->start + site.hole->size >= end &&
           tn_vmm_build(&resizing->request, &site, 0) == TARN_OK;
}

/* Sets aside the free memory that follows the block, or says where that ends its span. */
static bool claim_next(struct resizing *resizing, uintptr_t *span_end)
{
    const struct request *request = &resizing->request;
    const struct block *block = resizing->block;
    size_t missing = resizing->size - block->size;
    struct block *next;
    size_t free_size;
    bool is_claimed;

    tn_arena_lock(request->arena);
    next = block->after;
    free_size = next->state == TN_BLOCK_FREE ? next->size : 0;
    is_claimed = missing == 0 || (free_size >= missing &&
                                  tn_claims_add(request->pool, &resizing->tail, request->heap, next,
                                                next->start, missing) == TARN_OK);
    *span_end = !is_claimed && (free_size > 0 ? next->after : next)->state == TN_BLOCK_EDGE &&
                        free_size < missing
                    ? block->start + block->size + free_size
                    : 0;
    tn_arena_unlock(request->arena);
    return is_claimed;
}

/* Has the caller fill the new block, and takes a stamp with a marker behind that. May let go. */
static bool fill(const struct resizing *resizing, uintptr_t start, uint64_t *stamp)
{
    const struct request *request = &resizing->request;
    const struct enlargement *wanted = resizing->wanted;
    uintptr_t old_start = resizing->block->start;
    bool is_filled;

    tn_call_let_go(request);
    is_filled = wanted->fill(wanted->data, (void *)start, resizing->first - old_start,
                             resizing->end - old_start) == TARN_OK &&
                tn_lane_stamp(request->arena->lane, stamp) == TARN_OK;
    pthread_mutex_lock(&request->pool->mutex);
    tn_call_hold_upstream(request);
    return is_filled;
}

/* With the arena's lock. */
static void unlist(struct arena *arena, struct block *block)
{
    tn_arena_take_back(arena, block);
    tn_arena_unlist_freed(arena, block);
    block->state = TN_BLOCK_ASIDE;
}

/* With the arena's lock: makes one live block of those that are set aside from `block` on. */
static void hand_out(struct arena *arena, struct block *block, size_t size, size_t bytes)
{
    while (block->size < size)
        tn_block_absorb(block, block->after, &arena->spare);
    tn_arena_make_room(arena);
    tn_arena_list(arena, block, 0, true);
    (void)tn_arena_hand_out(arena, block, bytes, TN_HELD_BY_APPLICATION);
}

static void *grow_in_place(struct resizing *resizing)
{
    struct arena *arena = resizing->request.arena;
    struct block *block = resizing->block;
    uintptr_t span_end;
    uint64_t stamp;

    resizing->first = block->start;
    resizing->end = block->start + block->size;
    if (!claim_next(resizing, &span_end) &&
        !(span_end && build(resizing, resizing->end, span_end, block->start + resizing->size) &&
          claim_next(resizing, &span_end)))
        return NULL;
    if (!fill(resizing, block->start, &stamp))
        return NULL;
    resizing->tail.first = NULL;
    tn_arena_lock(arena);
    unlist(arena, block);
    hand_out(arena, block, resizing->size, resizing->wanted->bytes);
    tn_arena_unlock(arena);
    return (void *)block->start;
}

/* Gives a range of a hole pages, and sets it aside. May let go. */
static bool claim_new(struct resizing *resizing, uintptr_t start, uintptr_t end,
                      struct claims *claims)
{
    bool found = start == end;

    if (!found && build(resizing, start, start & ~(resizing->request.pool->granule - 1), end))
        (void)tn_claim_range(&resizing->request, start, end, claims, &found);
    /* Another stream may have borrowed it meanwhile. */
    return found && (start == end ||
                     (claims->first == claims->last &&
                      tn_heap_of(resizing->request.pool, claims->first) == resizing->request.heap));
}

/* With the arena's lock: cuts the old block in up to three, and gives the middle. */
static struct block *take_apart(const struct resizing *resizing, uint64_t stamp)
{
    struct arena *arena = resizing->request.arena;
    struct block *middle = resizing->block;

    unlist(arena, middle);
    middle->stamp = stamp;
    if (middle->start < resizing->first)
        middle = tn_block_split(middle, resizing->first - middle->start, &arena->spare);
    if (middle->start + middle->size > resizing->end)
        tn_block_split(middle, resizing->end - middle->start, &arena->spare)->state =
            TN_BLOCK_ASIDE;
    middle->state = TN_BLOCK_ASIDE;
    middle->next = NULL;
    return middle;
}

/* After a failure: the old block is whole again. */
static void put_together(const struct resizing *resizing, struct mapping *pages, size_t size,
                         size_t bytes)
{
    const struct request *request = &resizing->request;

    tn_arena_lock(request->arena);
    for (; pages; pages = pages->next) {
        tn_span_graft(&request->pool->map, pages->leaving->span, request->heap);
        free(pages->leaving);
        pages->leaving = NULL;
    }
    hand_out(request->arena, resizing->block, size, bytes);
    tn_arena_unlock(request->arena);
}

/* Maps the block's own pages at the span, and frees its two ends. May let go. */
static bool move_pages(struct resizing *resizing, const struct span *span, uint64_t stamp)
{
    const struct request *request = &resizing->request;
    struct block *block = resizing->block;
    size_t bytes = block->requested;
    size_t size = block->size;
    struct idle_pages own = tn_vmm_idle_pages(request);
    struct claims ends = {0};
    struct mapping *pages = NULL;

    tn_arena_lock(request->arena);
    if (tn_pool_stock(request->pool, request->arena))
        own.claims.first = take_apart(resizing, stamp);
    if (own.claims.first && resizing->end < block->start + size)
        (ends.first = own.claims.first->after)->next = NULL;
    tn_arena_unlock(request->arena);
    if (!own.claims.first)
        return false;
    if (tn_vmm_cut_pages(&own, &pages) != TARN_OK ||
        tn_vmm_map(tn_vmm_of(request), pages, span->start) != TARN_OK) {
        put_together(resizing, pages, size, bytes);
        return false;
    }
    if (block->start < resizing->first)
        tn_block_push(&ends.first, block);
    tn_claims_release(request->pool, &ends);
    return true;
}

/* Whether the block has pages that it shares with no other. */
static bool find_own_pages(struct resizing *resizing)
{
    const struct vmm *vmm = tn_vmm_of(&resizing->request);
    const struct block *block = resizing->block;
    const struct mapping *before = tn_vmm_mapping_at(vmm, block->start);
    const struct mapping *last = tn_vmm_mapping_at(vmm, block->start + block->size - 1);

    resizing->first = before->node.key + (before->node.key < block->start ? before->page.bytes : 0);
    resizing->end = last->node.key + last->page.bytes;
    if (resizing->end > block->start + block->size)
        resizing->end = last->node.key;
    return resizing->first < resizing->end;
}

static void *grow_elsewhere(struct resizing *resizing)
{
    const struct request *request = &resizing->request;
    size_t head_size = resizing->first - resizing->block->start;
    struct span *span = NULL;
    struct block *block;
    uintptr_t start;
    uint64_t stamp;

    resizing->request.size = resizing->size;
    if (tn_vmm_cut_room_to_grow(request, head_size, resizing->end - resizing->first, &span) !=
        TARN_OK)
        return NULL;
    start = span->start - head_size;
    if (!claim_new(resizing, start, span->start, &resizing->head) ||
        !claim_new(resizing, span->start + span->size, start + resizing->size, &resizing->tail) ||
        !fill(resizing, start, &stamp) || !move_pages(resizing, span, stamp)) {
        tn_pool_graft(request->pool, span, tn_vmm_of(request)->holes, 0);
        return NULL;
    }
    block = resizing->head.first ? resizing->head.first : span->edge.after;
    resizing->head.first = resizing->tail.first = NULL;
    tn_arena_lock(request->arena);
    tn_span_graft(&request->pool->map, span, request->heap);
    hand_out(request->arena, block, resizing->size, resizing->wanted->bytes);
    tn_arena_unlock(request->arena);
    return (void *)start;
}

/* What was set aside may have been written by the caller's stream. */
static void release(struct resizing *resizing, struct claims *claims)
{
    for (struct block *block = claims->first; block; block = block->next)
        if (tn_heap_of(resizing->request.pool, block) == resizing->request.heap)
            block->stamp = tn_request_stamp(&resizing->request);
    tn_claims_release(resizing->request.pool, claims);
}

void *tn_vmm_enlarge(const struct request *request, struct block *block,
                     const struct enlargement *wanted)
{
    struct resizing resizing = {.request = *request,
                                .wanted = wanted,
                                .block = block,
                                .size = tn_round_up(wanted->bytes, TN_UNIT)};
    void *result = grow_in_place(&resizing);

    release(&resizing, &resizing.tail);
    /* On the host a page's bytes do not go with it. */
    if (!result && block->size >= SMALLEST_TO_MOVE &&
        request->pool->resource.device->backend->gpu && find_own_pages(&resizing))
        result = grow_elsewhere(&resizing);
    release(&resizing, &resizing.head);
    release(&resizing, &resizing.tail);
    return result;
}
