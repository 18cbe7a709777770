/*
 * Pinning the application's own memory.
 *
 * The driver refuses registrations that overlap, and copies that run from one into another. So
 * each set of overlapping pins is locked as one region, and locked anew whenever its extent
 * changes. tarn's own copies and fills hold their memory while they are being queued, and such a
 * change waits for them.
 */
#include "lib/context/context.h"
#include "lib/device/device.h"

#include <stdlib.h>
#include <tarn/memory.h>

struct range {
    uintptr_t start;
    uintptr_t end;
    struct device *device; /* in whose CUDA context it is locked, or was asked for */
    size_t count;          /* of a pin */
    struct range *next;    /* in order of `start` */
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct range *pins;
static struct range *regions; /* changes under both mutexes */

/* Apart from the mutex, so that a change holds up no copy of other memory. */
static pthread_mutex_t holds_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t something_ended = PTHREAD_COND_INITIALIZER; /* a hold, or a change */
static struct pins_hold *holds;
static struct range changing; /* gets no new hold until the change has ended */

/* A fork does not wait for the mutex, so the list of pins is whole at every moment. */
static void forget_gpus(void *unused)
{
    (void)unused;
    pthread_mutex_init(&mutex, NULL);
    pthread_mutex_init(&holds_mutex, NULL);
    pthread_cond_init(&something_ended, NULL);
    regions = NULL;
    for (struct range *pin = pins; pin; pin = pin->next)
        if (pin->device->backend->gpu)
            pin->count = 0;
}

TN_FORK_GUARD(pins, TN_RANK_HANDLES, .in_child = forget_gpus)

/* The extent of the overlapping pins from `*cursor` on, which moves past them. False at the end. */
static bool next_wanted(const struct range **cursor, struct range *wanted)
{
    bool found = false;

    for (; *cursor && (!found || (*cursor)->start < wanted->end); *cursor = (*cursor)->next) {
        const struct range *pin = *cursor;

        if (pin->count == 0 || !pin->device->backend->gpu)
            continue;
        if (!found)
            *wanted = *pin;
        wanted->end = tn_max(wanted->end, pin->end);
        found = true;
    }
    return found;
}

/* Whether the device has taken its locks on pages with it. */
static bool is_gone(const struct device *device)
{
    return tn_device_is_closed(device) || atomic_load(&device->loss) != TN_NOTHING_LOST;
}

static bool is_locked_as(const struct range *region, const struct range *wanted)
{
    return region && region->start == wanted->start && region->end == wanted->end &&
           !is_gone(region->device);
}

static tarn_status drain(struct device *device)
{
    tarn_status status = TARN_OK;

    if (atomic_load(&device->native) && !tn_device_is_closed(device))
        status = device->backend->streams->drain(device);
    return tn_device_is_closed(device) ? TARN_OK : status;
}

/* A copy that is in flight must not lose its pages, and they serve every device. */
static tarn_status drain_all(void)
{
    struct device *device;

    for (int number = 0; (device = tn_device_gpu(number)) != NULL; number++)
        TN_TRY(drain(device));
    for (int number = TN_FIRST_PRIVATE; (device = tn_private_find(number)) != NULL; number++)
        TN_TRY(drain(device));
    return TARN_OK;
}

static bool touches(const struct pins_hold *hold, const struct range *range)
{
    for (size_t i = 0; i < TN_COUNT(hold->starts); i++)
        if (hold->starts[i] < range->end && range->start < hold->starts[i] + hold->bytes)
            return true;
    return false;
}

static bool is_held(const struct range *range)
{
    const struct pins_hold *hold = holds;

    while (hold && !touches(hold, range))
        hold = hold->next;
    return hold != NULL;
}

static void await_holds(const struct range *range)
{
    pthread_mutex_lock(&holds_mutex);
    changing.start = changing.end ? tn_min(changing.start, range->start) : range->start;
    changing.end = tn_max(changing.end, range->end);
    while (is_held(range))
        pthread_cond_wait(&something_ended, &holds_mutex);
    pthread_mutex_unlock(&holds_mutex);
}

/* Lets go of the mutex. */
static void end_change(void)
{
    pthread_mutex_lock(&holds_mutex);
    changing.end = 0;
    pthread_cond_broadcast(&something_ended);
    pthread_mutex_unlock(&holds_mutex);
    pthread_mutex_unlock(&mutex);
}

static void relink(struct range **link, struct range *region)
{
    pthread_mutex_lock(&holds_mutex);
    *link = region;
    pthread_mutex_unlock(&holds_mutex);
}

static tarn_status unlock(struct range **link)
{
    struct range *region = *link;
    struct device *device = region->device;
    tarn_status status;

    await_holds(region);
    status = drain_all();
    if (status == TARN_OK)
        status = device->backend->gpu->unpin(device, (void *)region->start);
    if (status != TARN_OK && !is_gone(device))
        return status;
    relink(link, region->next);
    free(region);
    return TARN_OK;
}

static tarn_status lock(struct range **link, const struct range *wanted)
{
    struct device *device = wanted->device;
    struct range *region = malloc(sizeof *region);
    tarn_status status;

    if (!region)
        return tn_fail_metadata();
    await_holds(wanted);
    status = device->backend->gpu->pin(device, (void *)wanted->start, wanted->end - wanted->start);
    if (status != TARN_OK) {
        free(region);
        return status;
    }
    *region = *wanted;
    region->next = *link;
    relink(link, region);
    return TARN_OK;
}

/* Makes the regions match the pins. */
static tarn_status settle(void)
{
    const struct range *cursor = pins;
    struct range **link = &regions;
    struct range wanted;

    for (; next_wanted(&cursor, &wanted); link = &(*link)->next) {
        while (*link && (*link)->start < wanted.end && !is_locked_as(*link, &wanted))
            TN_TRY(unlock(link));
        if (!is_locked_as(*link, &wanted))
            TN_TRY(lock(link, &wanted));
    }
    while (*link)
        TN_TRY(unlock(link));
    return TARN_OK;
}

static void drop_unused_pins(void)
{
    for (struct range **link = &pins, *pin; (pin = *link) != NULL;) {
        if (pin->count > 0) {
            link = &pin->next;
            continue;
        }
        *link = pin->next;
        free(pin);
    }
}

static tarn_status recount(struct range *pin, size_t count)
{
    size_t before = pin->count;
    tarn_status status;

    pin->count = count;
    if (before > 0 && count > 0)
        return TARN_OK;
    status = settle();
    if (status != TARN_OK) {
        pin->count = before;
        TN_QUIETLY(settle());
    }
    drop_unused_pins();
    return status;
}

/* Where the pin is, or where it belongs. */
static struct range **place_of(const struct range *asked, bool *found)
{
    struct range **link = &pins;

    for (*found = false; *link && (*link)->start <= asked->start; link = &(*link)->next) {
        *found = (*link)->start == asked->start && (*link)->end == asked->end &&
                 (*link)->device == asked->device;
        if (*found)
            break;
    }
    return link;
}

static tarn_status add_pin(const struct range *asked)
{
    bool found;
    struct range **link = place_of(asked, &found);

    if (!found) {
        struct range *pin = malloc(sizeof *pin);

        if (!pin)
            return tn_fail_metadata();
        *pin = *asked;
        pin->next = *link;
        atomic_signal_fence(memory_order_release);
        *link = pin;
    }
    return recount(*link, (*link)->count + 1);
}

static tarn_status remove_pin(const struct range *asked)
{
    bool found;
    struct range **link = place_of(asked, &found);

    if (found)
        return recount(*link, (*link)->count - 1);
    return tarn_fail(TARN_ERR_INVALID, "that range was not pinned on %s", asked->device->label);
}

static tarn_status change(int device, void *ptr, size_t bytes,
                          tarn_status (*act)(const struct range *))
{
    struct range asked = {.start = (uintptr_t)ptr, .end = (uintptr_t)ptr + bytes};
    tarn_status status;

    TN_TRY(tn_device_get(device, &asked.device));
    if (bytes == 0)
        return TARN_OK;
    if (!ptr || bytes > tn_device_host()->total_bytes || asked.end < asked.start)
        return tarn_fail(TARN_ERR_INVALID, "the host has no such memory");
    pthread_mutex_lock(&mutex);
    status = act(&asked);
    end_change();
    return status;
}

tarn_status tarn_host_pin(int device, void *ptr, size_t bytes)
{
    tarn_status status = change(device, ptr, bytes, add_pin);

    return status == TARN_OK ? TARN_OK
                             : tn_error_prefix(status, "cannot pin %zu bytes at %p", bytes, ptr);
}

tarn_status tarn_host_unpin(int device, void *ptr, size_t bytes)
{
    tarn_status status = change(device, ptr, bytes, remove_pin);

    if (status == TARN_OK || tn_private_was_closed(device))
        return TARN_OK;
    return tn_error_prefix(status, "cannot unpin %zu bytes at %p", bytes, ptr);
}

void tn_pins_forget(struct device *device)
{
    pthread_mutex_lock(&mutex);
    for (struct range *pin = pins; pin; pin = pin->next)
        if (pin->device == device)
            pin->count = 0;
    (void)settle();
    drop_unused_pins();
    end_change();
}

TN_ON_RESET(TN_RESET_PINS, tn_pins_forget)

/* How many of the bytes, from the first on, are all in one region or all in none. */
static size_t run_at(uintptr_t at, size_t bytes)
{
    const struct range *region = regions;

    while (region && region->end <= at)
        region = region->next;
    return region ? tn_min(bytes, (region->start > at ? region->start : region->end) - at) : bytes;
}

size_t tn_pins_hold(struct pins_hold *hold, const void *to, const void *from, size_t bytes)
{
    *hold = (struct pins_hold){.starts = {(uintptr_t)to, (uintptr_t)from}, .bytes = bytes};
    pthread_mutex_lock(&holds_mutex);
    while (touches(hold, &changing))
        pthread_cond_wait(&something_ended, &holds_mutex);
    hold->bytes = run_at(hold->starts[0], run_at(hold->starts[1], bytes));
    hold->next = holds;
    holds = hold;
    pthread_mutex_unlock(&holds_mutex);
    return hold->bytes;
}

void tn_pins_release(const struct pins_hold *hold)
{
    struct pins_hold **link = &holds;

    pthread_mutex_lock(&holds_mutex);
    while (*link != hold)
        link = &(*link)->next;
    *link = hold->next;
    pthread_cond_broadcast(&something_ended);
    pthread_mutex_unlock(&holds_mutex);
}
