/* Promises about a stream: that it stays alive, and that it is not captured. */
#include "lib/stream/lane.h"

#include "lib/base/error.h"
#include "lib/device/device.h"

tarn_status tn_fail_stream_device(tarn_stream stream, const struct device *home,
                                  const struct device *device)
{
    return tarn_fail(TARN_ERR_INVALID, "stream %p belongs to %s, not to %s", (void *)stream,
                     home->label, device->label);
}

/* With the lane's lock. */
static void update_pass(struct lane *lane)
{
    uint64_t pass = lane->id;

    if (!tn_lane_home(lane)->backend->streams || (lane->attaches > 0 && lane->capture_scopes == 0))
        pass = TN_LANE_PROMISED;
    else if (tn_lane_is_attached(lane))
        pass = TN_LANE_ALIVE;
    tn_lane_set_pass(lane, pass);
}

/* On success the attachment owns the reference to the lane. */
static tarn_status attach(struct device *device, tarn_stream stream, bool by_tarn,
                          struct lane **out)
{
    struct lane *lane;
    struct device *home;

    TN_TRY(tn_lane_open(device, stream, &lane));
    tn_lock(&lane->lock);
    /* A stream that is only a name belongs to whichever device claims it. */
    if (!device->backend->streams && !tn_lane_is_attached(lane) && tn_lane_home(lane) != device) {
        atomic_store(&lane->home, device);
        lane->current = lane->current_pinned = NULL;
    }
    home = tn_lane_home(lane);
    if (home == device) {
        ++*(by_tarn ? &lane->holds : &lane->attaches);
        update_pass(lane);
    }
    tn_unlock(&lane->lock);
    *out = lane;
    if (home == device)
        return TARN_OK;
    tn_lane_close(lane);
    return tn_fail_stream_device(stream, home, device);
}

/*
 * With the handle's mutex and the lane's lock, which it lets go meanwhile, after a change to the
 * lane's attachments or scopes. The open batch gets its marker while that can still be recorded,
 * and so does what was freed during a capture.
 */
static tarn_status apply_change(struct lane *lane)
{
    uint64_t before = tn_lane_pass(lane);
    tarn_status status;

    update_pass(lane);
    if (!tn_lane_is_attached(lane))
        lane->current = lane->current_pinned = NULL;
    if (tn_lane_pass(lane) == before || tn_lane_covered(lane) >= lane->clock)
        return TARN_OK;
    tn_unlock(&lane->lock);
    status = tn_lane_stamp_if_unchanged(lane);
    tn_lock(&lane->lock);
    return status;
}

static void lock_for_change(struct lane *lane)
{
    tn_lane_lock_handle(lane);
    tn_lock(&lane->lock);
}

static void unlock_after_change(struct lane *lane)
{
    tn_unlock(&lane->lock);
    tn_lane_unlock_handle(lane);
}

tarn_status tn_lane_hold(struct device *device, tarn_stream stream, struct lane **out)
{
    return attach(device, stream, true, out);
}

void tn_lane_release(struct lane *lane)
{
    tarn_status status;

    lock_for_change(lane);
    lane->holds--;
    if (!tn_lane_is_attached(lane))
        lane->capture_scopes = 0;
    status = apply_change(lane);
    unlock_after_change(lane);
    /* If this fails too, the lane is stranded. */
    if (status != TARN_OK && tn_lane_synchronize(lane) != TARN_OK)
        (void)tn_lane_secure(lane, tn_lane_clock(lane));
    tn_lane_close(lane);
}

tarn_status tn_lane_create_stream(struct device *device, struct lane **out)
{
    return tn_lane_create_urgent_stream(device, 0, out);
}

tarn_status tn_lane_create_urgent_stream(struct device *device, int priority, struct lane **out)
{
    const struct backend_streams *streams = device->backend->streams;
    tarn_stream stream;
    tarn_status status;

    TN_TRY(priority == 0 ? streams->create(device, &stream)
                         : streams->create_with_priority(device, priority, &stream));
    status = tn_lane_hold(device, stream, out);
    if (status != TARN_OK) {
        streams->destroy(device, stream);
        return status;
    }
    tn_lock(&(*out)->lock);
    (*out)->owns_stream = true;
    tn_unlock(&(*out)->lock);
    return TARN_OK;
}

void tn_lane_destroy_stream(struct lane *lane)
{
    struct device *device = tn_lane_home(lane);
    tarn_stream stream = lane->stream;

    tn_lock(&lane->lock);
    lane->refs++;
    lane->owns_stream = false;
    if (lane->is_watched && lane->attaches + lane->holds == 1 && !tn_device_is_closed(device)) {
        lane->clock++; /* so that the release records an event behind all its work */
        lane->has_ended = true;
    }
    tn_unlock(&lane->lock);
    tn_lane_release(lane);
    tn_lane_forget_id_if_ended(lane);
    tn_lane_close(lane);
    device->backend->streams->destroy(device, stream);
}

bool tn_lane_recycle(struct lane *lane)
{
    bool is_free;

    if (tn_stream_check(tn_lane_home(lane), lane->stream) == TARN_ERR_UNSUPPORTED)
        return false;
    tn_lock(&lane->lock);
    is_free = lane->attaches == 0;
    if (is_free)
        lane->capture_scopes = 0;
    tn_unlock(&lane->lock);
    return is_free;
}

struct device *tn_stream_attached_device(tarn_stream stream)
{
    uintptr_t key = (uintptr_t)stream;
    struct device *device = NULL;

    for (int deferred = 1; key > TN_STREAM_PER_THREAD && deferred >= 0 && !device; deferred--) {
        struct lane *lane = tn_lane_lookup(deferred, key);
        struct thread_slot *slot;

        if (!lane || !tn_lane_is_alive(lane))
            continue;
        slot = tn_lock_enter(&lane->lock);
        if (tn_lane_is(lane, key) && tn_lane_is_attached(lane))
            device = tn_lane_home(lane);
        tn_lock_leave(&lane->lock, slot);
    }
    return device;
}

bool tn_stream_forbids_capture(struct device *device, tarn_stream stream)
{
    const struct lane *lane = tn_lane_guess(device, tn_lane_key(device, stream));

    return tn_stream_is_legacy(stream) || (lane && tn_lane_pass(lane) == TN_LANE_PROMISED);
}

tarn_status tarn_stream_attach(int device, tarn_stream stream)
{
    struct device *found;
    struct lane *lane;

    TN_TRY(tn_device_get(device, &found));
    if ((uintptr_t)stream == TN_STREAM_PER_THREAD)
        return tarn_fail(TARN_ERR_INVALID,
                         "the per-thread default stream cannot be attached: it dies with its "
                         "thread, and no other thread can name it");
    return attach(found, stream, false, &lane);
}

static tarn_status fail_not_attached(tarn_stream stream)
{
    return tarn_fail(TARN_ERR_INVALID, "stream %p was not attached with tarn_stream_attach",
                     (void *)stream);
}

/* With both of the lane's locks. */
static tarn_status drop_attachment(struct lane *lane, const struct device *device)
{
    tarn_status status;

    if (lane->attaches == 0)
        return tn_stream_is_legacy(lane->stream) ? TARN_OK : fail_not_attached(lane->stream);
    if (tn_lane_home(lane) != device)
        return tn_fail_stream_device(lane->stream, tn_lane_home(lane), device);
    if (lane->attaches + lane->holds == 1 && lane->capture_scopes > 0)
        return tarn_fail(TARN_ERR_INVALID, "stream %p is in a capture scope: end that first",
                         (void *)lane->stream);
    lane->attaches--;
    status = apply_change(lane);
    if (status == TARN_OK) {
        lane->refs--;
    } else {
        lane->attaches++;
        update_pass(lane);
    }
    return status;
}

static tarn_status detach(int device, tarn_stream stream)
{
    struct device *found;
    struct lane *lane;
    tarn_status status;

    TN_TRY(tn_device_get(device, &found));
    if (!tn_stream_is_legacy(stream))
        lane = tn_lane_find(found->backend->streams != NULL, (uintptr_t)stream);
    else if ((lane = tn_lane_guess(found, 0)) != NULL)
        tn_lane_ref(lane);
    if (!lane)
        return tn_stream_is_legacy(stream) ? TARN_OK : fail_not_attached(stream);
    lock_for_change(lane);
    status = drop_attachment(lane, found);
    unlock_after_change(lane);
    tn_lane_close(lane);
    return status;
}

tarn_status tarn_stream_detach(int device, tarn_stream stream)
{
    tarn_status status = detach(device, stream);

    /* Asked last, since another thread may close the device during the call. */
    return status == TARN_OK || tn_private_was_closed(device) ? TARN_OK : status;
}

/* With both locks of an attached stream's lane. */
static tarn_status move_scope(struct lane *lane, const struct device *device, bool begin)
{
    tarn_status status;

    if (tn_lane_home(lane) != device)
        return tn_fail_stream_device(lane->stream, tn_lane_home(lane), device);
    if (!begin && lane->capture_scopes == 0)
        return tarn_fail(TARN_ERR_INVALID, "stream %p is in no capture scope",
                         (void *)lane->stream);
    /* The outermost scope must hold the whole capture, or the fast path would be open during it. */
    if (lane->attaches > 0 && lane->capture_scopes == (begin ? 0 : 1) &&
        tn_stream_check(tn_lane_home(lane), lane->stream) == TARN_ERR_UNSUPPORTED)
        return tarn_fail(TARN_ERR_UNSUPPORTED, "stream %p is being captured %s",
                         (void *)lane->stream,
                         begin ? "already: begin the scope first" : "still: end the capture first");
    lane->capture_scopes = begin ? lane->capture_scopes + 1 : lane->capture_scopes - 1;
    status = apply_change(lane);
    if (status == TARN_OK || !begin)
        return TARN_OK;
    lane->capture_scopes--;
    update_pass(lane);
    return status;
}

static tarn_status capture_scope(int device, tarn_stream stream, bool begin)
{
    struct device *found;
    struct lane *lane;
    tarn_status status = TARN_OK;

    TN_TRY(tn_device_get(device, &found));
    lane = tn_lane_find(found->backend->streams != NULL, (uintptr_t)stream);
    if (!lane)
        return TARN_OK;
    lock_for_change(lane);
    if (tn_lane_is_attached(lane))
        status = move_scope(lane, found, begin);
    unlock_after_change(lane);
    tn_lane_close(lane);
    return status;
}

tarn_status tarn_stream_begin_capture_scope(int device, tarn_stream stream)
{
    return capture_scope(device, stream, true);
}

tarn_status tarn_stream_end_capture_scope(int device, tarn_stream stream)
{
    return capture_scope(device, stream, false);
}
