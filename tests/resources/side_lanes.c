/* Threads that collide on the legacy stream get an arena each, and it is still one stream. */
#include "tests/support/resources.h"

#include <string.h>
#include <time.h>

#define SMALL (64 * KIB)
#define LARGE (96 * MIB)

struct scene {
    tarn_resource *pool;
    size_t metadata_bytes; /* with one arena */
    void (*step)(struct scene *, size_t step);
    atomic_bool is_split;
    atomic_size_t next_step;

    struct block blocks[64];
    tarn_stream blocking[2];
    struct gate *gate;
};

enum { STEPS = 6, SECONDS_TO_COLLIDE = 10 };

static const char *const stacks[] = {"pool", "vmm", "limit:max=1G,pool"};

static const char *stack_label(size_t row)
{
    return stacks[row];
}

static void churn(tarn_resource *pool, size_t pairs)
{
    while (pairs-- > 0)
        give(pool, take(pool, SMALL, NULL), NULL);
}

/* The threads collide, and then take the steps in turn. */
static void act(size_t thread, void *data)
{
    struct scene *scene = data;
    time_t began = time(NULL);

    while (!scene->is_split && time(NULL) - began < SECONDS_TO_COLLIDE) {
        churn(scene->pool, 1000);
        if (stats_of(scene->pool).metadata_bytes > scene->metadata_bytes + 20 * KIB)
            scene->is_split = true;
    }
    scene->next_step++;
    for (size_t step = thread; step < STEPS && scene->is_split; step += 2) {
        for (int waits = 0; scene->next_step != 2 + step; waits++) {
            EXPECT(waits < 30000);
            sleep_ms(1);
        }
        if (step == 0)
            EXPECT_OK(tarn_stream_detach(test_device, NULL));
        scene->step(scene, step);
        scene->next_step++;
    }
}

static void play(size_t row, void (*step)(struct scene *, size_t))
{
    struct scene scene = {.step = step};

    require_gpu();
    if (!in_fresh_process(NULL))
        return;
    scene.pool = resource_new(stacks[row]);
    for (size_t i = 0; i < COUNT(scene.blocking); i++)
        CU(StreamCreate, &scene.blocking[i], CU_BLOCKING);
    EXPECT_OK(tarn_stream_attach(test_device, NULL)); /* so that the threads meet in tarn */
    churn(scene.pool, 10);
    scene.metadata_bytes = stats_of(scene.pool).metadata_bytes;
    run_threads(2, act, &scene);
    if (!scene.is_split)
        skip("its threads never ran at the same time");
    EXPECT_SIZE(stats_of(scene.pool).live_count, ==, 0);
    EXPECT_OK(tarn_resource_trim(scene.pool, 0));
    EXPECT_SIZE(stats_of(scene.pool).reserved_bytes, ==, 0);
    for (size_t i = 0; i < COUNT(scene.blocking); i++)
        stream_delete(scene.blocking[i]);
    tarn_resource_unref(scene.pool);
}

static void use_a_large_block(struct scene *scene, size_t step)
{
    struct block block;

    if (step == 0)
        scene->gate = gate_close_with_kernel(scene->blocking[0]);
    block = take(scene->pool, LARGE, NULL);
    fill(block, (unsigned char)step, scene->blocking[step % 2]);
    if (step + 1 == STEPS) {
        EXPECT_SIZE(stats_of(scene->pool).reserved_bytes, <, 2 * LARGE);
        gate_open(scene->gate);
        expect_filled(block, (unsigned char)step, NULL);
    }
    give(scene->pool, block, NULL);
}

TEST_EACH(threads_on_a_busy_legacy_stream_share_one_copy_in_its_order, COUNT(stacks), stack_label)
{
    if (strstr(stacks[row], "vmm"))
        require_free_maps();
    play(row, use_a_large_block);
}

static void free_the_others_blocks(struct scene *scene, size_t step)
{
    size_t records = sim->calls(RECORD_CALL);

    for (size_t i = 0; i < COUNT(scene->blocks); i++)
        give(scene->pool, scene->blocks[i], NULL);
    EXPECT_SIZE(sim->calls(RECORD_CALL) - records, <=, COUNT(scene->blocks) / 4);
    churn(scene->pool, 600); /* which earns batches */
    for (size_t i = 0; i < COUNT(scene->blocks) && step + 1 < STEPS; i++)
        scene->blocks[i] = take(scene->pool, KIB, NULL);
}

TEST_EACH(a_thread_frees_anothers_blocks_of_the_legacy_stream_in_batches, COUNT(stacks),
          stack_label)
{
    require_sim();
    play(row, free_the_others_blocks);
}

static void count_barriers(struct scene *scene, size_t step)
{
    size_t records;

    if (step == 2)
        EXPECT_OK(tarn_stream_attach(test_device, NULL));
    if (step == 4)
        EXPECT_OK(tarn_stream_detach(test_device, NULL));
    churn(scene->pool, 2000);
    records = sim->calls(RECORD_CALL);
    churn(scene->pool, 1000);
    records = sim->calls(RECORD_CALL) - records;
    EXPECT(step / 2 == 1 ? records < 5 : records >= 30);
}

TEST(the_legacy_streams_promise_begins_and_ends_for_all_threads)
{
    require_sim();
    play(0, count_barriers);
}
