/* Resizing a block: by its resource if that can, and otherwise by a copy. */
#include "lib/context/context.h"
#include "lib/pool/quick.h"

#include <tarn/memory.h>

struct resizing {
    const tarn_context *context;
    tarn_memory_kind memory;
    struct extent old;
    size_t bytes;
    bool zero;
};

static tarn_status fill(void *data, void *start, size_t kept_from, size_t kept_to)
{
    const struct resizing *resizing = data;
    const tarn_context *context = resizing->context;
    bool on_cpu = resizing->memory == TARN_MEMORY_PINNED || resizing->memory == TARN_MEMORY_HOST;
    size_t common = tn_min(resizing->old.bytes, resizing->bytes);
    const char *from = resizing->old.start;
    char *to = start;

    if (kept_from > 0)
        TN_TRY(tn_context_copy(context, to, from, kept_from, on_cpu));
    if (kept_to < common)
        TN_TRY(tn_context_copy(context, to + kept_to, from + kept_to, common - kept_to, on_cpu));
    /* The old block's last page may reach past its bytes, and is still at its old address. */
    if (resizing->zero && kept_to > common)
        TN_TRY(tn_context_finish_block(context, resizing->memory, (char *)from + common,
                                       tn_min(kept_to, resizing->bytes) - common));
    common = tn_min(tn_max(common, kept_to), resizing->bytes);
    TN_TRY(tn_context_finish_block(context, resizing->memory, to + common,
                                   resizing->zero ? resizing->bytes - common : 0));
    return tn_context_end(context);
}

static tarn_status move(const tarn_context *context, tarn_resource *resource, struct extent old,
                        size_t bytes, const tarn_alloc_options *options, void **out)
{
    struct resizing resizing = {context, resource->memory, old, bytes, options->zero != 0};
    bool is_plain = tn_is_plain_alignment(options->alignment);
    void *start = NULL;
    tarn_status status;

    if (resource->device != context->device)
        return tarn_fail(TARN_ERR_INVALID, "%p belongs to %s, and a context of %s cannot resize it",
                         old.start, resource->device->label, context->device->label);
    if (bytes == old.bytes && is_plain)
        return tn_context_end(context);
    if (is_plain && resource->class->enlarge)
        start = resource->class->enlarge(resource, old.start, context->stream,
                                         &(struct enlargement){bytes, fill, &resizing});
    if (!start) {
        TN_TRY(tarn_resource_alloc(resource, bytes, options->alignment, context->stream, &start));
        status = fill(&resizing, start, 0, 0);
        if (status == TARN_OK)
            status = tn_context_give_back(context, old.start);
        if (status != TARN_OK)
            return tn_context_undo_alloc(context, &start, status);
    }
    *out = start;
    (void)tn_context_end(context); /* for the free; the block has moved whatever this says */
    return TARN_OK;
}

tarn_status tarn_context_resize(tarn_context *context, void **ptr, size_t bytes,
                                const tarn_alloc_options *options)
{
    tarn_alloc_options given;
    tarn_resource *resource;
    struct extent old;
    tarn_status status;

    TN_REQUIRE(context);
    TN_REQUIRE(ptr);
    if (!*ptr)
        return tarn_context_alloc(context, bytes, options, ptr);
    TN_TRY(tn_alloc_options_read(options, &given));
    if (bytes == 0) {
        TN_TRY(tarn_context_free(context, *ptr));
        *ptr = NULL;
        return TARN_OK;
    }
    TN_TRY(tn_context_begin(context));
    resource = tn_owner_around(*ptr, &old);
    if (resource && old.start == *ptr)
        status = move(context, resource, old, bytes, &given, ptr);
    else
        status = tarn_fail(TARN_ERR_INVALID,
                           "cannot resize %p: it is not the start of a live block of tarn's", *ptr);
    tarn_resource_unref(resource);
    return status;
}
