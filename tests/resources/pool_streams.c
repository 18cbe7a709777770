/* A pool's blocks as they pass between streams and threads. */
#include "tests/support/resources.h"

static void churn(tarn_resource *pool, struct any_stream stream)
{
    static const size_t sizes[] = {100, 4 * KIB, 64 * KIB, MIB, 3 * MIB};
    void *ptrs[COUNT(sizes)];

    for (size_t i = 0; i < COUNT(sizes); i++)
        EXPECT_OK(tarn_malloc(sizes[i], stream.handle, &ptrs[i]));
    for (size_t i = 0; i < COUNT(sizes); i++) {
        EXPECT_OK(tarn_free(ptrs[i], stream.handle));
        give(pool, take(pool, sizes[i], stream.handle), stream.handle);
        if (stream.context) {
            EXPECT_OK(tarn_context_alloc(stream.context, sizes[i], NULL, &ptrs[i]));
            EXPECT_OK(tarn_context_free(stream.context, ptrs[i]));
        }
    }
}

static size_t calls_but_questions(void)
{
    static const char *const questions[] = {"cuStreamIsCapturing", "cuStreamGetId",
                                            "cuCtxGetId",          "cuCtxGetCurrent",
                                            "cuCtxPushCurrent",    "cuCtxPopCurrent"};
    size_t calls = sim->calls(NULL);

    for (size_t i = 0; i < COUNT(questions); i++)
        calls -= sim->calls(questions[i]);
    return calls;
}

static size_t expect_few_events(tarn_resource *pool, struct any_stream stream, size_t most)
{
    size_t records;
    size_t others;
    size_t calls;

    for (int i = 0; i < 500; i++) /* until the pool expects no other stream */
        churn(pool, stream);
    records = sim->calls(RECORD_CALL);
    others = calls_but_questions();
    calls = sim->calls(NULL);
    for (int i = 0; i < 200; i++) /* 4,000 calls of tarn's, or 6,000 */
        churn(pool, stream);
    EXPECT_SIZE(sim->calls(RECORD_CALL) - records, <=, most);
    EXPECT_SIZE(calls_but_questions() - others, <=, 3 * most);
    return sim->calls(NULL) - calls;
}

TEST_EACH(a_warm_pool_records_few_events_and_asks_nothing_of_an_attached_stream, STREAM_KINDS,
          stream_kind_name)
{
    tarn_resource *pool;
    struct any_stream stream;

    require_sim();
    if (!in_fresh_process("TARN_SIM_DEVICES=1", NULL)) /* with two, NULL does not say whose it is */
        return;
    pool = resource_new("pool");
    stream = any_stream_open(row);
    EXPECT_OK(tarn_set_current_resource(pool, NULL));
    /* On the legacy stream each reuse of the large block needs a barrier. */
    if (row <= ON_ATTACHED || row == ON_LEGACY || !on_hip()) /* where a raw one has no batches */
        expect_few_events(pool, stream, row == ON_LEGACY ? 1000 : 20);
    if (row != ON_PER_THREAD) {
        EXPECT_OK(tarn_stream_attach(test_device, stream.handle));
        EXPECT_SIZE(expect_few_events(pool, stream, 20), <, 60);
        EXPECT_OK(tarn_stream_detach(test_device, stream.handle));
    }
    any_stream_close(stream);
    tarn_resource_unref(pool);
}

TEST(ten_thousand_short_lived_streams_leave_nothing_behind)
{
    tarn_resource *pool = resource_new("pool:max=8M");
    tarn_stream recent[40] = {NULL};
    size_t events;

    give(pool, take(pool, KIB, NULL), NULL); /* which makes the stock of events */
    events = sim ? sim->alive(SIM_EVENT) : 0;

    for (size_t i = 0; i < 10000; i++) {
        /* Bursts of streams that are alive together, so that there are many handles too. */
        size_t place = i % COUNT(recent);
        struct block block;

        recent[place] = stream_new();
        block = take(pool, 64 * KIB, recent[place]);
        block.bytes = 256;
        fill(block, 1, recent[place]);
        give(pool, block, recent[place]);
        for (size_t j = 0; place + 1 == COUNT(recent) && j <= place; j++)
            stream_delete(recent[j]);
        if (i % 500 == 0) /* the simulator's clocks grow with the streams that are unfinished */
            device_finish();
    }
    EXPECT_SIZE(stats_of(pool).metadata_bytes, <, 4 * MIB);
    if (sim)
        EXPECT_SIZE(sim->alive(SIM_EVENT), <=, events);
    give(pool, take(pool, 8 * MIB, NULL), NULL);
    tarn_resource_unref(pool);
}

/* A reset of the device would destroy them behind tarn's back, and the next pool would use them. */
TEST_EACH(the_last_pool_leaves_no_event_behind, STREAM_KINDS, stream_kind_name)
{
    struct any_stream stream;
    tarn_resource *pool;

    require_sim();
    require_cuda("events that are the driver's");
    if (!in_fresh_process(NULL))
        return;
    stream = any_stream_open(row);
    pool = resource_new("pool");
    churn(pool, stream);
    EXPECT_SIZE(sim->alive(SIM_EVENT), >, 0);
    tarn_resource_unref(pool);
    EXPECT_SIZE(sim->alive(SIM_EVENT), ==, 0);
    any_stream_close(stream);
}

/* A pool of one block, which a stream has freed with a write still held back by a gate. */
struct held {
    tarn_resource *pool;
    struct gate *gate;
};

#define HELD_BYTES (8 * MIB)

static tarn_resource *pool_of_one_block(void)
{
    require_gpu();
    return resource_new("pool:initial=8M:max=8M");
}

static struct gate *free_behind_gate(tarn_resource *pool, tarn_stream stream)
{
    struct block block = take(pool, HELD_BYTES, stream);
    struct gate *gate = gate_close(stream);

    fill(block, 0xEE, stream);
    give(pool, block, stream);
    return gate;
}

/* The write that was held back must not land on top of this stream's. */
static void take_over(tarn_resource *pool, struct gate *gate, tarn_stream stream, size_t bytes)
{
    struct block block = take(pool, bytes, stream);

    fill(block, 1, stream);
    EXPECT_CU(CU_NOT_READY, StreamQuery, stream);
    gate_open(gate);
    device_finish();
    expect_filled(block, 1, stream);
    give(pool, block, stream);
}

TEST_EACH(the_heir_of_a_destroyed_streams_handle_waits_for_its_work, ON_RAW + 1, stream_kind_name)
{
    tarn_resource *pool = pool_of_one_block();
    struct any_stream dead = any_stream_open(row);
    struct gate *gate = free_behind_gate(pool, dead.handle);
    tarn_stream heir;

    any_stream_close(dead);
    EXPECT_OK(tarn_device_trim(test_device)); /* a context's stream goes to the stream pool first */
    heir = stream_new();
    EXPECT(!sim || on_hip() || heir == dead.handle); /* which on HIP outlives its work */
    take_over(pool, gate, heir, HELD_BYTES);
    stream_delete(heir);
    tarn_resource_unref(pool);
}

TEST_EACH(the_rest_of_a_split_block_is_still_ordered_after_its_donor, STREAM_KINDS,
          stream_kind_name)
{
    tarn_resource *pool = pool_of_one_block();
    struct any_stream a = any_stream_open(row);
    tarn_stream b = stream_new();
    tarn_stream c = stream_new();
    struct gate *gate = free_behind_gate(pool, a.handle);
    struct block part = take(pool, 2 * MIB, b);

    take_over(pool, gate, c, HELD_BYTES - part.bytes);
    give(pool, part, b);
    any_stream_close(a);
    stream_delete(b);
    stream_delete(c);
    tarn_resource_unref(pool);
}

static void free_on_own_stream(size_t index, void *data)
{
    struct held *held = data;

    (void)index;
    held->gate = free_behind_gate(held->pool, STREAM_PER_THREAD);
}

static void take_on_own_stream(size_t index, void *data)
{
    struct held *held = data;

    (void)index;
    take_over(held->pool, held->gate, STREAM_PER_THREAD, HELD_BYTES);
}

/* The second thread is likely to get the first one's stack, and so its pthread_t. */
TEST(the_per_thread_stream_of_a_thread_that_has_gone_is_not_the_next_ones)
{
    struct held held = {0};

    require_sim(); /* a real driver may hold a thread's exit until its stream is idle */
    held.pool = pool_of_one_block();
    run_threads(1, free_on_own_stream, &held);
    run_threads(1, take_on_own_stream, &held);
    tarn_resource_unref(held.pool);
}

TEST(the_per_thread_streams_of_two_threads_are_two_streams)
{
    struct held held = {.pool = pool_of_one_block()};

    free_on_own_stream(0, &held);
    run_threads(1, take_on_own_stream, &held);
    give(held.pool, take(held.pool, HELD_BYTES, STREAM_PER_THREAD), STREAM_PER_THREAD);
    tarn_resource_unref(held.pool);
}

TEST(a_consumer_returns_a_producers_blocks_without_growth)
{
    tarn_resource *pool = resource_new("pool");
    struct any_stream producer = any_stream_open(ON_CONTEXT);
    struct any_stream consumer = any_stream_open(ON_CONTEXT);

    for (int i = 0; i < 500; i++) {
        struct block block = take(pool, 64 * KIB, producer.handle);

        fill(block, 1, producer.handle);
        stream_follow(consumer.handle, producer.handle);
        fill(block, 2, consumer.handle);
        give(pool, block, consumer.handle);
    }
    EXPECT_SIZE(stats_of(pool).peak_reserved_bytes, <=, 8 * MIB);
    any_stream_close(producer);
    any_stream_close(consumer);
    tarn_resource_unref(pool);
}

/* Threads on one stream. Each claims its blocks in a table, where two owners would meet. */
struct sharing {
    tarn_resource *pool;
    tarn_stream stream;
    _Atomic(void *) claims[3];
    atomic_bool finished;
    atomic_size_t steps;
};

static void claim_a_block(struct sharing *sharing, size_t index)
{
    void *ptr = NULL;

    EXPECT_OK(tarn_resource_alloc(sharing->pool, 256, 0, sharing->stream, &ptr));
    atomic_store(&sharing->claims[index], ptr);
    for (size_t other = 0; other < COUNT(sharing->claims); other++)
        EXPECT(other == index || atomic_load(&sharing->claims[other]) != ptr);
    atomic_store(&sharing->claims[index], NULL);
    EXPECT_OK(tarn_resource_free(sharing->pool, ptr, sharing->stream));
}

/* Thread 0 is busy enough to win the lock's bias again after each of the others' visits. */
static void share_a_stream(size_t index, void *data)
{
    struct sharing *sharing = data;

    for (int visit = 0; index > 0 && visit < 60; visit++) {
        size_t due = atomic_load(&sharing->steps) + 2000;

        for (int waited = 0; atomic_load(&sharing->steps) < due && waited < 20; waited++)
            sleep_ms(1);
        claim_a_block(sharing, index);
    }
    if (index == 1)
        atomic_store(&sharing->finished, true);
    for (; index == 0 && !atomic_load(&sharing->finished); sharing->steps++)
        claim_a_block(sharing, index);
}

TEST(threads_that_share_a_stream_take_its_biased_lock)
{
    struct any_stream stream = any_stream_open(ON_CONTEXT);
    struct sharing sharing = {.pool = resource_new("pool"), .stream = stream.handle};

    run_threads(COUNT(sharing.claims), share_a_stream, &sharing);
    EXPECT_SIZE(sharing.steps, >, 1024);
    EXPECT_SIZE(stats_of(sharing.pool).live_bytes, ==, 0);
    EXPECT_SIZE(stats_of(sharing.pool).peak_live_bytes, <=, 256 * COUNT(sharing.claims));
    any_stream_close(stream);
    tarn_resource_unref(sharing.pool);
}
