/* A stream that allows late waits keeps what it frees until all such streams have passed the free.
 */
#include "tests/support/graph.h"
#include "tests/support/resources.h"

#define LARGE (32 * MIB)

enum { OWNER, READER, THIRD, LATE_STREAMS };

static const char *const pools[] = {"pool", "vmm", "pool:max=32M", "vmm:max=32M"};
enum { UNCAPPED = 2 };

/* They must outlive the tests, and would change the other tests' timing. */
static tarn_stream streams[LATE_STREAMS];

static const char *pool_name(size_t row)
{
    return pools[row];
}

static tarn_resource *begin(size_t row)
{
    require_gpu();
    if (!in_fresh_process(NULL))
        return NULL;
    for (size_t i = 0; i < LATE_STREAMS; i++) {
        streams[i] = stream_new();
        for (int twice = 0; twice < 2; twice++)
            EXPECT_OK(tarn_stream_allow_late_waits(test_device, streams[i]));
    }
    return resource_new(pools[row]);
}

static struct block scratch(tarn_resource *pool, size_t bytes, unsigned char value, size_t on)
{
    struct block block = take(pool, bytes, streams[on]);

    fill(block, value, streams[on]);
    give(pool, block, streams[on]);
    return block;
}

TEST_EACH(a_third_stream_gets_nothing_that_a_reader_may_still_use, COUNT(pools), pool_name)
{
    tarn_resource *pool = begin(row);
    struct block result;
    struct block block;
    struct gate *gate;

    if (!pool)
        return;
    result = buffer_new(LARGE);
    block = take(pool, LARGE, streams[OWNER]);
    fill(block, 1, streams[OWNER]);
    stream_follow(streams[READER], streams[OWNER]);
    gate =
        row < UNCAPPED ? gate_close_strictly(streams[READER]) : gate_close_briefly(streams[READER]);
    copy(result.ptr, block, streams[READER]);
    give(pool, block, streams[OWNER]);
    stream_finish(streams[OWNER]);
    for (int i = 0; i < 3; i++) {
        struct block third = take(pool, LARGE, streams[THIRD]);

        fill(third, 2, streams[THIRD]);
        stream_finish(streams[THIRD]);
        give(pool, third, streams[THIRD]);
        sleep_ms(10);
    }
    stream_follow(streams[OWNER], streams[READER]);
    if (row < UNCAPPED)
        EXPECT(scratch(pool, LARGE, 3, OWNER).ptr == block.ptr);
    gate_open(gate);
    expect_filled(result, 1, streams[READER]);
    buffer_delete(result);
    expect_all_returned(pool);
    tarn_resource_unref(pool);
}

/* A round needs two looks if its markers are slow, so a second copy may come first. */
TEST_EACH(late_streams_that_take_turns_share_memory, UNCAPPED, pool_name)
{
    tarn_resource *pool = begin(row);

    if (!pool)
        return;
    scratch(pool, LARGE, 1, OWNER);
    device_finish();
    for (int i = 0; i < 4; i++) {
        sleep_ms(150);
        give(pool, take(pool, KIB, NULL), NULL); /* any slow call looks */
        EXPECT_OK(tarn_resource_trim_finished(pool, SIZE_MAX));
    }
    scratch(pool, LARGE, 2, THIRD);
    EXPECT_SIZE(stats_of(pool).reserved_bytes, <, 2 * LARGE);
    expect_all_returned(pool);
    tarn_resource_unref(pool);
}

#define VAST (256 * MIB)

/* Frees a huge block on the legacy stream, and gives the peak after another library has taken one.
 */
static size_t peak_after_a_turn(const char *spec, bool is_read)
{
    tarn_resource *pool = resource_new(spec);
    struct any_stream other = any_stream_open(ON_CONTEXT);
    struct block block = take(pool, VAST, NULL);
    struct gate *gate = is_read ? gate_close_with_kernel(streams[READER]) : NULL;
    size_t peak;

    give(pool, block, NULL);
    stream_finish(NULL);
    give(pool, take(pool, VAST, other.handle), other.handle);
    peak = stats_of(pool).peak_reserved_bytes;
    if (gate)
        gate_open(gate);
    any_stream_close(other);
    expect_all_returned(pool);
    tarn_resource_unref(pool);
    return peak;
}

/* The pool's patience may run out on a loaded machine, so it gets many tries. */
TEST_EACH(another_librarys_stream_gets_a_huge_block_as_soon_as_all_late_ones_are_idle, UNCAPPED,
          pool_name)
{
    tarn_resource *unused = begin(row);

    if (!unused)
        return;
    tarn_resource_unref(unused);
    EXPECT_OK(tarn_stream_allow_late_waits(test_device, NULL));
    for (int tries = 1; peak_after_a_turn(pools[row], false) >= 2 * VAST; tries++)
        EXPECT(tries < 50);
    EXPECT_SIZE(peak_after_a_turn(pools[row], true), >=, 2 * VAST);
}

TEST(a_block_that_was_freed_elsewhere_keeps_its_late_wait_under_pressure)
{
    tarn_resource *pool = begin(COUNT(pools) - 1);
    struct any_stream freeing;
    struct gate *gates[2];
    struct block result;
    struct block block;

    if (!pool)
        return;
    freeing = any_stream_open(ON_ATTACHED);
    result = buffer_new(LARGE);
    block = take(pool, LARGE, streams[OWNER]);
    fill(block, 1, streams[OWNER]);
    stream_follow(streams[READER], streams[OWNER]);
    stream_follow(freeing.handle, streams[OWNER]);
    gates[0] = gate_close_briefly(freeing.handle);
    gates[1] = gate_close_briefly(streams[READER]);
    copy(result.ptr, block, streams[READER]);
    give(pool, block, freeing.handle);
    scratch(pool, LARGE, 2, THIRD);
    gate_open(gates[0]);
    gate_open(gates[1]);
    expect_filled(result, 1, streams[READER]);
    buffer_delete(result);
    expect_all_returned(pool);
    tarn_resource_unref(pool);
    any_stream_close(freeing);
}

struct jam {
    tarn_resource *pool;
    struct gate *gate;
};

static void jam_or_allocate(size_t thread, void *data)
{
    struct jam *jam = data;

    if (thread == 0) {
        block_in_launch(streams[READER], jam->gate);
        return;
    }
    sleep_ms(300);
    for (size_t i = 1; i <= 3; i++)
        give(jam->pool, take(jam->pool, i * LARGE, streams[OWNER]), streams[OWNER]);
    EXPECT(!gate_is_open(jam->gate));
    gate_open(jam->gate);
}

TEST(a_late_stream_with_a_full_launch_queue_holds_up_no_other)
{
    struct jam jam = {begin(1), NULL};

    if (!jam.pool)
        return;
    scratch(jam.pool, LARGE, 1, OWNER);
    jam.gate = gate_close_with_kernel(streams[READER]);
    run_threads(2, jam_or_allocate, &jam);
    expect_all_returned(jam.pool);
    tarn_resource_unref(jam.pool);
}

TEST(a_late_legacy_stream_makes_no_blocking_stream_wait_for_another)
{
    tarn_stream blocking[2];
    tarn_resource *pool;
    struct block buffer;
    struct gate *gate;

    require_free_maps();
    pool = begin(1);
    if (!pool)
        return;
    EXPECT_OK(tarn_stream_allow_late_waits(test_device, NULL));
    for (size_t i = 0; i < COUNT(blocking); i++)
        CU(StreamCreate, &blocking[i], CU_BLOCKING);
    buffer = buffer_new(KIB);
    fill(buffer, 0, blocking[1]);
    device_finish();
    gate = gate_close_strictly(blocking[0]);
    for (size_t i = 1; i <= 3; i++) {
        give(pool, take(pool, i * LARGE, streams[OWNER]), streams[OWNER]);
        sleep_ms(60);
    }
    fill(buffer, 1, blocking[1]);
    stream_finish(blocking[1]);
    gate_open(gate);
    buffer_delete(buffer);
    expect_all_returned(pool);
    tarn_resource_unref(pool);
}

TEST(a_base_gives_back_what_a_late_stream_has_passed)
{
    tarn_resource *pool = begin(0);
    tarn_resource *pinned;
    struct block buffer;

    if (!pool)
        return;
    pinned = resource_new("pinned");
    buffer = buffer_new(KIB);
    for (int i = 0; i < 10; i++) {
        struct block block = take(pinned, MIB, streams[OWNER]);

        fill(buffer, 1, streams[OWNER]);
        give(pinned, block, streams[OWNER]);
        device_finish();
    }
    EXPECT_SIZE(stats_of(pinned).reserved_bytes, <=, 2 * MIB);
    buffer_delete(buffer);
    tarn_resource_unref(pinned);
    tarn_resource_unref(pool);
}

TEST(late_waits_are_refused_for_a_stream_that_cannot_promise)
{
    tarn_stream stream;

    require_gpu();
    stream = stream_new();
    EXPECT_STATUS(tarn_stream_allow_late_waits(test_device, (tarn_stream)2), TARN_ERR_INVALID,
                  "per-thread");
    capture_begin(stream, CU_CAPTURE_GLOBAL);
    EXPECT_STATUS(tarn_stream_allow_late_waits(test_device, stream), TARN_ERR_UNSUPPORTED,
                  "captured");
    graph_delete(capture_end());
    stream_delete(stream);
}
