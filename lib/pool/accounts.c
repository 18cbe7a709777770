/* The accounts that arenas keep for stacks of observers: see lib/resource/observer.h. */
#include "lib/pool/pool.h"

static tarn_resource *stack_of(const struct arena *arena)
{
    return (tarn_resource *)arena->account.tenant.quick_owner;
}

void tn_arena_close_account(struct arena *arena)
{
    struct account *account = &arena->account;

    if (!stack_of(arena))
        return;
    tn_observer_settle(stack_of(arena), &account->credit, SIZE_MAX, true);
    tn_lane_remove_tenant(arena->lane, &account->tenant);
    *account = (struct account){0};
}

/* An arena has one account, which goes to the stack that was last on the slow path there. */
static void open_account(struct arena *arena, tarn_resource *stack)
{
    tn_arena_close_account(arena);
    arena->account = (struct account){
        .tenant = {.quick_owner = stack, .next = arena->lane->tenants, .is_account = true},
        .holder = TN_HELD_BY_APPLICATION | stack->tag,
        .credit = tn_observer_open_account(stack)};
    arena->lane->tenants = &arena->account.tenant;
}

void tn_pool_draw_credit(tarn_resource *stack, tarn_stream stream, size_t bytes)
{
    struct lane *lane = tn_pool_guess_lane(stack, tn_lane_key(stack->device, stream));
    struct arena *arena;
    struct thread_slot *slot;

    if (!lane)
        return;
    slot = tn_lock_enter(&lane->lock);
    arena = (struct arena *)tn_lane_quick_tenant(lane, stack->allocator);
    if (arena && stack_of(arena) == stack)
        tn_observer_settle(stack, &arena->account.credit, bytes, false);
    else if (arena && tn_observer_allows_account(stack))
        open_account(arena, stack);
    tn_lock_leave(&lane->lock, slot);
}

void tn_pool_close_accounts(tarn_resource *resource)
{
    struct pool *pool = (struct pool *)resource;

    pthread_mutex_lock(&pool->mutex);
    for (struct arena *arena = pool->arenas; arena; arena = arena->next) {
        tn_arena_lock(arena);
        if (stack_of(arena) && !tn_observer_allows_account(stack_of(arena)))
            tn_arena_close_account(arena);
        tn_arena_unlock(arena);
    }
    pthread_mutex_unlock(&pool->mutex);
}
