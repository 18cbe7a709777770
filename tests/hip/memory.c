/* Plain, pinned and managed memory, its copies, and sharing it. */
#include "tests/hip/stand_in.h"

#include <string.h>

hipError_t hipMemGetInfo(size_t *free, size_t *total)
{
    return FORWARD(MemGetInfo, free, total);
}

hipError_t hipMalloc(void **ptr, size_t size)
{
    return FORWARD(MemAlloc, (CUdeviceptr *)ptr, size);
}

hipError_t hipMallocManaged(void **dev_ptr, size_t size, unsigned int flags)
{
    return FORWARD(MemAllocManaged, (CUdeviceptr *)dev_ptr, size, flags);
}

hipError_t hipFree(void *ptr)
{
    return FORWARD(MemFree, address(ptr));
}

hipError_t hipHostMalloc(void **ptr, size_t size, unsigned int flags)
{
    if (flags == hipHostMallocPortable)
        misuse("pinned memory that is only portable is not coherent");
    return FORWARD(MemHostAlloc, ptr, size, flags & CU_MEMHOSTALLOC_PORTABLE);
}

hipError_t hipHostFree(void *ptr)
{
    return FORWARD(MemFreeHost, ptr);
}

hipError_t hipHostRegister(void *hostPtr, size_t sizeBytes, unsigned int flags)
{
    return FORWARD(MemHostRegister, hostPtr, sizeBytes, flags);
}

hipError_t hipHostUnregister(void *hostPtr)
{
    return FORWARD(MemHostUnregister, hostPtr);
}

hipError_t hipMemPrefetchAsync(const void *dev_ptr, size_t count, int device, hipStream_t stream)
{
    return FORWARD_AS((CUdeviceptr, size_t, CUdevice, CUstream), MemPrefetchAsync, address(dev_ptr),
                      count, device, stream_of(stream));
}

hipError_t hipMemGetAddressRange(hipDeviceptr_t *pbase, size_t *psize, hipDeviceptr_t dptr)
{
    return FORWARD(MemGetAddressRange, (CUdeviceptr *)pbase, psize, address(dptr));
}

hipError_t hipPointerGetAttributes(hipPointerAttribute_t *attributes, const void *ptr)
{
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned type = 0;
    void *values[] = {&type, &attributes->isManaged, &attributes->device};

    memset(attributes, 0, sizeof *attributes);
    if (simulator())
        TRY(noted((CUresult)simulator()->ask_value(ptr)));
    TRY(FORWARD(PointerGetAttributes, 3, asked, values, address(ptr)));
#if IS_AT_LEAST(6, 0)
    attributes->type = type == 0                    ? hipMemoryTypeUnregistered
                       : attributes->isManaged      ? hipMemoryTypeManaged
                       : type == CU_MEMORYTYPE_HOST ? hipMemoryTypeHost
                                                    : hipMemoryTypeDevice;
    return hipSuccess;
#else
    attributes->memoryType = type == CU_MEMORYTYPE_HOST ? hipMemoryTypeHost : hipMemoryTypeDevice;
    return type == 0 ? noted(CUDA_ERROR_INVALID_VALUE) : hipSuccess;
#endif
}

hipError_t hipMemsetD8Async(hipDeviceptr_t dest, unsigned char value, size_t count,
                            hipStream_t stream)
{
    return FORWARD(MemsetD8Async, address(dest), value, count, stream_of(stream));
}

hipError_t hipMemcpyAsync(void *dst, const void *src, size_t sizeBytes, hipMemcpyKind kind,
                          hipStream_t stream)
{
    if (kind != hipMemcpyDefault)
        misuse("only copies of the default kind are forwarded");
    return FORWARD(MemcpyAsync, address(dst), address(src), sizeBytes, stream_of(stream));
}

hipError_t hipMemcpyDtoHAsync(void *dst, hipDeviceptr_t src, size_t sizeBytes, hipStream_t stream)
{
    return FORWARD(MemcpyDtoHAsync, dst, address(src), sizeBytes, stream_of(stream));
}

hipError_t hipMemcpyPeerAsync(void *dst, int dstDeviceId, const void *src, int srcDevice,
                              size_t sizeBytes, hipStream_t stream)
{
    return FORWARD(MemcpyPeerAsync, address(dst), context_of(dstDeviceId), address(src),
                   context_of(srcDevice), sizeBytes, stream_of(stream));
}

_Static_assert(sizeof(hipIpcMemHandle_t) == sizeof(CUipcMemHandle), "both have 64 bytes");

hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t *handle, void *devPtr)
{
    return FORWARD(IpcGetMemHandle, (CUipcMemHandle *)handle, address(devPtr));
}

hipError_t hipIpcOpenMemHandle(void **devPtr, hipIpcMemHandle_t handle, unsigned int flags)
{
    CUipcMemHandle same;

    if (flags != hipIpcMemLazyEnablePeerAccess)
        return noted(CUDA_ERROR_INVALID_VALUE);
    memcpy(&same, &handle, sizeof same);
    return FORWARD(IpcOpenMemHandle, (CUdeviceptr *)devPtr, same,
                   CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

hipError_t hipIpcCloseMemHandle(void *devPtr)
{
    return FORWARD(IpcCloseMemHandle, address(devPtr));
}
