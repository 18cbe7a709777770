/* A card that exists only as a byte count: it hands out addresses with nothing behind them. */
#include "lib/backend/backend.h"
#include "lib/base/error.h"

#define PAGE (2 * TN_MIB)

/* Above every real address, so that a stray access faults and tarn_free cannot confuse two. */
static atomic_uintptr_t next_address = (uintptr_t)1 << 60;

/* As the CUDA driver does it: whole pages above 1 MiB, and 512-byte units of a shared page below.
 */
static size_t cost_of(size_t bytes)
{
    return tn_round_up(bytes, bytes > TN_MIB ? PAGE : 512);
}

static tarn_status charge(struct device *device, size_t cost)
{
    size_t used = atomic_load(&device->used_bytes);

    do {
        if (cost > device->total_bytes - used)
            return tarn_fail(TARN_ERR_OUT_OF_MEMORY, "%s is full", device->label);
    } while (!atomic_compare_exchange_weak(&device->used_bytes, &used, used + cost));
    return TARN_OK;
}

static tarn_status dry_alloc(struct device *device, tarn_memory_kind kind, size_t bytes, void **out)
{
    (void)kind;
    TN_TRY(charge(device, cost_of(bytes)));
    *out = (void *)atomic_fetch_add(&next_address, tn_round_up(bytes, PAGE));
    return TARN_OK;
}

static tarn_status dry_free(struct device *device, tarn_memory_kind kind, void *ptr, size_t bytes)
{
    (void)kind;
    (void)ptr;
    atomic_fetch_sub(&device->used_bytes, cost_of(bytes));
    return TARN_OK;
}

static tarn_status dry_free_bytes(struct device *device, size_t *out)
{
    *out = device->total_bytes - atomic_load(&device->used_bytes);
    return TARN_OK;
}

tarn_status tn_counted_page_create(struct device *device, const struct page_kind *kind,
                                   struct page *page)
{
    (void)kind;
    return charge(device, page->bytes);
}

void tn_counted_page_destroy(struct device *device, struct page page)
{
    atomic_fetch_sub(&device->used_bytes, page.bytes);
}

static tarn_status pages_prepare(struct device *device, struct page_kind *kind)
{
    (void)device, (void)kind;
    return TARN_OK;
}

static tarn_status pages_reserve(struct device *device, size_t bytes, size_t alignment,
                                 uintptr_t *out)
{
    (void)device;
    *out = tn_round_up(atomic_fetch_add(&next_address, bytes + alignment), alignment);
    return TARN_OK;
}

static tarn_status pages_unreserve(struct device *device, uintptr_t start, size_t bytes)
{
    (void)device, (void)start, (void)bytes;
    return TARN_OK;
}

static tarn_status pages_map(struct device *device, const struct page_kind *kind, struct page page,
                             uintptr_t start)
{
    (void)device, (void)kind, (void)page, (void)start;
    return TARN_OK;
}

static tarn_status pages_unmap(struct device *device, struct page page, uintptr_t start)
{
    (void)device, (void)page, (void)start;
    return TARN_OK;
}

static const struct backend_pages dry_pages = {
    .prepare = pages_prepare,
    .reserve = pages_reserve,
    .unreserve = pages_unreserve,
    .create = tn_counted_page_create,
    .destroy = tn_counted_page_destroy,
    .map = pages_map,
    .unmap = pages_unmap,
};

const struct backend tn_dry_backend = {
    .pages = &dry_pages,
    .plain_memory = TARN_MEMORY_DEVICE,
    .alloc = dry_alloc,
    .free = dry_free,
    .free_bytes = dry_free_bytes,
};
