/* A lane's markers: recording them, asking which have finished, and waiting for them. */
#include "lib/base/error.h"
#include "lib/stream/events.h"
#include "lib/stream/lane.h"

#include <stdlib.h>
#include <string.h>

/* A lane may always have this many. Beyond that it depends on the device's stock of events. */
#define FEW_MARKERS 16
/* One query that finds this many finished costs little for each. */
#define MARKS_FOR_A_POLL 14

/*
 * A raw stream that dies strands its open batch until the whole device is waited for. So only a
 * stream that has freed many blocks may have one, and only so many streams at a time.
 */
#define MARKS_TO_BATCH 256
#define MOST_BATCHING_STREAMS 64

static _Atomic uint64_t last_serial;
static atomic_size_t batching_streams;

static const struct backend_streams *streams_of(const struct lane *lane)
{
    return tn_lane_home(lane)->backend->streams;
}

uint64_t tn_marker_serial_now(void)
{
    return atomic_load_explicit(&last_serial, memory_order_relaxed);
}

static void raise_to(_Atomic uint64_t *mark, uint64_t stamp)
{
    uint64_t now = atomic_load_explicit(mark, memory_order_acquire);

    while (now < stamp && !atomic_compare_exchange_weak(mark, &now, stamp))
        continue;
}

void tn_lane_settle(struct lane *lane, uint64_t stamp)
{
    raise_to(&lane->passed, stamp);
    raise_to(&lane->finished, stamp);
}

void tn_lane_note_finished(struct lane *lane, uint64_t stamp)
{
    if (tn_lane_is_late(lane))
        raise_to(&lane->passed, stamp);
    else
        tn_lane_settle(lane, stamp);
}

/* The oldest marker that covers the stamp, or the count of markers if none does. */
static size_t index_for(const struct lane *lane, uint64_t stamp)
{
    size_t low = 0;
    size_t high = lane->marker_count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (lane->markers[middle].stamp >= stamp)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

uint64_t tn_lane_covered(const struct lane *lane)
{
    uint64_t newest = lane->marker_count > 0 ? lane->markers[lane->marker_count - 1].stamp : 0;

    return tn_max(newest, tn_lane_passed(lane));
}

uint64_t tn_lane_serial_of(const struct lane *lane, uint64_t stamp)
{
    size_t index = index_for(lane, stamp);

    return index < lane->marker_count ? lane->markers[index].serial : TN_NO_SERIAL;
}

uint64_t tn_lane_covered_by(const struct lane *lane, uint64_t serial)
{
    size_t index = lane->marker_count;

    if (serial == TN_NO_SERIAL)
        return UINT64_MAX;
    while (index > 0 && lane->markers[index - 1].serial > serial)
        index--;
    return index > 0 ? lane->markers[index - 1].stamp : 0;
}

static tn_event remove_marker(struct lane *lane, size_t index)
{
    tn_event event = lane->markers[index].event;

    lane->marker_count--;
    memmove(&lane->markers[index], &lane->markers[index + 1],
            (lane->marker_count - index) * sizeof *lane->markers);
    return event;
}

/* An event that somebody is about to wait for must not be recorded behind later work. */
static bool can_reuse(const struct lane *lane, size_t index)
{
    return index < lane->marker_count && lane->markers[index].stamp <= tn_lane_passed(lane) &&
           lane->event_users == 0;
}

/* Gives the stock all finished markers' events but `keep`. Without the lock. */
static void shed(struct lane *lane, size_t keep)
{
    for (;;) {
        struct thread_slot *slot = tn_lock_enter(&lane->lock);
        tn_event event = can_reuse(lane, keep) ? remove_marker(lane, 0) : NULL;

        tn_lock_leave(&lane->lock, slot);
        if (!event)
            return;
        tn_event_give(tn_lane_home(lane), event);
    }
}

/* Asks the newest first, then the oldest, and then halves the rest. */
static bool next_to_ask(const struct lane *lane, uint64_t unfinished, size_t asked,
                        struct marker *out)
{
    size_t low = index_for(lane, tn_lane_passed(lane) + 1);
    size_t high = index_for(lane, unfinished);

    if (low < high)
        *out = lane->markers[asked == 0 ? high - 1 : asked == 1 ? low : (low + high) / 2];
    return low < high;
}

tarn_status tn_lane_poll(struct lane *lane)
{
    struct device *home = tn_lane_home(lane);
    uint64_t unfinished = UINT64_MAX;
    tarn_status status = TARN_OK;
    bool has_surplus = false;

    for (size_t asked = 0; home->backend->streams && status == TARN_OK; asked++) {
        struct thread_slot *slot = tn_lock_enter(&lane->lock);
        struct marker marker = {0};
        bool done = false;
        bool asks = next_to_ask(lane, unfinished, asked, &marker);

        if (asked == 0)
            unfinished = lane->clock + 1;
        lane->event_users += asks;
        has_surplus = can_reuse(lane, FEW_MARKERS);
        tn_lock_leave(&lane->lock, slot);
        if (!asks)
            break;
        status = home->backend->streams->event_query(home, marker.event, &done);
        if (done)
            tn_lane_note_finished(lane, marker.stamp);
        else
            unfinished = marker.stamp;
        atomic_fetch_sub(&lane->event_users, 1);
    }
    if (has_surplus)
        shed(lane, FEW_MARKERS);
    return status;
}

/* An event of the lane's own to record, or NULL if it should get another. */
static tn_event reusable_event(struct lane *lane)
{
    tn_event event;

    if (can_reuse(lane, 0))
        return remove_marker(lane, 0);
    if (lane->marker_count < FEW_MARKERS)
        return NULL;
    event = tn_event_take_if_plenty(tn_lane_home(lane));
    /* Short of events, the newest marker stands for the one before it too. */
    if (!event && lane->event_users == 0)
        event = remove_marker(lane, lane->marker_count - 2);
    return event;
}

/* Returns an event that is left over, or NULL. */
static tn_event add_marker(struct lane *lane, tn_event event, uint64_t stamp)
{
    size_t capacity = tn_max(2 * lane->marker_capacity, FEW_MARKERS);
    struct marker *markers;

    if (stamp <= tn_lane_covered(lane))
        return event; /* another thread has overtaken this one */
    if (lane->marker_count == lane->marker_capacity) {
        markers = realloc(lane->markers, capacity * sizeof *markers);
        if (!markers)
            return event;
        lane->markers = markers;
        lane->marker_capacity = capacity;
    }
    lane->markers[lane->marker_count++] = (struct marker){
        event, stamp, atomic_fetch_add_explicit(&last_serial, 1, memory_order_relaxed) + 1};
    return NULL;
}

tarn_status tn_lanes_take_event(struct device *device, tn_event *out)
{
    if (tn_events_have_run_out(device))
        tn_lanes_give_up_events(device);
    return tn_event_take(device, out);
}

static void count_mark(struct lane *lane)
{
    if (++lane->marks % MARKS_TO_BATCH != 0 || lane->may_batch || tn_lane_reuses_unmarked(lane) ||
        tn_lane_may_escape_drain(lane))
        return;
    lane->may_batch = tn_stream_is_legacy(lane->stream) ||
                      atomic_fetch_add(&batching_streams, 1) < MOST_BATCHING_STREAMS;
    if (!lane->may_batch)
        atomic_fetch_sub(&batching_streams, 1);
}

void tn_lane_forget_marks(struct lane *lane)
{
    if (lane->may_batch && !tn_stream_is_legacy(lane->stream))
        atomic_fetch_sub(&batching_streams, 1);
    lane->may_batch = false;
    lane->marks = 0;
}

static tarn_status fail_unusable(const struct lane *lane)
{
    return tarn_fail(TARN_ERR_UNSUPPORTED,
                     "stream %p is being captured or may have been destroyed, so the memory freed "
                     "on it cannot be waited for",
                     (void *)lane->stream);
}

/*
 * The stream's own thread may begin a capture at any moment. An event that landed in one must not
 * be asked about while that goes on, and gives an error afterwards.
 */
static tarn_status check_landing(const struct lane *lane, tn_event event)
{
    struct device *home = tn_lane_home(lane);
    bool done;

    TN_TRY(tn_stream_check(home, lane->stream));
    return streams_of(lane)->event_query(home, event, &done) == TARN_OK ? TARN_OK
                                                                        : fail_unusable(lane);
}

static tarn_status mark(struct lane *lane, struct thread_slot **slot, uint64_t *stamp,
                        bool may_be_captured)
{
    struct device *home = tn_lane_home(lane);
    tn_event event;
    tarn_status status = TARN_OK;
    bool polls;

    *stamp = ++lane->clock;
    if (!home->backend->streams)
        return TARN_OK;
    event = reusable_event(lane);
    count_mark(lane);
    polls = lane->marks % MARKS_FOR_A_POLL == 0;
    lane->refs++;
    tn_lock_leave(&lane->lock, *slot);

    if (polls)
        (void)tn_lane_poll(lane);
    if (!event)
        status = tn_lanes_take_event(home, &event);
    if (status == TARN_OK)
        status = home->backend->streams->event_record(home, event, lane->stream);
    if (status == TARN_OK && may_be_captured)
        status = check_landing(lane, event);

    *slot = tn_lock_enter(&lane->lock);
    if (status == TARN_OK)
        event = add_marker(lane, event, *stamp);
    if (status == TARN_OK && *stamp > tn_lane_covered(lane))
        status = tn_fail_metadata();
    if (event || lane->refs == 1) {
        tn_lock_leave(&lane->lock, *slot);
        if (event)
            tn_event_give(home, event);
        tn_lane_close(lane);
        *slot = tn_lock_enter(&lane->lock);
    } else {
        lane->refs--;
    }
    return status;
}

tarn_status tn_lane_mark(struct lane *lane, struct thread_slot **slot, uint64_t *stamp)
{
    return mark(lane, slot, stamp, false);
}

bool tn_lane_end_batch(struct lane *lane, struct thread_slot **slot, uint64_t *stamp)
{
    bool was_asked = tn_lane_pass(lane) != TN_LANE_PROMISED && !tn_stream_is_legacy(lane->stream);

    if (was_asked || tn_stream_check(tn_lane_home(lane), lane->stream) == TARN_OK)
        return mark(lane, slot, stamp, false) == TARN_OK || tn_lane_reuses_unmarked(lane);
    *stamp = ++lane->clock;
    return true;
}

static tarn_status lock_and_mark(struct lane *lane, uint64_t *stamp, bool may_be_captured)
{
    struct thread_slot *slot = tn_lock_enter(&lane->lock);
    tarn_status status = mark(lane, &slot, stamp, may_be_captured);

    tn_lock_leave(&lane->lock, slot);
    return status;
}

tarn_status tn_lane_stamp(struct lane *lane, uint64_t *stamp)
{
    return lock_and_mark(lane, stamp, false);
}

static bool is_covered(struct lane *lane, uint64_t stamp)
{
    struct thread_slot *slot = tn_lock_enter(&lane->lock);
    bool covered = tn_lane_covered(lane) >= tn_min(stamp, lane->clock);

    tn_lock_leave(&lane->lock, slot);
    return covered;
}

tarn_status tn_lane_cover_own(struct lane *lane)
{
    uint64_t stamp;

    return is_covered(lane, UINT64_MAX) ? TARN_OK : tn_lane_stamp(lane, &stamp);
}

tarn_status tn_lane_stamp_if_unchanged(struct lane *lane)
{
    bool is_default = tn_stream_is_legacy(lane->stream);
    uint64_t id = 0;
    uint64_t stamp;

    TN_TRY(streams_of(lane)->inspect(tn_lane_home(lane), lane->stream, is_default ? NULL : &id));
    return id == lane->id ? tn_lane_stamp(lane, &stamp) : fail_unusable(lane);
}

/* With the handle's mutex, for a stream that the caller did not pass in. */
static tarn_status stamp_from_outside(struct lane *lane)
{
    uint64_t stamp;

    if (!tn_lane_is_alive(lane))
        return fail_unusable(lane);
    if (tn_lane_pass(lane) == TN_LANE_PROMISED || tn_stream_is_legacy(lane->stream))
        return tn_lane_stamp_if_unchanged(lane);
    /* Asking for its id would invalidate a capture that has just begun. */
    TN_TRY(tn_stream_check(tn_lane_home(lane), lane->stream));
    return lock_and_mark(lane, &stamp, true);
}

tarn_status tn_lane_cover(struct lane *lane, uint64_t stamp)
{
    tarn_status status = TARN_OK;

    if (is_covered(lane, stamp))
        return TARN_OK;
    tn_lane_lock_handle(lane);
    if (!is_covered(lane, stamp))
        status = stamp_from_outside(lane);
    tn_lane_unlock_handle(lane);
    return status;
}

/* Counts the caller among the lane's event users, unless the stamp has finished. */
static bool use_marker(struct lane *lane, uint64_t stamp, struct marker *out)
{
    struct thread_slot *slot = tn_lock_enter(&lane->lock);
    size_t index = index_for(lane, stamp);
    bool pending = stamp > tn_lane_passed(lane) && index < lane->marker_count;

    if (pending)
        *out = lane->markers[index];
    lane->event_users += pending;
    tn_lock_leave(&lane->lock, slot);
    return pending;
}

tarn_status tn_lane_order(struct lane *leader, uint64_t stamp, struct lane *follower,
                          tarn_stream stream)
{
    struct marker marker = {0};
    tarn_status status;

    if (leader == follower || stamp <= tn_lane_followed(follower, leader))
        return TARN_OK;
    TN_TRY(tn_lane_cover(leader, stamp));
    if (!use_marker(leader, stamp, &marker))
        return TARN_OK;
    status = streams_of(leader)->wait(tn_lane_home(follower), stream, marker.event);
    atomic_fetch_sub(&leader->event_users, 1);
    if (status == TARN_OK)
        tn_lane_follow(follower, &(struct readings){&(struct reading){leader, marker.stamp}, 1, 1});
    return status;
}

/*
 * Whether draining the device can stand in for a marker that could not be had. The legacy stream
 * takes no event while a blocking stream is being captured.
 */
static bool can_only_drain(const struct lane *lane, tarn_status cause)
{
    return cause == TARN_ERR_OUT_OF_MEMORY ||
           (cause == TARN_ERR_UNSUPPORTED &&
            (tn_lane_pass(lane) != TN_LANE_PROMISED || tn_stream_is_legacy(lane->stream)));
}

bool tn_lane_is_stranded(struct lane *lane, uint64_t stamp)
{
    return tn_lane_pass(lane) != TN_LANE_PROMISED && !is_covered(lane, stamp);
}

tarn_status tn_lane_secure(struct lane *lane, uint64_t stamp)
{
    return tn_lane_may_escape_drain(lane) && !is_covered(lane, stamp)
               ? tn_device_drain(tn_lane_home(lane))
               : TARN_OK;
}

tarn_status tn_lane_wait(struct lane *lane, uint64_t stamp)
{
    struct marker marker = {0};
    tarn_status status;

    if (tn_lane_is_late(lane))
        return stamp > tn_lane_finished(lane) ? tn_device_drain(tn_lane_home(lane)) : TARN_OK;
    status = tn_lane_cover(lane, stamp);
    if (can_only_drain(lane, status)) {
        marker.stamp = tn_lane_clock(lane);
        status = tn_device_drain(tn_lane_home(lane));
    } else if (status == TARN_OK && use_marker(lane, stamp, &marker)) {
        status = streams_of(lane)->event_synchronize(tn_lane_home(lane), marker.event);
        atomic_fetch_sub(&lane->event_users, 1);
    } else {
        return status;
    }
    if (status == TARN_OK)
        tn_lane_note_finished(lane, marker.stamp);
    return status;
}

void tn_lane_trim(struct lane *lane)
{
    (void)tn_lane_poll(lane);
    shed(lane, 0);
}

void tn_markers_discard(struct device *home, struct marker *markers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        tn_event_give(home, markers[i].event);
    free(markers);
}
