/* The host as a device: the C library's memory, and no deferred work. */
#include "lib/backend/backend.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static size_t pages_in_bytes(int which)
{
    long pages = sysconf(which);

    return pages > 0 ? (size_t)pages * (size_t)sysconf(_SC_PAGESIZE) : 0;
}

static tarn_status host_alloc(struct device *device, tarn_memory_kind kind, size_t bytes,
                              void **out)
{
    (void)device;
    (void)kind;
    if (posix_memalign(out, TARN_DEFAULT_ALIGNMENT, bytes) != 0)
        return tarn_fail(TARN_ERR_OUT_OF_MEMORY, "the C library has no memory of that size");
    return TARN_OK;
}

static tarn_status host_free(struct device *device, tarn_memory_kind kind, void *ptr, size_t bytes)
{
    (void)device;
    (void)kind;
    (void)bytes;
    free(ptr);
    return TARN_OK;
}

static tarn_status host_free_bytes(struct device *device, size_t *out)
{
    (void)device;
    *out = pages_in_bytes(_SC_AVPHYS_PAGES);
    return TARN_OK;
}

static tarn_status pages_prepare(struct device *device, struct page_kind *kind)
{
    (void)device;
    if (kind->rdma == TN_RDMA_ON || (kind->peers != 0 && kind->peers != TARN_ALL_PEERS))
        return tarn_fail(TARN_ERR_UNSUPPORTED, "`peers` and `rdma` need a GPU");
    return TARN_OK;
}

/* Replaces whatever is at `start`, or with `start` NULL finds new addresses. */
static void *map_nothing(void *start, size_t bytes)
{
    return mmap(start, bytes, PROT_NONE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (start ? MAP_FIXED : 0), -1, 0);
}

static tarn_status pages_reserve(struct device *device, size_t bytes, size_t alignment,
                                 uintptr_t *out)
{
    char *padded = map_nothing(NULL, bytes + alignment);
    size_t front;

    (void)device;
    if (padded == MAP_FAILED)
        return tarn_fail(TARN_ERR_OUT_OF_MEMORY, "the kernel has no such range of addresses");
    *out = tn_round_up((uintptr_t)padded, alignment);
    front = *out - (uintptr_t)padded;
    if (front > 0)
        munmap(padded, front);
    munmap(padded + front + bytes, alignment - front);
    return TARN_OK;
}

static tarn_status pages_unreserve(struct device *device, uintptr_t start, size_t bytes)
{
    (void)device;
    munmap((void *)start, bytes);
    return TARN_OK;
}

/* The kernel finds a page when it is touched, so here one is only a share of the host's memory. */
static tarn_status pages_map(struct device *device, const struct page_kind *kind, struct page page,
                             uintptr_t start)
{
    (void)device;
    (void)kind;
    if (mprotect((void *)start, page.bytes, PROT_READ | PROT_WRITE) != 0)
        return tarn_fail(TARN_ERR_OUT_OF_MEMORY, "the kernel refuses to commit more memory");
    return TARN_OK;
}

static tarn_status pages_unmap(struct device *device, struct page page, uintptr_t start)
{
    (void)device;
    if (map_nothing((void *)start, page.bytes) == MAP_FAILED)
        return tarn_fail(TARN_ERR_OUT_OF_MEMORY, "the process has too many mappings");
    return TARN_OK;
}

static const struct backend_pages host_pages = {
    .prepare = pages_prepare,
    .reserve = pages_reserve,
    .unreserve = pages_unreserve,
    .create = tn_counted_page_create,
    .destroy = tn_counted_page_destroy,
    .map = pages_map,
    .unmap = pages_unmap,
};

const struct backend tn_host_backend = {
    .pages = &host_pages,
    .plain_memory = TARN_MEMORY_HOST,
    .alloc = host_alloc,
    .free = host_free,
    .free_bytes = host_free_bytes,
};

void tn_host_describe(struct device *device)
{
    device->backend = &tn_host_backend;
    device->total_bytes = pages_in_bytes(_SC_PHYS_PAGES);
    (void)snprintf(device->name, sizeof device->name, "host");
}
