/* Pinned memory from mapped host pages. pinned.c has what all pinned stacks have in common. */
#include "tests/support/graph.h"
#include "tests/support/resources.h"

#include <string.h>

#define SPEC "vmm:memory=pinned"

static tarn_resource *pinned_vmm(const char *spec)
{
    tarn_resource *vmm = NULL;

    require_gpu();
    if (tarn_resource_create(spec, test_device, &vmm) == TARN_ERR_UNSUPPORTED && !sim)
        skip("the driver has no mapped host pages");
    EXPECT(vmm);
    return vmm;
}

TEST(pinned_pages_follow_a_buffer_that_keeps_growing)
{
    tarn_resource *vmm = pinned_vmm(SPEC);
    struct block seen = buffer_new(150 * MIB);
    struct block block = {0};

    for (size_t step = 0; step < 60; step++) {
        block = take(vmm, (32 + 2 * step) * MIB, NULL);
        memset((char *)block.ptr + block.bytes - MIB, (int)step, MIB);
        copy(seen.ptr, (struct block){(char *)block.ptr + block.bytes - MIB, MIB, true}, NULL);
        give(vmm, block, NULL);
        expect_filled((struct block){seen.ptr, MIB, false}, (unsigned char)step, NULL);
    }
    EXPECT_SIZE(stats_of(vmm).peak_reserved_bytes, <=, block.bytes + 16 * MIB);
    buffer_delete(seen);
    tarn_resource_unref(vmm);
}

TEST(pinned_pages_go_back_beside_a_running_kernel)
{
    tarn_resource *vmm = pinned_vmm(SPEC);
    tarn_stream busy = stream_new();
    tarn_stream idle = stream_new();
    struct gate *gate = gate_close_strictly(busy);

    give(vmm, take(vmm, 20 * MIB, idle), idle);
    EXPECT_OK(tarn_resource_trim(vmm, 0));
    EXPECT_SIZE(stats_of(vmm).reserved_bytes, ==, 0);
    EXPECT(!gate_is_open(gate));
    gate_open(gate);
    stream_finish(busy);
    stream_delete(busy);
    stream_delete(idle);
    tarn_resource_unref(vmm);
}

/* The CPU writes at once, so an order between streams is not enough for a page to move. */
TEST(a_pinned_page_moves_only_after_the_copy_from_it)
{
    tarn_resource *vmm = pinned_vmm(SPEC ":max=12M");
    tarn_stream stream = stream_new();
    struct block seen = buffer_new(4 * MIB);
    struct block block = take(vmm, seen.bytes, stream);
    struct block kept = take(vmm, 2 * MIB, stream);

    fill(block, 1, stream);
    (void)gate_close_briefly(stream);
    copy(seen.ptr, block, stream);
    give(vmm, block, stream);
    block = take(vmm, 10 * MIB, stream);
    fill(block, 2, stream);
    expect_filled(seen, 1, stream);
    give(vmm, block, stream);
    give(vmm, kept, stream);
    buffer_delete(seen);
    stream_delete(stream);
    tarn_resource_unref(vmm);
}

TEST(a_context_fills_copies_and_resizes_across_pinned_pages)
{
    tarn_resource *vmm = pinned_vmm(SPEC ":page=2M");
    struct block buffer = buffer_new(7 * MIB);
    tarn_context *context;
    char *ptr = take(vmm, buffer.bytes + 2, NULL).ptr;
    void *resized = ptr;
    tarn_stream stream;
    struct graph graph;

    EXPECT_OK(tarn_context_create(test_device, NULL, &context));
    stream = tarn_context_stream(context);
    memset(ptr, 9, buffer.bytes + 2);
    EXPECT_OK(tarn_context_memset(context, ptr + 1, 1, buffer.bytes));
    EXPECT_OK(tarn_context_copy(context, buffer.ptr, ptr + 1, buffer.bytes, TARN_COPY_DETECT));
    expect_filled(buffer, 1, stream);
    EXPECT(ptr[0] == 9 && ptr[buffer.bytes + 1] == 9);

    capture_begin(stream, CU_CAPTURE_GLOBAL);
    EXPECT_OK(tarn_context_memset(context, ptr, 2, buffer.bytes));
    EXPECT_OK(tarn_context_copy(context, buffer.ptr, ptr, buffer.bytes, TARN_COPY_DETECT));
    graph = capture_end();
    graph_launch(graph, stream);
    expect_filled(buffer, 2, stream);
    graph_delete(graph);

    fill(buffer, 3, stream);
    EXPECT_OK(tarn_context_copy(context, ptr, buffer.ptr, buffer.bytes, TARN_COPY_DETECT));
    EXPECT_OK(tarn_context_resize(context, &resized, 20 * MIB, NULL));
    EXPECT_OK(tarn_context_synchronize(context));
    EXPECT(is_all(resized, buffer.bytes, 3));
    EXPECT_OK(tarn_context_free(context, resized));
    tarn_context_unref(context);
    buffer_delete(buffer);
    tarn_resource_unref(vmm);
}

TEST(every_gpu_reaches_pinned_pages_and_they_know_their_own)
{
    tarn_resource *vmm;
    tarn_memory_kind memory;
    struct block block;
    int device;
    int count;

    tarn_resource_unref(pinned_vmm(SPEC));
    if (sim && !in_fresh_process("TARN_SIM_DEVICES=12", NULL))
        return;
    EXPECT_OK(tarn_get_device_count(&count));
    EXPECT_OK(tarn_resource_create(SPEC, count - 1, &vmm));
    block = take(vmm, MIB, NULL);
    EXPECT_OK(tarn_pointer_get_kind((char *)block.ptr + 1, &memory, &device));
    EXPECT(memory == TARN_MEMORY_PINNED && device == count - 1);
    for (int gpu = count; gpu-- > 0;) {
        use_device(gpu);
        CU(MemsetD8Async, block.ptr, (unsigned char)gpu, block.bytes, NULL);
        device_finish();
        EXPECT(is_all(block.ptr, block.bytes, (unsigned char)gpu));
    }
    give(vmm, block, NULL);
    tarn_resource_unref(vmm);
    allow_leaks(); /* the last GPU's events */
}

TEST(pinned_pages_outlast_a_reset)
{
    tarn_resource *vmm;
    struct block block;
    struct block seen;

    tarn_resource_unref(pinned_vmm(SPEC));
    if (!in_fresh_process(NULL))
        return;
    vmm = pinned_vmm(SPEC);
    block = take(vmm, 5 * MIB, NULL);
    fill(block, 1, NULL);
    CU(DevicePrimaryCtxReset, 0);
    use_device(0);
    give(vmm, take(vmm, 9 * MIB, NULL), NULL);
    seen = buffer_new(block.bytes);
    copy(seen.ptr, block, NULL);
    expect_filled(seen, 1, NULL);
    give(vmm, block, NULL);
    buffer_delete(seen);
    tarn_resource_unref(vmm);
    allow_leaks();
}

TEST(bad_pinned_requests_are_refused_with_the_cause)
{
    tarn_vmm_options options = TARN_VMM_OPTIONS_INIT;
    tarn_resource *vmm = pinned_vmm(SPEC);
    tarn_device_info host = TARN_DEVICE_INFO_INIT;
    void *ptr;

    EXPECT_OK(tarn_device_get_info(TARN_DEVICE_HOST, &host));
    EXPECT_STATUS(tarn_resource_alloc(vmm, host.total_bytes + MIB, 0, NULL, &ptr),
                  TARN_ERR_OUT_OF_MEMORY, "than the host has");
    EXPECT_SIZE(stats_of(vmm).peak_reserved_bytes, ==, 0);
    tarn_resource_unref(vmm);
    EXPECT_STATUS(tarn_resource_create(SPEC ":rdma=on", 0, &vmm), TARN_ERR_UNSUPPORTED, "no RDMA");
    EXPECT_STATUS(tarn_resource_create(SPEC, TARN_DEVICE_HOST, &vmm), TARN_ERR_UNSUPPORTED,
                  "needs a GPU");
    options.memory = TARN_MEMORY_MANAGED;
    EXPECT_STATUS(tarn_vmm_resource_create(0, &options, &vmm), TARN_ERR_INVALID, "not kind");
    options = (tarn_vmm_options){.struct_size = sizeof options, .rdma = 1, .no_rdma = 1};
    EXPECT_STATUS(tarn_vmm_resource_create(0, &options, &vmm), TARN_ERR_INVALID, "both set");
}

TEST(a_percentage_of_pinned_pages_is_of_the_hosts_memory)
{
    tarn_resource *vmm = NULL;
    int card;

    require_host();
    EXPECT_OK(tarn_device_create_dry(64 * MIB, &card));
    EXPECT_STATUS(tarn_resource_create("vmm:max=1%", card, &vmm), TARN_ERR_INVALID, "one page");
    EXPECT_OK(tarn_resource_create(SPEC ":max=1%", card, &vmm));
    tarn_resource_unref(vmm);
}
