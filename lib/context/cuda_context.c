/* The life of a private device, and making a device current. */
#include "lib/base/sized.h"
#include "lib/context/context.h"
#include "lib/device/device.h"
#include "lib/registry/registry.h"
#include "lib/resource/closed_blocks.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

static const struct backend_contexts *contexts_of(const struct device *device)
{
    return device->backend->gpu->contexts;
}

static tarn_status get_gpu(int number, const char *what, struct device **out)
{
    TN_TRY(tn_device_get(number, out));
    return (*out)->backend->gpu ? TARN_OK : tn_fail_no_gpu(*out, what);
}

/* `made` has its context and its ordinal. */
static tarn_status publish(struct device *made, int *number)
{
    struct device *gpu;

    TN_TRY(tn_device_get(made->ordinal, &gpu));
    made->total_bytes = gpu->total_bytes;
    made->driver_version = gpu->driver_version;
    memcpy(made->name, gpu->name, sizeof made->name);
    TN_TRY(tn_private_open(made));
    *number = made->number;
    return TARN_OK;
}

/* Adopts `context` if there are no options. */
static tarn_status open_device(int gpu_number, const tarn_private_options *options,
                               tarn_cuda_context context, int *number)
{
    struct device *gpu;
    struct device *made;
    tarn_status status;

    TN_TRY(get_gpu(gpu_number, "a CUDA context", &gpu));
    made = calloc(1, sizeof *made);
    if (!made)
        return tn_fail_metadata();
    made->backend = gpu->backend;
    made->ordinal = gpu->ordinal;
    made->is_guarded = true;
    made->is_adopted = !options;
    status = options ? contexts_of(made)->create(made, options)
                     : contexts_of(made)->adopt(made, context);
    if (status == TARN_OK && (status = publish(made, number)) != TARN_OK)
        contexts_of(made)->destroy(made);
    if (status != TARN_OK)
        free(made);
    return status;
}

tarn_status tarn_device_create_private(int gpu, const tarn_private_options *options, int *device)
{
    tarn_private_options given;

    TN_REQUIRE(device);
    TN_TRY(tn_sized_read("tarn_private_options", options, &given, sizeof given));
    if ((unsigned)given.cache > TARN_CACHE_PREFER_EQUAL)
        return tarn_fail(TARN_ERR_INVALID, "%d is not a tarn_cache_preference", (int)given.cache);
    return open_device(gpu, &given, NULL, device);
}

tarn_status tarn_device_adopt(tarn_cuda_context context, int *device)
{
    int count;

    TN_REQUIRE(device);
    TN_TRY(tarn_get_device_count(&count));
    return open_device(count > 0 ? 0 : TARN_DEVICE_HOST, NULL, context, device);
}

static void close_blocks_if_on(tarn_resource *resource, void *device)
{
    if (resource->device == device)
        tn_closed_blocks_free(resource);
}

static void trim_if_on(tarn_resource *resource, void *device)
{
    if (resource->device == device)
        (void)tarn_resource_trim(resource, 0);
}

/*
 * Everything is given back one by one, since an adopted context lives on, and pages and driver
 * pools outlive even a destroyed one. A failure cannot stop it: there is no way back.
 */
static void empty_out(struct device *device)
{
    (void)contexts_of(device)->finish(device);
    tn_pins_forget(device);
    tn_resource_each(close_blocks_if_on, device);
    tn_registry_forget(device);
    (void)contexts_of(device)->finish(device);
    tn_resource_each(trim_if_on, device);
    tn_device_cache_empty(device);
    tn_lane_retire_all(device);
}

tarn_status tarn_device_close(int device)
{
    struct device *found = tn_private_find(device);
    uintptr_t nobody = 0;

    if (!found) {
        TN_TRY(tn_device_get(device, &found));
        return tarn_fail(TARN_ERR_INVALID, "%s is not a private device, and cannot be closed",
                         found->label);
    }
    if (atomic_load(&found->pushes) > 0)
        return tarn_fail(TARN_ERR_INVALID, "%s is still pushed: pop it before closing it",
                         found->label);
    tn_notice_resets();
    /* First, since nobody waits for the work of a device that is marked as closed. */
    if (!tn_device_is_closed(found))
        (void)contexts_of(found)->finish(found);
    if (!atomic_compare_exchange_strong(&found->closer, &nobody, tn_thread_self()))
        return TARN_OK;
    while (atomic_load(&found->callers) > 0)
        sched_yield();
    empty_out(found);
    atomic_store(&found->closer, TN_NO_THREAD);
    tn_private_close(found);
    contexts_of(found)->destroy(found);
    tn_closed_blocks_occupy();
    return TARN_OK;
}

tarn_status tarn_device_get_cuda_context(int device, tarn_cuda_context *out)
{
    struct device *found;

    TN_REQUIRE_OUT(out);
    TN_TRY(get_gpu(device, "a CUDA context", &found));
    return contexts_of(found)->get(found, out);
}

/* A device that is no GPU is current only where there is nothing else, and then always. */
static tarn_status check_is_current(const struct device *device)
{
    struct device *current;

    TN_TRY(tn_device_current(&current));
    if (current != device)
        return tarn_fail(TARN_ERR_UNSUPPORTED,
                         "%s has no CUDA context, and cannot replace %s as "
                         "the current device",
                         device->label, current->label);
    return TARN_OK;
}

tarn_status tarn_device_push(int device)
{
    struct device *found;

    TN_TRY(tn_device_get(device, &found));
    TN_TRY(found->backend->gpu ? contexts_of(found)->push(found) : check_is_current(found));
    atomic_fetch_add(&found->pushes, 1);
    return TARN_OK;
}

tarn_status tarn_device_pop(int device)
{
    struct device *found;

    TN_TRY(tn_device_get(device, &found));
    if (atomic_load(&found->pushes) == 0)
        return tarn_fail(TARN_ERR_INVALID, "cannot pop %s: it was not pushed", found->label);
    if (found->backend->gpu)
        TN_TRY(contexts_of(found)->pop(found));
    atomic_fetch_sub(&found->pushes, 1);
    return TARN_OK;
}
