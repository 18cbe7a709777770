/* What one call holds of a pool, and how it asks the driver with no mutex held. */
#include "lib/base/thread.h"
#include "lib/pool/pool.h"

#include <sched.h>

#define WORTH_A_ROUND (256 * TN_MIB)
#define PATIENCE (10 * TN_MILLISECOND)

/* Waking from sleep takes about as long as a turn, so the next in line stays awake for a while. */
#define YIELDS 1000

static pthread_cond_t *signal_for(struct pool *pool, size_t ticket)
{
    return &pool->turn_nears[ticket % TN_COUNT(pool->turn_nears)];
}

/*
 * A mutex lets a newcomer overtake those who sleep, and when many threads grow the pool at once,
 * one of them would wait for several turns of all the others. May let go.
 */
static void await_turn(struct pool *pool)
{
    size_t ticket = pool->tickets++;

    for (bool has_yielded = false; pool->turn != ticket;) {
        if (has_yielded || pool->turn + 1 != ticket) {
            pthread_cond_wait(signal_for(pool, ticket), &pool->mutex);
            continue;
        }
        pthread_mutex_unlock(&pool->mutex);
        for (int i = 0; i < YIELDS && pool->turn != ticket; i++)
            sched_yield();
        pthread_mutex_lock(&pool->mutex);
        has_yielded = true;
    }
    pool->turn_thread = tn_thread_self();
}

void tn_call_hold_upstream(const struct request *request)
{
    struct pool *pool = request->pool;
    struct call *call = request->call;

    if (call->holds_upstream)
        return;
    /* The host's pools live on in the child of a fork, where nobody would end a turn. */
    call->has_turn = pool->resource.device->backend->gpu && pool->turn_thread != tn_thread_self();
    if (call->has_turn)
        await_turn(pool);
    pthread_mutex_unlock(&pool->mutex);
    pthread_mutex_lock(&pool->upstream_mutex);
    pthread_mutex_lock(&pool->mutex);
    call->holds_upstream = true;
}

static void drop_upstream(struct pool *pool, struct call *call)
{
    if (call->holds_upstream)
        pthread_mutex_unlock(&pool->upstream_mutex);
    if (call->has_turn) {
        pool->turn_thread = 0;
        pool->turn++;
        pthread_cond_broadcast(signal_for(pool, pool->turn));
        pthread_cond_broadcast(signal_for(pool, pool->turn + 1));
    }
    call->holds_upstream = call->has_turn = false;
}

void tn_call_let_go(const struct request *request)
{
    drop_upstream(request->pool, request->call);
    pthread_mutex_unlock(&request->pool->mutex);
}

void tn_call_wish(const struct request *request, struct arena *arena, uint64_t stamp)
{
    struct call *call = request->call;

    for (size_t i = 0; i < call->wish_count; i++) {
        if (call->wishes[i].arena == arena) {
            call->wishes[i].stamp = tn_max(call->wishes[i].stamp, stamp);
            return;
        }
    }
    if (call->wish_count == TN_COUNT(call->wishes)) {
        call->wishes_all = true;
        return;
    }
    arena->pins++;
    call->wishes[call->wish_count++] = (struct wish){arena, stamp};
}

void tn_call_forget_wishes(struct call *call)
{
    while (call->wish_count > 0)
        call->wishes[--call->wish_count].arena->pins--;
    call->wishes_all = false;
}

/*
 * A round of late lanes takes a moment even on an idle card. That beats a second copy of a huge
 * block, unless the caller is a late stream too, and so part of a program that keeps them busy.
 */
static void advance_late(const struct request *request, struct lane *lane, uint64_t stamp)
{
    struct call *call = request->call;

    tn_late_lanes_advance(tn_lane_home(lane));
    if (request->size < WORTH_A_ROUND || tn_lane_is_late(request->arena->lane))
        return;
    if (call->patience_ends_at == 0)
        call->patience_ends_at = tn_nanoseconds() + PATIENCE;
    tn_late_lane_hurry(lane, stamp, call->patience_ends_at);
}

/* May let go. The arena is pinned. */
static tarn_status inquire(const struct request *request, struct wish wish, enum inquiry inquiry)
{
    struct lane *lane = wish.arena->lane;
    tarn_status status = TARN_OK;

    if (wish.stamp <= tn_lane_finished(lane))
        return TARN_OK;
    /* A poll never blocks, and the call would lose its turn to grow. */
    if (inquiry == TN_POLL)
        pthread_mutex_unlock(&request->pool->mutex);
    else
        tn_call_let_go(request);
    if (inquiry != TN_POLL)
        status =
            inquiry == TN_COVER ? tn_lane_cover(lane, wish.stamp) : tn_lane_wait(lane, wish.stamp);
    /* A stream that cannot be waited for keeps its memory. */
    if (status == TARN_OK || status == TARN_ERR_UNSUPPORTED)
        status = tn_lane_poll(lane);
    if (tn_lane_is_late(lane))
        advance_late(request, lane, wish.stamp);
    pthread_mutex_lock(&request->pool->mutex);
    return status;
}

/* The list changes while the mutex is dropped, but a pinned arena's place in it does not. */
static tarn_status inquire_of_all(const struct request *request, enum inquiry inquiry)
{
    tarn_status status = TARN_OK;

    for (struct arena *arena = request->pool->arenas; arena && status == TARN_OK;
         arena = arena->next) {
        arena->pins++;
        status = inquire(request, (struct wish){arena, tn_lane_clock(arena->lane)}, inquiry);
        arena->pins--;
    }
    return status;
}

tarn_status tn_call_inquire(const struct request *request, enum inquiry inquiry)
{
    struct call *call = request->call;
    tarn_status status = call->wishes_all ? inquire_of_all(request, inquiry) : TARN_OK;

    for (size_t i = 0; i < call->wish_count && !call->wishes_all && status == TARN_OK; i++)
        status = inquire(request, call->wishes[i], inquiry);
    tn_call_forget_wishes(call);
    return status;
}

void tn_call_end(struct pool *pool, struct call *call)
{
    tn_call_forget_wishes(call);
    drop_upstream(pool, call);
}

void tn_pool_collect_finished(struct pool *pool)
{
    struct call call = {0};
    struct request request = tn_shared_arena_request(pool, &call);

    if (!pool->resource.device->backend->streams)
        return;
    request.urgent = false;
    TN_QUIETLY(inquire_of_all(&request, TN_POLL));
    tn_collect_waiting(&request);
    tn_call_end(pool, &call);
}
