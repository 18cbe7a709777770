#include "lib/context/device_cache.h"

#include "lib/device/device.h"
#include "lib/registry/registry.h"

#include <stdlib.h>

tarn_status tn_device_cache_get(struct device *device, struct device_cache **out)
{
    struct device_cache *made;

    if ((*out = atomic_load(&device->cache)) != NULL)
        return TARN_OK;
    made = calloc(1, sizeof *made);
    if (!made)
        return tn_fail_metadata();
    made->device = device;
    pthread_mutex_init(&made->mutex, NULL);
    pthread_mutex_init(&made->list_mutex, NULL);
    made->fork_guards[0] = (struct fork_guard){TN_RANK_SPARES, .mutex = &made->mutex};
    made->fork_guards[1] = (struct fork_guard){TN_RANK_HANDLES, .mutex = &made->list_mutex};
    for (size_t i = 0; i < TN_COUNT(made->fork_guards); i++)
        tn_fork_guard_enter_for(device, &made->fork_guards[i]);
    if (atomic_compare_exchange_strong(&device->cache, out, made)) {
        *out = made;
        return TARN_OK;
    }
    for (size_t i = 0; i < TN_COUNT(made->fork_guards); i++)
        tn_fork_guard_leave(&made->fork_guards[i]);
    free(made);
    return TARN_OK;
}

void tn_device_cache_enter(struct device_cache *cache, struct owned_handle *owned,
                           void (*release)(struct device *, struct owned_handle *))
{
    pthread_mutex_lock(&cache->list_mutex);
    *owned = (struct owned_handle){.cache = cache,
                                   .release = release,
                                   .next = cache->owned_handles,
                                   .link = &cache->owned_handles,
                                   .resets = atomic_load(&cache->device->resets)};
    if (owned->next)
        owned->next->link = &owned->next;
    cache->owned_handles = owned;
    pthread_mutex_unlock(&cache->list_mutex);
}

/* With the list's mutex. */
static void release(struct owned_handle *owned)
{
    *owned->link = owned->next;
    if (owned->next)
        owned->next->link = owned->link;
    owned->link = NULL;
    owned->release(owned->cache->device, owned);
}

void tn_device_cache_drop(struct owned_handle *owned)
{
    struct device_cache *cache = owned->cache;

    pthread_mutex_lock(&cache->list_mutex);
    if (owned->link)
        release(owned);
    pthread_mutex_unlock(&cache->list_mutex);
}

tarn_status tn_owned_handle_check(const struct owned_handle *owned, const char *object)
{
    return tn_device_check_since(owned->cache->device, owned->resets, object);
}

bool tn_owned_handle_is_gone(const struct owned_handle *owned)
{
    const struct device *device = owned->cache->device;

    return tn_device_is_closed(device) || owned->resets != atomic_load(&device->resets);
}

struct owned_handle *tn_device_cache_take(struct device_cache *cache, enum spare_kind kind)
{
    struct owned_handle *spare;

    pthread_mutex_lock(&cache->mutex);
    spare = cache->spares[kind];
    if (spare)
        cache->spares[kind] = spare->next_spare;
    pthread_mutex_unlock(&cache->mutex);
    return spare;
}

bool tn_device_cache_keep(struct owned_handle *owned, enum spare_kind kind)
{
    struct device_cache *cache = owned->cache;
    bool kept;

    pthread_mutex_lock(&cache->mutex);
    kept = !tn_owned_handle_is_gone(owned);
    if (kept) {
        owned->next_spare = cache->spares[kind];
        cache->spares[kind] = owned;
    }
    pthread_mutex_unlock(&cache->mutex);
    return kept;
}

void tn_device_cache_trim(struct device_cache *cache)
{
    /* Handles come first, since each gives back an event. */
    for (enum spare_kind kind = 0; kind < TN_SPARE_KINDS; kind++)
        for (struct owned_handle *spare; (spare = tn_device_cache_take(cache, kind)) != NULL;)
            (kind < TN_SPARE_EVENT ? tn_handle_destroy : tn_event_destroy)(spare);
    tn_pooled_streams_trim(cache);
}

void tn_device_cache_empty(struct device *device)
{
    struct device_cache *cache = atomic_load(&device->cache);

    if (!cache)
        return;
    tn_device_cache_trim(cache);
    pthread_mutex_lock(&cache->list_mutex);
    while (cache->owned_handles)
        release(cache->owned_handles);
    pthread_mutex_unlock(&cache->list_mutex);
}

TN_ON_RESET(TN_RESET_HANDLES, tn_device_cache_empty)

tarn_status tarn_device_trim(int device)
{
    struct device *found;
    struct device_cache *cache;

    TN_TRY(tn_device_get(device, &found));
    if ((cache = atomic_load(&found->cache)) != NULL)
        tn_device_cache_trim(cache);
    for (enum slot_kind kind = 0; kind < TN_SLOTS; kind++) {
        tarn_resource *resource = tn_registry_peek(found, kind);
        tarn_status status = resource ? tarn_resource_trim(resource, 0) : TARN_OK;

        tarn_resource_unref(resource);
        TN_TRY(status);
    }
    tn_lanes_trim(found);
    if (found->backend->streams && found->backend->streams->trim)
        found->backend->streams->trim(found);
    return TARN_OK;
}
