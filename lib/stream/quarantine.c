#include "lib/stream/quarantine.h"

#include "lib/base/error.h"
#include "lib/stream/lane.h"

#include <stdlib.h>

struct deferred_block {
    tarn_block block;
    struct lane *lane; /* NULL: only graphs have used it */
    uint64_t stamp;
    struct graph *graphs[2];
    struct deferred_block *next;
};

void tn_quarantine_init(struct quarantine *quarantine, struct device *device,
                        quarantine_release *release, void *owner)
{
    *quarantine = (struct quarantine){.device = device, .release = release, .owner = owner};
    pthread_mutex_init(&quarantine->sweep_mutex, NULL);
    pthread_mutex_init(&quarantine->mutex, NULL);
}

static void discard(struct deferred_block *deferred)
{
    if (deferred->lane)
        tn_lane_close(deferred->lane);
    tn_graph_unref(deferred->graphs[0]);
    tn_graph_unref(deferred->graphs[1]);
    free(deferred);
}

void tn_quarantine_destroy(struct quarantine *quarantine)
{
    quarantine->deaths = SIZE_MAX; /* a graph is gone a moment before it is counted */
    (void)TN_TWICE(tn_quarantine_sweep(quarantine, true));
    while (quarantine->waiting) {
        struct deferred_block *deferred = quarantine->waiting;

        quarantine->waiting = deferred->next;
        discard(deferred);
    }
    pthread_mutex_destroy(&quarantine->mutex);
    pthread_mutex_destroy(&quarantine->sweep_mutex);
}

/* Puts a list, whose last link is `end`, at the front. */
static void admit(struct quarantine *quarantine, struct deferred_block **list,
                  struct deferred_block **end)
{
    pthread_mutex_lock(&quarantine->mutex);
    *end = quarantine->waiting;
    quarantine->waiting = *list;
    pthread_mutex_unlock(&quarantine->mutex);
}

static tarn_status stamp(struct device *device, tarn_stream stream, bool captured,
                         struct deferred_block *deferred)
{
    if (captured) {
        TN_TRY(tn_lane_open_captured(device, stream, &deferred->lane));
        deferred->stamp = tn_lane_tick(deferred->lane);
        return tn_lane_secure(deferred->lane, deferred->stamp);
    }
    TN_TRY(tn_lane_open(device, stream, &deferred->lane));
    return tn_lane_stamp(deferred->lane, &deferred->stamp);
}

static bool is_held(const struct deferred_block *deferred)
{
    return (deferred->graphs[0] && !tn_graph_is_gone(deferred->graphs[0])) ||
           (deferred->graphs[1] && !tn_graph_is_gone(deferred->graphs[1]));
}

/* With the mutex. */
static void sort_in(struct quarantine *quarantine, struct deferred_block *deferred)
{
    struct deferred_block **list = is_held(deferred) ? &quarantine->held : &quarantine->waiting;

    deferred->next = *list;
    *list = deferred;
}

tarn_status tn_quarantine_hold(struct quarantine *quarantine, const tarn_block *block,
                               tarn_stream stream, struct graph *born, struct graph *capturing)
{
    struct deferred_block *deferred = calloc(1, sizeof *deferred);
    tarn_status status = TARN_OK;

    if (!deferred)
        return tn_fail_metadata();
    if (!capturing || capturing != born)
        status = stamp(quarantine->device, stream, capturing != NULL, deferred);
    if (status != TARN_OK) {
        discard(deferred);
        return status;
    }
    deferred->block = *block;
    deferred->graphs[0] = born;
    deferred->graphs[1] = capturing;
    pthread_mutex_lock(&quarantine->mutex);
    sort_in(quarantine, deferred);
    pthread_mutex_unlock(&quarantine->mutex);
    return TARN_OK;
}

/* Takes out all that no graph holds. */
static struct deferred_block *take_unheld(struct quarantine *quarantine)
{
    size_t deaths = tn_graph_deaths();
    struct deferred_block *list = NULL;

    pthread_mutex_lock(&quarantine->mutex);
    if (quarantine->deaths != deaths) {
        quarantine->deaths = deaths;
        list = quarantine->held;
        quarantine->held = NULL;
    }
    for (struct deferred_block *next; list; list = next) {
        next = list->next;
        sort_in(quarantine, list);
    }
    list = quarantine->waiting;
    quarantine->waiting = NULL;
    pthread_mutex_unlock(&quarantine->mutex);
    return list;
}

tarn_status tn_quarantine_add(struct quarantine *quarantine, const tarn_block *block,
                              tarn_stream stream)
{
    struct device *device = quarantine->device;
    bool idle = true;

    TN_TRY(tn_stream_check(device, stream));
    if (device->backend->streams)
        TN_TRY(device->backend->streams->query(device, stream, &idle));
    if (!idle) {
        tarn_status status = tn_quarantine_hold(quarantine, block, stream, NULL, NULL);

        if (!tn_is_shortage(status))
            return status;
        TN_TRY(tn_stream_synchronize(device, stream));
    }
    return quarantine->release(quarantine->owner, block);
}

static tarn_status is_ready(const struct deferred_block *deferred, bool poll, bool *ready)
{
    struct lane *lane = deferred->lane;
    tarn_status status = TARN_OK;

    if (poll && tn_lane_passed(lane) < deferred->stamp)
        status = tn_lane_poll(lane);
    *ready = tn_lane_passed(lane) >= deferred->stamp;
    return status;
}

static tarn_status sweep(struct quarantine *quarantine, bool wait)
{
    struct deferred_block *list = take_unheld(quarantine);
    struct deferred_block **link = &list;
    const struct lane *busy = NULL; /* just polled, and not worth asking again */
    tarn_status failure = TARN_OK;
    struct error cause;

    if (!list)
        return TARN_OK;

    while (*link) {
        struct deferred_block *deferred = *link;
        bool ready = true;
        tarn_status status = TARN_OK;

        if (deferred->lane)
            status = wait ? tn_lane_wait(deferred->lane, deferred->stamp)
                          : is_ready(deferred, deferred->lane != busy, &ready);
        if (status == TARN_OK && ready)
            status = quarantine->release(quarantine->owner, &deferred->block);
        if (status == TARN_OK && ready) {
            *link = deferred->next;
            discard(deferred);
            continue;
        }
        if (failure == TARN_OK && (failure = status) != TARN_OK)
            cause = *tn_error();
        busy = deferred->lane;
        link = &deferred->next;
    }
    admit(quarantine, &list, link);
    if (failure != TARN_OK)
        *tn_error() = cause;
    return failure;
}

/*
 * With the sweep's mutex: whether the stranded blocks are worth draining the device for, which
 * 64 MiB or 1,024 of them are. Their streams may never be seen again. With `covers` it first
 * records the markers that it can, which blocks while such a stream's launch queue is full.
 */
static bool strands_too_much(struct quarantine *quarantine, bool covers)
{
    size_t tally = 0;
    const struct deferred_block *deferred;

    pthread_mutex_lock(&quarantine->mutex);
    deferred = quarantine->waiting; /* others only add in front of it */
    pthread_mutex_unlock(&quarantine->mutex);
    for (; deferred; deferred = deferred->next) {
        if (!deferred->lane || !deferred->graphs[1])
            continue; /* only a free in a capture strands a block */
        if (covers && tn_lane_is_alive(deferred->lane))
            (void)tn_lane_cover(deferred->lane, deferred->stamp);
        if (tn_lane_is_stranded(deferred->lane, deferred->stamp))
            tally += tn_max(deferred->block.bytes, 64 * TN_KIB);
    }
    return tally >= 64 * TN_MIB;
}

tarn_status tn_quarantine_sweep(struct quarantine *quarantine, bool wait)
{
    tarn_status status;

    if (!quarantine->device->backend->streams)
        return TARN_OK; /* no block has to wait */
    /* The blocks that another sweep has taken out count too, for one who needs them all. */
    if (wait)
        pthread_mutex_lock(&quarantine->sweep_mutex);
    else if (pthread_mutex_trylock(&quarantine->sweep_mutex) != 0)
        return TARN_OK;
    status = sweep(quarantine, wait);
    if (status == TARN_OK && !wait && strands_too_much(quarantine, false) &&
        strands_too_much(quarantine, true))
        status = sweep(quarantine, true);
    pthread_mutex_unlock(&quarantine->sweep_mutex);
    return status;
}

tarn_status tn_quarantine_alloc(struct quarantine *quarantine, quarantine_obtain *obtain,
                                tarn_block *block, tarn_stream stream)
{
    tarn_status status;

    TN_TRY(tn_stream_check(quarantine->device, stream));
    TN_TRY(tn_quarantine_sweep(quarantine, false));
    status = obtain(quarantine->owner, block, stream);
    if (!tn_is_shortage(status))
        return status;
    TN_TRY(tn_quarantine_sweep(quarantine, true));
    return obtain(quarantine->owner, block, stream);
}

static void measure_list(const struct deferred_block *list, tarn_stats *stats)
{
    const struct lane *polled = NULL;

    for (const struct deferred_block *deferred = list; deferred; deferred = deferred->next) {
        bool ready = true;

        if (is_held(deferred))
            stats->graph_bytes += deferred->block.bytes;
        else if (deferred->lane)
            (void)is_ready(deferred, deferred->lane != polled, &ready);
        if (!ready) {
            stats->unfinished_bytes += deferred->block.bytes;
            polled = deferred->lane;
        }
    }
}

void tn_quarantine_measure(struct quarantine *quarantine, tarn_stats *stats)
{
    if (!quarantine->device->backend->streams)
        return;
    pthread_mutex_lock(&quarantine->mutex);
    measure_list(quarantine->waiting, stats);
    measure_list(quarantine->held, stats);
    pthread_mutex_unlock(&quarantine->mutex);
}
