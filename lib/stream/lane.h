/*
 * A lane is tarn's record of one stream: its lock, and a clock that orders what is freed on it.
 *
 * A free takes a stamp from the clock. A marker is an event that was recorded on the stream after a
 * stamp was taken: it covers that stamp and all before it. The memory may go to another stream once
 * a marker that covers it has finished, or once that stream waits for one.
 *  - A stream that is known to be alive (attached, a context's, or the legacy default) needs one
 *    marker for a batch of frees, and in need another thread may record it. Each call asks the
 *    driver whether it is being captured, unless the application has promised that it is not.
 *  - A raw stream may be destroyed at any moment, so nobody but the thread that passed the handle
 *    in ever uses that handle, and each call asks for its id too.
 *
 * A raw stream and the legacy one need more markers than that: see tn_pass_reuses_unmarked.
 *
 * A call that names a stream blocks while that stream's launch queue is full, even a query. So none
 * is made under a lane's lock, and other streams ask only the markers.
 *
 * Lanes are found by handle. When the driver gives a dead stream's handle to a new one, which
 * shows as a new id, the new stream inherits the lane only if the old one's work has finished.
 *
 * Threads that keep colliding on the legacy stream's lane each get a side lane for their
 * allocations. That is another stream to the rest of tarn, except that all lanes of the legacy
 * stream wait for each other's markers, and share the main one's promise and readings.
 *
 * Lanes are recycled but never freed, so a thread may lock one that it found without a
 * reference, and then check its key. Their clocks never go back, so an old stamp stays a finished
 * one.
 */
#ifndef TN_LANE_H
#define TN_LANE_H

#include "lib/backend/backend.h"
#include "lib/base/lock.h"

#define TN_LANE_TABLE_BITS 12
#define TN_SIDE_LANE_BITS 6

/* What a call must find out before it uses a lane. Any other value is a raw stream's id. */
#define TN_LANE_PROMISED UINT64_C(0)      /* nothing */
#define TN_LANE_ALIVE TN_STREAM_IS_USABLE /* that the stream is not being captured */
#define TN_NO_PASS TN_STREAM_IS_UNUSABLE  /* an answer that no lane accepts */

/* The key of a lane that no handle leads to. A lookup never has it: see tn_lane_key. */
#define TN_LANE_NAMELESS TN_STREAM_PER_THREAD

/* What one resource keeps for one stream. Guarded by the lane's lock. */
struct tenant {
    const void *owner;
    const void *quick_owner; /* the resource whose fast path may use this tenant, or NULL */
    struct tenant *next;
    bool is_account; /* of a stack of observers, and otherwise a pool's arena */
};

struct marker {
    tn_event event;
    uint64_t stamp;
    uint64_t serial; /* counts the markers of all lanes, so it says which is the older */
};

/* The serial of a marker that has yet to be recorded. */
#define TN_NO_SERIAL UINT64_MAX

/* A moment on a lane's clock. */
struct reading {
    struct lane *lane;
    uint64_t stamp;
};

/* At most one for each lane, in the order of the lanes' addresses. Starts as zeros. */
struct readings {
    struct reading *items;
    size_t count;
    size_t capacity;
};

/* By a hash of the thread. */
struct side_lanes {
    _Atomic(struct lane *) lanes[1 << TN_SIDE_LANE_BITS];
};

struct lane {
    /* Other streams' lookups read this line, so nothing busy lives here. */
    TN_CACHE_ALIGNED atomic_uintptr_t key;
    _Atomic(struct lane *) chain;
    struct lane *older; /* in the list of all its table's lanes */
    _Atomic(struct device *) home;
    _Atomic uint64_t pass;              /* what tn_lane_ask must give */
    _Atomic(struct side_lanes *) sides; /* or NULL; never freed */

    /* The lock guards everything below, and changes to key, home and pass. */
    TN_CACHE_ALIGNED struct tenant *current; /* of the registry's resource, if that has one here */
    struct tenant *tenants;
    uint64_t clock;
    struct biased_lock lock;

    struct tenant *current_pinned; /* as `current`, of the pinned resource */
    tarn_stream stream;
    uint64_t id;
    struct marker *markers; /* oldest first; finished ones stay until their events are reused */
    size_t marker_count;
    size_t marker_capacity;
    size_t marks;             /* that this stream has had */
    struct readings followed; /* of other lanes: the stream waits for the work before these */
    size_t refs;
    size_t attaches;       /* by the application */
    size_t capture_scopes; /* while there are any, the application's promise is set aside */
    size_t holds;          /* by tarn itself: contexts, and the default stream's for good */
    bool owns_stream;      /* tn_lane_create_stream made it, and it is not destroyed yet */
    bool may_batch;        /* a raw or legacy stream has freed enough to earn open batches */
    bool is_watched;       /* a block was declared as used on it, so no other stream inherits it */
    bool has_late_hold;    /* one of the holds, which only a reset or a close ends */
    bool is_idle;          /* of no stream, and in no table */
    bool has_ended;        /* tarn destroyed a watched stream: the clock is past all its work */

    /* These need no lock. */
    _Atomic uint64_t finished; /* the work before this stamp is known to be done */
    _Atomic uint64_t passed;   /* and the stream's own work before this one, which is no lower */
    atomic_bool is_late;       /* the two may differ: see late.c */
    atomic_size_t event_users; /* threads that have read a marker, and are asking or waiting */
    /* Held to use a stream that the caller did not pass in, and to end its attachment. */
    pthread_mutex_t handle_mutex;

    /* Guarded by that mutex: see tn_lane_branch. */
    struct capture_position position;
    uint64_t branch;

    /* Guarded by late.c: what its round will finish, once the second stamp has passed. */
    uint64_t round_covers;
    _Atomic uint64_t round_awaits;
};

/* One table for streams that run behind the caller and one for those that are only names. */
extern _Atomic(struct lane *) tn_lane_tables[2][1 << TN_LANE_TABLE_BITS];

/* The legacy stream's key is 0. A per-thread stream's is odd, which no CUDA handle is. */
TN_HOT uintptr_t tn_lane_key(const struct device *device, tarn_stream stream)
{
    if (TN_UNLIKELY((uintptr_t)stream == TN_STREAM_PER_THREAD))
        return tn_thread_self() + 2 * (uintptr_t)device->index + 1;
    return tn_stream_is_legacy(stream) ? 0 : (uintptr_t)stream;
}

TN_HOT _Atomic(struct lane *) *tn_lane_bucket(bool deferred, uintptr_t key)
{
    return &tn_lane_tables[deferred][tn_hash(key) >> (64 - TN_LANE_TABLE_BITS)];
}

TN_HOT bool tn_lane_is(const struct lane *lane, uintptr_t key)
{
    return atomic_load_explicit(&lane->key, memory_order_relaxed) == key;
}

TN_HOT struct device *tn_lane_home(const struct lane *lane)
{
    return atomic_load_explicit(&lane->home, memory_order_acquire);
}

TN_HOT uint64_t tn_lane_pass(const struct lane *lane)
{
    return atomic_load_explicit(&lane->pass, memory_order_relaxed);
}

/*
 * A guess made without a lock: a hit must be confirmed under the lane's lock. A lane stays in its
 * bucket for good, even while spare, so one that is listed throughout the call is never missed.
 */
TN_HOT struct lane *tn_lane_lookup(bool deferred, uintptr_t key)
{
    struct lane *lane = atomic_load_explicit(tn_lane_bucket(deferred, key), memory_order_acquire);

    while (lane && TN_UNLIKELY(!tn_lane_is(lane, key)))
        lane = atomic_load_explicit(&lane->chain, memory_order_acquire);
    return lane;
}

TN_HOT struct lane *tn_lane_guess(const struct device *device, uintptr_t key)
{
    if (key == 0)
        return atomic_load_explicit(&device->default_lane, memory_order_acquire);
    return tn_lane_lookup(device->backend->streams != NULL, key);
}

TN_HOT _Atomic(struct lane *) *tn_side_of_thread(struct side_lanes *sides)
{
    return &sides->lanes[tn_hash(tn_thread_self()) >> (64 - TN_SIDE_LANE_BITS)];
}

/* Where this thread allocates on the lane's stream. It is a guess if `lane` is one. */
TN_HOT struct lane *tn_lane_for_thread(struct lane *lane)
{
    struct side_lanes *sides = atomic_load_explicit(&lane->sides, memory_order_acquire);
    struct lane *side;

    if (TN_LIKELY(!sides))
        return lane;
    side = atomic_load_explicit(tn_side_of_thread(sides), memory_order_acquire);
    return side ? side : lane;
}

/* Whether these are two lanes of one legacy stream. */
static inline bool tn_lanes_are_siblings(const struct lane *lane, const struct lane *other)
{
    return lane != other && tn_lane_is(lane, 0) && tn_lane_is(other, 0) &&
           tn_lane_home(lane) == tn_lane_home(other);
}

static inline bool tn_lane_is_attached(const struct lane *lane)
{
    return lane->attaches + lane->holds > 0;
}

static inline bool tn_lane_is_alive(const struct lane *lane)
{
    return tn_lane_pass(lane) <= TN_LANE_ALIVE;
}

/* Whether a later drain may miss the work that no marker covers. */
static inline bool tn_lane_may_escape_drain(const struct lane *lane)
{
    const struct backend_streams *streams = tn_lane_home(lane)->backend->streams;

    return streams && streams->drain_misses_dying_streams && !tn_lane_is_alive(lane);
}

/*
 * Whether a freed block may always be reused before a marker covers it. A raw stream's death
 * strands what has none. The legacy stream orders all blocking streams only where something is
 * queued on it, so there a marker between the free and the reuse is the barrier that cudaFreeAsync
 * is.
 */
TN_HOT bool tn_pass_reuses_unmarked(uint64_t pass, uintptr_t key)
{
    return pass == TN_LANE_PROMISED || (pass == TN_LANE_ALIVE && key != 0);
}

static inline bool tn_lane_reuses_unmarked(const struct lane *lane)
{
    return tn_pass_reuses_unmarked(tn_lane_pass(lane),
                                   atomic_load_explicit(&lane->key, memory_order_relaxed));
}

/*
 * Asks the driver what the lane needs to know of the caller's stream. The lane is that stream's,
 * and it is not being captured, if the answer is the lane's `pass` once the lock is held.
 */
TN_HOT uint64_t tn_lane_ask(const struct lane *lane, tarn_stream stream)
{
    uint64_t pass = tn_lane_pass(lane);
    struct device *home = tn_lane_home(lane);

    if (pass == TN_LANE_PROMISED)
        return pass;
    /* An old context still has its lane, and a handle that must not reach the driver. */
    if (TN_UNLIKELY(tn_lane_is(lane, TN_LANE_NAMELESS)))
        return TN_NO_PASS;
    return home->backend->streams->identify(home, stream, pass != TN_LANE_ALIVE);
}

/* Stands for the registry's current pinned resource, as NULL does for its current one. */
#define TN_PINNED_STACK ((const void *)1)

/* With the lane's lock. */
TN_HOT struct tenant *tn_lane_quick_tenant(const struct lane *lane, const void *resource)
{
    struct tenant *tenant = resource ? lane->tenants : lane->current;

    while (resource && TN_LIKELY(tenant) && TN_UNLIKELY(tenant->quick_owner != resource))
        tenant = tenant->next;
    return TN_UNLIKELY(resource == TN_PINNED_STACK) ? lane->current_pinned : tenant;
}

/* Both with the lane's lock. Outside this folder nothing else reads or advances the clock. */
TN_HOT uint64_t tn_lane_last_stamp(const struct lane *lane)
{
    return lane->clock;
}

TN_HOT uint64_t tn_lane_next_stamp(struct lane *lane)
{
    return ++lane->clock;
}

/* Where work is done at once, every stamp has finished. */
static inline uint64_t tn_lane_finished(const struct lane *lane)
{
    return atomic_load_explicit(&lane->finished, memory_order_acquire);
}

/* The stream's own work, whatever late waits may be due. */
static inline uint64_t tn_lane_passed(const struct lane *lane)
{
    return atomic_load_explicit(&lane->passed, memory_order_acquire);
}

static inline bool tn_lane_is_late(const struct lane *lane)
{
    return atomic_load_explicit(&lane->is_late, memory_order_relaxed);
}

/* lane.c */

/*
 * The lane of a stream that the caller passed in, with a reference; `device` says whose default
 * streams are meant. Refuses a stream that is being captured.
 */
tarn_status tn_lane_open(struct device *device, tarn_stream stream, struct lane **out);
/* The same for a stream that is being captured, which will not say who it is. */
tarn_status tn_lane_open_captured(struct device *device, tarn_stream stream, struct lane **out);
void tn_lane_ref(struct lane *lane);
/* Trades a reference to the lane for one to tn_lane_for_thread's. */
struct lane *tn_lane_open_for_thread(struct lane *lane);
/* Gives this thread a side lane if `lane` is a legacy stream's main one, and memory allows. */
void tn_lane_add_side(struct lane *lane);
/* With the lane's lock, for its side lanes too. */
void tn_lane_set_pass(struct lane *lane, uint64_t pass);
/* On HIP the next stream with its handle has its id too, and must not be taken for it. */
void tn_lane_forget_id_if_ended(struct lane *lane);
/* Its side lanes too. False if it was late already; otherwise that keeps the caller's hold. */
bool tn_lane_make_late(struct lane *lane);
/* Every lane that a GPU has or has had, with no lock held. */
void tn_lanes_each(void (*act)(struct lane *, void *data), void *data);
/* The lane if there is one, with a reference and no driver call. */
struct lane *tn_lane_find(bool deferred, uintptr_t key);
/*
 * A lane of no stream, for memory that no work uses; NULL if the host is out of memory. Nobody else
 * can find it, so it is freed when it is closed. Its owner keeps it locked only under a fork guard.
 */
struct lane *tn_lane_open_idle(struct device *host);
void tn_lane_close(struct lane *lane);
/* With the lane's lock. From here on no fast path finds the tenant. */
void tn_lane_remove_tenant(struct lane *lane, const struct tenant *tenant);
/* For a device that is closing or was reset, and has no work: nobody finds its lanes again, or
 * waits for them. */
void tn_lane_retire_all(struct device *device);
/* Waits for all work on a GPU, and notes that on its lanes. */
tarn_status tn_device_drain(struct device *device);
/* Gives the stock the events of all the device's finished markers. */
void tn_lanes_give_up_events(struct device *device);
/* Gives back the device's spare events, and the lanes that no stream is known to need. */
void tn_lanes_trim(struct device *device);
/* Taken before the lane's lock. Where streams are only names, these do nothing. */
void tn_lane_lock_handle(struct lane *lane);
void tn_lane_unlock_handle(struct lane *lane);

/* attach.c */

/* Attaches a stream of tarn's own. The release cannot fail, and drops the reference. */
tarn_status tn_lane_hold(struct device *device, tarn_stream stream, struct lane **out);
void tn_lane_release(struct lane *lane);
/* The same with a new stream, on a device that has real ones. */
tarn_status tn_lane_create_stream(struct device *device, struct lane **out);
tarn_status tn_lane_create_urgent_stream(struct device *device, int priority, struct lane **out);
void tn_lane_destroy_stream(struct lane *lane);
/*
 * For a stream of tarn's own: ends the capture scopes that its last user left open. False if that
 * user still has it attached, or in a capture.
 */
bool tn_lane_recycle(struct lane *lane);
/* TARN_ERR_INVALID, naming both devices. */
tarn_status tn_fail_stream_device(tarn_stream stream, const struct device *home,
                                  const struct device *device);
/* The device of a stream that is attached or a context's, or NULL. */
struct device *tn_stream_attached_device(tarn_stream stream);
/* Whether the stream must never be captured: it is the legacy one, or that was promised. */
bool tn_stream_forbids_capture(struct device *device, tarn_stream stream);

/* markers.c: with the lane's lock held */

/*
 * Takes a stamp and records a marker for it, for a caller who passed the stream in and knows that
 * it is not being captured. Lets go of the lock meanwhile, and may change `slot`.
 */
tarn_status tn_lane_mark(struct lane *lane, struct thread_slot **slot, uint64_t *stamp);
/* The same after tn_lane_ask, with no marker if a capture forbids one. Says whether a free may go
 * on. */
bool tn_lane_end_batch(struct lane *lane, struct thread_slot **slot, uint64_t *stamp);
/* When another stream takes the lane, or none. */
void tn_lane_forget_marks(struct lane *lane);
/* The last stamp that has finished or has a marker. */
uint64_t tn_lane_covered(const struct lane *lane);
/* The last stamp that a marker with no higher serial covers. */
uint64_t tn_lane_covered_by(const struct lane *lane, uint64_t serial);
/* Of the oldest marker that covers the stamp. */
uint64_t tn_lane_serial_of(const struct lane *lane, uint64_t stamp);

/* markers.c: with no lock held */

uint64_t tn_marker_serial_now(void);
/* The stream's own work before the stamp is done; or, in the second, that of all streams. */
void tn_lane_note_finished(struct lane *lane, uint64_t stamp);
void tn_lane_settle(struct lane *lane, uint64_t stamp);
/* Brings `finished` up to date, as far as the markers tell. Never blocks. */
tarn_status tn_lane_poll(struct lane *lane);
/* Gives the stock the events of all finished markers. */
void tn_lane_trim(struct lane *lane);
/* From the stock, which idle lanes fill up before any event is created. */
tarn_status tn_lanes_take_event(struct device *device, tn_event *out);
void tn_markers_discard(struct device *home, struct marker *markers, size_t count);

/* As tn_lane_mark. The second records a marker only if some stamp has none. */
tarn_status tn_lane_stamp(struct lane *lane, uint64_t *stamp);
tarn_status tn_lane_cover_own(struct lane *lane);
/* With the handle's mutex, for a stream that no thread is about to capture: checks its id, and
 * stamps. */
tarn_status tn_lane_stamp_if_unchanged(struct lane *lane);

/*
 * Makes sure that a marker covers `stamp`, for any caller. One that is recorded now stands behind
 * all the stream's work. TARN_ERR_UNSUPPORTED if none can be recorded.
 */
tarn_status tn_lane_cover(struct lane *lane, uint64_t stamp);
/* Makes the caller's stream, whose lane is `follower`, wait on the device for the stamp's work. */
tarn_status tn_lane_order(struct lane *leader, uint64_t stamp, struct lane *follower,
                          tarn_stream stream);
/* Waits on the host; for the whole device if the stamp is stranded, or the lane is late. */
tarn_status tn_lane_wait(struct lane *lane, uint64_t stamp);
/* Whether no marker covers `stamp`, and the stream may be dead or captured. */
bool tn_lane_is_stranded(struct lane *lane, uint64_t stamp);
/* For a free that leaves a stamp stranded: drains the device now, if a later drain would not do. */
tarn_status tn_lane_secure(struct lane *lane, uint64_t stamp);

/* follow.c: with no lock held */

/* Unless it has finished, or the host is out of memory. */
void tn_readings_add(struct readings *readings, struct reading reading);
/* What an event stands behind, if it is recorded on the lane's stream after this call. */
void tn_lane_read(struct lane *lane, struct readings *out);
/* The same for a caller who passed the stream in, which is not being captured. */
void tn_lane_read_for_event(struct lane *lane, struct readings *out);
/* The lane's stream has been made to wait for such an event. */
void tn_lane_follow(struct lane *lane, const struct readings *readings);
/* The same two for any stream that the caller passed in. One that is being captured is left out. */
void tn_stream_read(struct device *device, tarn_stream stream, struct readings *out);
void tn_stream_follow(struct device *device, tarn_stream stream, const struct readings *readings);
/* Drops the lanes that only tn_stream_follow holds. */
void tn_streams_forget(const struct device *device);
/* The host has seen such an event finish. */
void tn_readings_note_finished(const struct readings *readings);
/* The last of the leader's stamps that has finished, or that the lane's stream waits for. */
uint64_t tn_lane_followed(struct lane *lane, struct lane *leader);

/* late.c: with no lock held */

/* Lets the late lanes' stamps finish, as far as that needs no wait and little time. */
void tn_late_lanes_advance(struct device *device);
/* If the lane's own work has passed the stamp, keeps that up until the stamp finishes, or time is
 * up. */
void tn_late_lane_hurry(struct lane *lane, uint64_t stamp, uint64_t deadline);

/* order.c: with no lock held */

uint64_t tn_lane_clock(struct lane *lane);
/*
 * Takes a stamp behind all that the stream has now, or had when tarn destroyed it, and records no
 * marker. That needs no use of the stream, which may be captured or dead. A raw stream's stamp is
 * stranded until its next marker.
 */
uint64_t tn_lane_tick(struct lane *lane);
/* Takes a reference for a block that the stream uses. No other stream inherits the lane then. */
void tn_lane_watch(struct lane *lane);
/* The lane that stands for all of a GPU's streams. Only tn_device_drain finishes its stamps. */
tarn_status tn_lane_open_unknown(struct device *device, struct lane **out);
/* Whether the stream has died unseen. */
bool tn_lane_is_lost(struct lane *lane);

/*
 * For the caller's stream, which is being captured. The graph orders calls that get the same
 * number. The lane alone does not show that: a raw stream may be destroyed during the capture, and
 * its handle given to one that joins the capture elsewhere.
 */
uint64_t tn_lane_branch(struct lane *lane, tarn_stream stream);

/* Waits for everything on the lane of a stream that the caller keeps alive. */
tarn_status tn_lane_synchronize(struct lane *lane);
/* Both refuse a stream that is being captured, and leave the capture valid. */
tarn_status tn_stream_synchronize(struct device *device, tarn_stream stream);
tarn_status tn_stream_check(struct device *device, tarn_stream stream);
/* The same for the caller's stream and all that are known to be alive: no other may be asked. */
tarn_status tn_device_check_captures(struct device *device, tarn_stream stream);

/*
 * A stream for work that no caller gave one for, so that it neither waits for the application's
 * streams nor disturbs a capture; the default stream if none can be made. The end waits for it,
 * and returns the first failure.
 */
tarn_stream tn_internal_stream_begin(struct device *device);
tarn_status tn_internal_stream_end(struct device *device, tarn_stream stream, tarn_status status);

#endif
