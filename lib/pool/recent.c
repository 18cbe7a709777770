/*
 * Which parts of a free block are ready.
 *
 * Free neighbours merge at once, so one busy megabyte can give its stamp to a finished gigabyte. An
 * arena therefore lists the ranges that it freed lately, each with its own stamp. Whatever the list
 * leaves out of a heap has a stamp no later than the heap's `listed_since`.
 */
#include "lib/pool/arena.h"

#include <stdlib.h>

#define FEWEST_LISTED 16
#define MOST_IN_A_BATCH 512
/* Several frees for each place in a stream's launch queue. */
#define MOST_LISTED 4096

static void drop_up_to(struct arena *arena, uint64_t stamp)
{
    size_t kept = 0;

    for (size_t i = 0; i < arena->recent_count; i++)
        if (arena->recent[i].stamp > stamp)
            arena->recent[kept++] = arena->recent[i];
    arena->recent_count = kept;
    arena->recent_sorted = 0;
}

static bool enlarge(struct arena *arena, size_t most)
{
    size_t capacity = tn_max(2 * arena->recent_capacity, FEWEST_LISTED);
    struct recent_free *recent =
        capacity <= most ? realloc(arena->recent, capacity * sizeof *recent) : NULL;

    if (recent) {
        arena->recent = recent;
        arena->recent_capacity = capacity;
    }
    return recent != NULL;
}

static void list_since(struct arena *arena, uint64_t stamp)
{
    for (size_t i = 0; i < TN_COUNT(arena->heaps); i++)
        arena->heaps[i].listed_since = tn_max(arena->heaps[i].listed_since, stamp);
}

static void forget_older_half(struct arena *arena)
{
    uint64_t stamp = tn_lane_finished(arena->lane);

    while (2 * arena->recent_count > arena->recent_capacity) {
        stamp += (tn_lane_last_stamp(arena->lane) - stamp + 1) / 2;
        drop_up_to(arena, stamp);
    }
    list_since(arena, stamp);
}

void tn_recent_make_room(struct arena *arena)
{
    if (arena->recent_count < arena->recent_capacity)
        return;
    if (!tn_arena_is_sole(arena)) {
        drop_up_to(arena, tn_lane_finished(arena->lane));
        if (2 * arena->recent_count >= arena->recent_capacity && !enlarge(arena, MOST_LISTED))
            forget_older_half(arena);
    } else if (!enlarge(arena, MOST_IN_A_BATCH)) {
        /* The batch that fills the list has one marker, so a part of the list is worth nothing. */
        arena->recent_count = arena->recent_sorted = 0;
        list_since(arena, tn_lane_last_stamp(arena->lane));
    }
}

void tn_recent_add(struct heap *heap, const struct block *block, uint64_t stamp)
{
    struct arena *arena = heap->arena;

    tn_recent_make_room(arena);
    if (arena->recent_count < arena->recent_capacity)
        arena->recent[arena->recent_count++] =
            (struct recent_free){block->start, block->size, stamp};
    else
        heap->listed_since = tn_max(heap->listed_since, stamp);
}

uint64_t tn_recent_stamp(const struct heap *heap, const struct block *block, uintptr_t start,
                         size_t size)
{
    const struct arena *arena = heap->arena;
    uint64_t stamp = tn_max(heap->listed_since, tn_lane_finished(arena->lane));

    for (size_t i = 0; i < arena->recent_count && stamp < block->stamp; i++) {
        const struct recent_free *range = &arena->recent[i];

        if (range->start < start + size && start < range->start + range->size)
            stamp = tn_max(stamp, range->stamp);
    }
    return tn_min(stamp, block->stamp);
}

static int by_address(const void *left, const void *right)
{
    uintptr_t a = ((const struct recent_free *)left)->start;
    uintptr_t b = ((const struct recent_free *)right)->start;

    return (a > b) - (a < b);
}

struct ready_parts tn_ready_parts(const struct heap *heap, const struct block *block,
                                  uint64_t horizon)
{
    struct arena *arena = heap->arena;
    struct ready_parts parts = {
        .at = block->start, .limit = block->start + block->size, .horizon = horizon};

    if (block->stamp <= horizon)
        return parts;
    if (heap->listed_since > horizon) {
        parts.at = parts.limit;
        return parts;
    }
    if (arena->recent_sorted != arena->recent_count) {
        drop_up_to(arena, tn_lane_finished(arena->lane));
        qsort(arena->recent, arena->recent_count, sizeof *arena->recent, by_address);
        arena->recent_sorted = arena->recent_count;
    }
    parts.ranges = arena->recent;
    parts.range_count = arena->recent_count;
    return parts;
}

bool tn_ready_next(struct ready_parts *parts)
{
    while (parts->at < parts->limit) {
        const struct recent_free *range = parts->range_count > 0 ? parts->ranges : NULL;

        parts->start = parts->at;
        if (!range || range->start >= parts->limit) {
            parts->at = parts->end = parts->limit;
            return true;
        }
        parts->ranges++;
        parts->range_count--;
        if (range->stamp <= parts->horizon || range->start + range->size <= parts->at)
            continue;
        parts->at = range->start + range->size;
        parts->end = range->start;
        if (parts->start < parts->end)
            return true;
    }
    return false;
}
