/* Segments that were outgrown do not pile up, and small blocks do not pin huge ones. */
#include "tests/support/resources.h"

static const char *const growing[] = {"pool", "pool,pinned"};

static const char *growing_label(size_t row)
{
    return growing[row];
}

/* Giving a segment back would wait for the stream that never finishes. */
TEST_EACH(a_buffer_that_keeps_growing_reserves_at_most_four_times_its_size, COUNT(growing),
          growing_label)
{
    tarn_resource *pool = resource_new(growing[row]);
    tarn_stream streams[] = {stream_new(), stream_new()};
    struct gate *gate = has_gpu() ? gate_close_strictly(streams[1]) : NULL;

    for (size_t bytes = 5 * MIB / 2; bytes <= 150 * MIB; bytes += 5 * MIB / 2) {
        give(pool, take(pool, bytes, streams[0]), streams[0]);
        stream_finish(streams[0]);
        EXPECT_SIZE(stats_of(pool).reserved_bytes, <=, 4 * bytes + 20 * MIB);
    }
    EXPECT_SIZE(stats_of(pool).peak_reserved_bytes, <=, 600 * MIB);
    if (gate)
        gate_open(gate);
    tarn_resource_unref(pool);
    for (size_t i = 0; i < COUNT(streams); i++)
        stream_delete(streams[i]);
}

TEST(so_does_one_beside_much_other_memory)
{
    tarn_resource *pool = on_dry_card("pool");
    struct block weights = take(pool, 20 * GIB, NULL);

    for (size_t bytes = 24 * MIB; bytes <= 600 * MIB; bytes += bytes / 20)
        give(pool, take(pool, bytes, NULL), NULL);
    EXPECT_SIZE(stats_of(pool).reserved_bytes - weights.bytes, <=, 2400 * MIB);
    give(pool, weights, NULL);
    tarn_resource_unref(pool);
}

TEST(a_request_that_outgrows_nothing_gets_its_own_size)
{
    tarn_resource *pool = on_dry_card("pool");
    struct block blocks[8];
    size_t sum = 0;

    for (size_t i = 0; i < COUNT(blocks); i++) {
        blocks[i] = take(pool, (100 + 10 * i) * MIB, NULL);
        sum += blocks[i].bytes;
    }
    EXPECT_SIZE(stats_of(pool).reserved_bytes, ==, sum);
    for (size_t i = 0; i < COUNT(blocks); i++)
        give(pool, blocks[i], NULL);
    tarn_resource_unref(pool);
}

static const char *sizes_label(size_t row)
{
    return (const char *const[]){"rising", "random", "random and rising"}[row];
}

TEST_EACH(results_that_are_kept_do_not_pin_the_work_buffers_segments, 3, sizes_label)
{
    static struct block results[1000];
    tarn_resource *pool = on_dry_card("pool");
    uint64_t random = 1;

    for (size_t step = 0; step < COUNT(results); step++) {
        size_t most = row == 1 ? 24 * GIB : (step + 1) * 24 * MIB;
        struct block work = take(pool, row == 0 ? most : most - random_below(&random, most), NULL);

        results[step] = take(pool, 2 * MIB, NULL);
        give(pool, work, NULL);
    }
    give(pool, take(pool, 64 * GIB, NULL), NULL);
    EXPECT_OK(tarn_resource_trim(pool, 0));
    EXPECT_SIZE(stats_of(pool).reserved_bytes, <=, 4 * COUNT(results) * results[0].bytes);
    for (size_t step = 0; step < COUNT(results); step++)
        give(pool, results[step], NULL);
    tarn_resource_unref(pool);
}

TEST(a_few_small_blocks_leave_a_huge_segment_free_to_go)
{
    tarn_resource *pool = on_dry_card("pool");
    struct block blocks[3];

    give(pool, take(pool, 30 * GIB, NULL), NULL);
    for (size_t i = 0; i < COUNT(blocks); i++)
        blocks[i] = take(pool, (4 * KIB) << (7 * i), NULL);
    EXPECT_OK(tarn_resource_trim(pool, 0));
    EXPECT_SIZE(stats_of(pool).reserved_bytes, <, 256 * MIB);
    for (size_t i = 0; i < COUNT(blocks); i++)
        give(pool, blocks[i], NULL);
    tarn_resource_unref(pool);
}

static const char *const huge[] = {"pool", "pool:max=8G"};

static const char *huge_label(size_t row)
{
    return huge[row];
}

TEST_EACH(many_small_blocks_do_get_a_huge_segment, COUNT(huge), huge_label)
{
    static struct block blocks[4096];
    tarn_resource *pool = on_dry_card(huge[row]);

    give(pool, take(pool, 8 * GIB, NULL), NULL);
    for (size_t i = 0; i < COUNT(blocks); i++)
        blocks[i] = take(pool, 2 * MIB, NULL);
    EXPECT_SIZE(stats_of(pool).peak_reserved_bytes, <=, 8 * GIB + 8 * GIB / 7);
    for (size_t i = 0; i < COUNT(blocks); i++)
        give(pool, blocks[i], NULL);
    tarn_resource_unref(pool);
}
