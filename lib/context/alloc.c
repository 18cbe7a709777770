/* Allocating and freeing in a context's order. */
#include "lib/base/sized.h"
#include "lib/context/context.h"
#include "lib/device/device.h"
#include "lib/pool/quick.h"
#include "lib/registry/registry.h"
#include "lib/resource/closed_blocks.h"

#include <string.h>
#include <tarn/memory.h>

tarn_status tn_alloc_options_read(const tarn_alloc_options *options, tarn_alloc_options *given)
{
    TN_TRY(tn_sized_read("tarn_alloc_options", options, given, sizeof *given));
    if (given->memory != TARN_MEMORY_DEVICE && given->memory != TARN_MEMORY_PINNED)
        return tarn_fail(
            TARN_ERR_INVALID,
            "a context allocates TARN_MEMORY_DEVICE or TARN_MEMORY_PINNED, not kind %d",
            (int)given->memory);
    return TARN_OK;
}

static tarn_status take(const tarn_context *context, size_t bytes,
                        const tarn_alloc_options *options, void **out)
{
    bool is_pinned = options->memory == TARN_MEMORY_PINNED;

    if (tn_is_plain_alignment(options->alignment))
        *out = tn_checked_alloc(context->lane, tn_lane_key(context->device, context->stream),
                                context->stream, is_pinned ? TN_PINNED_STACK : NULL, bytes);
    return *out ? TARN_OK
                : tn_registry_alloc(context->device, is_pinned ? TN_PINNED_SLOT : TN_MAIN_SLOT,
                                    bytes, options->alignment, context->stream, out);
}

tarn_status tn_context_give_back(const tarn_context *context, void *ptr)
{
    if (tn_checked_free(context->lane, tn_lane_key(context->device, context->stream),
                        context->stream, NULL, ptr))
        return TARN_OK;
    return tn_free_to_owner(context->device, ptr, context->stream);
}

tarn_status tn_context_undo_alloc(const tarn_context *context, void **ptr, tarn_status status)
{
    if (*ptr)
        TN_QUIETLY(tn_context_give_back(context, *ptr));
    *ptr = NULL;
    return status;
}

tarn_status tn_context_finish_block(const tarn_context *context, tarn_memory_kind memory, void *end,
                                    size_t zeros)
{
    if (zeros > 0 && memory == TARN_MEMORY_PINNED && context->device->backend->gpu)
        memset(end, 0, zeros);
    else if (zeros > 0)
        TN_TRY(tn_context_fill(context, end, 0, zeros));
    return memory == TARN_MEMORY_MANAGED ? tn_lane_synchronize(context->lane) : TARN_OK;
}

static tarn_status clear_new(const tarn_context *context, const tarn_alloc_options *options,
                             void *ptr, size_t bytes)
{
    tarn_memory_kind memory = options->memory;
    struct device *home;

    /* The main slot may hold a pinned or a managed stack too. */
    if (ptr && memory == TARN_MEMORY_DEVICE && context->device->backend->gpu)
        TN_TRY(context->device->backend->gpu->locate(ptr, &memory, &home));
    return tn_context_finish_block(context, memory, ptr, ptr ? bytes : 0);
}

TN_NOINLINE static tarn_status alloc_with_care(tarn_context *context, size_t bytes,
                                               const tarn_alloc_options *options, void **out)
{
    tarn_alloc_options given = {0};
    tarn_status status = TARN_OK;

    if (options)
        TN_TRY(tn_alloc_options_read(options, &given));
    TN_TRY(tn_context_begin(context));
    TN_TRY(take(context, bytes, &given, out));
    if (given.zero)
        status = clear_new(context, &given, *out, bytes);
    if (status == TARN_OK)
        status = tn_context_end(context);
    return status == TARN_OK ? TARN_OK : tn_context_undo_alloc(context, out, status);
}

TN_NOINLINE static tarn_status alloc_plainly(tarn_context *context, size_t bytes, void **out)
{
    *out = tn_checked_alloc(context->lane, context->key, context->stream, NULL, bytes);
    return TN_LIKELY(*out) ? TARN_OK : alloc_with_care(context, bytes, NULL, out);
}

TN_NOINLINE static tarn_status alloc_attached(tarn_context *context, size_t bytes, void **out)
{
    *out = tn_quick_alloc(context->lane, context->key, NULL, bytes);
    return TN_LIKELY(*out) ? TARN_OK : alloc_plainly(context, bytes, out);
}

tarn_status tarn_context_alloc(tarn_context *context, size_t bytes,
                               const tarn_alloc_options *options, void **out)
{
    TN_REQUIRE_OUT(out);
    TN_REQUIRE(context);
    if (TN_UNLIKELY(options) &&
        (options->struct_size != sizeof *options || !tn_is_plain_alignment(options->alignment) ||
         options->memory != TARN_MEMORY_DEVICE || options->zero))
        return alloc_with_care(context, bytes, options, out);
    return tn_lane_pass(context->lane) == TN_LANE_PROMISED ? alloc_attached(context, bytes, out)
                                                           : alloc_plainly(context, bytes, out);
}

/* The context's stream is dead, so it can free nothing that is still live on another device. */
static tarn_status free_without_stream(const tarn_context *context, void *ptr)
{
    struct extent block;
    tarn_resource *holder = tn_closed_block_release(ptr) ? NULL : tn_owner_of(ptr, &block);
    tarn_status status = TARN_OK;

    /* One that has outlasted a reset has no work left from before that. */
    if (holder && !tn_device_is_closed(holder->device))
        status = holder->device == context->device ? tn_resource_free(holder, ptr, NULL)
                                                   : tn_context_check(context);
    tarn_resource_unref(holder);
    return status;
}

TN_NOINLINE static tarn_status free_with_care(tarn_context *context, void *ptr)
{
    tarn_status status;

    if (!ptr)
        return TARN_OK;
    status = tn_context_begin(context);
    /* A barrier's failure must show while the block is still live. */
    if (status == TARN_OK)
        status = tn_context_end(context);
    if (status == TARN_OK)
        status = tn_context_give_back(context, ptr);
    if (status != TARN_OK)
        return tn_context_is_gone(context) ? free_without_stream(context, ptr) : status;
    (void)tn_context_end(context);
    return TARN_OK;
}

TN_NOINLINE static tarn_status free_plainly(tarn_context *context, void *ptr)
{
    if (TN_LIKELY(tn_checked_free(context->lane, context->key, context->stream, NULL, ptr)))
        return TARN_OK;
    return free_with_care(context, ptr);
}

TN_NOINLINE static tarn_status free_attached(tarn_context *context, void *ptr)
{
    if (TN_LIKELY(tn_quick_free(context->lane, context->key, NULL, ptr)))
        return TARN_OK;
    return free_plainly(context, ptr);
}

tarn_status tarn_context_free(tarn_context *context, void *ptr)
{
    TN_REQUIRE(context);
    return tn_lane_pass(context->lane) == TN_LANE_PROMISED ? free_attached(context, ptr)
                                                           : free_plainly(context, ptr);
}
