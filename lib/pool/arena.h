/*
 * An arena: all that one pool keeps for one stream, guarded by that stream's lane lock.
 *
 * Whatever is free in an arena is ready for its stream, so allocating and freeing there needs no
 * ordering at all. Small blocks have a heap of their own, where they cannot pin large segments,
 * and a cache in front of it that skips splitting and merging.
 *
 * Other streams need a marker behind a free. The frees form batches, and the one that ends a batch
 * records a marker for all of it: see batches.c.
 */
#ifndef TN_POOL_ARENA_H
#define TN_POOL_ARENA_H

#include "lib/base/caller.h"
#include "lib/pool/heap.h"
#include "lib/resource/observer.h"
#include "lib/stream/lane.h"

#define TN_SMALL_BITS 20
#define TN_SMALL_MAX ((size_t)1 << TN_SMALL_BITS)

/* 16 classes for each doubling: rounding wastes 2% on average and 6% at worst. */
#define TN_CLASS_BITS 4
#define TN_CLASSES (((TN_SMALL_BITS - TN_UNIT_BITS - TN_CLASS_BITS + 1) << TN_CLASS_BITS) + 1)

/* The most that an open batch holds where its blocks are parked. */
#define TN_MOST_PARKED 31
#define TN_MOST_PARKED_BYTES (2 * TN_MIB)

enum { TN_SMALL, TN_LARGE };

/* A range that was freed, kept because merging leaves a free block only its parts' latest stamp. */
struct recent_free {
    uintptr_t start;
    size_t size;
    uint64_t stamp;
};

/* What a sealed arena adds to its pool's statistics. */
struct arena_usage {
    size_t live_bytes;
    size_t live_count;
    size_t graph_bytes;
    size_t metadata_bytes;
};

/* For a stack of observers: see lib/resource/observer.h. */
struct account {
    struct tenant tenant; /* first; the stack is its `quick_owner`, or NULL while it is closed */
    tn_holder holder;
    struct credit credit;
};

struct arena {
    TN_CACHE_ALIGNED struct tenant tenant; /* first: a lane's tenants are cast to arenas */
    struct block **buckets;                /* live and cached blocks by address */
    unsigned bucket_shift;
    bool defers; /* every free must wait for its stream to finish */
    size_t live_bytes;
    size_t peak_bytes; /* since the batch began, or the pool last summed the peaks */
    size_t live_count;
    size_t cached_bytes;
    size_t table_room; /* additions left before the table should grow */
    struct block *spare;
    ptrdiff_t low_bytes; /* a free that leaves less than this live ends the batch */
    ptrdiff_t allowance; /* how much further that lies below the peak than an eighth */
    struct recent_free *recent;
    size_t recent_count;
    size_t quick_limit;   /* with this many recent frees, one that is not cached ends the batch */
    uint64_t reusable_to; /* a later free needs the legacy stream's barrier before any reuse */
    struct account account;
    struct block *cache[TN_CLASSES];
    struct heap heaps[2];

    /*
     * Small blocks that are freed, oldest first. They go to the cache once they have a marker, or
     * if the arena defers once that has finished.
     */
    struct block *parked;
    struct block *last_parked;
    size_t parked_bytes;
    size_t open_count; /* of those that were parked since the batch began */
    size_t open_bytes;

    size_t recent_capacity;
    size_t recent_sorted;  /* the count at which they were last in address order */
    size_t folded_peak;    /* of the earlier batches */
    uint64_t flushed_to;   /* no cached block has this stamp or an earlier one */
    size_t exact_marks;    /* so many more frees are each a batch */
    size_t cautious_marks; /* for so many more batches, other streams are expected */
    bool is_shared;        /* other streams use the pool, or may soon be short */

    /* Guarded by the pool's mutex. */
    TN_CACHE_ALIGNED struct lane *lane;
    struct arena *next; /* in the pool's list, or if it is sealed in its capture's */
    struct arena *next_waiter;
    struct block *waiting; /* not ready before their stamps on this lane; oldest first */
    struct block *last_waiting;
    size_t waiting_bytes;
    size_t waiting_count;
    bool is_waiter;
    size_t pins; /* of those who use it without the mutex */
    size_t earlier_peak;

    /* Of a sealed arena: see capture.c. */
    struct capture *capture;
    struct lane *captured;
    uint64_t branch;
    struct arena *heir; /* the captured stream's own arena, once a block has to wait there */
    struct arena_usage counted;
};

/* In `low_bytes`: the batch ends at the first chance. */
#define TN_BATCH_IS_DUE PTRDIFF_MAX

TN_HOT struct arena *tn_account_arena(struct account *account)
{
    return (struct arena *)((char *)account - offsetof(struct arena, account));
}

/* For a block that is still live. `account` may be NULL. */
TN_HOT void tn_account_note_free(struct account *account, const struct block *block)
{
    if (!account)
        return;
    account->credit.bytes += block->requested;
    account->credit.count--;
    if (account->credit.noter) {
        struct reusable_note *note = block->note;

        note->next = account->credit.notes.first;
        account->credit.notes.first = note;
    }
}

TN_HOT unsigned tn_class_of(size_t bytes)
{
    return tn_scale((bytes - 1) >> TN_UNIT_BITS, TN_CLASS_BITS) + 1;
}

/* The size of the blocks in the request's class. */
TN_HOT size_t tn_class_size(size_t bytes)
{
    unsigned shift = tn_log2((bytes - 1) | (TN_UNIT << TN_CLASS_BITS)) - TN_CLASS_BITS;

    return (((bytes - 1) >> shift) + 1) << shift;
}

TN_HOT struct block **tn_arena_bucket(const struct arena *arena, uintptr_t start)
{
    return &arena->buckets[tn_hash(start) >> arena->bucket_shift];
}

/* What points to the live block at `ptr` in the address table, or NULL. */
TN_HOT struct block **tn_arena_find(const struct arena *arena, const void *ptr, tn_holder holder)
{
    struct block **link = tn_arena_bucket(arena, (uintptr_t)ptr);

    for (; TN_LIKELY(*link); link = &(*link)->chain)
        if (TN_LIKELY((*link)->start == (uintptr_t)ptr))
            return TN_LIKELY((*link)->state == holder) ? link : NULL;
    return NULL;
}

/* Enters a block that was just carved in the address table, which must have room. */
TN_HOT void tn_arena_list(struct arena *arena, struct block *block, unsigned size_class,
                          bool is_large)
{
    struct block **bucket = tn_arena_bucket(arena, block->start);

    block->size_class = (uint8_t)size_class;
    block->is_large = is_large;
    block->chain = *bucket;
    *bucket = block;
    arena->table_room--;
}

TN_HOT void tn_arena_unlist(struct arena *arena, struct block **link)
{
    *link = (*link)->chain;
    arena->table_room++;
}

TN_HOT void tn_arena_set_peak(struct arena *arena, size_t live)
{
    ptrdiff_t low = (ptrdiff_t)(live - live / 8) - arena->allowance;

    arena->peak_bytes = live;
    if (low > arena->low_bytes)
        arena->low_bytes = low;
}

TN_HOT void *tn_arena_hand_out(struct arena *arena, struct block *block, size_t bytes,
                               tn_holder holder)
{
    size_t live = arena->live_bytes + bytes;

    block->requested = bytes;
    block->state = holder;
    arena->live_bytes = live;
    arena->live_count++;
    if (TN_UNLIKELY(live > arena->peak_bytes))
        tn_arena_set_peak(arena, live);
    return (void *)block->start;
}

TN_HOT void tn_arena_take_back(struct arena *arena, const struct block *block)
{
    arena->live_bytes -= block->requested;
    arena->live_count--;
}

/* A small request that the cache can serve, or NULL. Zero bytes is never served. */
TN_HOT void *tn_arena_alloc_cached(struct arena *arena, size_t bytes, tn_holder holder)
{
    struct block **cache;
    struct block *block;

    if (bytes - 1 >= TN_SMALL_MAX)
        return NULL;
    cache = &arena->cache[tn_class_of(bytes)];
    if (!*cache)
        return NULL;
    block = tn_block_pop(cache);
    arena->cached_bytes -= block->size;
    return tn_arena_hand_out(arena, block, bytes, holder);
}

/* Any request that the heaps can serve without asking for anything, or NULL. */
TN_HOT void *tn_arena_alloc_carved(struct arena *arena, size_t bytes, tn_holder holder)
{
    bool is_large = bytes > TN_SMALL_MAX;
    struct heap *heap = &arena->heaps[is_large];
    struct block *block;
    size_t size;

    if (TN_UNLIKELY(bytes - 1 >= TN_LARGEST_SEGMENT || !arena->spare || arena->table_room == 0))
        return NULL;
    size = is_large ? tn_round_up(bytes, TN_UNIT) : tn_class_size(bytes);
    block = tn_heap_find(heap, size);
    if (TN_UNLIKELY(block && !tn_block_admits(block, size)))
        block = tn_heap_search(heap, size, TN_UNIT);
    if (TN_UNLIKELY(!block || block->stamp > arena->reusable_to))
        return NULL;
    tn_heap_carve(heap, block, size, &arena->spare);
    tn_arena_list(arena, block, is_large ? 0 : tn_class_of(bytes), is_large);
    return tn_arena_hand_out(arena, block, bytes, holder);
}

TN_HOT void tn_arena_free_cached(struct arena *arena, struct block *block, uint64_t stamp)
{
    tn_arena_take_back(arena, block);
    block->state = TN_BLOCK_CACHED;
    block->stamp = stamp;
    arena->cached_bytes += block->size;
    tn_block_push(&arena->cache[block->size_class], block);
}

TN_HOT bool tn_arena_batch_has_room(const struct arena *arena, const struct block *block)
{
    return arena->open_count < TN_MOST_PARKED &&
           arena->open_bytes + block->size <= TN_MOST_PARKED_BYTES;
}

/* Whether its stream has had the pool to itself for long enough to expect no other. */
TN_HOT bool tn_arena_is_sole(const struct arena *arena)
{
    return !arena->is_shared && !arena->defers && arena->cautious_marks + arena->exact_marks == 0;
}

enum free_way { TN_FREE_AT_ONCE, TN_FREE_BY_PARKING, TN_FREE_AFTER_MARKER };

/* For a live block of an arena that does not defer, whose lane has this pass and key. */
TN_HOT enum free_way tn_arena_way_to_free(struct arena *arena, const struct block *block,
                                          uint64_t pass, uintptr_t key)
{
    bool is_cached = block->size_class != 0;

    if (TN_UNLIKELY((ptrdiff_t)(arena->live_bytes - block->requested) < arena->low_bytes ||
                    (!is_cached && arena->recent_count >= arena->quick_limit)))
        return TN_FREE_AFTER_MARKER;
    if (tn_pass_reuses_unmarked(pass, key))
        return TN_FREE_AT_ONCE;
    if (TN_UNLIKELY(!arena->lane->may_batch))
        return TN_FREE_AFTER_MARKER;
    if (is_cached && (key == 0 || !tn_arena_is_sole(arena)))
        return tn_arena_batch_has_room(arena, block) ? TN_FREE_BY_PARKING : TN_FREE_AFTER_MARKER;
    if (key == 0)
        arena->reusable_to = tn_min(arena->reusable_to, tn_lane_last_stamp(arena->lane));
    return TN_FREE_AT_ONCE;
}

TN_HOT bool tn_arena_lacks_barrier(const struct arena *arena)
{
    return arena->reusable_to != UINT64_MAX;
}

/* No parked block may have a later stamp. */
TN_HOT void tn_arena_park(struct arena *arena, struct block *block, uint64_t stamp)
{
    tn_arena_take_back(arena, block);
    block->state = TN_BLOCK_CACHED;
    block->stamp = stamp;
    block->next = NULL;
    *(arena->parked ? &arena->last_parked->next : &arena->parked) = block;
    arena->last_parked = block;
    arena->parked_bytes += block->size;
    arena->open_count++;
    arena->open_bytes += block->size;
}

/* After a marker: caches the parked blocks that are ready by now, and advances `reusable_to`. */
void tn_arena_unpark(struct arena *arena);
/* Takes a cached or parked block out of the address table. */
void tn_arena_unlist_freed(struct arena *arena, const struct block *block);

/* Frees a live block, into the cache if it has a class. */
void tn_arena_free(struct arena *arena, struct block **link, uint64_t stamp);
/* Frees a block that is in no table. Returns the free block that it is now part of. */
struct block *tn_arena_release(struct heap *heap, struct block *block, uint64_t stamp);

/* NULL if the host is out of memory. The arena is not yet its lane's tenant. */
struct arena *tn_arena_new(struct lane *lane, bool defers);
void tn_arena_delete(struct arena *arena);

/* Whether merging the cache is likely to save the small heap from growing. */
static inline bool tn_arena_should_flush(const struct arena *arena)
{
    return arena->cached_bytes > arena->heaps[TN_SMALL].span_bytes / 16;
}

/* Merges the cached blocks whose stamps are no later than `horizon` back into the heap. */
void tn_arena_flush(struct arena *arena, uint64_t horizon);

/* Makes room in the address table. Short of memory, it lets the chains grow instead. */
void tn_arena_make_room(struct arena *arena);

size_t tn_arena_metadata(const struct arena *arena);

/* accounts.c */

/* Gives the observers what it has, if it is open. */
void tn_arena_close_account(struct arena *arena);

/* batches.c */

/* After a change to what decides the length of the arena's batches. */
void tn_arena_size_batches(struct arena *arena);
/* After a marker. */
void tn_arena_begin_batch(struct arena *arena);
/*
 * For a caller who passed the stream in: records a marker if one is due, letting go of the lock
 * meanwhile. The arena may be gone afterwards, unless it is pinned or has a block of the caller's.
 */
void tn_arena_mark_if_due(struct arena *arena, struct thread_slot **slot);

/* labels.c */

#define TN_GROUP_RECORDS 7

/* Records lie in these, so that each has a label although its own cache line is full. */
struct record_group {
    _Alignas((TN_GROUP_RECORDS + 1) * TN_CACHE_LINE) struct record_group *next_slab;
    struct label *labels[TN_GROUP_RECORDS];
    struct block records[TN_GROUP_RECORDS];
};

/* Once labels are in use, every allocation must give its block the calling thread's, or none. */
void tn_arena_label(const struct arena *arena, const void *ptr, tn_holder holder);
/* The same off the fast path: it takes the lock, if labels are in use. */
void tn_pool_label(const struct arena *arena, const void *ptr, tn_holder holder);
/* Of a live block, or NULL. */
const struct label *tn_block_label(const struct block *block);

/* recent.c */

void tn_recent_make_room(struct arena *arena);
void tn_recent_add(struct heap *heap, const struct block *block, uint64_t stamp);
/* The stamp that covers all the work on a range within a free block. */
uint64_t tn_recent_stamp(const struct heap *heap, const struct block *block, uintptr_t start,
                         size_t size);

/* A walk over the parts of a free block that have no stamp beyond a horizon. */
struct ready_parts {
    uintptr_t start; /* of the part that tn_ready_next has found */
    uintptr_t end;

    const struct recent_free *ranges;
    size_t range_count;
    uintptr_t at;
    uintptr_t limit;
    uint64_t horizon;
};

struct ready_parts tn_ready_parts(const struct heap *heap, const struct block *block,
                                  uint64_t horizon);
bool tn_ready_next(struct ready_parts *parts);

#endif
