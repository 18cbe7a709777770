/* Memory that both the CPU and the device touch. */
#include "tests/support/resources.h"

static const char *const stacks[] = {"pinned",          "pool,pinned", "pool,pinned:mapped=auto",
                                     "jemalloc,pinned", "managed",     "pool,managed",
                                     "jemalloc,managed"};

enum { JEMALLOC = 3, PINNED_STACKS };

static const char *label(size_t row)
{
    return stacks[row];
}

TEST_EACH(a_block_is_not_reused_while_a_copy_from_it_is_queued, COUNT(stacks), label)
{
    tarn_resource *resource = resource_new(stacks[row]);
    struct block seen = buffer_new(64 * KIB);

    for (size_t kind = 0; kind < STREAM_KINDS; kind++) {
        struct any_stream stream = any_stream_open(kind);
        struct block first = take(resource, seen.bytes, stream.handle);
        struct block second;
        struct gate *gate;

        fill(first, 1, stream.handle);
        gate = gate_close(stream.handle);
        copy(seen.ptr, first, stream.handle);
        give(resource, first, stream.handle);
        second = take(resource, seen.bytes, stream.handle);
        fill(second, 2, stream.handle);
        gate_open(gate);
        EXPECT(!overlap(first, second));
        expect_filled(seen, 1, stream.handle);
        give(resource, second, stream.handle);
        any_stream_close(stream);
    }
    buffer_delete(seen);
    tarn_resource_unref(resource);
}

TEST(a_full_pinned_pool_waits_for_the_copy_and_reuses_the_block)
{
    tarn_resource *pool = resource_new("pool:max=4M,pinned");
    struct block seen = buffer_new(4 * MIB);
    struct block block = take(pool, seen.bytes, NULL);

    fill(block, 1, NULL);
    copy(seen.ptr, block, NULL);
    give(pool, block, NULL);
    block = take(pool, seen.bytes, NULL);
    fill(block, 2, NULL);
    expect_filled(seen, 1, NULL);
    give(pool, block, NULL);
    buffer_delete(seen);
    tarn_resource_unref(pool);
}

TEST_EACH(a_pinned_request_is_not_rounded_to_a_power_of_two, PINNED_STACKS, label)
{
    tarn_resource *resource = resource_new(stacks[row]);
    struct block block = take(resource, 32 * MIB + 1, NULL);

    /* jemalloc rounds up to a size class, by a quarter at most, and grows in such steps. */
    EXPECT_SIZE(stats_of(resource).reserved_bytes, <=, (row == JEMALLOC ? 56 : 34) * MIB);
    give(resource, block, NULL);
    EXPECT_OK(tarn_resource_trim(resource, 0));
    EXPECT_SIZE(stats_of(resource).reserved_bytes, ==, 0);
    tarn_resource_unref(resource);
}

struct rivals {
    tarn_resource *pinned;
    struct gate *gate;
};

static void trim_in_turn(size_t index, void *data)
{
    const struct rivals *rivals = data;

    sleep_ms(20 * (long)index);
    EXPECT_OK(tarn_resource_trim(rivals->pinned, 0));
    EXPECT(gate_is_open(rivals->gate));
}

/* A request that is short of memory waits by the same path. */
TEST(a_trim_waits_for_blocks_that_another_thread_is_waiting_for)
{
    struct rivals rivals = {.pinned = resource_new("pinned")};
    tarn_stream stream = stream_new();
    struct block block = take(rivals.pinned, KIB, stream);

    rivals.gate = gate_close_briefly(stream);
    give(rivals.pinned, block, stream);
    run_threads(2, trim_in_turn, &rivals);
    stream_delete(stream);
    tarn_resource_unref(rivals.pinned);
}

/* Until the stream frees in batches. */
static void warm_up(tarn_resource *pool, tarn_stream stream)
{
    for (int i = 0; i < 1500; i++)
        give(pool, take(pool, 4 * KIB, stream), stream);
}

TEST_EACH(no_block_of_a_batch_is_reused_while_its_copy_is_queued, STREAM_KINDS, stream_kind_name)
{
    tarn_resource *pool = resource_new("pool,pinned");
    struct any_stream stream = any_stream_open(row);
    struct block seen = buffer_new(4 * KIB * 200);
    struct gate *gate;

    warm_up(pool, stream.handle);
    gate = gate_close(stream.handle);
    for (size_t i = 0; i < 200; i++) {
        struct block block = take(pool, 4 * KIB, stream.handle);

        fill(block, (unsigned char)i, stream.handle);
        copy((char *)seen.ptr + i * block.bytes, block, stream.handle);
        give(pool, block, stream.handle);
    }
    EXPECT_SIZE(stats_of(pool).unfinished_bytes, >=, seen.bytes);
    gate_open(gate);
    for (size_t i = 0; i < 200; i++)
        expect_filled((struct block){(char *)seen.ptr + i * 4 * KIB, 4 * KIB, seen.on_cpu},
                      (unsigned char)i, stream.handle);
    EXPECT_OK(tarn_resource_trim(pool, 0));
    EXPECT_SIZE(stats_of(pool).reserved_bytes, ==, 0);
    buffer_delete(seen);
    any_stream_close(stream);
    tarn_resource_unref(pool);
}

TEST_EACH(small_blocks_share_their_events_and_their_memory, STREAM_KINDS, stream_kind_name)
{
    struct any_stream stream;
    tarn_resource *pool;
    size_t records;

    require_sim();
    if (row == ON_RAW || row == ON_PER_THREAD)
        require_stranded_frees();
    pool = resource_new("pool,pinned");
    stream = any_stream_open(row);
    warm_up(pool, stream.handle);
    records = sim->calls(RECORD_CALL);
    for (int i = 0; i < 4; i++)
        warm_up(pool, stream.handle);
    EXPECT_SIZE(sim->calls(RECORD_CALL) - records, <, 6000 / 16);
    EXPECT_SIZE(stats_of(pool).reserved_bytes, <=, 4 * MIB);
    any_stream_close(stream);
    tarn_resource_unref(pool);
}

TEST_EACH(a_request_for_the_whole_maximum_waits_for_an_open_batch, STREAM_KINDS, stream_kind_name)
{
    tarn_resource *pool = resource_new("pool:max=64M,pinned");
    struct any_stream stream = any_stream_open(row);
    tarn_stream other = stream_new();
    struct block seen = buffer_new(4 * KIB);
    struct block block;

    warm_up(pool, stream.handle);
    block = take(pool, seen.bytes, stream.handle);
    fill(block, 1, stream.handle);
    (void)gate_close_briefly(stream.handle);
    copy(seen.ptr, block, stream.handle);
    give(pool, block, stream.handle);
    block = take(pool, 64 * MIB, other);
    fill(block, 2, other);
    expect_filled(seen, 1, stream.handle);
    give(pool, block, other);
    buffer_delete(seen);
    stream_delete(other);
    any_stream_close(stream);
    tarn_resource_unref(pool);
}

TEST(a_contexts_pinned_blocks_follow_the_slot_when_it_changes)
{
    tarn_resource *pools[] = {resource_new("pool,pinned"),
                              resource_new("limit:max=1M,pool,pinned")};
    tarn_alloc_options options = TARN_ALLOC_OPTIONS_INIT;
    tarn_context *context;
    void *older = NULL;
    void *ptr;

    options.memory = TARN_MEMORY_PINNED;
    EXPECT_OK(tarn_context_create(test_device, NULL, &context));
    for (size_t turn = 0; turn < 4; turn++) {
        EXPECT_OK(tarn_set_pinned_resource(test_device, pools[turn % 2], NULL));
        for (int i = 0; i < 1500; i++) {
            EXPECT_OK(tarn_context_alloc(context, KIB, &options, &ptr));
            EXPECT_OK(tarn_context_free(context, ptr));
        }
        EXPECT_STATUS(tarn_context_free(context, ptr), TARN_ERR_INVALID, "already freed");
        EXPECT_OK(tarn_context_free(context, older));
        EXPECT_OK(tarn_context_alloc(context, KIB, &options, &older));
        EXPECT_SIZE(stats_of(pools[turn % 2]).live_count, ==, 1);
        EXPECT_SIZE(stats_of(pools[1 - turn % 2]).live_count, ==, 0);
    }
    EXPECT_OK(tarn_reset_pinned_resource(test_device, NULL));
    tarn_resource_unref(pools[0]);
    tarn_resource_unref(pools[1]);
    EXPECT_OK(tarn_context_free(context, older));
    tarn_context_unref(context);
}

TEST_EACH(a_batch_ends_although_other_requests_come_between, STREAM_KINDS, stream_kind_name)
{
    tarn_resource *pool = resource_new("pool,pinned");
    struct any_stream stream = any_stream_open(row);
    tarn_stream other = stream_new();

    warm_up(pool, stream.handle);
    for (int i = 0; i < 1000; i++) {
        give(pool, take(pool, 64 * KIB, stream.handle), stream.handle);
        give(pool, take(pool, 2 * MIB, stream.handle), other);
        stream_finish(stream.handle);
        stream_finish(other);
    }
    EXPECT_SIZE(stats_of(pool).reserved_bytes, <=, 26 * MIB);
    stream_delete(other);
    any_stream_close(stream);
    tarn_resource_unref(pool);
}

/* On a mapped host page the driver gives the page's start instead. */
TEST(a_block_of_the_default_stack_is_its_own_device_pointer)
{
    tarn_resource *stack;
    struct block blocks[2];

    require_real_gpu();
    if (!in_fresh_process("TARN_PINNED_RESOURCE=", NULL))
        return;
    EXPECT_OK(tarn_get_pinned_resource(0, &stack));
    for (size_t i = 0; i < COUNT(blocks); i++) {
        void *on_device = NULL;

        blocks[i] = take(stack, 4 * KIB, NULL);
        CU(MemHostGetDevicePointer, &on_device, (char *)blocks[i].ptr + KIB, 0);
        EXPECT(on_device == (char *)blocks[i].ptr + KIB);
    }
    for (size_t i = 0; i < COUNT(blocks); i++)
        give(stack, blocks[i], NULL);
    tarn_resource_unref(stack);
}
