// Which GPUs a process sees, and what they say of themselves.
#include "driver.h"
#include <sstream>

// The GPU that an index or the start of a UUID names, or -1.
static int gpuNamed(const std::string &word) {
    for (int gpu = 0; gpu < gpuCount(); gpu++) {
        bool startsUuid = word.size() > strlen("GPU-") && gpuUuid(gpu).rfind(word, 0) == 0;
        if (startsUuid || word == std::to_string(gpu)) return gpu;
    }
    return -1;
}

static std::vector<int> visibleGpus() {
    std::vector<int> gpus;
    if (const char *visible = getenv("CUDA_VISIBLE_DEVICES")) {
        std::istringstream words(visible);
        for (std::string word; getline(words, word, ',') && gpuNamed(word) >= 0;)
            gpus.push_back(gpuNamed(word));
    } else {
        for (int gpu = 0; gpu < gpuCount(); gpu++)
            gpus.push_back(gpu);
    }
    return gpus;
}

API cuInit(unsigned) {
    for (int gpu = 0; gpu < gpuCount(); gpu++)
        if (int error = setting("init_error", gpu)) return CUresult(error);
    Lock lock(driverMutex);
    static pid_t owner;
    if (!owner) {
        owner = getpid();
        for (int gpu : visibleGpus())
            contexts.push_back(new CUctx_st(contexts.size(), gpu));
        // Only these are redone in ../nccl.
        setenv("NCCL_ALGO", "Ring", false);
        setenv("NCCL_PROTO", "LL,Simple", false);
        // NCCL's bootstrap would otherwise spin while it waits for another rank.
        setenv("NCCL_SOCKET_POLL_TIMEOUT_MSEC", "10", false);
    }
    // Like the real driver, this one is of no use in a process that was forked after cuInit.
    if (owner != getpid()) return CUDA_ERROR_NOT_INITIALIZED;
    return contexts.empty() ? CUDA_ERROR_NO_DEVICE : OK;
}

API cuDriverGetVersion(int *out) { return answer(out, DRIVER_VERSION); }
API cuDeviceGetCount(int *out) { return answer(out, contexts.size()); }
API cuDeviceTotalMem(size_t *out, CUdevice) { return answer(out, gpuMemory()); }

API cuDeviceGet(CUdevice *out, int device) {
    REQUIRE_DEVICE(device);
    return answer(out, device);
}

API cuDeviceGetName(char *out, int room, CUdevice) {
    snprintf(out, room, "%s", GPU_MODEL);
    return OK;
}

API cuDeviceGetUuid(CUuuid *out, CUdevice device) {
    REQUIRE_DEVICE(device);
    std::string uuid = gpuUuid(contexts[device]->gpu);
    const char *digits = uuid.c_str() + strlen("GPU-");
    for (char &byte : out->bytes) {
        if (*digits == '-') digits++;
        sscanf(digits, "%2hhx", (unsigned char *)&byte);
        digits += 2;
    }
    return OK;
}

API cuDeviceGetPCIBusId(char *out, int room, CUdevice device) {
    REQUIRE_DEVICE(device);
    snprintf(out, room, "0000:%02X:00.0", pciBus(contexts[device]->gpu));
    return OK;
}

API cuDeviceGetByPCIBusId(CUdevice *out, const char *address) {
    for (CUcontext context : contexts)
        if (pciBusOf(address) == pciBus(context->gpu)) return answer(out, context->device);
    return CUDA_ERROR_INVALID_DEVICE;
}

API cuDeviceCanAccessPeer(int *out, CUdevice device, CUdevice peer) {
    return answer(out, device != peer && hasPeerAccess());
}

// An A100's values. All the others are 0.
static constexpr std::pair<CUdevice_attribute, int> ATTRIBUTES[] = {
    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY},
    {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 108},
    {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
    {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, CLOCK_HERTZ / 1000},
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, MAX_THREADS_PER_BLOCK},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, INT32_MAX},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535},
    {CU_DEVICE_ATTRIBUTE_MAX_PITCH, INT32_MAX},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 49152},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 166912},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 167936},
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, 32},
    {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 65536},
    {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 40 * MIB},
    {CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT, 3},
    {CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, 512},
    {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, true},
    {CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, true},
    {CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, true},
    {CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, true},
    {CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS, true},
    {CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED, true},
    {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, true},
    {CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, true},
    {CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, true},
    {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, true},
    {CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, true},
};

API cuDeviceGetAttribute(int *out, CUdevice_attribute wanted, CUdevice device) {
    REQUIRE_DEVICE(device);
    if (wanted == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID) return answer(out, pciBus(contexts[device]->gpu));
    if (wanted == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED) return answer(out, rack() > 0);
    for (auto [attribute, value] : ATTRIBUTES)
        if (attribute == wanted) return answer(out, value);
    return answer(out, 0);
}
