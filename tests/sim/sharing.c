/*
 * Managed memory, and legacy IPC. An exported allocation's bytes move into a file in memory, which
 * the other process maps. Races between two processes go unseen.
 */
#include "tests/sim/sim.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MOST_MANAGED ((size_t)1 << 38)

/* What a CUipcMemHandle holds. */
struct export
{
    uintptr_t start;
    long process;
    long file;
    size_t size;
};

static CUresult MemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags)
{
    SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE);
    size_t most = sim_lacks(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)
                      ? sim_device(sim_current()->ordinal)->total_bytes
                      : MOST_MANAGED;
    struct sim_allocation *allocation;

    if (sim_lacks(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY))
        return CUDA_ERROR_NOT_SUPPORTED;
    if (size == 0 || flags != CU_MEM_ATTACH_GLOBAL)
        return CUDA_ERROR_INVALID_VALUE;
    sim_bar_cpu(false); /* so that the new memory is barred with the rest, when the call ends */
    allocation = size <= most ? sim_allocation_new(size, true) : NULL;
    if (!allocation)
        return CUDA_ERROR_OUT_OF_MEMORY;
    allocation->managed = true;
    *address = allocation->start;
    return CUDA_SUCCESS;
}

/* It changes no byte, so it races with nothing. */
static CUresult MemPrefetchAsync(CUdeviceptr start, size_t bytes, CUdevice to, CUstream handle)
{
    SIM_ENTER(SIM_CONTEXT);
    const struct sim_allocation *allocation = sim_allocation_find(start, bytes);
    struct sim_stream *stream;

    if (!allocation || !allocation->managed || !sim_device(to))
        return CUDA_ERROR_INVALID_VALUE;
    if (sim_lacks(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS))
        return CUDA_ERROR_INVALID_DEVICE;
    SIM_TRY(sim_stream_use(handle, &stream));
    SIM_TRY(sim_capture_check_stream(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
    sim_queue(stream, NULL, NULL);
    return CUDA_SUCCESS;
}

static CUresult MemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    SIM_ENTER(SIM_CONTEXT);
    const struct sim_allocation *allocation = sim_allocation_at(address);

    if (!allocation)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = allocation->page && allocation->pinned ? 0 : allocation->start; /* as driver 580 */
    if (size)
        *size = allocation->size;
    return CUDA_SUCCESS;
}

static CUresult PointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    SIM_ENTER(SIM_HEALTH);
    const struct sim_allocation *allocation = sim_allocation_at(address);

    if (attribute != CU_POINTER_ATTRIBUTE_BUFFER_ID)
        return sim_fault(CUDA_ERROR_INVALID_VALUE, "attribute %d is not simulated", (int)attribute);
    if (!allocation)
        return CUDA_ERROR_INVALID_VALUE;
    memcpy(value, &allocation->id, sizeof allocation->id);
    return CUDA_SUCCESS;
}

static bool map_file(const struct sim_allocation *allocation, int file)
{
    return mmap(allocation->bytes, allocation->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                file, 0) != MAP_FAILED;
}

static CUresult IpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    SIM_ENTER(SIM_CONTEXT);
    struct sim_allocation *allocation = sim_allocation_at(address);
    struct export export;

    if (sim_lacks(CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED))
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!allocation || !allocation->addresses || allocation->pool || allocation->page ||
        allocation->imports)
        return CUDA_ERROR_INVALID_VALUE;
    if (!allocation->file) {
        allocation->file = memfd_create("exported", MFD_CLOEXEC);
        if (write(allocation->file, allocation->bytes, allocation->size) !=
                (ssize_t)allocation->size ||
            !map_file(allocation, allocation->file))
            abort();
    }
    export = (struct export){allocation->start, getpid(), allocation->file, allocation->size};
    memcpy(memset(handle, 0, sizeof *handle), &export, sizeof export);
    return CUDA_SUCCESS;
}

/* Unlike a real driver, it gives each open of one handle addresses of its own. */
static CUresult IpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE);
    struct sim_allocation *allocation;
    struct export export;
    char path[64];
    int file;

    if (sim_lacks(CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED))
        return CUDA_ERROR_NOT_SUPPORTED;
    memcpy(&export, &handle, sizeof export);
    if (export.process == getpid() && !tarn_sim_features.opens_own_handles)
        return CUDA_ERROR_INVALID_CONTEXT;
    (void)snprintf(path, sizeof path, "/proc/%ld/fd/%ld", export.process, export.file);
    file = flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0)
        return CUDA_ERROR_INVALID_VALUE;
    allocation = sim_allocation_new(export.size, false);
    if (!allocation || !map_file(allocation, file))
        abort();
    allocation->file = file;
    allocation->imports = true;
    *address = allocation->start;
    return CUDA_SUCCESS;
}

static CUresult IpcCloseMemHandle(CUdeviceptr address)
{
    SIM_ENTER(SIM_CONTEXT | SIM_UNSAFE);
    struct sim_allocation *allocation = sim_allocation_at(address);

    if (!allocation || allocation->start != address || !allocation->imports)
        return sim_fault(CUDA_ERROR_INVALID_VALUE, "that is not the start of an import");
    if (sim_is_in_use(allocation->start, allocation->size))
        return sim_fault(CUDA_ERROR_INVALID_VALUE, "unfinished work uses the import");
    sim_allocation_unlist(allocation);
    sim_allocation_unmap(allocation);
    free(allocation);
    return CUDA_SUCCESS;
}

const struct sim_call sim_sharing_calls[] = {
    SIM_CALL(MemAllocManaged),    SIM_CALL(MemPrefetchAsync),
    SIM_CALL(MemGetAddressRange), SIM_CALL(PointerGetAttribute),
    SIM_CALL(IpcGetMemHandle),    SIM_CALL(IpcOpenMemHandle),
    SIM_CALL(IpcCloseMemHandle),  {0},
};
