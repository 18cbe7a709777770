/* Checking whole streams and waiting for them, and streams for tarn's own work. */
#include "lib/stream/lane.h"

#include "lib/base/error.h"

#include <stdlib.h>

uint64_t tn_lane_clock(struct lane *lane)
{
    struct thread_slot *slot = tn_lock_enter(&lane->lock);
    uint64_t clock = lane->clock;

    tn_lock_leave(&lane->lock, slot);
    return clock;
}

uint64_t tn_lane_tick(struct lane *lane)
{
    struct thread_slot *slot = tn_lock_enter(&lane->lock);
    uint64_t stamp = lane->has_ended ? lane->clock : ++lane->clock;

    tn_lock_leave(&lane->lock, slot);
    return stamp;
}

void tn_lane_watch(struct lane *lane)
{
    tn_lock(&lane->lock);
    lane->refs++;
    lane->is_watched = true;
    tn_unlock(&lane->lock);
}

bool tn_lane_is_lost(struct lane *lane)
{
    struct thread_slot *slot = tn_lock_enter(&lane->lock);
    bool lost = tn_lane_is(lane, TN_LANE_NAMELESS) && !lane->has_ended;

    tn_lock_leave(&lane->lock, slot);
    return lost;
}

uint64_t tn_lane_branch(struct lane *lane, tarn_stream stream)
{
    struct device *home = tn_lane_home(lane);
    uint64_t branch;

    if (tn_lane_is_alive(lane))
        return 0;
    tn_lane_lock_handle(lane);
    TN_QUIETLY(lane->branch +=
               !home->backend->streams->capture_follows(home, stream, &lane->position));
    branch = lane->branch;
    tn_lane_unlock_handle(lane);
    return branch;
}

tarn_status tn_lane_synchronize(struct lane *lane)
{
    uint64_t stamp = tn_lane_clock(lane);
    struct readings before = {0};
    tarn_status status;

    tn_lane_read(lane, &before);
    status = tn_stream_synchronize(tn_lane_home(lane), lane->stream);
    if (status == TARN_OK) {
        tn_lane_note_finished(lane, stamp);
        tn_readings_note_finished(&before);
    }
    free(before.items);
    return status;
}

tarn_status tn_stream_check(struct device *device, tarn_stream stream)
{
    const struct backend_streams *streams = device->backend->streams;

    return streams ? streams->inspect(device, stream, NULL) : TARN_OK;
}

static tarn_status check_if_alive(struct device *device, struct lane *lane)
{
    tarn_status status = TARN_OK;
    bool is_alive;

    tn_lane_lock_handle(lane);
    tn_lock(&lane->lock);
    is_alive = tn_lane_home(lane) == device && tn_lane_is_attached(lane) &&
               tn_lane_pass(lane) == TN_LANE_ALIVE && !tn_lane_is(lane, TN_LANE_NAMELESS);
    tn_unlock(&lane->lock);
    if (is_alive)
        status = tn_stream_check(device, lane->stream);
    tn_lane_unlock_handle(lane);
    return status;
}

tarn_status tn_device_check_captures(struct device *device, tarn_stream stream)
{
    for (size_t i = 0; i < TN_COUNT(tn_lane_tables[true]); i++)
        for (struct lane *lane = atomic_load(&tn_lane_tables[true][i]); lane;
             lane = atomic_load(&lane->chain))
            if (tn_lane_pass(lane) == TN_LANE_ALIVE)
                TN_TRY(check_if_alive(device, lane));
    return tn_stream_check(device, stream);
}

tarn_status tn_stream_synchronize(struct device *device, tarn_stream stream)
{
    const struct backend_streams *streams = device->backend->streams;

    TN_TRY(tn_stream_check(device, stream));
    return streams ? streams->synchronize(device, stream) : TARN_OK;
}

tarn_stream tn_internal_stream_begin(struct device *device)
{
    const struct backend_streams *streams = device->backend->streams;
    tarn_stream stream = NULL;

    return streams && streams->create(device, &stream) == TARN_OK ? stream : NULL;
}

tarn_status tn_internal_stream_end(struct device *device, tarn_stream stream, tarn_status status)
{
    if (status == TARN_OK)
        status = tn_stream_synchronize(device, stream);
    /* A failed use may have queued work too, on memory that its caller will use again. */
    if (status != TARN_OK)
        TN_QUIETLY(tn_stream_synchronize(device, stream));
    if (stream)
        device->backend->streams->destroy(device, stream);
    return status;
}
