/* `vmm` makes a large block larger with no copy of it, and no room for two. */
#include "tests/support/resources.h"

#define STRIPE (24 * MIB + 1000)

static struct block part_of(void *ptr, size_t from, size_t to)
{
    return (struct block){(char *)ptr + from, to - from, !has_gpu()};
}

/* Adds a stripe, and fills it with its number. */
static void grow(struct any_stream stream, void **ptr, size_t stripes)
{
    tarn_alloc_options options = {.struct_size = sizeof options, .zero = 1};
    struct block added;

    EXPECT_OK(tarn_context_resize(stream.context, ptr, stripes * STRIPE, &options));
    added = part_of(*ptr, (stripes - 1) * STRIPE, stripes * STRIPE);
    expect_filled(added, 0, stream.handle);
    fill(added, (unsigned char)stripes, stream.handle);
}

static void expect_stripes(struct any_stream stream, void *ptr, size_t stripes)
{
    for (size_t i = 0; i < stripes; i++)
        expect_filled(part_of(ptr, i * STRIPE, (i + 1) * STRIPE), (unsigned char)(i + 1),
                      stream.handle);
}

static void *first_stripes(tarn_resource *vmm, struct any_stream stream, size_t stripes)
{
    void *ptr = take(vmm, stripes * STRIPE, stream.handle).ptr;

    for (size_t i = 0; i < stripes; i++)
        fill(part_of(ptr, i * STRIPE, (i + 1) * STRIPE), (unsigned char)(i + 1), stream.handle);
    return ptr;
}

static void end(tarn_resource *vmm, struct any_stream stream)
{
    EXPECT_SIZE(stats_of(vmm).live_bytes, ==, 0);
    EXPECT_OK(tarn_resource_trim(vmm, 0));
    EXPECT_SIZE(stats_of(vmm).reserved_bytes, ==, 0);
    any_stream_close(stream);
    tarn_resource_unref(vmm);
}

TEST(a_block_grows_in_place_up_to_the_maximum_and_a_refusal_leaves_it_whole)
{
    tarn_resource *vmm = resource_new("vmm:max=100M");
    struct any_stream stream = any_stream_open(ON_CONTEXT);
    void *ptr = first_stripes(vmm, stream, 1);
    void *before = ptr;

    for (size_t stripes = 2; stripes <= 4; stripes++)
        grow(stream, &ptr, stripes);
    EXPECT_STATUS(tarn_context_resize(stream.context, &ptr, 5 * STRIPE, NULL),
                  TARN_ERR_OUT_OF_MEMORY, "maximum");
    EXPECT(ptr == before);
    EXPECT_SIZE(stats_of(vmm).live_bytes, ==, 4 * STRIPE);
    expect_stripes(stream, ptr, 4);
    EXPECT_OK(tarn_context_free(stream.context, ptr));
    end(vmm, stream);
}

TEST(two_caches_between_other_blocks_grow_with_no_room_for_a_copy)
{
    struct block neighbours[3];
    struct any_stream stream;
    tarn_resource *vmm;
    void *caches[2];
    size_t moves = 0;

    require_gpu();
    vmm = resource_new("vmm:max=280M");
    stream = any_stream_open(ON_CONTEXT);
    for (size_t i = 0; i < COUNT(neighbours); i++) {
        fill(neighbours[i] = take(vmm, 3 * MIB + 1, stream.handle), 0x77, stream.handle);
        if (i < COUNT(caches))
            caches[i] = first_stripes(vmm, stream, 3);
    }
    for (size_t step = 8; step < 12; step++) {
        void *before = caches[step % 2];

        grow(stream, &caches[step % 2], step / 2);
        moves += caches[step % 2] != before;
    }
    EXPECT_SIZE(moves, ==, 2);
    for (size_t i = 0; i < COUNT(caches); i++) {
        expect_stripes(stream, caches[i], 5);
        EXPECT_OK(tarn_context_free(stream.context, caches[i]));
    }
    for (size_t i = 0; i < COUNT(neighbours); i++) {
        expect_filled(neighbours[i], 0x77, stream.handle);
        give(vmm, neighbours[i], stream.handle);
    }
    end(vmm, stream);
}

TEST(a_block_that_moves_waits_for_nothing_and_keeps_what_is_still_being_written)
{
    struct any_stream stream;
    struct block neighbour;
    tarn_resource *vmm;
    struct gate *gate;
    void *ptr;

    require_gpu();
    vmm = resource_new("vmm");
    stream = any_stream_open(ON_CONTEXT);
    gate = gate_close_strictly(stream.handle);
    ptr = first_stripes(vmm, stream, 6);
    neighbour = take(vmm, 20 * MIB, stream.handle);
    EXPECT_OK(tarn_context_resize(stream.context, &ptr, 7 * STRIPE, NULL));
    EXPECT_SIZE(stats_of(vmm).peak_reserved_bytes, <, 9 * STRIPE);
    gate_open(gate);
    expect_stripes(stream, ptr, 6);
    give(vmm, neighbour, stream.handle);
    EXPECT_OK(tarn_context_free(stream.context, ptr));
    end(vmm, stream);
}
