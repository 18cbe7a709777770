/* While there is room, no stream and no call waits for work that the program did not order before
 * it. */
#include "tests/resources/busy.h"
#include "tests/support/graph.h"

static const size_t sizes[] = {4 * KIB, 4 * MIB, 24 * MIB};

static void expect_idle_stream_finishes(const struct scene *scene, tarn_stream idle)
{
    for (size_t i = 0; i < COUNT(sizes); i++) {
        scene_scratch(scene, sizes[i], idle);
        stream_finish(idle);
    }
}

SCENE(a_first_allocation_does_not_wait_for_a_stream_that_freed_nothing, BUSY_POOLS, 0)
{
    struct block small = take(scene->pool, sizes[0], scene->busy.handle);
    struct block large = take(scene->pool, sizes[1], scene->busy.handle);
    struct gate *gate = gate_close_strictly(scene->busy.handle);

    expect_idle_stream_finishes(scene, scene->others[0].handle);
    gate_open(gate);
    give(scene->pool, small, scene->busy.handle);
    give(scene->pool, large, scene->busy.handle);
}

SCENE(an_idle_stream_does_not_wait_for_what_a_busy_one_freed, BUSY_POOLS, 0)
{
    struct gate *gate = gate_close_strictly(scene->busy.handle);

    for (size_t i = COUNT(sizes); i-- > 0;)
        scene_scratch(scene, sizes[i], scene->busy.handle);
    expect_idle_stream_finishes(scene, scene->others[0].handle);
    gate_open(gate);
}

SCENE(the_next_copy_does_not_wait_for_the_last_kernel, BUSY_POOLS, 0)
{
    tarn_stream copier = scene->others[0].handle;
    struct gate *gate = gate_close_strictly(scene->busy.handle);

    for (size_t i = 0; i < 3 * COUNT(sizes); i++) {
        struct block batch = scene_take(scene, sizes[i / 3], copier);

        stream_finish(copier);
        order_by_tarn(scene->busy.handle, copier);
        scene_use(scene, batch, scene->busy.handle);
        give(scene->pool, batch, scene->busy.handle);
    }
    gate_open(gate);
}

SCENE(the_heir_of_a_busy_streams_handle_does_not_wait_for_it, BUSY_POOLS, 0)
{
    tarn_stream dead = stream_new();
    struct gate *gate = gate_close_strictly(dead);

    for (size_t i = 0; i < COUNT(sizes); i++)
        scene_scratch(scene, sizes[i], dead);
    stream_delete(dead);
    any_stream_close(scene->others[0]);
    scene->others[0] = any_stream_open(ON_RAW);
    expect_idle_stream_finishes(scene, scene->others[0].handle);
    gate_open(gate);
}

SCENE(a_capture_does_not_wait_for_a_busy_stream, BUSY_POOLS, 0)
{
    tarn_stream captured = scene->others[0].handle;
    struct gate *gate = gate_close_strictly(scene->busy.handle);
    bool frees_older = !on_hip() || scene->others[0].kind != ON_RAW; /* HIP would wait */
    struct graph graph;

    for (size_t i = 0; i < COUNT(sizes); i++)
        scene_scratch(scene, sizes[i], scene->busy.handle);
    /* Enough older blocks to tempt the pool, which cannot know when their work has finished. */
    for (int round = 0; round < 4; round++) {
        struct block older = take(scene->pool, 32 * MIB, scene->others[1].handle);

        capture_begin(captured, CU_CAPTURE_THREAD_LOCAL);
        for (size_t i = 0; i < COUNT(sizes); i++)
            give(scene->pool, take(scene->pool, sizes[i], captured), captured);
        if (frees_older)
            give(scene->pool, older, captured);
        graph = capture_end_uninstantiated();
        if (!frees_older)
            give(scene->pool, older, scene->others[1].handle);
        graph_delete(graph);
    }
    gate_open(gate);
    expect_all_returned(scene->pool);
}

SCENE(a_block_that_a_raw_stream_uses_is_freed_with_no_wait, BUSY_POOLS, 0)
{
    tarn_stream owner = scene->others[0].handle;
    tarn_stream user;
    struct block block;
    struct gate *gate;

    require_stranded_frees();
    user = stream_new();
    block = scene_take(scene, sizes[1], owner);
    gate = gate_close_strictly(scene->busy.handle);
    EXPECT_OK(tarn_stream_use_block(test_device, user, block.ptr));
    give(scene->pool, block, owner);
    expect_idle_stream_finishes(scene, owner);
    gate_open(gate);
    stream_delete(user);
}

/* An event on the legacy stream would make every blocking stream wait for all the others. */
SCENE(asking_about_the_legacy_streams_memory_orders_no_blocking_streams, DEVICE_POOLS, 0)
{
    tarn_stream blocking[2];
    struct gate *gate;

    if (scene->is_vmm)
        require_free_maps();
    scene_scratch(scene, 64 * KIB, NULL);
    for (size_t i = 0; i < COUNT(blocking); i++)
        CU(StreamCreate, &blocking[i], CU_BLOCKING);
    gate = gate_close_strictly(blocking[0]);
    expect_idle_stream_finishes(scene, blocking[1]);
    gate_open(gate);
    for (size_t i = 0; i < COUNT(blocking); i++)
        stream_delete(blocking[i]);
}
