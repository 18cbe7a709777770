#include "tests/model/model.h"

#include "tests/support/graph.h"

#include <stdio.h>
#include <stdlib.h>

/*
 * A claim is one word, so that threads need no lock for it: a lock of the test's would order their
 * calls, and hide tarn's data races from the thread sanitizer.
 */
#define UNIT TARN_DEFAULT_ALIGNMENT
#define SIZE_BITS 15
#define RELAXED memory_order_relaxed

static uint64_t pack(struct block block)
{
    size_t units = (block.bytes + UNIT - 1) / UNIT;

    EXPECT_SIZE((uintptr_t)block.ptr % UNIT, ==, 0);
    EXPECT_SIZE(units >> SIZE_BITS, ==, 0);
    return (uint64_t)(uintptr_t)block.ptr / UNIT << SIZE_BITS | units;
}

static struct block unpack(uint64_t word)
{
    return (struct block){.ptr = (void *)(uintptr_t)((word >> SIZE_BITS) * UNIT),
                          .bytes = word % (1U << SIZE_BITS) * UNIT};
}

static bool is_among(size_t claim, const size_t *claims, size_t count)
{
    while (count > 0 && claims[count - 1] != claim)
        count--;
    return count > 0;
}

size_t model_claim(struct model *model, struct block block, const size_t *excused, size_t count)
{
    uint64_t word = pack(block);
    size_t own = 0;

    for (uint64_t none = 0; !atomic_compare_exchange_strong_explicit(&model->claims[own], &none,
                                                                     word, RELAXED, RELAXED);
         none = 0)
        EXPECT_SIZE(++own, <, MOST_CLAIMS);
    for (size_t i = 0; i < MOST_CLAIMS; i++) {
        struct block other = unpack(atomic_load_explicit(&model->claims[i], RELAXED));

        if (i != own && overlap(block, other) && !is_among(i, excused, count))
            FAIL("the %zu new bytes at %p overlap the %zu at %p, which are live or a graph's",
                 block.bytes, block.ptr, other.bytes, other.ptr);
    }
    return own;
}

void model_unclaim(struct model *model, size_t claim)
{
    atomic_store_explicit(&model->claims[claim], 0, RELAXED);
}

void model_count(struct stack *stack, size_t bytes)
{
    size_t live = atomic_fetch_add_explicit(&stack->live_bytes, bytes, RELAXED) + bytes;
    size_t peak = 0;

    atomic_fetch_add_explicit(&stack->live_count, 1, RELAXED);
    while (peak < live && !atomic_compare_exchange_weak_explicit(&stack->peak_bytes, &peak, live,
                                                                 RELAXED, RELAXED))
        continue;
}

void model_uncount(struct stack *stack, size_t bytes)
{
    atomic_fetch_sub_explicit(&stack->live_bytes, bytes, RELAXED);
    atomic_fetch_sub_explicit(&stack->live_count, 1, RELAXED);
}

/* It is named at once, so that a crash or a hang has it in the output too. */
struct stack *model_add(struct model *model, struct stack *stack)
{
    if (model->initial)
        printf("# seed %llu: %s\n", (unsigned long long)model->seed, stack->text);
    stack->holders = 1;
    pthread_mutex_lock(&model->mutex);
    stack->older = model->stacks;
    model->stacks = stack;
    pthread_mutex_unlock(&model->mutex);
    return stack;
}

struct stack *model_hold(struct stack *stack)
{
    tarn_resource_ref(stack->top);
    stack->holders++;
    return stack;
}

void model_drop(struct stack *stack)
{
    stack->holders--;
    tarn_resource_unref(stack->top);
}

struct stack *model_hold_current(struct model *model)
{
    tarn_resource *resource = NULL;
    struct stack *stack;
    tarn_status status;

    pthread_mutex_lock(&model->mutex);
    stack = model->current[MAIN_SLOT];
    stack->holders++;
    status = tarn_get_device_resource(test_device, &resource);
    pthread_mutex_unlock(&model->mutex);
    EXPECT_OK(status);
    EXPECT(resource == stack->top);
    return stack;
}

void model_set_current(struct model *model, enum registry_slot which, struct stack *stack,
                       bool asks_for_previous)
{
    tarn_resource *previous = NULL;
    tarn_resource **out = asks_for_previous ? &previous : NULL;
    struct stack *before;
    tarn_status status;

    pthread_mutex_lock(&model->mutex);
    before = atomic_exchange(&model->current[which], NULL);
    model->changes++;
    if (which == PINNED_SLOT)
        status = tarn_set_pinned_resource(test_device, stack->top, out);
    else if (stack)
        status = tarn_set_device_resource(test_device, stack->top, out);
    else
        status = tarn_reset_device_resource(test_device, out);
    before->holders--;
    model->current[which] = stack ? stack : model->initial;
    model->current[which]->holders++;
    pthread_mutex_unlock(&model->mutex);
    EXPECT_OK(status);
    EXPECT(!out || previous == before->top);
    tarn_resource_unref(previous);
}

/* A stack that is gone may have had the same address, but it is the older. */
struct stack *model_stack_of(struct model *model, const void *ptr)
{
    tarn_resource *resource = NULL;
    struct stack *stack;

    EXPECT_OK(tarn_pointer_get_resource(ptr, &resource));
    pthread_mutex_lock(&model->mutex);
    for (stack = model->stacks; stack && stack->top != resource;)
        stack = stack->older;
    pthread_mutex_unlock(&model->mutex);
    tarn_resource_unref(resource);
    EXPECT(stack);
    return stack;
}

void model_expect_statistics(struct model *model, bool is_one_thread)
{
    for (const struct stack *stack = model->stacks; stack; stack = stack->older)
        if (stack->holders > 0 || stack->live_count > 0)
            expect_exact_statistics(stack, is_one_thread && stack != model->initial);
}

void model_expect_nothing_lost(struct model *model)
{
    tarn_stream stream = stream_new();

    for (const struct stack *stack = model->stacks; stack; stack = stack->older) {
        if (stack->holders == 0)
            continue;
        if (has_gpu() && !sim) /* a real driver may not have reported the graphs' ends yet */
            expect_all_returned(stack->top);
        if (stack->room != SIZE_MAX)
            give(stack->top, take(stack->top, stack->room, stream), stream);
        expect_all_returned(stack->top);
        expect_all_returned(stack->layers[0].resource);
    }
    stream_delete(stream);
}

void model_open(struct model *model, uint64_t seed)
{
    tarn_resource *plain = NULL;
    tarn_resource *pinned;

    *model = (struct model){.seed = seed, .watched_before = watched_layers()};
    pthread_mutex_init(&model->mutex, NULL);
    (void)snprintf(model->folder, sizeof model->folder, "%s", scratch_path(""));
    EXPECT_OK(tarn_get_device_resource(test_device, &plain));
    model->current[MAIN_SLOT] = model->initial = model_add(model, stack_around(plain));
    tarn_resource_unref(plain);
    /* The slot's own first pool would outlive the game, and its events would count as leaks. */
    pinned = resource_new(has_gpu() ? "pool,pinned" : "pool");
    EXPECT_OK(tarn_set_pinned_resource(test_device, pinned, NULL));
    model->current[PINNED_SLOT] = model_add(model, stack_around(pinned));
    tarn_resource_unref(pinned);
}

void model_close(struct model *model)
{
    model_set_current(model, MAIN_SLOT, NULL, false);
    EXPECT_OK(tarn_reset_pinned_resource(test_device, NULL));
    /* A trim is where graphs that are gone let go of their stacks. */
    for (int tries = 0; tries < 1000; tries++) {
        EXPECT_OK(tarn_resource_trim(model->initial->top, 0));
        if (watched_layers() == model->watched_before)
            break;
        sleep_ms(1);
    }
    EXPECT_SIZE(watched_layers(), ==, model->watched_before);
    for (struct stack *stack = model->stacks, *older; stack; stack = older) {
        older = stack->older;
        free(stack);
    }
    pthread_mutex_destroy(&model->mutex);
}
