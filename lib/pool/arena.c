/* The parts of an arena that are off the fast path. */
#include "lib/pool/arena.h"

#include <stdlib.h>

#define FIRST_BUCKET_BITS 8

/* A sparse table saves mispredicted branches, until its size starts to cost cache misses. */
#define SPARSE_BUCKETS 16384

static size_t bucket_count(const struct arena *arena)
{
    return (size_t)1 << (64 - arena->bucket_shift);
}

static size_t capacity(size_t buckets)
{
    return buckets / (buckets <= SPARSE_BUCKETS ? 8 : 2);
}

struct arena *tn_arena_new(struct lane *lane, bool defers)
{
    struct arena *arena = tn_resource_new(sizeof *arena);

    if (!arena)
        return NULL;
    arena->bucket_shift = 64 - FIRST_BUCKET_BITS;
    arena->buckets = calloc(bucket_count(arena), sizeof(struct block *));
    if (!arena->buckets) {
        free(arena);
        return NULL;
    }
    arena->table_room = capacity(bucket_count(arena));
    arena->lane = lane;
    arena->defers = defers;
    arena->heaps[TN_SMALL].arena = arena->heaps[TN_LARGE].arena = arena;
    arena->heaps[TN_LARGE].is_large = true;
    arena->low_bytes = PTRDIFF_MIN;
    arena->reusable_to = UINT64_MAX;
    tn_arena_size_batches(arena);
    return arena;
}

void tn_arena_delete(struct arena *arena)
{
    free(arena->recent);
    free(arena->buckets);
    free(arena);
}

struct block *tn_arena_release(struct heap *heap, struct block *block, uint64_t stamp)
{
    if (stamp > tn_lane_finished(heap->arena->lane))
        tn_recent_add(heap, block, stamp);
    return tn_heap_release(heap, block, stamp, &heap->arena->spare);
}

void tn_arena_free(struct arena *arena, struct block **link, uint64_t stamp)
{
    struct block *block = *link;

    if (block->size_class != 0) {
        tn_arena_free_cached(arena, block, stamp);
        return;
    }
    tn_arena_take_back(arena, block);
    tn_arena_unlist(arena, link);
    tn_arena_release(&arena->heaps[block->is_large], block, stamp);
}

void tn_arena_unpark(struct arena *arena)
{
    uint64_t covered = tn_lane_covered(arena->lane);
    uint64_t ready = arena->defers ? tn_lane_finished(arena->lane) : covered;

    if (covered > arena->reusable_to)
        arena->reusable_to = covered < tn_lane_last_stamp(arena->lane) ? covered : UINT64_MAX;
    if (arena->parked && arena->last_parked->stamp <= covered)
        arena->open_count = arena->open_bytes = 0;
    while (arena->parked && arena->parked->stamp <= ready) {
        struct block *block = tn_block_pop(&arena->parked);

        arena->parked_bytes -= block->size;
        arena->cached_bytes += block->size;
        arena->flushed_to = tn_min(arena->flushed_to, block->stamp - 1);
        tn_block_push(&arena->cache[block->size_class], block);
    }
}

void tn_arena_unlist_freed(struct arena *arena, const struct block *block)
{
    struct block **link = tn_arena_bucket(arena, block->start);

    while (*link != block)
        link = &(*link)->chain;
    tn_arena_unlist(arena, link);
}

static void uncache(struct arena *arena, struct block *block)
{
    struct heap *heap = &arena->heaps[TN_SMALL];
    const struct lane *lane = arena->lane;

    tn_arena_unlist_freed(arena, block);
    arena->cached_bytes -= block->size;
    /*
     * Listing every small block pays only while each has a marker of its own, or where the stamp
     * may never get one, and would keep the whole heap from the other streams.
     */
    if (arena->exact_marks > 0 ||
        (arena->is_shared && !tn_lane_is_alive(lane) && block->stamp > tn_lane_covered(lane))) {
        tn_arena_release(heap, block, block->stamp);
    } else {
        heap->listed_since = tn_max(heap->listed_since, block->stamp);
        tn_heap_release(heap, block, block->stamp, &arena->spare);
    }
}

void tn_arena_flush(struct arena *arena, uint64_t horizon)
{
    uint64_t latest = 0;
    size_t unseen;

    tn_arena_unpark(arena);
    unseen = arena->cached_bytes;
    if (horizon < tn_lane_last_stamp(arena->lane) && horizon <= arena->flushed_to)
        return;
    for (size_t size_class = TN_CLASSES - 1; unseen > 0; size_class--) {
        for (struct block **link = &arena->cache[size_class]; *link;) {
            unseen -= (*link)->size;
            if ((*link)->stamp > horizon) {
                link = &(*link)->next;
            } else {
                latest = tn_max(latest, (*link)->stamp);
                uncache(arena, tn_block_pop(link));
            }
        }
    }
    arena->flushed_to = tn_min(horizon, tn_lane_last_stamp(arena->lane));
    /* One block of the open batch may have given its stamp to much older memory. */
    if (latest > tn_lane_covered(arena->lane))
        arena->low_bytes = TN_BATCH_IS_DUE;
}

void tn_arena_make_room(struct arena *arena)
{
    size_t old_count = bucket_count(arena);
    struct block **old = arena->buckets;
    struct block **buckets;

    if (arena->table_room > 0)
        return;
    buckets = calloc(2 * old_count, sizeof(struct block *));
    arena->table_room = capacity(old_count);
    if (!buckets)
        return;
    arena->table_room = capacity(2 * old_count) - capacity(old_count);
    arena->buckets = buckets;
    arena->bucket_shift--;
    for (size_t i = 0; i < old_count; i++) {
        for (struct block *block = old[i], *chain; block; block = chain) {
            struct block **bucket = tn_arena_bucket(arena, block->start);

            chain = block->chain;
            block->chain = *bucket;
            *bucket = block;
        }
    }
    free(old);
}

size_t tn_arena_metadata(const struct arena *arena)
{
    return sizeof *arena + bucket_count(arena) * sizeof(struct block *) +
           arena->recent_capacity * sizeof *arena->recent;
}
