/* Questions about a pool's live blocks, for callers that are neither allocating nor freeing. */
#include "lib/pool/pool.h"

#include <stdlib.h>

/* A span up to this size has few enough large blocks to walk over them all. */
#define SHORT_SPAN (64 * TN_MIB)

static struct extent extent_of(const struct block *block)
{
    return (struct extent){(void *)block->start, block->requested,
                           block->state & ~(tn_holder)TN_HELD_DELAYED, NULL, NULL};
}

struct arena *tn_pool_owner_of(const struct pool *pool, const void *address)
{
    const struct span *span = tn_span_at(&pool->map, (uintptr_t)address);

    return span && span->heap ? span->heap->arena : NULL;
}

/* The live or cached block that starts there, or NULL. */
static const struct block *listed_at(const struct span *span, uintptr_t start)
{
    const struct block *block = *tn_arena_bucket(span->heap->arena, start);

    while (block && block->start != start)
        block = block->chain;
    return start >= span->start ? block : NULL;
}

/* A small block's start is at most a megabyte away, and the address table knows it. */
static const struct block *small_block_at(const struct span *span, uintptr_t address)
{
    uintptr_t start = address & ~(TN_UNIT - 1);
    const struct block *block = NULL;

    for (; !block && start >= span->start && address - start < TN_SMALL_MAX; start -= TN_UNIT)
        block = listed_at(span, start);
    return block;
}

/*
 * Each megabyte of a segment may have a landmark: the start of a large block that a search passed
 * there. The fast path does not keep them, so each is checked before a search starts from it.
 */
static const struct block *large_block_at(const struct span *span, uintptr_t address)
{
    struct segment *segment = span->segment;
    const struct block *block = listed_at(span, address);
    uintptr_t *landmarks;

    if (!block && !segment->landmarks && span->size > SHORT_SPAN)
        segment->landmarks = calloc(segment->size / TN_SMALL_MAX + 1, sizeof *landmarks);
    landmarks = segment->landmarks;
    for (size_t i = (address - segment->start) / TN_SMALL_MAX + 1;
         landmarks && !block && i-- > (span->start - segment->start) / TN_SMALL_MAX;)
        if (landmarks[i] != 0 && landmarks[i] <= address)
            block = listed_at(span, landmarks[i]);
    for (block = block ? block : span->edge.after;; block = block->after) {
        if (landmarks && block->state != TN_BLOCK_FREE)
            landmarks[(block->start - segment->start) / TN_SMALL_MAX] = block->start;
        if (address - block->start < block->size)
            return block;
    }
}

bool tn_pool_find(tarn_resource *resource, const void *address, struct extent *out)
{
    struct pool *pool = (struct pool *)resource;
    const struct span *span;
    bool found = false;

    pthread_mutex_lock(&pool->mutex);
    span = tn_span_at(&pool->map, (uintptr_t)address);
    if (span && span->heap) {
        struct biased_lock *lock = &span->heap->arena->lane->lock;
        struct thread_slot *slot = tn_lock_enter(lock);
        const struct block *block =
            (span->heap->is_large ? large_block_at : small_block_at)(span, (uintptr_t)address);

        found = block && tn_block_is_live(block) &&
                (uintptr_t)address - block->start < block->requested;
        if (found)
            *out = extent_of(block);
        tn_lock_leave(lock, slot);
    }
    pthread_mutex_unlock(&pool->mutex);
    return found;
}

void tn_pool_each_block(struct pool *pool, void (*act)(void *data, const struct block *),
                        void *data)
{
    pthread_mutex_lock(&pool->mutex);
    for (const struct segment *segment = pool->map.newest; segment; segment = segment->older) {
        for (const struct span *span = segment->first; span; span = span->higher) {
            if (!span->heap)
                continue;
            tn_arena_lock(span->heap->arena);
            for (const struct block *block = span->edge.after; block != &span->edge;
                 block = block->after)
                act(data, block);
            tn_arena_unlock(span->heap->arena);
        }
    }
    pthread_mutex_unlock(&pool->mutex);
}

struct visitor {
    tn_holder holder;
    extent_visitor *visit;
    void *data;
};

static void visit_if_held(void *data, const struct block *block)
{
    const struct visitor *visitor = data;

    if (tn_holder_matches(block->state, visitor->holder))
        visitor->visit(visitor->data, extent_of(block));
}

void tn_pool_visit(tarn_resource *resource, tn_holder holder, extent_visitor *visit, void *data)
{
    tn_pool_each_block((struct pool *)resource, visit_if_held,
                       &(struct visitor){holder, visit, data});
}

struct block **tn_find_held(const struct arena *arena, const void *ptr, tn_holder holder)
{
    struct block **link = tn_arena_find(arena, ptr, holder);

    return link ? link : tn_arena_find(arena, ptr, holder | TN_HELD_DELAYED);
}

/* Gives the block the holder `to`, and keeps those of its old one's bits that are in `kept`. */
static bool change_holder(const struct pool *pool, const void *ptr, tn_holder from, tn_holder to,
                          tn_holder kept, struct extent *out)
{
    struct arena *arena = tn_pool_owner_of(pool, ptr);
    struct block **link;
    struct thread_slot *slot;

    if (!arena)
        return false;
    slot = tn_lock_enter(&arena->lane->lock);
    link = tn_find_held(arena, ptr, from);
    if (link)
        (*link)->state = to | ((*link)->state & kept);
    if (link && out)
        tn_exchange_note(extent_of(*link), &(*link)->note, out);
    tn_lock_leave(&arena->lane->lock, slot);
    return link != NULL;
}

bool tn_pool_set_delayed(const struct pool *pool, const void *ptr, tn_holder holder,
                         bool is_delayed)
{
    return change_holder(pool, ptr, holder, is_delayed ? holder | TN_HELD_DELAYED : holder, 0,
                         NULL);
}

bool tn_pool_relabel(tarn_resource *resource, const void *ptr, tn_holder from, tn_holder to,
                     struct extent *block)
{
    struct pool *pool = (struct pool *)resource;
    bool held;

    pthread_mutex_lock(&pool->mutex);
    held = change_holder(pool, ptr, from, to, TN_HELD_DELAYED, block);
    pthread_mutex_unlock(&pool->mutex);
    return held;
}
