/* A pool's part in suspending its stack: see resources/vmm/suspend.c. */
#include "lib/pool/pool.h"

#include <time.h>

#define PAUSE_NANOSECONDS (100L * 1000)

bool tn_pool_allows_fast_path(const struct pool *pool)
{
    return !pool->counts_blocks && !tn_resource_is_suspended(&pool->resource);
}

void tn_pool_follow_suspension(struct pool *pool)
{
    pthread_mutex_lock(&pool->mutex);
    for (struct arena *arena = pool->arenas; arena; arena = arena->next) {
        struct lane *lane = arena->lane;

        tn_arena_lock(arena);
        tn_arena_close_account(arena);
        arena->tenant.quick_owner = tn_pool_allows_fast_path(pool) ? pool : NULL;
        if (lane->current == &arena->tenant)
            lane->current = NULL;
        tn_arena_unlock(arena);
    }
    while (pool->serving > 0 && tn_resource_is_suspended(&pool->resource)) {
        pthread_mutex_unlock(&pool->mutex);
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_NANOSECONDS}, NULL);
        pthread_mutex_lock(&pool->mutex);
    }
    pthread_mutex_unlock(&pool->mutex);
}
