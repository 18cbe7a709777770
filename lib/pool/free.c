/* Frees that the fast path has declined: across streams, in a capture, or on a new stream. */
#include "lib/pool/pool.h"
#include "lib/pool/quick.h"

struct freeing {
    struct pool *pool;
    const void *ptr;
    tn_holder holder;
    /* Once it is freed. */
    size_t bytes;
    struct reading last_use; /* with no lane in a capture */
};

/*
 * Frees behind a stamp of the arena's lane. A NULL arena says that the work has finished, or that
 * there is none.
 */
static tarn_status free_behind(struct freeing *freeing, struct arena *arena, uint64_t stamp)
{
    struct pool *pool = freeing->pool;
    struct arena *owner = tn_pool_owner_of(pool, freeing->ptr);
    struct block *block = NULL;
    struct block **link;
    struct thread_slot *slot;
    bool is_delayed = tn_tree_find(pool->delays, (uintptr_t)freeing->ptr) != NULL;
    bool waits;

    if (!owner)
        return TN_NOT_HELD;
    waits = is_delayed || pool->defers || (arena ? arena != owner : owner->capture != NULL);
    if (waits && arena && arena->capture)
        TN_TRY(tn_sealed_stamp(pool, arena, owner, &stamp));

    slot = tn_lock_enter(&owner->lane->lock);
    link = tn_find_held(owner, freeing->ptr, freeing->holder);
    freeing->bytes = link ? (*link)->size : 0;
    if (link && waits) {
        block = *link;
        tn_arena_take_back(owner, block);
        tn_arena_unlist(owner, link);
        block->state = TN_BLOCK_ASIDE;
        block->is_delayed = is_delayed;
    } else if (link) {
        tn_arena_free(owner, link, stamp);
    }
    tn_lock_leave(&owner->lane->lock, slot);
    if (owner->capture)
        tn_pool_recount(pool, owner);
    if (block && arena) {
        tn_add_parked_to_waiting(pool, arena, stamp); /* first, as the list is in order */
        tn_add_waiting(pool, arena, block, stamp);
    } else if (block) {
        tn_end_waiting(pool, block);
    }
    return link ? TARN_OK : TN_NOT_HELD;
}

/* Called and left with the mutex. The stream is looked at, and gets its marker, without it. */
static tarn_status free_in_order(struct freeing *freeing, const struct arena *owner,
                                 tarn_stream stream)
{
    struct pool *pool = freeing->pool;
    const struct graph *born_in = tn_arena_graph(owner);
    struct place place;
    struct arena *arena;
    uint64_t stamp = 0;
    tarn_status status;

    pthread_mutex_unlock(&pool->mutex);
    status = tn_place_open(pool, stream, &place);
    if (status == TARN_OK && !place.graph)
        status = tn_lane_stamp(place.lane, &stamp);
    else if (status == TARN_OK && place.graph != born_in) /* for the work before the capture */
        status = tn_lane_secure(place.lane, tn_lane_tick(place.lane));
    pthread_mutex_lock(&pool->mutex);
    if (status == TARN_OK)
        status = tn_pool_enter(pool, &place, &arena);
    if (status == TARN_OK) {
        status = free_behind(freeing, arena, stamp);
        tn_pool_leave(pool, arena);
    }
    if (status == TARN_OK && !place.graph)
        freeing->last_use = (struct reading){place.lane, stamp};
    tn_place_close(&place);
    return status;
}

/* With no memory to note the order in, it waits. May let go. */
static tarn_status free_after_waiting(struct freeing *freeing, tarn_stream stream)
{
    struct pool *pool = freeing->pool;
    tarn_status status;

    pthread_mutex_unlock(&pool->mutex);
    status = tn_stream_synchronize(pool->resource.device, stream);
    pthread_mutex_lock(&pool->mutex);
    if (status == TARN_ERR_UNSUPPORTED)
        return tn_fail_metadata(); /* a capture cannot be waited for */
    TN_TRY(status);
    return free_behind(freeing, NULL, 0);
}

/* The side lanes of the legacy stream need no marker between them. */
static bool is_on_other_side(const struct pool *pool, struct lane *owner, tarn_stream stream)
{
    struct lane *own = tn_stream_is_legacy(stream) ? tn_pool_guess_lane(&pool->resource, 0) : NULL;

    return own && tn_lanes_are_siblings(own, owner);
}

tarn_status tn_pool_free_slowly(struct pool *pool, void *ptr, tarn_stream stream, tn_holder holder)
{
    struct freeing freeing = {.pool = pool, .ptr = ptr, .holder = holder};
    const struct arena *owner;
    tarn_status status;
    bool held_reference;

    pthread_mutex_lock(&pool->mutex);
    owner = tn_pool_owner_of(pool, ptr);
    if (owner && is_on_other_side(pool, owner->lane, stream)) {
        struct lane *lane = owner->lane;

        pthread_mutex_unlock(&pool->mutex);
        if (tn_locked_free(lane, 0, tn_lane_ask(lane, stream), &pool->resource, ptr, holder))
            return TARN_OK;
        pthread_mutex_lock(&pool->mutex);
    }
    if (!pool->resource.device->backend->streams)
        status = free_behind(&freeing, NULL, 0);
    else
        status = owner ? free_in_order(&freeing, owner, stream) : TN_NOT_HELD;
    if (status == TARN_ERR_OUT_OF_MEMORY)
        status = free_after_waiting(&freeing, stream);
    held_reference = status == TARN_OK && pool->counts_blocks;
    pthread_mutex_unlock(&pool->mutex);
    if (freeing.last_use.lane && freeing.bytes >= pool->release.threshold)
        tn_pool_release_after_free(pool, freeing.last_use.lane, freeing.last_use.stamp);
    if (held_reference)
        tarn_resource_unref(&pool->resource);
    return status;
}
