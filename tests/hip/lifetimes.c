/* Streams that are captured or destroyed while tarn still has work of theirs to wait for. */
#include "tests/support/graph.h"
#include "tests/support/resources.h"

#include <dlfcn.h>
#include <stdio.h>

#define BYTES (4 * MIB)

static void require_simulated_hip(void)
{
    require_hip();
    require_sim();
}

static tarn_event *record(tarn_stream stream)
{
    tarn_event *event;

    EXPECT_OK(tarn_stream_record_event(test_device, stream, &event));
    return event;
}

static bool is_done(tarn_event *event)
{
    int done;

    EXPECT_OK(tarn_event_query(event, &done));
    return done;
}

TEST(a_capture_stays_valid_while_others_ask_about_its_streams_earlier_frees)
{
    tarn_resource *pool;
    tarn_stream stream;
    tarn_stream other;
    struct block first;
    struct block second;
    tarn_event *event;

    require_hip();
    require_captures();
    pool = resource_new("pool:max=4M");
    stream = stream_new();
    other = stream_new();
    first = take(pool, BYTES, stream);
    (void)gate_close_briefly(stream);
    fill(first, 1, stream);
    give(pool, first, stream);
    event = record(stream);

    capture_begin(stream, CU_CAPTURE_GLOBAL);
    second = take(pool, BYTES, other);
    fill(second, 2, other);
    EXPECT_OK(tarn_event_synchronize(event, NULL, NULL));
    graph_delete(capture_end());

    expect_filled(second, 2, other);
    give(pool, second, other);
    tarn_event_unref(event);
    tarn_resource_unref(pool);
    stream_delete(stream);
    stream_delete(other);
}

TEST(a_captured_stream_cannot_wait_for_an_event_from_outside)
{
    tarn_stream stream;
    tarn_event *event;

    require_hip();
    require_captures();
    stream = stream_new();
    event = record(NULL);
    capture_begin(stream, CU_CAPTURE_GLOBAL);
    EXPECT_STATUS(tarn_stream_wait_events(test_device, stream, 1, &event), TARN_ERR_UNSUPPORTED,
                  "from outside");
    graph_delete(capture_end());
    tarn_event_unref(event);
    stream_delete(stream);
}

static tarn_stream captured;
static bool has_begun;

static void begin_capture(void)
{
    capture_begin(captured, CU_CAPTURE_RELAXED);
    has_begun = true;
}

/* The graph then writes an old value at each launch, and nothing does before the first. */
TEST(a_write_that_lands_in_a_new_capture_is_never_waited_for_or_overwritten)
{
    size_t nth = 0;

    require_simulated_hip();
    require_captures();
    allow_leaks();
    captured = stream_new();
    do {
        struct graph graph;
        tarn_event *event;

        has_begun = false;
        tarn_event_unref(record(captured));
        stream_finish(captured);
        sim->interrupt(++nth, begin_capture);
        (void)tarn_stream_record_event(test_device, captured, &event);
        sim->behave();
        tarn_event_unref(event);
        if (!has_begun)
            break;
        graph = capture_end();
        for (int i = 0; i < 2; i++) {
            tarn_event_unref(record(captured));
            stream_finish(captured);
        }
        event = record(captured);
        graph_launch(graph, captured);
        stream_finish(captured);
        EXPECT(is_done(event));
        tarn_event_unref(event);
        EXPECT_OK(tarn_device_trim(test_device));
        graph_launch(graph, captured);
        stream_finish(captured);
        graph_delete(graph);
    } while (has_begun);
    EXPECT_SIZE(nth, >, 4);
    stream_delete(captured);
}

TEST(events_and_freed_blocks_outlive_their_stream)
{
    tarn_resource *pool;
    tarn_stream stream;
    tarn_event *event;

    require_hip();
    pool = resource_new("pool:max=4M");
    stream = stream_new();
    give(pool, take(pool, BYTES, stream), stream);
    event = record(stream);
    stream_delete(stream);
    EXPECT(is_done(event));
    EXPECT_OK(tarn_stream_wait_events(test_device, NULL, 1, &event));
    give(pool, take(pool, BYTES, NULL), NULL);
    tarn_event_unref(event);
    tarn_resource_unref(pool);
}

enum way {
    FREED,
    FREED_OFTEN,
    DECLARED,
    DECLARED_ALL_OVER,
    FREED_IN_A_CAPTURE,
    UNWRAPPED_IN_A_CAPTURE,
    WAYS
};

static const char *const stacks[] = {"pool:max=4M", "hip", "pool:max=4M,pinned"};

static const char *way_and_stack(size_t row)
{
    static const char *const ways[WAYS] = {"freed",
                                           "freed after many",
                                           "declared",
                                           "declared for all streams",
                                           "freed in a capture",
                                           "freed in a capture that its context does not outlive"};
    static char text[128];

    (void)snprintf(text, sizeof text, "%s, %s", ways[row % WAYS], stacks[row / WAYS]);
    return text;
}

struct death {
    tarn_resource *resource;
    tarn_stream stream;
    struct block block;
    struct block sink;
};

static bool is_being_destroyed(tarn_stream stream)
{
    int (*device_of)(tarn_stream);

    *(void **)&device_of = dlsym(dlopen(HIP_LIBRARY, RTLD_NOW), "hipGetStreamDeviceId");
    return device_of(stream) < 0;
}

static void destroy_or_take_all(size_t index, void *data)
{
    const struct death *death = data;
    struct block all;

    if (index == 0) {
        stream_delete(death->stream);
        return;
    }
    while (!is_being_destroyed(death->stream))
        sleep_ms(1);
    EXPECT_OK(tarn_resource_trim(death->resource, BYTES));
    EXPECT_OK(tarn_device_trim(test_device));
    all = take(death->resource, BYTES, NULL);
    if (all.on_cpu)
        sim->cpu_access(all.ptr, all.bytes, true);
    fill(all, 2, NULL);
    give(death->resource, all, NULL);
}

static void let_go(const struct death *death, enum way way)
{
    tarn_context *wrapper = NULL;

    if (way == UNWRAPPED_IN_A_CAPTURE)
        EXPECT_OK(tarn_context_wrap(test_device, death->stream, NULL, &wrapper));
    if (way == DECLARED)
        EXPECT_OK(tarn_stream_use_block(test_device, death->stream, death->block.ptr));
    if (way == DECLARED_ALL_OVER)
        EXPECT_OK(tarn_device_use_block(test_device, death->block.ptr));
    if (way >= FREED_IN_A_CAPTURE)
        capture_begin(death->stream, CU_CAPTURE_GLOBAL);
    give(death->resource, death->block,
         way == DECLARED || way == DECLARED_ALL_OVER ? NULL : death->stream);
    tarn_context_unref(wrapper);
    if (way >= FREED_IN_A_CAPTURE)
        graph_delete(capture_end());
}

/* The simulator finds the race, or the free under unfinished work. */
TEST_EACH(a_block_is_not_reused_while_another_thread_destroys_its_busy_stream, COUNT(stacks) * WAYS,
          way_and_stack)
{
    enum way way = row % WAYS;
    struct death death;

    require_simulated_hip();
    if (way >= FREED_IN_A_CAPTURE)
        require_captures();
    if (way >= FREED_IN_A_CAPTURE && row / WAYS == 1)
        skip("a plain base frees nothing in a capture");
    death.resource = resource_new(stacks[row / WAYS]);
    death.stream = stream_new();
    death.sink = buffer_new(KIB);
    for (int i = 0; way == FREED_OFTEN && i < 6000; i++)
        give(death.resource, take(death.resource, KIB, death.stream), death.stream);
    death.block = take(death.resource, KIB, death.stream);
    (void)gate_close_briefly(death.stream);
    copy(death.sink.ptr, death.block, death.stream);
    let_go(&death, way);
    run_threads(2, destroy_or_take_all, &death);
    expect_all_returned(death.resource);
    tarn_resource_unref(death.resource);
    buffer_delete(death.sink);
}

TEST(a_wait_for_the_device_covers_the_events_of_a_stream_that_is_being_destroyed)
{
    tarn_stream stream;
    tarn_event *event;
    void *ptr;

    require_simulated_hip();
    stream = stream_new();
    tarn_hypre_alloc(&ptr, KIB);
    (void)gate_close_briefly(stream);
    event = record(stream);
    sim->hide(stream);
    tarn_hypre_free(ptr);
    EXPECT(is_done(event));
    tarn_event_unref(event);
    stream_delete(stream);
}

TEST(an_event_that_is_recorded_again_does_not_end_the_waits_for_its_last_record)
{
    tarn_stream streams[3];
    struct block buffer;
    struct gate *gate;
    tarn_event *event;

    require_hip();
    for (size_t i = 0; i < COUNT(streams); i++)
        streams[i] = stream_new();
    buffer = buffer_new(KIB);
    gate = gate_close_with_kernel(streams[0]);
    fill(buffer, 1, streams[0]);
    event = record(streams[0]);
    EXPECT_OK(tarn_stream_wait_events(test_device, streams[1], 1, &event));
    fill(buffer, 2, streams[1]);
    tarn_event_unref(event);

    event = record(streams[2]);
    EXPECT_OK(tarn_event_synchronize(event, NULL, NULL));
    gate_open(gate);
    expect_filled(buffer, 2, streams[1]);
    EXPECT(is_done(event));
    tarn_event_unref(event);
    buffer_delete(buffer);
    for (size_t i = 0; i < COUNT(streams); i++)
        stream_delete(streams[i]);
}

static const char *runtime_setting(size_t row)
{
    return (const char *const[]){"AMD_DIRECT_DISPATCH=1", "AMD_DIRECT_DISPATCH=0",
                                 "GPU_STREAMOPS_CP_WAIT=true"}[row];
}

TEST_EACH(the_host_waits_where_a_setting_of_the_runtimes_keeps_a_stream_from_it, 3, runtime_setting)
{
    tarn_stream stream;
    tarn_event *event;

    require_simulated_hip();
    if (!in_fresh_process(runtime_setting(row), NULL))
        return;
    stream = stream_new();
    (void)gate_close_briefly(stream);
    event = record(stream);
    EXPECT_OK(tarn_stream_wait_events(test_device, NULL, 1, &event));
    EXPECT_SIZE(sim->calls(WAIT_CALL), ==, row == 0);
    EXPECT(row == 0 || is_done(event));
    stream_delete(stream);
}

TEST(only_an_old_runtime_gets_events_of_its_own_to_let_go_of_finished_commands)
{
    tarn_device_info info = TARN_DEVICE_INFO_INIT;
    size_t records;

    require_simulated_hip();
    EXPECT_OK(tarn_device_get_info(test_device, &info));
    records = sim->calls("cuEventRecord");
    tarn_event_unref(record(NULL));
    EXPECT_SIZE(sim->calls("cuEventRecord") - records, ==, info.driver_version < 6030);
}

/* A trim gives it all back, or the test would fail for a leak. */
TEST(unfinished_events_take_pinned_memory_and_finished_ones_use_it_again)
{
    tarn_stream stream;
    size_t allocations[2];

    require_simulated_hip();
    stream = stream_new();
    for (size_t round = 0; round < COUNT(allocations); round++) {
        struct gate *gate = gate_close_strictly(stream);

        for (int i = 0; i < 5000; i++)
            tarn_event_unref(record(stream));
        gate_open(gate);
        stream_finish(stream);
        allocations[round] = sim->alive(SIM_ALLOCATION);
    }
    EXPECT_SIZE(allocations[0], >, 1);
    EXPECT_SIZE(allocations[1], ==, allocations[0]);
    stream_delete(stream);
}

TEST(a_wait_for_an_event_ends_when_a_kernel_has_faulted)
{
    tarn_stream stream;
    struct gate *gate;
    tarn_event *event;

    require_simulated_hip();
    stream = stream_new();
    gate = gate_close(stream);
    event = record(stream);
    sim->fail_for_good(CU_ILLEGAL_ADDRESS);
    EXPECT_STATUS(tarn_event_synchronize(event, NULL, NULL), TARN_ERR_DRIVER, ILLEGAL_ADDRESS_NAME);
    sim->behave();
    gate_open(gate);
    tarn_event_unref(event);
    stream_finish(stream);
    stream_delete(stream);
}
