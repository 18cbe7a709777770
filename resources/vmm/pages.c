/* The pages of `vmm`, and the addresses that they have and had. */
#include "resources/vmm/vmm.h"

#include <stdlib.h>

struct mapping *tn_vmm_mapping_at(const struct vmm *vmm, uintptr_t address)
{
    struct mapping *mapping =
        TN_CONTAINER(tn_tree_floor(vmm->mappings, address), struct mapping, node);

    return mapping && address - mapping->node.key < mapping->page.bytes ? mapping : NULL;
}

tarn_status tn_vmm_create_page(struct vmm *vmm, size_t bytes, struct mapping **out)
{
    struct pool *pool = &vmm->pool;
    struct mapping *mapping;
    tarn_status status;

    TN_TRY(tn_pool_check_room(pool, bytes));
    mapping = calloc(1, sizeof *mapping);
    if (!mapping)
        return tn_fail_metadata();
    mapping->page.bytes = bytes;
    pthread_mutex_unlock(&pool->mutex);
    status = vmm->calls->create(pool->resource.device, &vmm->kind, &mapping->page);
    pthread_mutex_lock(&pool->mutex);
    if (status != TARN_OK) {
        free(mapping);
        return status;
    }
    pool->reserved_bytes += bytes;
    *out = mapping;
    return TARN_OK;
}

void tn_vmm_destroy_page(struct vmm *vmm, struct mapping *mapping)
{
    struct pool *pool = &vmm->pool;

    pthread_mutex_unlock(&pool->mutex);
    vmm->calls->destroy(pool->resource.device, mapping->page);
    pthread_mutex_lock(&pool->mutex);
    pool->reserved_bytes -= mapping->page.bytes;
    free(mapping);
}

static void enter(struct vmm *vmm, struct mapping *mapping, uintptr_t start)
{
    struct old_address *old = mapping->leaving;

    if (old) {
        tn_tree_remove(&vmm->mappings, &mapping->node);
        old->next = vmm->old_addresses;
        vmm->old_addresses = old;
        mapping->old_address_count++;
        mapping->leaving = NULL;
    }
    tn_tree_insert(&vmm->mappings, &mapping->node, start);
}

tarn_status tn_vmm_map(struct vmm *vmm, struct mapping *list, uintptr_t start)
{
    struct device *device = vmm->pool.resource.device;
    struct mapping *failed = list;
    uintptr_t at = start;
    tarn_status status = TARN_OK;

    pthread_mutex_unlock(&vmm->pool.mutex);
    for (; failed && (status = vmm->calls->map(device, &vmm->kind, failed->page, at)) == TARN_OK;
         failed = failed->next)
        at += failed->page.bytes;
    for (; failed && list != failed; start += list->page.bytes, list = list->next)
        TN_QUIETLY(vmm->calls->unmap(device, list->page, start));
    pthread_mutex_lock(&vmm->pool.mutex);
    for (; !failed && list; start += list->page.bytes, list = list->next)
        enter(vmm, list, start);
    return status;
}

tarn_status tn_vmm_unmap_old(struct vmm *vmm, const struct mapping *done)
{
    struct pool *pool = &vmm->pool;

    for (struct old_address **link = &vmm->old_addresses, *old; (old = *link) != NULL;) {
        tarn_status status;

        if (old->mapping != done && old->last_use.stamp > tn_lane_finished(old->last_use.lane)) {
            link = &old->next;
            continue;
        }
        pthread_mutex_unlock(&pool->mutex);
        status = vmm->calls->unmap(pool->resource.device, old->mapping->page, old->span->start);
        pthread_mutex_lock(&pool->mutex);
        TN_TRY(status);
        tn_pool_graft(pool, old->span, vmm->holes, 0);
        old->mapping->old_address_count--;
        *link = old->next;
        free(old);
    }
    return TARN_OK;
}

void tn_vmm_close_pages(struct vmm *vmm, bool at_rest)
{
    struct device *device = vmm->pool.resource.device;

    for (struct old_address *old; (old = vmm->old_addresses) != NULL; free(old)) {
        vmm->old_addresses = old->next;
        if (at_rest)
            (void)TN_TWICE(vmm->calls->unmap(device, old->mapping->page, old->span->start));
    }
    while (vmm->mappings) {
        struct mapping *mapping = TN_CONTAINER(vmm->mappings, struct mapping, node);

        tn_tree_remove(&vmm->mappings, &mapping->node);
        if (at_rest) {
            (void)TN_TWICE(vmm->calls->unmap(device, mapping->page, mapping->node.key));
            vmm->calls->destroy(device, mapping->page);
        }
        free(mapping);
    }
}
