#include "lib/backend/hip/counters.h"

#include "lib/backend/driver/driver.h"
#include "lib/base/thread.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define SLAB_COUNTERS 2048
#define SLAB_BYTES (SLAB_COUNTERS * sizeof(uint64_t))

/* A wait on the host sleeps for this part of the time that it has lasted, within these limits. */
#define PAUSE_DIVISOR 64
#define SHORTEST_PAUSE (TN_MILLISECOND / 50)
#define LONGEST_PAUSE TN_MILLISECOND

struct counter {
    _Atomic uint64_t *word;
    _Atomic uint64_t goal; /* the last value that a stream was told to write */
    bool is_spoilt;        /* a graph may write to it, for as long as the process lives */
    struct counter *next;
};

struct slab {
    struct slab *older;
    struct counter counters[SLAB_COUNTERS];
};

struct store {
    struct slab *slabs;
    struct counter *idle;
    struct counter *busy; /* given back with a write under way */
    size_t users;         /* counters that are taken, and threads that go through the slabs */
};

/* Never held during a call of HIP's. The child of a fork has no GPU, and does not take it. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct store stores[TN_MAX_GPUS];

static bool has_reached(const struct counter *counter, uint64_t value)
{
    return atomic_load_explicit(counter->word, memory_order_acquire) >= value;
}

static bool is_idle(const struct counter *counter)
{
    return has_reached(counter, counter->goal);
}

/* With the mutex. */
static void sort_in(struct store *store, struct counter *counter)
{
    struct counter **list = is_idle(counter) ? &store->idle : &store->busy;

    counter->next = *list;
    *list = counter;
}

/* With the mutex. Whether most were idle: if not, the next look would come too soon to pay. */
static bool sweep(struct store *store)
{
    struct counter *list = store->busy;
    ptrdiff_t lead = 0;

    store->busy = NULL;
    for (struct counter *next; list; list = next) {
        next = list->next;
        sort_in(store, list);
        lead += store->idle == list ? 1 : -1;
    }
    return lead > 0;
}

/* With the mutex, and an idle counter. */
static struct counter *pop(struct store *store)
{
    struct counter *counter = store->idle;

    store->idle = counter->next;
    store->users++;
    return counter;
}

static tarn_status take_from_new_slab(struct device *device, struct counter **out)
{
    struct store *store = &stores[device->ordinal];
    struct slab *slab = malloc(sizeof *slab);
    _Atomic uint64_t *words;
    void *memory = NULL;
    tarn_status status;

    if (!slab)
        return tn_fail_metadata();
    status = tn_hip_backend.alloc(device, TARN_MEMORY_PINNED, SLAB_BYTES, &memory);
    if (status != TARN_OK) {
        free(slab);
        return status;
    }
    words = memory;
    pthread_mutex_lock(&mutex);
    for (size_t i = 0; i < SLAB_COUNTERS; i++) {
        atomic_init(&words[i], 0);
        slab->counters[i] = (struct counter){.word = &words[i]};
        sort_in(store, &slab->counters[i]);
    }
    slab->older = store->slabs;
    store->slabs = slab;
    *out = pop(store);
    pthread_mutex_unlock(&mutex);
    return TARN_OK;
}

tarn_status tn_counter_take(struct device *device, struct counter **out)
{
    struct store *store = &stores[device->ordinal];

    TN_TRY(tn_device_check_open(device));
    pthread_mutex_lock(&mutex);
    *out = store->idle || sweep(store) ? pop(store) : NULL;
    pthread_mutex_unlock(&mutex);
    return *out ? TARN_OK : take_from_new_slab(device, out);
}

void tn_counter_give(struct device *device, struct counter *counter)
{
    struct store *store = &stores[device->ordinal];

    if (device->is_inherited)
        return;
    pthread_mutex_lock(&mutex);
    if (!counter->is_spoilt)
        sort_in(store, counter);
    store->users--;
    pthread_mutex_unlock(&mutex);
}

/* Another thread may just have begun a capture, and the newest versions put the write in it. */
static tarn_status queue_write(struct counter *counter, tarn_stream stream)
{
    tarn_status status;

    TN_TRY(
        TN_CALL(StreamWriteValue, tn_native(stream), (void *)counter->word, counter->goal + 1, 0));
    status = tn_stream_is_legacy(stream) ? TARN_OK : TN_TWICE(tn_hip_refuse_capture(stream));
    if (status == TARN_OK)
        counter->goal++;
    else
        counter->is_spoilt = true;
    return status;
}

tarn_status tn_counter_write(struct device *device, struct counter **counter, tarn_stream stream)
{
    struct counter *other;
    struct frame frame;

    TN_TRY(tn_device_check_open(device));
    if ((*counter)->is_spoilt || !is_idle(*counter)) {
        TN_TRY(tn_counter_take(device, &other));
        tn_counter_give(device, *counter);
        *counter = other;
    }
    TN_TRY(tn_enter(device, TN_RELAXED, &frame));
    return tn_leave(&frame, queue_write(*counter, stream));
}

/* After a kernel's fault the write never comes, and every call of HIP's fails. So one is made. */
static tarn_status ask(struct device *device, const struct counter *counter, uint64_t value,
                       bool *reached)
{
    hipPointerAttribute_t unused;

    *reached = false;
    TN_TRY(tn_device_check_open(device));
    if (!has_reached(counter, value))
        TN_TRY(TN_CALL(PointerGetAttributes, &unused, (void *)counter->word));
    *reached = has_reached(counter, value);
    return TARN_OK;
}

tarn_status tn_counter_query(struct device *device, const struct counter *counter, bool *reached)
{
    return ask(device, counter, counter->goal, reached);
}

tarn_status tn_counter_await(struct device *device, const struct counter *counter)
{
    uint64_t value = counter->goal;
    uint64_t start = tn_nanoseconds();

    for (;;) {
        uint64_t pause;
        bool reached;

        TN_TRY(ask(device, counter, value, &reached));
        if (reached)
            return TARN_OK;
        pause = tn_min((tn_nanoseconds() - start) / PAUSE_DIVISOR, LONGEST_PAUSE);
        if (pause < SHORTEST_PAUSE)
            sched_yield();
        else
            nanosleep(&(struct timespec){.tv_nsec = (long)pause}, NULL);
    }
}

/* Whether one of the runtime's switches has been turned from its default. */
static bool is_turned(const char *variable, bool by_default)
{
    const char *text = getenv(variable);

    return text && *text &&
           (strcmp(text, "true") == 0 || strtol(text, NULL, 10) != 0) != by_default;
}

/*
 * Streams share the hardware's queues, so the write must reach its queue before the wait does. That
 * needs direct dispatch. The other switch has HIP refuse a wait on ordinary pinned memory.
 */
static bool can_wait_on_device(void)
{
    return !is_turned("AMD_DIRECT_DISPATCH", true) && !is_turned("GPU_STREAMOPS_CP_WAIT", false);
}

tarn_status tn_counter_order(struct device *device, const struct counter *counter,
                             tarn_stream stream)
{
    TN_TRY(tn_device_check_open(device));
    if (is_idle(counter))
        return TARN_OK;
    if (!can_wait_on_device())
        return tn_counter_await(device, counter);
    TN_RETURN_CALL(device, TN_RELAXED, StreamWaitValue, tn_native(stream), (void *)counter->word,
                   counter->goal, hipStreamWaitValueGte, UINT64_MAX);
}

tarn_status tn_counters_await_all(struct device *device)
{
    struct store *store = &stores[device->ordinal];
    const struct slab *slab;
    tarn_status status = TARN_OK;

    pthread_mutex_lock(&mutex);
    slab = store->slabs;
    store->users++;
    pthread_mutex_unlock(&mutex);
    for (; slab; slab = slab->older)
        for (size_t i = 0; i < SLAB_COUNTERS && status == TARN_OK; i++)
            if (!is_idle(&slab->counters[i]))
                status = tn_counter_await(device, &slab->counters[i]);
    pthread_mutex_lock(&mutex);
    store->users--;
    pthread_mutex_unlock(&mutex);
    return status;
}

static bool has_only_unused_slabs(const struct store *store)
{
    bool is_unused;

    pthread_mutex_lock(&mutex);
    is_unused = store->slabs && store->users == 0;
    pthread_mutex_unlock(&mutex);
    return is_unused;
}

static struct slab *take_slabs_if_idle(struct store *store)
{
    struct slab *slabs;

    pthread_mutex_lock(&mutex);
    (void)sweep(store);
    slabs = store->users == 0 && !store->busy ? store->slabs : NULL;
    if (slabs)
        *store = (struct store){0};
    pthread_mutex_unlock(&mutex);
    return slabs;
}

static tarn_status free_words(struct device *device, const struct slab *slab)
{
    for (size_t i = 0; i < SLAB_COUNTERS; i++)
        if (slab->counters[i].is_spoilt)
            return TARN_OK;
    return tn_hip_backend.free(device, TARN_MEMORY_PINNED, (void *)slab->counters[0].word,
                               SLAB_BYTES);
}

void tn_counters_trim(struct device *device)
{
    struct store *store = &stores[device->ordinal];

    if (device->is_inherited || !has_only_unused_slabs(store))
        return;
    TN_QUIETLY(tn_hip_drain(device));
    for (struct slab *older, *slab = take_slabs_if_idle(store); slab; slab = older) {
        older = slab->older;
        TN_QUIETLY(TN_TWICE(free_words(device, slab)));
        free(slab);
    }
}
