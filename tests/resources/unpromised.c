/* Streams about which the program has promised nothing: they are safe, and still need few events.
 */
#include "tests/support/graph.h"
#include "tests/support/resources.h"

#include <stdlib.h>

#define SMALL (64 * KIB)

static const char *const stacks[] = {"pool", "vmm", "limit:max=1G,pool"};

static const char *stack_label(size_t row)
{
    return stacks[row];
}

/* Until the stream frees in batches, and an open one holds a few blocks. */
static void warm_up(tarn_resource *resource, tarn_stream stream)
{
    for (int i = 0; i < 300; i++)
        give(resource, take(resource, SMALL, stream), stream);
}

/* Until the pool expects no other stream, and large blocks are freed in batches too. */
static void become_sole(tarn_resource *resource, tarn_stream stream)
{
    for (int i = 0; i < 1100; i++)
        give(resource, take(resource, 2 * MIB, stream), stream);
}

TEST_EACH(a_contexts_stream_is_captured_with_no_scope, COUNT(stacks), stack_label)
{
    struct any_stream stream;
    tarn_resource *resource;
    struct block scratch;
    struct block later;
    struct graph graph;

    require_gpu();
    resource = resource_new(stacks[row]);
    stream = any_stream_open(ON_CONTEXT);
    warm_up(resource, stream.handle);
    capture_begin_undeclared(stream.handle);
    scratch = take(resource, SMALL, stream.handle);
    fill(scratch, 0xEE, stream.handle);
    give(resource, scratch, stream.handle);
    graph = capture_end();
    later = take(resource, SMALL, stream.handle);
    fill(later, 1, stream.handle);
    graph_launch(graph, stream.handle);
    expect_filled(later, 1, stream.handle);
    give(resource, later, stream.handle);
    graph_delete(graph);
    expect_all_returned(resource);
    any_stream_close(stream);
    tarn_resource_unref(resource);
}

static tarn_stream about_to_be_captured;

static void begin_capture(void)
{
    (void)driver()->StreamBeginCapture(about_to_be_captured, CU_CAPTURE_RELAXED);
}

/* The free of a declared block records an event on the other stream, whose thread does not know. */
TEST(a_capture_that_begins_while_another_thread_marks_the_stream_stays_valid)
{
    tarn_resource *pool;
    struct any_stream user;
    tarn_stream owner;
    bool was_interrupted = true;

    require_sim();
    if (on_hip())
        allow_leaks(); /* of the pinned memory that the graph may write to */
    pool = resource_new("pool");
    user = any_stream_open(ON_CONTEXT);
    owner = stream_new();
    about_to_be_captured = user.handle;
    for (size_t nth = 1; was_interrupted; nth++) {
        struct block block = take(pool, 4 * MIB, owner);
        size_t calls;
        void *graph = NULL;

        stream_follow(user.handle, owner);
        fill(block, 1, user.handle);
        EXPECT_OK(tarn_context_use_block(user.context, block.ptr));
        calls = sim->calls(NULL);
        sim->interrupt(nth, begin_capture);
        give(pool, block, owner);
        was_interrupted = sim->calls(NULL) - calls >= nth;
        sim->behave();
        block = take(pool, 4 * MIB, owner);
        fill(block, 2, owner);
        give(pool, block, owner);
        if (was_interrupted) {
            CU(StreamEndCapture, user.handle, &graph);
            CU(GraphDestroy, graph);
        }
        EXPECT_OK(tarn_resource_trim(pool, 0));
        EXPECT_SIZE(stats_of(pool).reserved_bytes, ==, 0);
    }
    stream_delete(owner);
    any_stream_close(user);
    tarn_resource_unref(pool);
}

TEST(a_contexts_stream_that_is_still_attached_goes_to_no_other_context)
{
    tarn_stream attached;
    tarn_context *context;

    require_gpu();
    EXPECT_OK(tarn_device_set_stream_threshold(test_device, 0));
    EXPECT_OK(tarn_context_create(test_device, NULL, &context));
    attached = tarn_context_stream(context);
    EXPECT_OK(tarn_stream_attach(test_device, attached));
    for (int i = 0; i < 4; i++) {
        EXPECT_OK(tarn_context_synchronize(context));
        tarn_context_unref(context);
        EXPECT_OK(tarn_context_create(test_device, NULL, &context));
        EXPECT(tarn_context_stream(context) != attached);
    }
    tarn_context_unref(context);
    EXPECT_OK(tarn_stream_detach(test_device, attached));
    EXPECT_OK(tarn_device_set_stream_threshold(test_device, 16));
}

/* Both blocking streams are ordered only by what is queued on the legacy one between their uses. */
static void expect_legacy_barrier(tarn_resource *resource, size_t bytes, size_t alignment)
{
    struct block first;
    struct block next = {.bytes = bytes};
    tarn_stream blocking[2];
    struct gate *gate;

    for (size_t i = 0; i < COUNT(blocking); i++)
        CU(StreamCreate, &blocking[i], CU_BLOCKING);
    warm_up(resource, NULL);
    first = take(resource, bytes + alignment, NULL);
    gate = gate_close_with_kernel(blocking[0]);
    fill(first, 1, blocking[0]);
    give(resource, first, NULL);
    for (int tries = 0;; tries++) {
        EXPECT_OK(tarn_resource_alloc(resource, bytes, alignment, NULL, &next.ptr));
        if (overlap(next, first))
            break;
        EXPECT(tries < 100);
        give(resource, next, NULL);
    }
    fill(next, 2, blocking[1]);
    gate_open(gate);
    device_finish();
    expect_filled(next, 2, blocking[1]);
    give(resource, next, NULL);
    for (size_t i = 0; i < COUNT(blocking); i++)
        stream_delete(blocking[i]);
}

TEST_EACH(the_legacy_stream_orders_a_free_before_the_next_use, COUNT(stacks), stack_label)
{
    static const size_t sizes[] = {256, SMALL, MIB, 3 * MIB};
    tarn_resource *resource;

    require_gpu();
    resource = resource_new(stacks[row]);
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < COUNT(sizes); i++)
            expect_legacy_barrier(resource, sizes[i], 0);
        expect_legacy_barrier(resource, 3 * MIB, 4 * KIB); /* which takes the slow path */
        become_sole(resource, NULL);
    }
    tarn_resource_unref(resource);
}

static const char *size_label(size_t row)
{
    return row ? "large" : "small";
}

/* The legacy stream takes no event meanwhile. */
TEST_EACH(a_legacy_free_during_a_blocking_streams_capture_gets_its_barrier_later, 2, size_label)
{
    size_t bytes = row ? 3 * MIB : SMALL;
    tarn_stream blocking[3];
    tarn_resource *pool;
    struct block first;
    struct block next;
    struct block others[64];
    size_t count = 0;

    require_sim();
    pool = resource_new("pool");
    for (size_t i = 0; i < COUNT(blocking); i++)
        CU(StreamCreate, &blocking[i], CU_BLOCKING);
    first = take(pool, bytes, NULL);
    fill(first, 1, blocking[0]);
    capture_begin_undeclared(blocking[2]);
    give(pool, first, NULL);
    graph_delete(capture_end_uninstantiated());
    for (; !overlap(next = take(pool, bytes, NULL), first); count++) {
        EXPECT(count < COUNT(others));
        others[count] = next;
    }
    fill(next, 2, blocking[1]);
    expect_filled(next, 2, blocking[1]);
    give(pool, next, NULL);
    while (count > 0)
        give(pool, others[--count], NULL);
    for (size_t i = 0; i < COUNT(blocking); i++)
        stream_delete(blocking[i]);
    tarn_resource_unref(pool);
}

TEST(a_run_of_large_frees_on_the_legacy_stream_shares_one_barrier)
{
    struct block blocks[8];
    tarn_resource *pool;
    size_t records = 0;

    require_sim();
    pool = resource_new("pool");
    become_sole(pool, NULL);
    for (int round = 0; round < 110; round++) {
        records = round == 10 ? sim->calls(RECORD_CALL) : records;
        for (size_t i = 0; i < COUNT(blocks); i++)
            blocks[i] = take(pool, 2 * MIB, NULL);
        for (size_t i = 0; i < COUNT(blocks); i++)
            give(pool, blocks[i], NULL);
    }
    EXPECT_SIZE(sim->calls(RECORD_CALL) - records, <=, 110);
    tarn_resource_unref(pool);
}

TEST_EACH(a_stream_that_had_the_pool_to_itself_strands_only_its_last_frees, 2, stack_label)
{
    struct block blocks[64];
    struct block others[COUNT(blocks)];
    tarn_resource *pool;
    tarn_stream stream;
    struct gate *gate;
    size_t reserved;

    require_gpu();
    pool = resource_new(stacks[row]);
    stream = stream_new();
    become_sole(pool, stream);
    for (size_t i = 0; i < COUNT(blocks); i++)
        blocks[i] = take(pool, i % 2 ? 8 * MIB : SMALL, stream);
    for (size_t i = 2; i < COUNT(blocks); i++)
        give(pool, blocks[i], stream);
    stream_finish(stream);
    gate = gate_close_with_kernel(stream);
    for (size_t i = 0; i < 2; i++) {
        fill(blocks[i], 1, stream);
        give(pool, blocks[i], stream);
    }
    stream_delete(stream);
    reserved = stats_of(pool).reserved_bytes;
    EXPECT_SIZE(stats_of(pool).unfinished_bytes, >, 0);
    EXPECT_SIZE(stats_of(pool).unfinished_bytes, <=, 40 * MIB);

    stream = stream_new();
    for (size_t i = 0; i < COUNT(others); i++)
        fill(others[i] = take(pool, blocks[i].bytes, stream), 2, stream);
    EXPECT_SIZE(stats_of(pool).reserved_bytes, <=, reserved + 64 * MIB);
    gate_open(gate);
    device_finish();
    for (size_t i = 0; i < COUNT(others); i++) {
        expect_filled(others[i], 2, stream);
        give(pool, others[i], stream);
    }
    EXPECT_OK(tarn_resource_trim(pool, 0));
    EXPECT_SIZE(stats_of(pool).reserved_bytes, ==, 0);
    stream_delete(stream);
    tarn_resource_unref(pool);
}

TEST_EACH(the_open_batch_of_a_dead_stream_is_small_and_goes_to_nobody, 2, stack_label)
{
    enum { FREED = 12 };
    struct block blocks[128];
    struct block others[4 * COUNT(blocks)];
    tarn_resource *pool;
    tarn_stream stream;
    struct gate *gate;

    require_gpu();
    pool = resource_new(stacks[row]);
    stream = stream_new();
    warm_up(pool, stream);
    for (size_t i = 0; i < COUNT(blocks); i++)
        blocks[i] = take(pool, 4 * SMALL, stream);
    gate = gate_close_with_kernel(stream);
    for (size_t i = 0; i < FREED; i++) {
        fill(blocks[i], 1, stream);
        give(pool, blocks[i], stream);
    }
    stream_delete(stream);
    stream = stream_new(); /* with the same handle, as a rule */
    for (size_t i = 0; i < COUNT(others); i++)
        fill(others[i] = take(pool, 4 * SMALL, stream), 2, stream);
    gate_open(gate);
    device_finish();
    EXPECT_SIZE(stats_of(pool).unfinished_bytes, >, 0);
    EXPECT_SIZE(stats_of(pool).unfinished_bytes, <=, 2 * MIB);
    for (size_t i = 0; i < COUNT(others); i++) {
        expect_filled(others[i], 2, stream);
        give(pool, others[i], stream);
    }
    for (size_t i = FREED; i < COUNT(blocks); i++)
        give(pool, blocks[i], stream);
    EXPECT_OK(tarn_resource_trim(pool, 0));
    EXPECT_SIZE(stats_of(pool).reserved_bytes, ==, 0);
    stream_delete(stream);
    tarn_resource_unref(pool);
}

/* One stream allocates and frees, and each block is used on one of a few blocking streams. */
struct sole_game {
    tarn_resource *pool;
    tarn_stream owner;
    tarn_stream users[3];
    uint64_t random;
    struct block blocks[12];
};

static void use_and_give(struct sole_game *game, size_t index, tarn_stream stream)
{
    tarn_stream user = game->users[index % COUNT(game->users)];

    if (!game->blocks[index].ptr)
        return;
    fill(game->blocks[index], 1, user);
    if (stream)
        stream_follow(stream, user);
    give(game->pool, game->blocks[index], stream);
    game->blocks[index].ptr = NULL;
}

static void take_and_use(struct sole_game *game, size_t index, tarn_stream stream)
{
    tarn_stream user = game->users[index % COUNT(game->users)];
    struct block *block = &game->blocks[index];
    size_t alignment = random_below(&game->random, 4) == 0 ? 4 * KIB : 0;

    block->bytes = 1 + random_below(&game->random, SMALL) + random_below(&game->random, 2) * MIB;
    EXPECT_OK(tarn_resource_alloc(game->pool, block->bytes, alignment, stream, &block->ptr));
    if (stream)
        stream_follow(user, stream);
    fill(*block, 2, user);
}

/* In the last quarter the pool is shared. */
static void play_alone(struct sole_game *game, size_t moves)
{
    tarn_stream other = stream_new();

    become_sole(game->pool, game->owner);
    for (size_t left = moves; left > 0; left--) {
        size_t index = random_below(&game->random, COUNT(game->blocks));
        size_t odds = random_below(&game->random, 100);
        tarn_stream stream = left < moves / 4 && odds > 80 ? other : game->owner;

        if (odds == 0)
            EXPECT_OK(tarn_resource_trim(game->pool, 0));
        else if (odds == 1)
            stream_finish(game->users[index % COUNT(game->users)]);
        else if (game->blocks[index].ptr)
            use_and_give(game, index, stream);
        else
            take_and_use(game, index, stream);
    }
    for (size_t i = 0; i < COUNT(game->blocks); i++)
        use_and_give(game, i, game->owner);
    stream_delete(other);
}

static const char *owner_label(size_t row)
{
    static const char *const labels[] = {"pool, legacy", "vmm, legacy", "limit, legacy",
                                         "pool, raw",    "vmm, raw",    "limit, raw"};

    return labels[row];
}

TEST_EACH(blocking_streams_never_race_on_a_sole_streams_blocks, 2 * COUNT(stacks), owner_label)
{
    const char *seed = getenv("TARN_TEST_SEED");
    struct sole_game game = {.random = row + 100 * (seed ? strtoull(seed, NULL, 10) : 1)};

    require_sim();
    game.pool = resource_new(stacks[row % COUNT(stacks)]);
    game.owner = row < COUNT(stacks) ? NULL : stream_new();
    for (size_t i = 0; i < COUNT(game.users); i++)
        CU(StreamCreate, &game.users[i], CU_BLOCKING);
    play_alone(&game, 1000);
    expect_all_returned(game.pool);
    for (size_t i = 0; i < COUNT(game.users); i++)
        stream_delete(game.users[i]);
    if (game.owner)
        stream_delete(game.owner);
    tarn_resource_unref(game.pool);
}

static const char *capped_label(size_t row)
{
    static const char *const labels[] = {"pool, raw", "vmm, raw", "pool, legacy", "vmm, legacy"};

    return labels[row];
}

TEST_EACH(a_request_for_the_whole_maximum_gets_the_open_batches_too, 4, capped_label)
{
    tarn_resource *pool;
    struct any_stream idle;
    tarn_stream taker;

    require_gpu();
    pool = resource_new(row % 2 ? "vmm:max=128M" : "pool:max=128M");
    idle = any_stream_open(row / 2 ? ON_LEGACY : ON_RAW);
    taker = stream_new();
    warm_up(pool, idle.handle);
    give(pool, take(pool, 128 * MIB, taker), taker);
    stream_delete(taker);
    any_stream_close(idle);
    tarn_resource_unref(pool);
}

TEST(streams_that_die_with_open_batches_neither_pile_up_nor_make_anyone_wait)
{
    tarn_resource *pool;
    tarn_stream busy;
    struct gate *gate;

    require_sim();
    pool = resource_new("vmm");
    busy = stream_new();
    gate = gate_close_strictly(busy);
    for (int i = 0; i < 400; i++) {
        tarn_stream stream = stream_new();

        warm_up(pool, stream);
        stream_finish(stream);
        stream_delete(stream);
    }
    EXPECT_SIZE(stats_of(pool).unfinished_bytes, <=, 64 * (2 * MIB));
    EXPECT_SIZE(stats_of(pool).peak_reserved_bytes, <=, 256 * MIB);
    gate_open(gate);
    stream_delete(busy);
    tarn_resource_unref(pool);
}

static void churn_on_the_legacy_stream(size_t thread, void *resource)
{
    struct block blocks[16] = {0};
    uint64_t random = thread + 1;

    for (int i = 0; i < 2000; i++) {
        struct block *block = &blocks[random_below(&random, COUNT(blocks))];

        if (block->ptr && i % 50 == 0)
            expect_filled(*block, (unsigned char)thread, NULL);
        give(resource, *block, NULL);
        *block = take(resource, 1 + random_below(&random, 16 * KIB), NULL);
        fill(*block, (unsigned char)thread, NULL);
    }
    for (size_t i = 0; i < COUNT(blocks); i++)
        give(resource, blocks[i], NULL);
}

TEST_EACH(threads_share_the_legacy_stream, COUNT(stacks), stack_label)
{
    tarn_resource *resource = resource_new(stacks[row]);

    run_threads(4, churn_on_the_legacy_stream, resource);
    EXPECT_SIZE(stats_of(resource).live_count, ==, 0);
    EXPECT_OK(tarn_resource_trim(resource, 0));
    EXPECT_SIZE(stats_of(resource).reserved_bytes, ==, 0);
    tarn_resource_unref(resource);
}

TEST(blocks_freed_in_a_contexts_capture_make_no_other_stream_wait_on_async)
{
    struct any_stream captured;
    tarn_resource *resource;
    struct block block;
    tarn_stream other;
    struct gate *gate;

    require_sim();
    resource = resource_new("async");
    captured = any_stream_open(ON_CONTEXT);
    other = stream_new();
    block = take(resource, 64 * MIB, captured.handle);
    capture_begin_undeclared(captured.handle);
    give(resource, block, captured.handle);
    graph_delete(capture_end());
    sleep_ms(50); /* for the driver's report */
    gate = gate_close_strictly(captured.handle);
    block = take(resource, KIB, other);
    gate_open(gate);
    give(resource, block, other);
    device_finish();
    expect_all_returned(resource);
    stream_delete(other);
    any_stream_close(captured);
    tarn_resource_unref(resource);
}
