/* Finding idle pages, and taking them away from their addresses. */
#include "resources/vmm/vmm.h"

#include <stdlib.h>

struct wanted_pages {
    const struct vmm *vmm;
    size_t enough;
    size_t most;
    bool is_beside_hole;
};

/* Whole pages of a free range that are not too large between them, from its end at a hole. */
static bool narrow_to_pages(const void *data, uintptr_t *start, uintptr_t *end)
{
    const struct wanted_pages *wanted = data;
    bool hole_below = !tn_vmm_mapping_at(wanted->vmm, *start - 1);
    bool hole_above = !tn_vmm_mapping_at(wanted->vmm, *end);
    bool goes_down = hole_above && !hole_below;
    uintptr_t at = goes_down ? *end - 1 : *start;
    size_t size = 0;

    if (wanted->is_beside_hole && !hole_below && !hole_above)
        return false;
    while (*start <= at && at < *end && size < wanted->enough) {
        const struct mapping *mapping = tn_vmm_mapping_at(wanted->vmm, at);
        uintptr_t first = mapping->node.key;
        size_t bytes = mapping->page.bytes;

        if (*start <= first && first + bytes <= *end && size + bytes <= wanted->most)
            size += bytes;
        else if (size > 0 || wanted->is_beside_hole)
            break;
        at = goes_down ? first - 1 : first + bytes;
    }
    *start = goes_down ? at + 1 : at - size;
    *end = *start + size;
    return size > 0;
}

struct idle_pages tn_vmm_idle_pages(const struct request *request)
{
    struct idle_pages idle = {.request = *request};

    idle.request.heap = &request->arena->heaps[TN_LARGE];
    idle.request.size = idle.request.alignment = request->pool->granule;
    idle.request.max_bits = TN_LARGEST_SEGMENT_BITS;
    idle.request.has_asked = true;
    idle.request.patience = 0;
    return idle;
}

/* A new hole strands part of a page on either side, so pages beside the old ones go first. */
static tarn_status claim_pages(struct idle_pages *idle, size_t enough, size_t most, bool waits)
{
    struct request search = idle->request;
    struct wanted_pages wanted = {.vmm = tn_vmm_of(&search), .is_beside_hole = true};

    search.narrow = narrow_to_pages;
    search.narrow_data = &wanted;
    while (idle->bytes < enough) {
        const struct block *last = idle->claims.first ? idle->claims.last : NULL;
        bool found;

        wanted.enough = enough - idle->bytes;
        wanted.most = most - idle->bytes;
        TN_TRY(waits && !wanted.is_beside_hole ? tn_claim_soonest(&search, &idle->claims, &found)
                                               : tn_claim(&search, &idle->claims, &found));
        for (last = last ? last->next : idle->claims.first; last; last = last->next)
            idle->bytes += last->size;
        if (!found && !wanted.is_beside_hole)
            break;
        wanted.is_beside_hole &= found;
    }
    return TARN_OK;
}

tarn_status tn_vmm_find_idle(struct idle_pages *idle, size_t wanted, size_t most)
{
    const struct request *search = &idle->request;

    tn_call_forget_wishes(search->call);
    TN_TRY(claim_pages(idle, wanted, most, false));
    if (idle->bytes >= wanted || !tn_call_has_wishes(search->call))
        return TARN_OK;
    TN_TRY(tn_call_inquire(search, TN_POLL));
    return claim_pages(idle, wanted, most, search->may_wait);
}

/* Makes the first claim so long. */
static bool split_off(struct idle_pages *idle, size_t size)
{
    struct arena *arena = idle->request.arena;
    struct block *block = idle->claims.first;
    bool stocked;

    if (block->size == size)
        return true;
    tn_arena_lock(arena);
    stocked = tn_pool_stock(idle->request.pool, arena);
    if (stocked) {
        struct block *rest = tn_block_split(block, size, &arena->spare);

        rest->state = TN_BLOCK_ASIDE;
        rest->next = block->next;
        block->next = rest;
    }
    tn_arena_unlock(arena);
    return stocked;
}

static tarn_status settle(struct idle_pages *idle)
{
    tarn_status status = tn_claims_settle(&idle->request, &idle->claims);

    tn_call_hold_upstream(&idle->request);
    return status;
}

/* Takes the first page of the settled claims from its heap. NULL if the host is out of memory. */
static struct mapping *cut_page(struct idle_pages *idle, struct old_address *old)
{
    const struct request *request = &idle->request;
    struct block *block = idle->claims.first;

    old->mapping = tn_vmm_mapping_at(tn_vmm_of(request), block->start);
    old->span =
        split_off(idle, old->mapping->page.bytes) ? tn_pool_cut(request->pool, block) : NULL;
    if (!old->span)
        return NULL;
    old->last_use = (struct reading){request->arena->lane, block->stamp};
    tn_block_pop(&idle->claims.first);
    return old->mapping;
}

tarn_status tn_vmm_cut_pages(struct idle_pages *idle, struct mapping **list)
{
    while (idle->claims.first) {
        struct old_address *old = malloc(sizeof *old);
        struct mapping *mapping = old ? cut_page(idle, old) : NULL;

        if (!mapping) {
            free(old);
            return tn_fail_metadata();
        }
        mapping->leaving = old;
        mapping->next = *list;
        *list = mapping;
        list = &mapping->next;
    }
    return TARN_OK;
}

tarn_status tn_vmm_take_idle(struct idle_pages *idle, struct mapping **list)
{
    TN_TRY(settle(idle));
    return tn_vmm_cut_pages(idle, list);
}

void tn_vmm_put_back(const struct request *request, struct mapping *mapping)
{
    struct old_address *old = mapping->leaving;

    tn_pool_graft(request->pool, old->span, &request->arena->heaps[TN_LARGE], old->last_use.stamp);
    mapping->leaving = NULL;
    free(old);
}

/* Its work has finished, and so has the work at its old addresses, which came before. */
static tarn_status release_page(struct idle_pages *idle)
{
    struct pool *pool = idle->request.pool;
    struct vmm *vmm = tn_vmm_of(&idle->request);
    struct old_address old;
    struct mapping *mapping = cut_page(idle, &old);
    tarn_status status;

    if (!mapping)
        return tn_fail_metadata();
    status = mapping->old_address_count > 0 ? tn_vmm_unmap_old(vmm, mapping) : TARN_OK;
    pthread_mutex_unlock(&pool->mutex);
    if (status == TARN_OK)
        status = vmm->calls->unmap(pool->resource.device, mapping->page, old.span->start);
    pthread_mutex_lock(&pool->mutex);
    tn_pool_graft(pool, old.span, status == TARN_OK ? vmm->holes : idle->request.heap, 0);
    TN_TRY(status);
    tn_tree_remove(&vmm->mappings, &mapping->node);
    tn_vmm_destroy_page(vmm, mapping);
    return TARN_OK;
}

tarn_status tn_vmm_shrink(const struct request *request, size_t keep_bytes)
{
    struct pool *pool = request->pool;
    struct idle_pages idle = tn_vmm_idle_pages(request);
    tarn_status status;

    idle.request.urgent = idle.request.on_host = true;
    status = claim_pages(&idle, pool->reserved_bytes - tn_min(keep_bytes, pool->reserved_bytes),
                         SIZE_MAX, request->may_wait);
    if (status == TARN_OK)
        status = settle(&idle);
    while (status == TARN_OK && idle.claims.first)
        status = release_page(&idle);
    tn_claims_release(pool, &idle.claims);
    return status == TARN_OK ? tn_vmm_unmap_old(tn_vmm_of(request), NULL) : status;
}
