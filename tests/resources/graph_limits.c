/* Captures at their worst: invalidated, short of memory, or on streams that tarn sees nowhere else.
 */
#include "tests/support/graph.h"
#include "tests/support/resources.h"

static const char *const stacks[] = {"pool,cuda", "vmm", "async", "pool,pinned"};
static const char *const capped[] = {"pool:max=8M,cuda", "vmm:max=8M"};

static const char *label(size_t row)
{
    return stacks[row];
}

static const char *capped_label(size_t row)
{
    return capped[row];
}

static tarn_resource *gpu_resource(const char *spec)
{
    require_gpu();
    return resource_new(spec);
}

TEST_EACH(work_between_two_invalidated_captures_is_waited_for, COUNT(stacks), label)
{
    tarn_resource *resource = gpu_resource(stacks[row]);
    tarn_stream streams[] = {stream_new(), stream_new()};
    struct block source = buffer_new(4 * KIB);
    struct block first;
    struct block block;
    struct block other;
    struct gate *gate;

    capture_begin(streams[0], CU_CAPTURE_GLOBAL);
    capture_spoil();
    first = take(resource, 4 * MIB, streams[0]); /* so that the next needs no growth */
    block = take(resource, 4 * MIB, streams[0]);
    capture_end_spoilt();
    gate = gate_close_briefly(streams[0]);
    copy(block.ptr, source, streams[0]);
    capture_begin(streams[0], CU_CAPTURE_GLOBAL);
    capture_spoil();
    give(resource, block, streams[0]);
    capture_end_spoilt();
    other = take(resource, block.bytes, streams[1]);
    copy(other.ptr, source, streams[1]);
    stream_finish(streams[1]);
    EXPECT(!overlap(block, other) || gate_is_open(gate));
    give(resource, other, streams[1]);
    give(resource, first, streams[0]);
    expect_all_returned(resource);
    for (size_t i = 0; i < COUNT(streams); i++)
        stream_delete(streams[i]);
    buffer_delete(source);
    tarn_resource_unref(resource);
}

TEST_EACH(a_blocking_streams_capture_gets_what_the_legacy_stream_freed, COUNT(capped), capped_label)
{
    tarn_resource *pool = gpu_resource(capped[row]);
    struct block block = take(pool, 8 * MIB, NULL);
    tarn_stream blocking = NULL;
    struct graph graph;

    CU(StreamCreate, &blocking, CU_BLOCKING);
    fill(block, 1, NULL);
    give(pool, block, NULL);
    capture_begin(blocking, CU_CAPTURE_GLOBAL);
    block = take(pool, 8 * MIB, blocking);
    fill(block, 2, blocking);
    graph = capture_end();
    graph_launch(graph, blocking);
    expect_filled(block, 2, blocking);
    give(pool, block, blocking);
    graph_delete(graph);
    expect_all_returned(pool);
    stream_delete(blocking);
    tarn_resource_unref(pool);
}

TEST_EACH(a_capture_at_the_cap_uses_all_that_it_has_freed, COUNT(capped), capped_label)
{
    tarn_resource *pool = gpu_resource(capped[row]);
    tarn_stream stream = stream_new();
    struct block blocks[2];

    capture_begin(stream, CU_CAPTURE_GLOBAL);
    blocks[0] = take(pool, 8 * MIB, stream);
    fill(blocks[0], 1, stream);
    give(pool, blocks[0], stream);
    for (size_t i = 0; i < COUNT(blocks); i++)
        blocks[i] = take(pool, 64 * KIB, stream);
    for (size_t i = 0; i < COUNT(blocks); i++)
        give(pool, blocks[i], stream);
    give(pool, take(pool, 8 * MIB, stream), stream);
    graph_delete(capture_end());
    expect_all_returned(pool);
    stream_delete(stream);
    tarn_resource_unref(pool);
}

/* The driver fails once, so what it refuses must succeed the second time. */
static void capture_through_a_failure(tarn_resource *resource, tarn_stream stream, const char *call,
                                      size_t nth)
{
    struct block older = take(resource, KIB, stream);
    struct block younger = {.bytes = 4 * MIB};

    capture_begin(stream, CU_CAPTURE_GLOBAL);
    sim->fail_call(call, nth, 1, CU_UNKNOWN);
    if (tarn_resource_free(resource, older.ptr, stream) != TARN_OK)
        give(resource, older, stream);
    if (tarn_resource_alloc(resource, younger.bytes, 0, stream, &younger.ptr) != TARN_OK)
        younger = take(resource, younger.bytes, stream);
    if (tarn_resource_free(resource, younger.ptr, stream) != TARN_OK)
        give(resource, younger, stream);
    sim->behave();
    graph_delete(capture_end());
    expect_all_returned(resource);
}

TEST_EACH(a_driver_call_that_fails_in_a_capture_loses_nothing, COUNT(stacks), label)
{
    static const char *const calls[] = {
        "cuStreamGetCaptureInfo", "cuUserObjectCreate", "cuStreamGetCtx",
        "cuStreamCreate",         "cuEventCreate",      "cuEventRecord",
        "cuStreamSynchronize",    "cuEventSynchronize", "cuStreamWriteValue64",
    };

    require_sim();
    for (size_t i = 0; i < 4 * COUNT(calls); i++) {
        tarn_resource *resource = resource_new(stacks[row]);
        tarn_stream stream = stream_new();

        capture_through_a_failure(resource, stream, calls[i / 4], 1 + i % 4);
        stream_delete(stream);
        tarn_resource_unref(resource);
    }
}

static const char *driver_version(size_t row)
{
    return row ? "TARN_SIM_DRIVER_VERSION=12030" : "TARN_SIM_DRIVER_VERSION=12020";
}

static struct block use_scratch(tarn_resource *resource, tarn_stream stream)
{
    struct block block = take(resource, 3 * MIB, stream);

    fill(block, 1, stream);
    fill(block, 2, stream);
    give(resource, block, stream);
    return block;
}

TEST_EACH(a_stream_with_the_handle_of_a_destroyed_fork_gets_none_of_its_blocks, 2, driver_version)
{
    struct block blocks[3];
    tarn_resource *pool;
    tarn_stream origin;
    tarn_stream joiner;
    struct graph graph;

    require_gpu();
    if (row > 0)
        require_cuda("a version of its driver");
    if (sim && !in_fresh_process(driver_version(row), NULL))
        return;
    pool = resource_new("pool");
    origin = stream_new();
    joiner = stream_new();
    capture_begin_undeclared(origin);
    capture_fork(joiner, origin);
    for (size_t i = 0; i < COUNT(blocks); i++) {
        tarn_stream fork = stream_new();

        /* Only the last is ordered after the others. */
        stream_follow(fork, i + 1 < COUNT(blocks) ? origin : joiner);
        blocks[i] = use_scratch(pool, fork);
        stream_follow(fork, origin);
        EXPECT(use_scratch(pool, fork).ptr == blocks[i].ptr);
        stream_follow(joiner, fork);
        stream_delete(fork);
    }
    graph = capture_end();
    EXPECT(!overlap(blocks[0], blocks[1]));
    graph_launch(graph, origin);
    graph_delete(graph);
    expect_all_returned(pool);
    stream_delete(origin);
    stream_delete(joiner);
    tarn_resource_unref(pool);
}

TEST(a_dead_streams_work_is_waited_for_on_a_driver_whose_free_does_not_wait)
{
    tarn_resource *pool;
    tarn_stream doomed;
    struct block block;
    struct gate *gate;

    require_sim();
    require_cuda("a free that does not wait");
    if (!in_fresh_process("TARN_SIM_LACKS=waiting-free", NULL))
        return;
    pool = resource_new("pool:max=4M");
    for (int round = 0; round < 5; round++) {
        doomed = stream_new();
        block = take(pool, 4 * MIB, doomed);
        gate = gate_close_briefly(doomed);
        fill(block, 1, doomed);
        capture_begin_undeclared(doomed);
        give(pool, block, doomed); /* no event can mark the fill now */
        graph_delete(capture_end_uninstantiated());
        stream_delete(doomed);
        if (round == 0) { /* a wait that cannot be checked is none */
            sim->fail_call("cuLaunchHostFunc", 1, 1, CU_UNKNOWN);
            EXPECT_STATUS(tarn_resource_alloc(pool, 4 * MIB, 0, NULL, &block.ptr), TARN_ERR_DRIVER,
                          "cuLaunchHostFunc");
        }
        block = take(pool, 4 * MIB, NULL);
        EXPECT(gate_is_open(gate));
        fill(block, 2, NULL);
        expect_filled(block, 2, NULL);
        give(pool, block, NULL);
    }
    expect_all_returned(pool);
    tarn_resource_unref(pool);
}
