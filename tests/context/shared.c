/* Blocks that are declared as used on another stream. */
#include "tests/context/common.h"

#include <dlfcn.h>
#include <malloc.h>
#include <stdio.h>

static const char *const stacks[] = {"pool", "async", "vmm", "limit:max=1G,pool"};

static const char *stack_name(size_t row)
{
    return stacks[row];
}

static tarn_status free_by(size_t call, tarn_context *context, tarn_resource *resource, void *ptr)
{
    tarn_stream stream = tarn_context_stream(context);

    if (call == 0)
        return tarn_context_free(context, ptr);
    return call == 1 ? tarn_free(ptr, stream) : tarn_resource_free(resource, ptr, stream);
}

TEST_EACH(each_kind_of_free_waits_for_work_queued_after_the_declaration, COUNT(stacks), stack_name)
{
    tarn_resource *resource = install(stacks[row]);
    tarn_context *owner = context_on(test_device);
    tarn_context *user = context_on(test_device);

    for (size_t call = 0; call < 3; call++) {
        char *ptr = alloc_on(owner, BYTES);
        struct gate *gate;

        EXPECT_OK(tarn_context_wait_for(user, owner));
        EXPECT_OK(tarn_context_use_block(user, ptr + call));
        EXPECT_OK(tarn_context_use_block(user, ptr));
        gate = hold_back(user);
        set_on(user, ptr, 1);
        EXPECT_OK(free_by(call, owner, resource, ptr));
        EXPECT(is_idle(owner) == !has_gpu());
        EXPECT_STATUS(free_by(call, owner, resource, ptr), TARN_ERR_INVALID, "already freed");
        EXPECT_STATUS(tarn_context_use_block(user, ptr), TARN_ERR_INVALID, "no live block");
        ptr = alloc_on(owner, BYTES);
        set_on(owner, ptr, 2);
        let_run(gate);
        EXPECT_OK(tarn_context_synchronize(user));
        expect_bytes(owner, ptr, 2, BYTES);
        EXPECT_OK(tarn_context_free(owner, ptr));
    }
    EXPECT_SIZE(stats_of(resource).live_count, ==, 0);
    tarn_context_unref(user);
    finish(owner, NULL);
    uninstall();
}

TEST_EACH(a_block_that_is_declared_on_the_device_outlasts_any_streams_work, COUNT(stacks),
          stack_name)
{
    tarn_context *owner;
    tarn_context *user;

    install(stacks[row]);
    owner = context_on(test_device);
    user = context_on(test_device);
    EXPECT_OK(tarn_device_use_block(test_device, NULL));
    for (size_t i = 0; i < 150; i++) { /* over two waits for the device */
        char *ptr = alloc_on(owner, BYTES);

        EXPECT_OK(tarn_context_synchronize(owner));
        set_on(user, ptr, 1);
        EXPECT_OK(tarn_device_use_block(test_device, ptr + i));
        EXPECT_OK(tarn_context_free(owner, ptr));
        EXPECT_STATUS(tarn_device_use_block(test_device, ptr), TARN_ERR_INVALID, "no live block");
        ptr = alloc_on(owner, BYTES);
        set_on(owner, ptr, 2); /* a race, if it is the same memory too soon */
        expect_bytes(owner, ptr, 2, BYTES);
        EXPECT_OK(tarn_context_free(owner, ptr));
    }
    finish(user, NULL);
    finish(owner, NULL);
    uninstall();
}

TEST_EACH(a_declaration_follows_its_context_to_another_stream, COUNT(stacks), stack_name)
{
    tarn_context *owner;
    tarn_context *user;
    struct gate *gate;
    void *ptr;

    install(stacks[row]);
    owner = context_on(test_device);
    user = context_of_type(TARN_STREAM_DEFAULT);
    ptr = alloc_on(owner, BYTES);
    EXPECT_OK(tarn_context_wait_for(user, owner));
    EXPECT_OK(tarn_context_use_block(user, ptr));
    EXPECT_OK(tarn_context_set_stream_type(user, TARN_STREAM_NON_BLOCKING));
    gate = hold_back(user);
    set_on(user, ptr, 1);
    EXPECT_OK(tarn_context_free(owner, ptr));
    ptr = alloc_on(owner, BYTES);
    set_on(owner, ptr, 2);
    let_run(gate);
    finish(user, NULL);
    expect_bytes(owner, ptr, 2, BYTES);
    finish(owner, ptr);
    uninstall();
}

struct race {
    struct gate *gate;
    tarn_context *owner;
    void *ptr;
    atomic_bool opened;
};

static void free_or_open(size_t index, void *data)
{
    struct race *race = data;

    if (index == 0) {
        EXPECT_OK(tarn_context_free(race->owner, race->ptr));
        EXPECT_OK(tarn_context_synchronize(race->owner));
        EXPECT(atomic_load(&race->opened));
        return;
    }
    sleep_ms(50);
    atomic_store(&race->opened, true);
    gate_open(race->gate);
}

static const char *const pools[] = {"pool", "vmm", "limit:max=1G,pool"};

static const char *pool_and_kind(size_t row)
{
    static char text[64];

    (void)snprintf(text, sizeof text, "%s, %s stream", pools[row / STREAM_KINDS],
                   stream_kind_name(row % STREAM_KINDS));
    return text;
}

/* The stream writes the block behind a gate, and is gone before the free. */
static void declare_and_go(struct race *race, size_t kind)
{
    struct any_stream user = any_stream_open(kind);

    race->owner = context_on(test_device);
    race->ptr = alloc_on(race->owner, BYTES);
    EXPECT_OK(tarn_context_synchronize(race->owner));
    EXPECT_OK(tarn_stream_use_block(test_device, user.handle, race->ptr));
    race->gate = gate_close_with_kernel(user.handle);
    fill((struct block){race->ptr, BYTES, false}, 1, user.handle);
    any_stream_close(user);
    if (kind == ON_CONTEXT) {
        EXPECT_OK(tarn_set_device_resource(test_device, NULL, NULL)); /* so the trim spares it */
        EXPECT_OK(tarn_device_trim(test_device));
    }
}

TEST_EACH(without_a_pool_a_stream_that_is_gone_by_the_free_is_waited_for, STREAM_KINDS,
          stream_kind_name)
{
    struct race race = {0};

    require_gpu();
    install("async");
    declare_and_go(&race, row);
    run_threads(2, free_or_open, &race);
    finish(race.owner, NULL);
    uninstall();
}

TEST_EACH(a_pool_keeps_a_block_from_reuse_until_a_stream_that_is_gone_has_finished,
          COUNT(pools) * STREAM_KINDS, pool_and_kind)
{
    size_t kind = row % STREAM_KINDS;
    struct race race = {0};
    tarn_resource *resource;
    struct block next;

    require_gpu();
    if (kind == ON_RAW || kind == ON_PER_THREAD)
        require_stranded_frees();
    resource = tarn_resource_ref(install(pools[row / STREAM_KINDS]));
    declare_and_go(&race, kind);
    EXPECT_OK(tarn_context_free(race.owner, race.ptr));
    EXPECT_SIZE(stats_of(resource).live_count, ==, 0);
    next = take(resource, BYTES, tarn_context_stream(race.owner));
    set_on(race.owner, next.ptr, 2);
    /* Where no event can stand behind the stream's work, the block waits instead of the owner. */
    if (kind != ON_CONTEXT && kind != ON_LEGACY)
        EXPECT_OK(tarn_context_synchronize(race.owner));
    gate_open(race.gate);
    device_finish();
    expect_bytes(race.owner, next.ptr, 2, BYTES);
    finish(race.owner, next.ptr);
    expect_all_returned(resource);
    tarn_resource_unref(resource);
    uninstall();
}

TEST_EACH(blocks_that_a_raw_stream_uses_come_back_as_it_declares_more, COUNT(pools) * STREAM_KINDS,
          pool_and_kind)
{
    struct any_stream owner;
    tarn_resource *resource;
    tarn_stream user;

    require_gpu();
    resource = resource_new(pools[row / STREAM_KINDS]);
    owner = any_stream_open(row % STREAM_KINDS);
    user = stream_new();
    for (int i = 0; i < 40; i++) {
        struct block block = take(resource, 16 * MIB, owner.handle);

        stream_follow(user, owner.handle);
        EXPECT_OK(tarn_stream_use_block(test_device, user, block.ptr));
        fill((struct block){block.ptr, BYTES, false}, 1, user);
        give(resource, block, owner.handle);
        device_finish();
    }
    EXPECT_SIZE(stats_of(resource).peak_reserved_bytes, <=, 48 * MIB);
    stream_delete(user);
    any_stream_close(owner);
    tarn_resource_unref(resource);
}

static const char *size_name(size_t is_large)
{
    return is_large ? "large" : "small";
}

TEST_EACH(blocks_of_streams_that_are_never_seen_again_do_not_pile_up, 2, size_name)
{
    tarn_device_info info = {.struct_size = sizeof info};
    tarn_resource *pool;
    size_t bytes;

    require_gpu();
    EXPECT_OK(tarn_device_get_info(test_device, &info));
    pool = resource_new("pool");
    bytes = row ? info.total_bytes / 512 : 64 * KIB;
    for (int i = 0; i < (row ? 200 : 2000); i++) {
        struct block block = take(pool, bytes, NULL);
        tarn_stream user = stream_new();

        EXPECT_OK(tarn_stream_use_block(test_device, user, block.ptr));
        give(pool, block, NULL);
        stream_delete(user);
    }
    EXPECT_SIZE(stats_of(pool).peak_reserved_bytes, <=, (row ? 48 : 400) * bytes);
    EXPECT_SIZE(stats_of(pool).metadata_bytes, <=, 24 * MIB);
    tarn_resource_unref(pool);
}

TEST(a_block_of_many_raw_streams_is_returned_in_the_end)
{
    tarn_stream users[40];
    tarn_resource *pool;
    struct block block;

    require_gpu();
    pool = resource_new("pool");
    block = take(pool, BYTES, NULL);
    for (size_t i = 0; i < COUNT(users); i++) {
        users[i] = stream_new();
        EXPECT_OK(tarn_stream_use_block(test_device, users[i], block.ptr));
    }
    give(pool, block, NULL);
    EXPECT_OK(tarn_resource_trim(pool, 0));
    EXPECT_SIZE(stats_of(pool).reserved_bytes, ==, 0);
    for (size_t i = 0; i < COUNT(users); i++)
        stream_delete(users[i]);
    tarn_resource_unref(pool);
}

TEST_EACH(a_failed_free_leaves_no_trace_on_the_next_block_there, COUNT(stacks), stack_name)
{
    tarn_resource *resource;
    tarn_context *owner;
    tarn_stream user;

    require_sim();
    resource = install(stacks[row]);
    owner = context_on(test_device);
    user = stream_new();
    for (size_t nth = 1; nth < 24; nth++) {
        void *ptr = alloc_on(owner, BYTES);

        stream_follow(user, tarn_context_stream(owner));
        EXPECT_OK(tarn_stream_use_block(test_device, user, ptr));
        fill((struct block){ptr, BYTES, false}, 1, user);
        sim->fail_call(NULL, nth, 1, CU_UNKNOWN);
        if (free_by(2, owner, resource, ptr) != TARN_OK)
            EXPECT_OK(free_by(2, owner, resource, ptr));
        sim->behave();
        ptr = alloc_on(owner, BYTES);
        set_on(owner, ptr, 2); /* a race, unless the declaration has held */
        EXPECT_OK(tarn_context_free(owner, ptr));
        EXPECT_OK(tarn_resource_trim(resource, 0));
    }
    stream_delete(user);
    finish(owner, NULL);
    uninstall();
}

TEST(other_blocks_stay_on_the_fast_path)
{
    tarn_context *owner;
    size_t before;
    void *ptr;

    require_sim();
    owner = context_on(test_device);
    install("pool");
    EXPECT_OK(tarn_stream_attach(test_device, tarn_context_stream(owner)));
    ptr = alloc_on(owner, BYTES);
    EXPECT_OK(tarn_stream_use_block(test_device, NULL, ptr));
    EXPECT_OK(tarn_context_free(owner, alloc_on(owner, BYTES)));
    before = sim->calls(NULL);
    for (int i = 0; i < 1000; i++)
        EXPECT_OK(tarn_context_free(owner, alloc_on(owner, BYTES)));
    EXPECT_SIZE(sim->calls(NULL), ==, before);
    EXPECT_OK(tarn_stream_detach(test_device, tarn_context_stream(owner)));
    finish(owner, ptr);
    uninstall();
}

TEST(a_failed_free_keeps_the_declaration)
{
    tarn_context *owner;
    tarn_context *user;
    struct gate *gate;
    void *ptr;

    require_sim();
    owner = context_on(test_device);
    user = context_on(test_device);
    install("pool");
    ptr = alloc_on(owner, BYTES);
    EXPECT_OK(tarn_context_use_block(user, ptr));
    gate = hold_back(user);
    sim->fail_call(WAIT_CALL, 1, 1, CU_UNKNOWN);
    EXPECT_STATUS(tarn_context_free(owner, ptr), TARN_ERR_DRIVER,
                  BY_VENDOR("StreamWaitEvent failed", "StreamWaitValue64 failed"));
    EXPECT_OK(tarn_context_free(owner, ptr));
    EXPECT(!is_idle(owner));
    let_run(gate);
    tarn_context_unref(user);
    finish(owner, NULL);
    uninstall();
}

TEST(a_block_that_a_graph_uses_is_freed_with_the_graph)
{
    tarn_resource *resource;
    tarn_context *owner;
    tarn_context *user;
    struct graph graph;
    void *ptr;

    require_gpu();
    resource = install("pool");
    owner = context_on(test_device);
    user = context_on(test_device);
    ptr = alloc_on(owner, BYTES);
    capture_begin(tarn_context_stream(user), CU_CAPTURE_GLOBAL);
    EXPECT_OK(tarn_context_use_block(user, ptr));
    set_on(user, ptr, 1);
    EXPECT_OK(tarn_context_free(owner, ptr));
    graph = capture_end();
    ptr = alloc_on(owner, BYTES);
    set_on(owner, ptr, 2);
    graph_launch(graph, tarn_context_stream(user));
    finish(user, NULL);
    expect_bytes(owner, ptr, 2, BYTES);
    finish(owner, ptr);
    EXPECT_SIZE(stats_of(resource).live_count, ==, 1);
    graph_delete(graph);
    expect_all_returned(resource);
    uninstall();
}

struct closing {
    struct race race;
    int device;
};

static void close_free_or_open(size_t index, void *data)
{
    struct closing *closing = data;

    sleep_ms(50 * (int)index);
    if (index == 0)
        EXPECT_OK(tarn_device_close(closing->device));
    else
        free_or_open(index - 1, &closing->race);
}

TEST(a_stream_whose_device_is_being_closed_is_still_waited_for)
{
    struct closing closing = {0};
    tarn_context *user;

    require_gpu();
    require_cuda("private devices");
    install("pool");
    EXPECT_OK(tarn_device_create_private(test_device, NULL, &closing.device));
    user = context_on(closing.device);
    closing.race.owner = context_on(test_device);
    closing.race.ptr = alloc_on(closing.race.owner, BYTES);
    EXPECT_OK(tarn_context_use_block(user, closing.race.ptr));
    closing.race.gate = hold_back(user);
    run_threads(3, close_free_or_open, &closing);
    tarn_context_unref(user);
    finish(closing.race.owner, NULL);
    uninstall();
}

/* Where the tests link jemalloc, that is the program's malloc. */
static size_t heap_bytes(void)
{
    int (*ask)(const char *, void *, size_t *, void *, size_t);
    uint64_t allocated = 0;
    uint64_t freed = 0;
    size_t size = sizeof freed;

    *(void **)&ask = dlsym(RTLD_DEFAULT, "mallctl");
    if (ask) {
        (void)ask("thread.allocated", &allocated, &size, NULL, 0);
        (void)ask("thread.deallocated", &freed, &size, NULL, 0);
    }
    return mallinfo2().uordblks + (size_t)(allocated - freed);
}

/* What the heap gains by a thousand streams. The simulator keeps something of each. */
static ptrdiff_t declare_on_new_streams(const void *ptr)
{
    size_t before = heap_bytes();

    for (int i = 0; i < 1000; i++) {
        tarn_stream stream = stream_new();

        EXPECT_OK(tarn_stream_use_block(test_device, stream, ptr));
        stream_delete(stream);
    }
    return (ptrdiff_t)(heap_bytes() - before);
}

TEST(declarations_on_short_lived_streams_do_not_pile_up)
{
    tarn_context *owner;
    ptrdiff_t without;
    void *ptr;

    require_sim();
    install("pool");
    owner = context_on(test_device);
    ptr = alloc_on(owner, BYTES);
    (void)declare_on_new_streams(ptr);
    without = declare_on_new_streams(NULL);
    EXPECT(declare_on_new_streams(ptr) < without + (ptrdiff_t)(8 * KIB));
    finish(owner, ptr);
    uninstall();
}

static tarn_stream capturable;
static bool is_capturing;

static void begin_capture(void)
{
    is_capturing = driver()->StreamBeginCapture(capturable, CU_CAPTURE_RELAXED) == CU_OK;
}

TEST(a_stream_in_a_capture_scope_may_begin_its_capture_at_any_moment_of_the_free)
{
    tarn_context *owner;
    tarn_context *user;
    size_t nth = 0;

    require_sim();
    install("pool");
    owner = context_on(0);
    user = context_on(0);
    capturable = tarn_context_stream(user);
    EXPECT_OK(tarn_stream_begin_capture_scope(0, capturable));
    do {
        void *ptr = alloc_on(owner, BYTES);
        void *graph = NULL;
        size_t drains = sim->calls("cuMemFree");

        EXPECT_OK(tarn_context_wait_for(user, owner));
        EXPECT_OK(tarn_context_use_block(user, ptr));
        set_on(user, ptr, 1);
        is_capturing = false;
        sim->interrupt(++nth, begin_capture);
        EXPECT_OK(tarn_context_free(owner, ptr));
        sim->behave();
        EXPECT(is_capturing || sim->calls("cuMemFree") == drains);
        ptr = alloc_on(owner, BYTES);
        set_on(owner, ptr, 2); /* a race, unless the free has waited */
        if (is_capturing) {
            CU(StreamEndCapture, capturable, &graph);
            CU(GraphDestroy, graph);
        }
        expect_bytes(owner, ptr, 2, BYTES);
        EXPECT_OK(tarn_context_free(owner, ptr));
    } while (is_capturing);
    EXPECT_SIZE(nth, >, 3);
    EXPECT_OK(tarn_stream_end_capture_scope(0, capturable));
    finish(user, NULL);
    finish(owner, NULL);
    uninstall();
}
