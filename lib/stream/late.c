/*
 * Streams on which a block may be freed while other streams still use it, as PyTorch allows: the
 * freeing stream waits for those later, before it touches the memory again.
 *
 * Such a stream may reuse its blocks as any other does, but its own markers prove nothing to anyone
 * else. Its stamps finish in rounds. A round reads the clocks of all the device's late lanes, and
 * ends when each of them has passed a later stamp.
 *
 * Recording a marker blocks while the stream's launch queue is full, so a thread of tarn's does
 * that. The legacy stream gets none from outside, since that would order all blocking streams: it
 * passes at its own next marker, or when it is found idle.
 */
#include "lib/base/error.h"
#include "lib/base/thread.h"
#include "lib/device/device.h"
#include "lib/stream/lane.h"

#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* The thread competes with launches for the driver, so it rests many times as long as it worked. */
#define PAUSE_FACTOR 50
#define LONGEST_PAUSE (50 * TN_MILLISECOND)
#define NAP TN_MILLISECOND

/* Guards the rounds of every device. Only tried, so nobody waits for another thread's round. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pid_t process; /* that has the thread */
static sem_t call;
static atomic_bool is_called;
static atomic_size_t hurriers; /* threads that are waiting for a round */

static pthread_mutex_t marking_mutex = PTHREAD_MUTEX_INITIALIZER;
static bool has_stopped;

struct round {
    struct device *device;
    bool is_needed;
    bool is_whole;
};

static void mark(struct lane *lane, void *unused)
{
    (void)unused;
    if (tn_lane_is_late(lane) && !tn_lane_is(lane, 0) &&
        tn_lane_passed(lane) < lane->round_awaits && tn_device_is_intact(tn_lane_home(lane)))
        (void)tn_lane_cover(lane, lane->round_awaits); /* not during a capture; it is asked again */
}

static void rest(uint64_t pause)
{
    for (; pause > 0 && hurriers == 0; pause -= tn_min(pause, NAP))
        nanosleep(&(struct timespec){.tv_nsec = (long)tn_min(pause, NAP)}, NULL);
}

static void *mark_when_called(void *unused)
{
    for (;;) {
        uint64_t start;

        if (sem_wait(&call) != 0)
            continue;
        atomic_store(&is_called, false);
        start = tn_nanoseconds();
        pthread_mutex_lock(&marking_mutex);
        if (!has_stopped)
            tn_lanes_each(mark, NULL);
        pthread_mutex_unlock(&marking_mutex);
        rest(tn_min(PAUSE_FACTOR * (tn_nanoseconds() - start), LONGEST_PAUSE));
    }
    return unused;
}

/* Once the driver has run its own exit handlers, a call to it can crash. */
static void stop(void)
{
    if (process != getpid())
        return;
    pthread_mutex_lock(&marking_mutex);
    has_stopped = true;
    pthread_mutex_unlock(&marking_mutex);
}

/* Without the thread, memory is shared only after a wait for the device. A later call tries again.
 */
static void call_for_markers(void)
{
    if (process == 0 && sem_init(&call, 0, 0) == 0 && atexit(stop) == 0 &&
        tn_thread_start("tarn-markers", mark_when_called, NULL) == 0)
        process = getpid();
    if (process != 0 && !atomic_exchange(&is_called, true))
        sem_post(&call);
}

static bool takes_part(const struct lane *lane, const struct round *round)
{
    return tn_lane_is_late(lane) && tn_lane_home(lane) == round->device;
}

static void read_clock(struct lane *lane, void *data)
{
    struct round *round = data;

    if (!takes_part(lane, round))
        return;
    lane->round_covers = tn_lane_clock(lane);
    round->is_needed |= lane->round_covers > tn_lane_finished(lane);
}

static void set_goal(struct lane *lane, void *round)
{
    if (takes_part(lane, round))
        lane->round_awaits = tn_lane_tick(lane);
}

static tarn_status look_at(struct lane *lane, uint64_t stamp)
{
    struct device *home = tn_lane_home(lane);
    bool is_idle = false;

    TN_TRY(tn_lane_poll(lane));
    if (!tn_lane_is(lane, 0) || tn_lane_passed(lane) >= stamp)
        return TARN_OK;
    TN_TRY(tn_stream_check(home, NULL));
    TN_TRY(home->backend->streams->query(home, NULL, &is_idle));
    if (is_idle)
        tn_lane_note_finished(lane, stamp);
    return TARN_OK;
}

static void ask(struct lane *lane, void *data)
{
    struct round *round = data;

    if (takes_part(lane, round) && round->is_whole && tn_lane_passed(lane) < lane->round_awaits)
        round->is_whole = look_at(lane, lane->round_awaits) == TARN_OK &&
                          tn_lane_passed(lane) >= lane->round_awaits;
}

static void settle(struct lane *lane, void *round)
{
    if (takes_part(lane, round))
        tn_lane_settle(lane, lane->round_covers);
}

static void advance(struct device *device)
{
    struct round round = {.device = device, .is_whole = true};

    if (device->is_in_round)
        tn_lanes_each(ask, &round);
    if (device->is_in_round && round.is_whole)
        tn_lanes_each(settle, &round);
    if (round.is_whole)
        tn_lanes_each(read_clock, &round);
    if (round.is_needed)
        tn_lanes_each(set_goal, &round);
    device->is_in_round = !round.is_whole || round.is_needed;
    if (device->is_in_round)
        call_for_markers();
}

void tn_late_lanes_advance(struct device *device)
{
    if (!atomic_load(&device->has_late_lanes) || pthread_mutex_trylock(&mutex) != 0)
        return;
    TN_QUIETLY(advance(device));
    pthread_mutex_unlock(&mutex);
}

void tn_late_lane_hurry(struct lane *lane, uint64_t stamp, uint64_t deadline)
{
    TN_QUIETLY(look_at(lane, stamp));
    if (tn_lane_passed(lane) < stamp)
        return;
    hurriers++;
    while (tn_lane_finished(lane) < stamp && tn_nanoseconds() < deadline) {
        tn_late_lanes_advance(tn_lane_home(lane));
        sched_yield();
    }
    hurriers--;
}

tarn_status tarn_stream_allow_late_waits(int device, tarn_stream stream)
{
    struct device *found;
    struct lane *lane;

    TN_TRY(tn_device_get(device, &found));
    if ((uintptr_t)stream == TN_STREAM_PER_THREAD)
        return tarn_fail(TARN_ERR_INVALID, "the per-thread default stream cannot allow late waits: "
                                           "it dies with its thread");
    if (!found->backend->streams)
        return TARN_OK;
    TN_TRY(tn_lane_hold(found, stream, &lane));
    atomic_store(&found->has_late_lanes, true);
    if (!tn_lane_make_late(lane))
        tn_lane_release(lane);
    return TARN_OK;
}
