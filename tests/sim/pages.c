/* Virtual memory: reserved addresses, handles that own bytes, and the mappings between the two. */
#include "tests/sim/sim.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct reservation {
    char *padded;
    size_t padded_size;
    uintptr_t start;
    size_t size;
    size_t mappings;
    struct reservation *next;
};

struct sim_page {
    CUmemAllocationProp properties;
    size_t size;
    char *bytes;
    size_t references; /* the handle's and the mappings' */
    size_t retains;    /* the handle's alone */
    bool under_work;   /* unmapped too early, so its bytes must stay for that work */
    void *handle;
    int file; /* of an export, or 0: the bytes, and after them the properties */
    bool is_imported;
};

static struct reservation *reservations;

static bool is_whole_pages(size_t size)
{
    return size > 0 && size % SIM_PAGE == 0;
}

static struct reservation **reservation_of(uintptr_t start, size_t size)
{
    struct reservation **link = &reservations;

    while (*link && (start < (*link)->start || start + size > (*link)->start + (*link)->size))
        link = &(*link)->next;
    return link;
}

static CUresult MemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment,
                                  CUdeviceptr hint, unsigned long long flags)
{
    SIM_ENTER(SIM_UNSAFE);
    size_t unit = alignment > SIM_PAGE ? alignment : SIM_PAGE;
    struct reservation *made;
    char *padded;

    (void)hint;
    if (sim_lacks(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED))
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!is_whole_pages(size) || (alignment & (alignment - 1)) != 0 || flags != 0)
        return CUDA_ERROR_INVALID_VALUE;
    padded = sim_refuses_reservation(size) ? NULL : sim_map(size + unit, PROT_NONE);
    if (!padded)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *address = sim_round_up((uintptr_t)padded, unit);
    made = sim_new(sizeof *made);
    *made = (struct reservation){padded, size + unit, *address, size, 0, reservations};
    reservations = made;
    sim_alive[SIM_ALLOCATION]++;
    return CUDA_SUCCESS;
}

static CUresult MemAddressFree(CUdeviceptr address, size_t size)
{
    SIM_ENTER(SIM_UNSAFE);
    struct reservation **link = reservation_of(address, size);
    struct reservation *gone = *link;

    if (!gone || gone->size != size || gone->mappings > 0)
        return sim_fault(CUDA_ERROR_INVALID_VALUE, "%#llx is not a whole, empty reservation",
                         address);
    *link = gone->next;
    munmap(gone->padded, gone->padded_size);
    free(gone);
    sim_alive[SIM_ALLOCATION]--;
    return CUDA_SUCCESS;
}

static struct sim_device *device_at(CUmemLocation location)
{
    return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? sim_device(location.id) : NULL;
}

static bool is_host(CUmemLocation location)
{
    return location.type == SIM_ON_NUMA_NODE && location.id >= 0 && !sim_lacks(SIM_HOST_PAGES);
}

static CUresult MemGetAllocationGranularity(size_t *granularity,
                                            const CUmemAllocationProp *properties,
                                            CUmemAllocationGranularity_flags option)
{
    SIM_ENTER(SIM_INIT);
    (void)option;
    *granularity = SIM_PAGE;
    return device_at(properties->location) || is_host(properties->location)
               ? CUDA_SUCCESS
               : CUDA_ERROR_INVALID_VALUE;
}

static CUmemGenericAllocationHandle open_page(struct sim_page made)
{
    struct sim_page *page = sim_new(sizeof *page);

    *page = made;
    page->references = page->retains = 1;
    page->handle = sim_handle_open(SIM_PAGE_HANDLE, page);
    return (uintptr_t)page->handle;
}

/* Shared, so that the CPU can be given the same bytes at each of the page's addresses. */
static CUresult create_on_host(CUmemGenericAllocationHandle *handle, size_t size,
                               const CUmemAllocationProp *properties)
{
    char *bytes;

    if (sim_lacks(SIM_PERMISSION) || !is_whole_pages(size) || properties->requestedHandleTypes ||
        properties->allocFlags.gpuDirectRDMACapable)
        return CUDA_ERROR_INVALID_VALUE;
    bytes =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bytes == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *handle = open_page((struct sim_page){.properties = *properties, .size = size, .bytes = bytes});
    return CUDA_SUCCESS;
}

static CUresult MemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                          const CUmemAllocationProp *properties, unsigned long long flags)
{
    SIM_ENTER(SIM_UNSAFE);
    struct sim_device *device = device_at(properties->location);
    char *bytes = NULL;

    if (sim_lacks(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) ||
        (properties->allocFlags.gpuDirectRDMACapable &&
         sim_lacks(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)) ||
        (properties->requestedHandleTypes &&
         sim_lacks(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)))
        return CUDA_ERROR_NOT_SUPPORTED;
    if (sim_lacks(SIM_PERMISSION) &&
        (properties->allocFlags.gpuDirectRDMACapable || properties->requestedHandleTypes))
        return CUDA_ERROR_NOT_PERMITTED;
    if (is_host(properties->location))
        return create_on_host(handle, size, properties);
    if (!device || !is_whole_pages(size) || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
        flags != 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (size <= device->total_bytes - device->used_bytes)
        bytes = sim_map(size, PROT_READ | PROT_WRITE);
    if (!bytes)
        return CUDA_ERROR_OUT_OF_MEMORY;
    device->used_bytes += size;
    *handle = open_page((struct sim_page){.properties = *properties, .size = size, .bytes = bytes});
    return CUDA_SUCCESS;
}

static void unref(struct sim_page *page)
{
    if (--page->references > 0)
        return;
    if (!page->is_imported && !is_host(page->properties.location))
        device_at(page->properties.location)->used_bytes -= page->size;
    if (page->file)
        close(page->file);
    if (!page->under_work)
        munmap(page->bytes, page->size);
    sim_handle_close(page->handle);
    free(page);
}

static CUresult find(CUmemGenericAllocationHandle handle, struct sim_page **out)
{
    *out = sim_handle_object(SIM_PAGE_HANDLE, (void *)(uintptr_t)handle);
    if (*out && (*out)->retains > 0)
        return CUDA_SUCCESS;
    sim_fault(CUDA_SUCCESS, "handle %#llx has been released", handle);
    return CUDA_ERROR_INVALID_VALUE;
}

static CUresult MemRelease(CUmemGenericAllocationHandle handle)
{
    SIM_ENTER(SIM_UNSAFE);
    struct sim_page *page;

    SIM_TRY(find(handle, &page));
    page->retains--;
    unref(page);
    return CUDA_SUCCESS;
}

static CUresult MemMap(CUdeviceptr address, size_t size, size_t offset,
                       CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    SIM_ENTER(SIM_UNSAFE);
    struct reservation *reservation = *reservation_of(address, size);
    struct sim_page *page;

    SIM_TRY(find(handle, &page));
    if (offset != 0 || size != page->size)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!reservation || address % SIM_PAGE != 0 || flags != 0)
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t at = 0; at < size; at += SIM_PAGE)
        if (sim_allocation_at(address + at))
            return CUDA_ERROR_INVALID_VALUE;
    sim_allocation_list(&(struct sim_allocation){.start = address,
                                                 .size = size,
                                                 .bytes = page->bytes,
                                                 .page = page,
                                                 .pinned = is_host(page->properties.location),
                                                 .home = page->properties.location.id});
    page->references++;
    reservation->mappings++;
    return CUDA_SUCCESS;
}

static CUresult check_whole_mappings(uintptr_t start, size_t size)
{
    for (uintptr_t end = start + size; start < end;) {
        const struct sim_allocation *mapping = sim_allocation_at(start);

        if (!mapping || !mapping->page || mapping->start != start || mapping->size > end - start)
            return CUDA_ERROR_INVALID_VALUE;
        start += mapping->size;
    }
    return size > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult MemUnmap(CUdeviceptr address, size_t size)
{
    SIM_ENTER(SIM_UNSAFE);
    struct reservation *reservation = *reservation_of(address, size);

    if (!reservation)
        return CUDA_ERROR_INVALID_VALUE;
    SIM_TRY(check_whole_mappings(address, size));
    for (CUdeviceptr end = address + size; address < end;) {
        struct sim_allocation *mapping = sim_allocation_at(address);

        if (sim_is_in_use(address, mapping->size)) {
            sim_fault(CUDA_SUCCESS, "%#llx is unmapped under work that may not have finished",
                      address);
            mapping->page->under_work = true;
        }
        sim_forget_accesses(address, mapping->size);
        for (int user = 0; user < SIM_MAX_DEVICES; user++)
            if (!mapping->pinned && user != mapping->home && (mapping->users >> user & 1))
                sim_disconnect(user, mapping->home);
        if (mapping->pinned &&
            mmap((void *)address, mapping->size, PROT_NONE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == MAP_FAILED)
            abort();
        reservation->mappings--;
        address += mapping->size;
        sim_allocation_unlist(mapping);
        unref(mapping->page);
        free(mapping);
    }
    return CUDA_SUCCESS;
}

static CUresult set_access(struct sim_allocation *mapping, const CUmemAccessDesc *access)
{
    int owner = mapping->page->properties.location.id;
    int user = access->location.id;

    if (mapping->pinned && is_host(access->location))
        return mremap(mapping->bytes, 0, mapping->size, MREMAP_MAYMOVE | MREMAP_FIXED,
                      (void *)mapping->start) == MAP_FAILED
                   ? CUDA_ERROR_OUT_OF_MEMORY
                   : CUDA_SUCCESS;
    if (mapping->pinned)
        owner = user; /* every GPU can reach the host */
    if (!device_at(access->location) || (user != owner && !sim_are_peers(user, owner)))
        return CUDA_ERROR_INVALID_DEVICE;
    if (access->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
        return sim_fault(CUDA_ERROR_INVALID_VALUE, "only read and write access is simulated");
    if (user != owner && !(mapping->users >> user & 1))
        SIM_TRY(sim_connect(user, owner));
    mapping->users |= 1U << user;
    return CUDA_SUCCESS;
}

static CUresult MemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                             size_t count)
{
    SIM_ENTER(SIM_UNSAFE);
    SIM_TRY(check_whole_mappings(address, size));
    for (CUdeviceptr at = address; at < address + size; at += sim_allocation_at(at)->size)
        for (size_t i = 0; i < count; i++)
            SIM_TRY(set_access(sim_allocation_at(at), &access[i]));
    return count > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult MemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    SIM_ENTER(SIM_HEALTH);
    const struct sim_allocation *mapping = sim_allocation_at((uintptr_t)address);

    if (!mapping || !mapping->page)
        return CUDA_ERROR_INVALID_VALUE;
    mapping->page->references++;
    mapping->page->retains++;
    *handle = (uintptr_t)mapping->page->handle;
    return CUDA_SUCCESS;
}

static CUresult MemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                     CUmemGenericAllocationHandle handle)
{
    SIM_ENTER(SIM_HEALTH);
    struct sim_page *page;

    SIM_TRY(find(handle, &page));
    *properties = page->properties;
    return CUDA_SUCCESS;
}

/* Only what was written is copied, so that large pages stay cheap. */
static bool move_to_file(struct sim_page *page)
{
    static const char zeros[4096];
    int file = memfd_create("page", MFD_CLOEXEC);

    if (file < 0)
        return false;
    for (size_t at = 0; at < page->size; at += sizeof zeros)
        if (memcmp(page->bytes + at, zeros, sizeof zeros) != 0 &&
            pwrite(file, page->bytes + at, sizeof zeros, (off_t)at) < 0)
            abort();
    if (pwrite(file, &page->properties, sizeof page->properties, (off_t)page->size) < 0 ||
        mmap(page->bytes, page->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) ==
            MAP_FAILED)
        abort();
    page->file = file;
    return true;
}

static CUresult MemExportToShareableHandle(void *out, CUmemGenericAllocationHandle handle,
                                           CUmemAllocationHandleType type, unsigned long long flags)
{
    SIM_ENTER(SIM_UNSAFE);
    struct sim_page *page;

    SIM_TRY(find(handle, &page));
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || flags != 0 || page->is_imported ||
        page->properties.requestedHandleTypes != type)
        return CUDA_ERROR_INVALID_VALUE;
    *(int *)out = page->file || move_to_file(page) ? dup(page->file) : -1;
    return *(int *)out < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

static CUresult MemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *descriptor,
                                             CUmemAllocationHandleType type)
{
    SIM_ENTER(SIM_UNSAFE);
    struct sim_page page = {.is_imported = true};
    int file = (int)(intptr_t)descriptor;
    struct stat about;

    if (sim_lacks(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        return CUDA_ERROR_NOT_SUPPORTED;
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || fstat(file, &about) != 0)
        return CUDA_ERROR_INVALID_VALUE;
    page.size = (size_t)about.st_size - sizeof page.properties;
    if (!is_whole_pages(page.size) ||
        pread(file, &page.properties, sizeof page.properties, (off_t)page.size) < 0)
        return CUDA_ERROR_INVALID_VALUE;
    page.bytes = mmap(NULL, page.size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (page.bytes == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *handle = open_page(page);
    return CUDA_SUCCESS;
}

const struct sim_call sim_page_calls[] = {
    SIM_CALL(MemExportToShareableHandle),
    SIM_CALL(MemImportFromShareableHandle),
    SIM_CALL(MemAddressReserve),
    SIM_CALL(MemAddressFree),
    SIM_CALL(MemGetAllocationGranularity),
    SIM_CALL(MemCreate),
    SIM_CALL(MemRelease),
    SIM_CALL(MemMap),
    SIM_CALL(MemUnmap),
    SIM_CALL(MemSetAccess),
    SIM_CALL(MemRetainAllocationHandle),
    SIM_CALL(MemGetAllocationPropertiesFromHandle),
    {0},
};
