/*
 * Blocks that are used on more streams than the one that frees them.
 *
 * Such a block changes its holder to TN_HELD_ON_STREAMS, so every ordinary free misses it and ends
 * up here. This orders the freeing stream after the others, and then frees the block as usual. A
 * stream that may be dead, or is being captured, cannot be waited for on the device: a pool is told
 * to keep the block until that stream has passed the free, and any other stack waits for the
 * device.
 */
#include "lib/resource/cross_stream.h"
#include "lib/base/fork.h"
#include "lib/base/tree.h"
#include "lib/stream/lane.h"

#include <stdlib.h>

/* What may wait for all of a device's streams before a free waits for the device. */
#define MOST_UNDRAINED_BYTES (256 * TN_MIB)
#define MOST_UNDRAINED_BLOCKS 64

struct declared {
    struct tree_node node;
    void *start;
    tarn_resource *resource; /* which the live block keeps alive */
    struct reading *uses;    /* each holds its lane; the stamps are taken by the free */
    size_t use_count;
    atomic_size_t holds; /* the application's, and one for each graph that uses the block */
    void (*before_free)(const void *start); /* or NULL */
    struct device *used_all_over;           /* the device whose every stream may use it, or NULL */
    size_t bytes;                           /* set with that */
};

/* Guards the tree, and the uses of the blocks in it. Taken before any lock of a resource. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct tree_node *tree;
static atomic_size_t tree_size;
static _Thread_local const struct declared *being_freed;

/* They are all a GPU's. With none listed, nothing takes the mutex. */
static void forget_all(void *unused)
{
    (void)unused;
    atomic_store(&tree_size, 0);
}

TN_FORK_GUARD(declared_blocks, TN_RANK_SPARES, .in_child = forget_all)

static struct declared *find(const void *start)
{
    return TN_CONTAINER(tn_tree_find(tree, (uintptr_t)start), struct declared, node);
}

static void list(struct declared *declared)
{
    tn_tree_insert(&tree, &declared->node, (uintptr_t)declared->start);
    atomic_fetch_add(&tree_size, 1);
}

static void discard(struct declared *declared)
{
    for (size_t i = 0; i < declared->use_count; i++)
        tn_lane_close(declared->uses[i].lane);
    free(declared->uses);
    free(declared);
}

static tarn_status drain_for(const struct reading *uses, size_t count)
{
    const struct device *drained = NULL;

    for (size_t i = 0; i < count; i++) {
        struct device *home = tn_lane_home(uses[i].lane);
        tarn_status status = TARN_OK;

        if (home != drained && !tn_device_is_closed(home))
            status = home->backend->streams->drain(home);
        if (status != TARN_OK && !tn_device_is_closed(home))
            return status;
        drained = home;
    }
    return TARN_OK;
}

/*
 * Frees the block, for no reuse before the first `pending` uses end. A failure leaves it declared,
 * but for TN_NOT_HELD: then a thread that is closing the device has freed it meanwhile.
 */
static tarn_status free_behind(const struct declared *declared, size_t pending, tarn_stream stream)
{
    tarn_resource *resource = declared->resource;
    tarn_resource *allocator = resource->allocator;
    tn_holder holder = TN_HELD_BY_APPLICATION | resource->tag;
    tarn_status status;
    bool is_delayed;

    resource->class->relabel(resource, declared->start, TN_HELD_ON_STREAMS, TN_HELD_BY_APPLICATION,
                             NULL);
    is_delayed = pending > 0 && allocator->class->delay &&
                 allocator->class->delay(allocator, declared->start, holder, declared->uses,
                                         pending) == TARN_OK;
    status = is_delayed ? TARN_OK : drain_for(declared->uses, pending);
    being_freed = declared;
    if (status == TARN_OK)
        status = resource->class->free(resource, declared->start, stream, TN_HELD_BY_APPLICATION);
    being_freed = NULL;
    if (status != TARN_OK && is_delayed)
        (void)allocator->class->delay(allocator, declared->start, holder, NULL, 0);
    if (status != TARN_OK &&
        !resource->class->relabel(resource, declared->start, TN_HELD_BY_APPLICATION,
                                  TN_HELD_ON_STREAMS, NULL))
        return TN_NOT_HELD;
    return status;
}

size_t tn_cross_stream_users(const void *ptr, tarn_stream *streams, size_t capacity)
{
    const struct declared *declared = being_freed;

    if (!declared || declared->start != ptr)
        return 0;
    if (declared->used_all_over || declared->use_count > capacity)
        return SIZE_MAX;
    for (size_t i = 0; i < declared->use_count; i++)
        streams[i] = declared->uses[i].lane->stream;
    return declared->use_count;
}

static void hold(void *object)
{
    atomic_fetch_add(&((struct declared *)object)->holds, 1);
}

/* The last hold goes after the application's free. If its work cannot be waited for, it is lost. */
static void let_go(void *object)
{
    struct declared *declared = object;
    struct device *device;
    tarn_stream stream;

    if (atomic_fetch_sub(&declared->holds, 1) != 1)
        return;
    device = declared->resource->device;
    stream = tn_internal_stream_begin(device);
    (void)tn_internal_stream_end(device, stream,
                                 free_behind(declared, declared->use_count, stream));
    discard(declared);
}

/* The stream's lane. If it is being captured, the graph holds the block, or its group. */
static tarn_status open_lane(struct declared *declared, struct device *device, tarn_stream stream,
                             struct lane **out)
{
    tarn_resource *allocator = declared->resource->allocator;
    struct graph *graph;
    tarn_status status = tn_lane_open(device, stream, out);

    if (status != TARN_ERR_UNSUPPORTED)
        return status;
    TN_TRY(tn_graph_of(device, stream, &graph));
    if (!graph)
        return status;
    status = allocator->add_graph ? allocator->add_graph(allocator, graph)
                                  : tn_graph_keep(graph, declared, hold, let_go);
    tn_graph_unref(graph);
    TN_TRY(status);
    return tn_lane_open_captured(device, stream, out);
}

/*
 * So that short-lived streams do not pile up. No marker ever covers the use of one that died
 * unseen, so the block waits for the whole device, and one such use stands for all on that device.
 */
static void drop_lost_uses(struct declared *declared)
{
    const struct device *lost_on = NULL;

    for (size_t i = declared->use_count; i-- > 0;) {
        struct lane *lane = declared->uses[i].lane;

        if (!tn_lane_is_lost(lane))
            continue;
        if (tn_lane_home(lane) != lost_on) {
            lost_on = tn_lane_home(lane);
        } else {
            declared->uses[i] = declared->uses[--declared->use_count];
            tn_lane_close(lane);
        }
    }
}

static bool is_used_on(const struct declared *declared, const struct lane *lane)
{
    for (size_t i = 0; i < declared->use_count; i++)
        if (declared->uses[i].lane == lane)
            return true;
    return false;
}

static tarn_status add_lane(struct declared *declared, struct lane *lane)
{
    struct reading *uses;

    if (is_used_on(declared, lane))
        return TARN_OK;
    drop_lost_uses(declared);
    uses = realloc(declared->uses, (declared->use_count + 1) * sizeof *uses);
    if (!uses)
        return tn_fail_metadata();
    declared->uses = uses;
    uses[declared->use_count++] = (struct reading){.lane = lane};
    tn_lane_watch(lane);
    return TARN_OK;
}

/* `lane` comes with a reference of the caller's, unless it stays NULL. */
static tarn_status add_use(struct declared *declared, struct device *device, tarn_stream stream,
                           struct lane **lane)
{
    TN_TRY(open_lane(declared, device, stream, lane));
    return add_lane(declared, *lane);
}

tarn_status tn_cross_stream_carry_over(const struct lane *from, struct lane *to)
{
    tarn_status status = TARN_OK;

    if (atomic_load(&tree_size) == 0)
        return TARN_OK;
    pthread_mutex_lock(&mutex);
    for (struct tree_node *node = tn_tree_floor(tree, UINTPTR_MAX); node && status == TARN_OK;
         node = tn_tree_floor(tree, node->key - 1))
        if (is_used_on(TN_CONTAINER(node, struct declared, node), from))
            status = add_lane(TN_CONTAINER(node, struct declared, node), to);
    pthread_mutex_unlock(&mutex);
    return status;
}

static tarn_status fail_not_live(const void *address)
{
    return tarn_fail(TARN_ERR_INVALID, "%p is in no live block of tarn's", address);
}

/* With the mutex. */
static tarn_status enter(tarn_resource *resource, void *start, struct declared **out)
{
    struct declared *declared = malloc(sizeof *declared);

    if (!declared)
        return tn_fail_metadata();
    if (!resource->class->relabel(resource, start, TN_HELD_BY_APPLICATION, TN_HELD_ON_STREAMS,
                                  NULL)) {
        free(declared);
        return fail_not_live(start);
    }
    *declared = (struct declared){.start = start, .resource = resource, .holds = 1};
    list(declared);
    *out = declared;
    return TARN_OK;
}

static tarn_status add_unknown_use(struct declared *declared, struct device *device, size_t bytes,
                                   struct lane **lane)
{
    TN_TRY(tn_lane_open_unknown(device, lane));
    TN_TRY(add_lane(declared, *lane));
    declared->used_all_over = device;
    declared->bytes = bytes;
    return TARN_OK;
}

static tarn_status declare(tarn_resource *resource, struct extent block, struct device *device,
                           const tarn_stream *stream)
{
    void *start = block.start;
    struct declared *declared;
    struct lane *lane = NULL;
    tarn_status status = TARN_OK;

    /* Work on the host is done at once, so there is never any to wait for. */
    if (!device->backend->streams)
        return TARN_OK;
    if (!resource->device->backend->streams)
        return tarn_fail(TARN_ERR_UNSUPPORTED,
                         "%p belongs to %s, whose frees cannot wait for a stream of %s", start,
                         resource->device->label, device->label);
    pthread_mutex_lock(&mutex);
    declared = find(start);
    if (!declared)
        status = enter(resource, start, &declared);
    if (status == TARN_OK)
        status = stream ? add_use(declared, device, *stream, &lane)
                        : add_unknown_use(declared, device, block.bytes, &lane);
    pthread_mutex_unlock(&mutex);
    if (!lane)
        return status;
    /* The chance to cover the blocks that were freed since this raw stream was last seen. */
    if (stream && tn_lane_is_stranded(lane, UINT64_MAX) && status == TARN_OK &&
        tn_stream_check(device, *stream) == TARN_OK)
        (void)tn_lane_cover_own(lane);
    tn_lane_close(lane);
    return status;
}

tarn_status tn_cross_stream_declare(struct device *device, const tarn_stream *stream,
                                    const void *address)
{
    struct extent block;
    tarn_resource *resource = tn_owner_around(address, &block);
    tarn_status status =
        resource ? declare(resource, block, device, stream) : fail_not_live(address);

    tarn_resource_unref(resource);
    return status;
}

tarn_status tn_cross_stream_watch(tarn_resource *resource, void *start,
                                  void (*before_free)(const void *start))
{
    struct declared *declared;
    tarn_status status;

    pthread_mutex_lock(&mutex);
    declared = find(start);
    status = declared ? TARN_OK : enter(resource, start, &declared);
    if (status == TARN_OK)
        declared->before_free = before_free;
    pthread_mutex_unlock(&mutex);
    return status;
}

/* Has the stream wait on the device. TARN_ERR_UNSUPPORTED if no event can cover the use. */
static tarn_status order_after(struct reading use, struct lane *own, tarn_stream stream)
{
    tarn_status status =
        own ? tn_lane_order(use.lane, use.stamp, own, stream) : TARN_ERR_UNSUPPORTED;

    if (tn_device_is_closed(tn_lane_home(use.lane)))
        return TARN_OK;
    return status == TARN_ERR_OUT_OF_MEMORY ? TARN_ERR_UNSUPPORTED : status;
}

static tarn_status secure(const struct reading *uses, size_t count)
{
    for (size_t i = 0; i < count; i++)
        TN_TRY(tn_lane_secure(uses[i].lane, uses[i].stamp));
    return TARN_OK;
}

/* The uses that the stream cannot be made to wait for come first afterwards, and are counted. */
static tarn_status order_after_all(const struct declared *declared, tarn_stream stream,
                                   size_t *pending)
{
    struct lane *own;
    /* Without a lane the stream is being captured, or memory is short. */
    tarn_status status = tn_lane_open(declared->resource->device, stream, &own);

    if (status == TARN_ERR_UNSUPPORTED || status == TARN_ERR_OUT_OF_MEMORY)
        status = TARN_OK;
    for (size_t i = 0; i < declared->use_count && status == TARN_OK; i++) {
        struct reading use = declared->uses[i];

        if (use.lane == own || tn_device_is_closed(tn_lane_home(use.lane)))
            continue;
        use.stamp = tn_lane_tick(use.lane);
        status = order_after(use, own, stream);
        if (status == TARN_ERR_UNSUPPORTED) {
            declared->uses[i] = declared->uses[*pending];
            declared->uses[(*pending)++] = use;
            status = TARN_OK;
        }
    }
    if (own)
        tn_lane_close(own);
    return status == TARN_OK ? secure(declared->uses, *pending) : status;
}

/* The free takes effect when the last graph has gone, after the work that each stream has now. */
static tarn_status leave_to_graphs(struct declared *declared, tarn_stream stream)
{
    struct lane *lane = NULL;
    tarn_status status = add_use(declared, declared->resource->device, stream, &lane);

    for (size_t i = 0; i < declared->use_count && status == TARN_OK; i++)
        declared->uses[i].stamp = tn_lane_tick(declared->uses[i].lane);
    if (status == TARN_OK && tn_stream_check(declared->resource->device, stream) == TARN_OK)
        (void)tn_lane_cover_own(lane);
    if (lane)
        tn_lane_close(lane);
    return status == TARN_OK ? secure(declared->uses, declared->use_count) : status;
}

/* Takes the block out of the tree, before its address can be anyone else's. */
static struct declared *claim(const tarn_resource *resource, const void *ptr)
{
    struct declared *declared;

    pthread_mutex_lock(&mutex);
    declared = find(ptr);
    if (declared && declared->resource != resource)
        declared = NULL;
    if (declared) {
        tn_tree_remove(&tree, &declared->node);
        atomic_fetch_sub(&tree_size, 1);
    }
    pthread_mutex_unlock(&mutex);
    return declared;
}

/* After a free that failed. */
static void put_back(struct declared *declared)
{
    pthread_mutex_lock(&mutex);
    list(declared);
    pthread_mutex_unlock(&mutex);
}

/* No event ever covers such a block. The free has succeeded, whatever becomes of this wait. */
static void limit_undrained(struct device *device, size_t bytes)
{
    size_t total = atomic_fetch_add(&device->undrained_bytes, bytes) + bytes;
    size_t count = atomic_fetch_add(&device->undrained_count, 1) + 1;

    if (total >= MOST_UNDRAINED_BYTES || count >= MOST_UNDRAINED_BLOCKS)
        TN_QUIETLY(tn_device_drain(device));
}

tarn_status tn_cross_stream_free(tarn_resource *resource, void *ptr, tarn_stream stream)
{
    struct declared *declared = atomic_load(&tree_size) > 0 ? claim(resource, ptr) : NULL;
    size_t pending = 0;
    bool in_graph;
    tarn_status status;

    if (!declared)
        return TN_NOT_HELD;
    if (declared->before_free)
        declared->before_free(ptr);
    in_graph = atomic_load(&declared->holds) > 1;
    if (in_graph)
        status = leave_to_graphs(declared, stream);
    else if ((status = order_after_all(declared, stream, &pending)) == TARN_OK)
        status = free_behind(declared, pending, stream);
    if (status == TARN_OK && declared->used_all_over)
        limit_undrained(declared->used_all_over, declared->bytes);
    if (status != TARN_OK && status != TN_NOT_HELD)
        put_back(declared);
    else if (in_graph)
        let_go(declared);
    else
        discard(declared);
    return status;
}
