// Device memory and pinned host memory. Each block is a memfd, so that another process can map it.
#include "driver.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

constexpr size_t GRANULARITY = 2 * MIB;
constexpr int RESERVE_FLAGS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

// What an allocation handle points to.
struct Block {
    int fd;
    size_t size;
    CUmemAllocationProp properties;
    // The context whose memory it counts against: none for host memory, or another process's.
    CUcontext charged = nullptr;
    int references = 1;
};
using Handle = CUmemGenericAllocationHandle;

struct Mapping {
    CUdeviceptr start;
    size_t size;
    int device;
    bool onHost;
    Block *block;
};

static auto &mappings = *new std::map<CUdeviceptr, Mapping>;

static int currentDevice() { return currentContext ? currentContext->device : 0; }

static const Mapping *mappingAt(CUdeviceptr address) {
    Lock lock(driverMutex);
    auto after = mappings.upper_bound(address);
    if (after == mappings.begin()) return nullptr;
    const Mapping &mapping = std::prev(after)->second;
    return address < mapping.start + mapping.size ? &mapping : nullptr;
}

MemoryKind memoryKind(CUdeviceptr address) {
    const Mapping *mapping = mappingAt(address);
    if (!mapping) return MemoryKind::PAGEABLE;
    return mapping->onHost ? MemoryKind::PINNED : MemoryKind::DEVICE;
}

// Blocks and addresses apart, as NCCL allocates

API cuMemCreate(Handle *out, size_t size, const CUmemAllocationProp *properties,
                unsigned long long) {
    // This is the driver's answer to a process that has no IMEX channel.
    if (properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC && setting("no_imex", 0))
        return CUDA_ERROR_NOT_PERMITTED;
    Lock lock(driverMutex);
    bool onDevice = properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    CUcontext charged = onDevice ? contexts[properties->location.id] : nullptr;
    if (charged && charged->used + size > gpuMemory()) return CUDA_ERROR_OUT_OF_MEMORY;
    int fd = memfd_create("standin", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, size)) return CUDA_ERROR_OUT_OF_MEMORY;
    if (charged) charged->account(size);
    return answer(out, new Block{fd, size, *properties, charged});
}

API cuMemRelease(Handle handle) {
    Lock lock(driverMutex);
    auto block = (Block *)handle;
    if (--block->references > 0) return OK;
    if (block->charged) block->charged->account(-block->size);
    close(block->fd);
    delete block;
    return OK;
}

API cuMemAddressReserve(CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr,
                        unsigned long long) {
    alignment = std::max(alignment, GRANULARITY);
    void *start = mmap(nullptr, size + alignment, PROT_NONE, RESERVE_FLAGS, -1, 0);
    if (start == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
    return answer(out, roundUp(uintptr_t(start), alignment));
}

API cuMemAddressFree(CUdeviceptr start, size_t size) {
    munmap((void *)start, size);
    return OK;
}

API cuMemMap(CUdeviceptr start, size_t size, size_t offset, Handle handle, unsigned long long) {
    Lock lock(driverMutex);
    auto block = (Block *)handle;
    int access = PROT_READ | PROT_WRITE;
    if (mmap((void *)start, size, access, MAP_SHARED | MAP_FIXED, block->fd, offset) == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUmemLocation location = block->properties.location;
    bool onHost = location.type != CU_MEM_LOCATION_TYPE_DEVICE;
    mappings[start] = {start, size, onHost ? currentDevice() : location.id, onHost, block};
    block->references++;
    return OK;
}

API cuMemUnmap(CUdeviceptr start, size_t size) {
    const Mapping *mapping = mappingAt(start);
    if (!mapping) return CUDA_ERROR_INVALID_VALUE;
    cuMemRelease(Handle(mapping->block));
    mmap((void *)start, size, PROT_NONE, RESERVE_FLAGS | MAP_FIXED, -1, 0);
    Lock lock(driverMutex);
    mappings.erase(start);
    return OK;
}

API cuMemGetAllocationGranularity(size_t *out, const CUmemAllocationProp *,
                                  CUmemAllocationGranularity_flags) {
    return answer(out, GRANULARITY);
}

API cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *out, Handle handle) {
    return answer(out, ((Block *)handle)->properties);
}

API cuMemRetainAllocationHandle(Handle *out, void *address) {
    const Mapping *mapping = mappingAt(CUdeviceptr(address));
    // What cuMemAlloc gave has no handle.
    if (!mapping || mapping->block->properties.type == CU_MEM_ALLOCATION_TYPE_INVALID)
        return CUDA_ERROR_INVALID_VALUE;
    Lock lock(driverMutex);
    mapping->block->references++;
    return answer(out, mapping->block);
}

// Both in one call, as torch allocates

// Maps a block at a new address. The mapping takes over the caller's reference.
static CUresult mapAnywhere(CUdeviceptr *out, Handle handle) {
    size_t size = ((Block *)handle)->size;
    CUresult result = cuMemAddressReserve(out, size, 0, 0, 0);
    if (result == OK) result = cuMemMap(*out, size, 0, handle, 0);
    cuMemRelease(handle);
    return result;
}

static CUresult allocate(CUdeviceptr *out, size_t size, CUmemLocationType where) {
    if (!currentContext) return CUDA_ERROR_INVALID_CONTEXT;
    CUmemAllocationProp properties{};
    properties.location = {where, currentDevice()};
    Handle handle;
    CUresult result = cuMemCreate(&handle, roundUp(size, PAGE), &properties, 0);
    return result == OK ? mapAnywhere(out, handle) : result;
}

static CUresult release(CUdeviceptr start) {
    const Mapping *mapping = mappingAt(start);
    if (!mapping) return start ? CUDA_ERROR_INVALID_VALUE : OK;
    size_t size = mapping->size;
    cuMemUnmap(start, size);
    return cuMemAddressFree(start, size);
}

API cuMemAlloc(CUdeviceptr *out, size_t size) {
    return allocate(out, size, CU_MEM_LOCATION_TYPE_DEVICE);
}

API cuMemHostAlloc(void **out, size_t size, unsigned) {
    return allocate((CUdeviceptr *)out, size, CU_MEM_LOCATION_TYPE_HOST);
}

API cuMemFree(CUdeviceptr start) {
    if (start) cuCtxSynchronize();
    return release(start);
}

API cuMemFreeHost(void *start) { return release(CUdeviceptr(start)); }

// Sharing with other processes

// A fabric handle, like an IPC handle, is the path at which other processes find the block.
static CUresult writePath(char *out, size_t room, const Block *block) {
    snprintf(out, room, "/proc/%d/fd/%d", getpid(), block->fd);
    return OK;
}

API cuMemExportToShareableHandle(void *out, Handle handle, CUmemAllocationHandleType type,
                                 unsigned long long) {
    if (type == CU_MEM_HANDLE_TYPE_FABRIC)
        return writePath((char *)out, sizeof(CUmemFabricHandle), (Block *)handle);
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return CUDA_ERROR_NOT_SUPPORTED;
    return answer((int *)out, dup(((Block *)handle)->fd));
}

static CUresult importBlock(Handle *out, int fd) {
    struct stat status;
    if (fstat(fd, &status)) return CUDA_ERROR_INVALID_VALUE;
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, currentDevice()};
    return answer(out, new Block{dup(fd), size_t(status.st_size), properties});
}

static CUresult importPath(Handle *out, const char *path) {
    int fd = open(path, O_RDWR);
    CUresult result = importBlock(out, fd);
    close(fd);
    return result;
}

API cuMemImportFromShareableHandle(Handle *out, void *handle, CUmemAllocationHandleType type) {
    if (type == CU_MEM_HANDLE_TYPE_FABRIC) return importPath(out, (const char *)handle);
    return importBlock(out, intptr_t(handle));
}

API cuIpcGetMemHandle(CUipcMemHandle *out, CUdeviceptr address) {
    const Mapping *mapping = mappingAt(address);
    if (!mapping) return CUDA_ERROR_INVALID_VALUE;
    return writePath(out->reserved, sizeof out->reserved, mapping->block);
}

API cuIpcOpenMemHandle(CUdeviceptr *out, CUipcMemHandle path, unsigned) {
    Handle handle;
    CUresult result = importPath(&handle, path.reserved);
    return result == OK ? mapAnywhere(out, handle) : result;
}

API cuIpcCloseMemHandle(CUdeviceptr start) { return release(start); }

// Questions

API cuMemGetInfo(size_t *free, size_t *total) {
    answer(total, gpuMemory());
    return answer(free, gpuMemory() - currentContext->used);
}

API cuMemHostGetDevicePointer(CUdeviceptr *out, void *address, unsigned) {
    return answer(out, address);
}

API cuMemGetAddressRange(CUdeviceptr *start, size_t *size, CUdeviceptr address) {
    const Mapping *mapping = mappingAt(address);
    if (!mapping) return CUDA_ERROR_NOT_FOUND;
    answer(start, mapping->start);
    return answer(size, mapping->size);
}

API cuPointerGetAttribute(void *out, CUpointer_attribute attribute, CUdeviceptr address) {
    const Mapping *mapping = mappingAt(address);
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return answer((CUcontext *)out, mapping ? contexts[mapping->device] : nullptr);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        if (!mapping) return answer((unsigned *)out, 0);
        return answer((unsigned *)out, mapping->onHost ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return answer((CUdeviceptr *)out, mapping ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return answer((CUdeviceptr *)out, !mapping || mapping->onHost ? address : 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return answer((int *)out, mapping ? mapping->device : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return answer((unsigned *)out, false);
    default:
        COMPLAIN("pointer attribute %d is missing", attribute);
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

API cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **out,
                           CUdeviceptr address) {
    for (unsigned i = 0; i < count; i++)
        if (CUresult error = cuPointerGetAttribute(out[i], attributes[i], address)) return error;
    return OK;
}

// NCCL makes a pool, and the probes' operations allocate nothing from it.
API cuMemPoolCreate(CUmemoryPool *out, const CUmemPoolProps *) {
    static char pool;
    return answer(out, &pool);
}

DO_NOTHING(cuMemPoolSetAttribute)
DO_NOTHING(cuMemPoolDestroy)
DO_NOTHING(cuMemSetAccess)
DO_NOTHING(cuMemHostRegister)
DO_NOTHING(cuMemHostUnregister)
