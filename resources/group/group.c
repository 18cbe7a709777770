/* The group as a resource, and its own calls. */
#include "resources/group/group.h"

#include "lib/base/sized.h"
#include "lib/device/device.h"

#include <stdlib.h>

static const tarn_resource_ops group_ops;

/* During tarn_group_alloc_at, which goes through the layer so that the block is on its books. */
static _Thread_local void *wanted_address;

static void hold_for_graph(void *object)
{
    struct group *group = object;

    group->graphs++;
    tarn_resource_ref(group->self);
}

static void release_for_graph(void *object)
{
    struct group *group = object;

    group->graphs--;
    tarn_resource_unref(group->self);
}

static tarn_status add_graph(tarn_resource *resource, struct graph *graph)
{
    struct group *group = tn_layer_state(resource, &group_ops);

    return group ? tn_graph_keep(graph, group, hold_for_graph, release_for_graph) : TARN_OK;
}

/* Adds the graph that the stream is being captured into. `capture` is 0 if there is none. */
static tarn_status join(struct group *group, tarn_stream stream, uint64_t *capture)
{
    struct graph *graph;
    tarn_status status;

    TN_TRY(tn_graph_of(group->device, stream, &graph));
    *capture = graph ? tn_graph_serial(graph) : 0;
    status = graph ? add_graph(group->self, graph) : TARN_OK;
    tn_graph_unref(graph);
    return status;
}

static tarn_status locate(struct group *group, tarn_stream stream, struct position *at)
{
    tarn_status status;

    *at = (struct position){0};
    status = tn_lane_open(group->device, stream, &at->lane);
    if (status != TARN_ERR_UNSUPPORTED)
        return status;
    TN_TRY(join(group, stream, &at->capture));
    if (at->capture == 0)
        return status;
    TN_TRY(tn_lane_open_captured(group->device, stream, &at->lane));
    at->branch = tn_lane_branch(at->lane, stream);
    return TARN_OK;
}

static tarn_status take_at(struct group *group, const tarn_block *wanted, struct block **out)
{
    bool is_stocked;

    pthread_mutex_lock(&group->mutex);
    is_stocked = tn_group_stock(group);
    if (is_stocked)
        *out = tn_group_take_at(group, (uintptr_t)wanted_address, wanted->bytes);
    pthread_mutex_unlock(&group->mutex);
    if (!is_stocked)
        return tn_fail_metadata();
    return *out
               ? TARN_OK
               : tarn_fail(TARN_ERR_INVALID, "the %zu bytes at %p are no free block of the group's",
                           wanted->bytes, wanted_address);
}

static tarn_status take(struct group *group, const tarn_block *wanted, const struct position *at,
                        struct block **out)
{
    struct part *part;
    bool is_stocked;

    if (at->capture != 0)
        TN_TRY(tn_lane_poll(at->lane));
    pthread_mutex_lock(&group->mutex);
    part = tn_group_part_at(group, at);
    if (part)
        tn_group_collect(group, part, at->capture);
    is_stocked = part && tn_group_stock(group);
    if (is_stocked)
        *out = tn_group_take(group, part, wanted);
    pthread_mutex_unlock(&group->mutex);
    if (!is_stocked)
        return tn_fail_metadata();
    if (!*out)
        TN_TRY(tn_group_grow(group, part, wanted, out));
    (*out)->born_in = at->capture;
    return TARN_OK;
}

static tarn_status group_alloc(void *state, tarn_upstream *upstream, tarn_block *block,
                               tarn_stream stream)
{
    struct block *taken = NULL;
    struct position at;
    tarn_status status;

    (void)upstream;
    if (block->bytes >= TN_LARGEST_SEGMENT / 2)
        return tarn_fail(TARN_ERR_OUT_OF_MEMORY, "no GPU has that much; is the size negative?");
    if (wanted_address) {
        status = take_at(state, block, &taken);
    } else {
        TN_TRY(locate(state, stream, &at));
        status = take(state, block, &at, &taken);
        tn_lane_close(at.lane);
    }
    block->note = taken;
    block->ptr = taken ? (void *)taken->start : NULL;
    return status;
}

static tarn_status group_free(void *state, tarn_upstream *upstream, const tarn_block *block,
                              tarn_stream stream)
{
    struct group *group = state;
    struct block *record = block->note;
    struct position at;
    uint64_t stamp = 0;
    tarn_status status;

    (void)upstream;
    TN_TRY(locate(group, stream, &at));
    status = at.capture == 0 ? tn_lane_stamp(at.lane, &stamp) : TARN_OK;
    if (at.capture != 0 && at.capture != record->born_in) {
        stamp = tn_lane_tick(at.lane);
        status = tn_lane_secure(at.lane, stamp);
    }
    pthread_mutex_lock(&group->mutex);
    if (status == TARN_OK)
        status = tn_group_give(group, record, &at, stamp);
    pthread_mutex_unlock(&group->mutex);
    tn_lane_close(at.lane);
    return status;
}

static tarn_status group_delay(void *state, const void *ptr, const struct reading *uses,
                               size_t count)
{
    struct group *group = state;
    struct block *block;
    tarn_status status = TARN_OK;

    pthread_mutex_lock(&group->mutex);
    block = tn_group_block_at(group, (uintptr_t)ptr);
    if (count > 0)
        status = tn_group_hold(block, uses, count);
    else
        tn_group_unhold(block);
    pthread_mutex_unlock(&group->mutex);
    return status;
}

/* Only a reset takes the segments. */
static tarn_status group_trim(void *state, tarn_upstream *upstream, size_t keep_bytes)
{
    struct group *group = state;

    (void)upstream;
    (void)keep_bytes;
    return group->device->loss == TN_NOTHING_LOST ? TARN_OK : tn_group_release_idle(group, false);
}

static void group_destroy(void *state, tarn_upstream *upstream)
{
    struct group *group = state;

    (void)upstream;
    TN_QUIETLY(tn_group_release_idle(group, true));
    while (group->parts) {
        struct part *part = group->parts;

        group->parts = part->next;
        tn_lane_close(part->last.lane);
        free(part);
    }
    while (group->spare)
        free(tn_block_pop(&group->spare));
    pthread_mutex_destroy(&group->mutex);
    free(group);
}

static const tarn_resource_ops group_ops = {
    .struct_size = sizeof group_ops,
    .name = "group",
    .alloc = group_alloc,
    .free = group_free,
    .trim = group_trim,
    .destroy = group_destroy,
    .supports = TARN_SUPPORTS_CAPTURE,
};

tarn_status tarn_group_resource_create(tarn_resource *upstream, const tarn_group_options *options,
                                       tarn_resource **out)
{
    tarn_group_options given = {0};
    struct group *group;

    TN_REQUIRE_OUT(out);
    TN_REQUIRE(upstream);
    if (options)
        TN_TRY(tn_sized_read("tarn_group_options", options, &given, sizeof given));
    if (!upstream->device->backend->streams || upstream->memory != TARN_MEMORY_DEVICE)
        return tarn_fail(TARN_ERR_UNSUPPORTED,
                         "a group needs the device memory of a GPU, which `%s` on %s does not give",
                         upstream->name, upstream->device->label);
    group = calloc(1, sizeof *group);
    if (!group)
        return tn_fail_metadata();
    group->device = upstream->device;
    group->whole_segments = given.whole_segments != 0;
    pthread_mutex_init(&group->mutex, NULL);
    TN_TRY(tn_layer_adopt(upstream->device, upstream->memory, upstream, &group_ops, group, out));
    group->self = *out;
    group->self->add_graph = add_graph;
    tn_layer_set_delay(*out, group_delay);
    return TARN_OK;
}

static tarn_status group_of(tarn_resource *resource, struct group **out)
{
    TN_REQUIRE(resource);
    tn_notice_resets();
    TN_TRY(tn_device_check_open(resource->device));
    *out = tn_layer_state(resource, &group_ops);
    return *out ? TARN_OK
                : tarn_fail(TARN_ERR_INVALID, "`%s` is no group, or can no longer be used",
                            resource->name);
}

tarn_status tarn_group_add_graph(tarn_resource *resource, tarn_stream stream)
{
    struct group *group;
    uint64_t capture;

    TN_TRY(group_of(resource, &group));
    TN_TRY(join(group, stream, &capture));
    return capture != 0
               ? TARN_OK
               : tarn_fail(TARN_ERR_INVALID, "stream %p is not being captured", (void *)stream);
}

tarn_status tarn_group_alloc_at(tarn_resource *resource, void *ptr, size_t bytes)
{
    struct group *group;
    tarn_status status;

    TN_TRY(group_of(resource, &group));
    TN_REQUIRE(ptr);
    if (bytes == 0)
        return tarn_fail(TARN_ERR_INVALID, "a block at %p needs a size", ptr);
    wanted_address = ptr;
    status = resource->class->alloc(resource, bytes, TARN_DEFAULT_ALIGNMENT, NULL, &ptr,
                                    TN_HELD_BY_APPLICATION);
    wanted_address = NULL;
    return status;
}

tarn_status tarn_group_shrink(tarn_resource *resource)
{
    struct group *group;

    TN_TRY(group_of(resource, &group));
    if (group->graphs > 0)
        (void)tn_graph_reap_patiently();
    return tn_group_release_idle(group, false);
}

tarn_status tarn_group_get_segments(tarn_resource *resource, tarn_group_segment *segments,
                                    size_t capacity, size_t *count)
{
    struct group *group;

    TN_TRY(group_of(resource, &group));
    TN_REQUIRE(count);
    if (capacity > 0)
        TN_REQUIRE(segments);
    *count = 0;
    pthread_mutex_lock(&group->mutex);
    for (const struct group_segment *segment = tn_group_segment_below(group, UINTPTR_MAX); segment;
         segment = tn_group_segment_below(group, segment->node.key), ++*count)
        if (*count < capacity)
            segments[*count] = (tarn_group_segment){(void *)segment->node.key, segment->size,
                                                    segment->live_count == 0};
    pthread_mutex_unlock(&group->mutex);
    return TARN_OK;
}
