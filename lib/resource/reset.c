/*
 * A device's resources after its reset. Mapped memory and the driver's pools outlast that, and
 * their blocks stay valid. Any other stack gives up all that it had and starts empty, unless it has
 * a layer that tarn cannot empty without touching the lost memory: then it refuses every use.
 */
#include "lib/device/device.h"
#include "lib/resource/closed_blocks.h"

static bool has_lost_memory(const tarn_resource *stack, const struct device *device)
{
    return stack->device == device && !tn_base_of(stack)->outlasts_reset;
}

static bool has_layer(const tarn_resource *stack, bool (*is_such)(const tarn_resource *))
{
    while (stack && !is_such(stack))
        stack = stack->upstream;
    return stack != NULL;
}

static bool is_opaque(const tarn_resource *layer)
{
    return layer->is_opaque;
}

static void disable(tarn_resource *resource)
{
    if (tn_resource_is_disabled(resource))
        return;
    tn_closed_blocks_note(resource);
    if (resource->class->count_blocks) /* which closes the fast path */
        resource->class->count_blocks(resource);
    resource->class = &tn_disabled_class;
}

/* An upstream is older than what stands on it, and so comes later. */
static void empty(tarn_resource *resource, void *device)
{
    tarn_stats stats = {.struct_size = sizeof stats};

    if (resource->device != device || tn_resource_is_disabled(resource))
        return;
    if (!has_lost_memory(resource, device)) {
        (void)resource->class->trim(resource, 0);
    } else if (has_layer(resource, is_opaque)) {
        disable(resource);
    } else {
        tn_closed_blocks_free(resource);
        /* A block that is still live is a disabled layer's, or a segment that could not go. */
        if (resource->class->trim(resource, 0) != TARN_OK ||
            resource->class->get_stats(resource, &stats) != TARN_OK || stats.live_count > 0)
            disable(resource);
    }
}

static void disable_if_upstream_is(tarn_resource *resource, void *device)
{
    if (resource->device == device && has_layer(resource, tn_resource_is_disabled))
        disable(resource);
}

void tn_resources_reset(struct device *device)
{
    tn_graphs_abandon(device);
    tn_graph_reap();
    tn_resource_each(empty, device);
    tn_resource_each(disable_if_upstream_is, device);
    tn_closed_blocks_occupy();
}
