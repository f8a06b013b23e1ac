// A libcuda.so.1 with no GPU: device memory is shared host memory, and a stream is a thread.
#include "common.h"
#include <atomic>
#include <cmath>
#include <condition_variable>
#include <cuda.h>
#include <cxxabi.h>
#include <deque>
#include <dlfcn.h>
#include <fcntl.h>
#include <map>
#include <memory>
#include <mutex>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <thread>
#define API extern "C" __attribute__((visibility("default"))) CUresult
#define OK CUDA_SUCCESS
#define NOOP(name) API noop_##name() { return OK; }
using Lock = std::unique_lock<std::mutex>;

struct CUstream_st {
    int device; std::mutex m; std::condition_variable changed; std::deque<Job> jobs; uint64_t queued = 0, done = 0; bool running = false;
    void push(Job job) {
        Lock lock(m);
        changed.wait(lock, [&] { return jobs.size() < 1024; });
        jobs.push_back(std::move(job)); queued++;
        if (!running) { running = true; std::thread([this] { serve(); }).detach(); }
        changed.notify_all();
    }
    void serve() {
        prctl(PR_SET_TIMERSLACK, 1000); prctl(PR_SET_NAME, "standin-stream");
        for (Lock lock(m);; done++, changed.notify_all()) {
            changed.wait(lock, [&] { return !jobs.empty(); });
            Job job = std::move(jobs.front()); jobs.pop_front();
            lock.unlock(); job(); job = nullptr; lock.lock();
        }
    }
    void drain() { Lock lock(m); uint64_t goal = queued; changed.wait(lock, [&] { return done >= goal; }); }
};
struct Mark { std::mutex m; std::condition_variable c; std::atomic<double> at{0}; CUstream stream;
    void wait() { Lock lock(m); c.wait(lock, [&] { return at != 0; }); } };
struct CUevent_st { unsigned flags; std::shared_ptr<Mark> mark; };
struct CUctx_st { int device, gpu; bool active = false; size_t used = 0; CUstream_st zero; std::vector<CUstream> streams; std::map<void *, void *> storage; };
struct Block { int fd; size_t size; CUmemAllocationProp prop; int refs; bool imported; };
struct Range { size_t size; int device; bool host; Block *block; };
struct Kernel { std::string name; };
static std::mutex &big = *new std::mutex;
static auto &contexts = *new std::vector<CUcontext>;
static auto &ranges = *new std::map<uintptr_t, Range>;
static thread_local CUcontext current;
static thread_local std::vector<CUcontext> pushed;
static pid_t owner;
static const size_t CONTEXT = 414 << 20;
static size_t capacity() { return (size_t)setting("STANDIN_MEMORY_MB", 40960) << 20; }
static CUstream streamOf(CUstream s) { return (uintptr_t)s <= 2 ? &current->zero : s; }
// Faults: error.<gpu> holds a CUresult that every launch and wait then returns.
static CUresult sticky() { return current ? (CUresult)knob("error", current->gpu) : OK; }
static void account(CUcontext c, long bytes) {
    c->used += bytes;
    if (FILE *f = fopen(stateFile("process." + std::to_string(c->gpu) + "." + std::to_string(getpid())).c_str(), "w")) { fprintf(f, "%zu\n", c->used); fclose(f); }
}
static void activate(CUcontext c) { Lock lock(big); if (!c->active) { c->active = true; account(c, CONTEXT); } }

// Devices and contexts
API cuInit(unsigned) {
    if (int error = knob("init_error", 0)) return (CUresult)error;
    Lock lock(big);
    if (owner) return owner != getpid() ? CUDA_ERROR_NOT_INITIALIZED : contexts.empty() ? CUDA_ERROR_NO_DEVICE : OK;
    owner = getpid();
    // nccl_kernels.cc knows only these.
    setenv("NCCL_ALGO", "Ring", 0); setenv("NCCL_PROTO", "LL,Simple", 0);
    auto add = [](int gpu) { auto c = new CUctx_st; c->device = c->zero.device = contexts.size(); c->gpu = gpu; c->streams = {&c->zero}; contexts.push_back(c); };
    if (const char *visible = getenv("CUDA_VISIBLE_DEVICES")) {
        char *rest = strdup(visible);
        while (char *word = strsep(&rest, ",")) {
            int gpu = 0;
            while (gpu < gpuCount() && std::to_string(gpu) != word && !(strlen(word) > 4 && uuidOf(gpu).rfind(word, 0) == 0)) gpu++;
            if (gpu == gpuCount()) break;
            add(gpu);
        }
    } else for (int gpu = 0; gpu < gpuCount(); gpu++) add(gpu);
    return contexts.empty() ? CUDA_ERROR_NO_DEVICE : OK;
}
#define DEVICE(d) if ((size_t)(d) >= contexts.size()) return CUDA_ERROR_INVALID_DEVICE
API cuDriverGetVersion(int *v) { *v = 13000; return OK; }
API cuDeviceGetCount(int *n) { *n = contexts.size(); return OK; }
API cuDeviceGet(CUdevice *out, int d) { DEVICE(d); *out = d; return OK; }
API cuDeviceGetName(char *out, int n, CUdevice) { snprintf(out, n, "Stand-in A100"); return OK; }
API cuDeviceTotalMem(size_t *n, CUdevice) { *n = capacity(); return OK; }
API cuDeviceGetUuid(CUuuid *out, CUdevice d) {
    std::string text = uuidOf(contexts[d]->gpu); const char *p = text.c_str() + 4;
    for (char &byte : out->bytes) { p += *p == '-'; sscanf(p, "%2hhx", &byte); p += 2; }
    return OK;
}
API cuDeviceGetPCIBusId(char *out, int n, CUdevice d) { DEVICE(d); snprintf(out, n, "0000:%02X:00.0", pciBus(contexts[d]->gpu)); return OK; }
API cuDeviceGetByPCIBusId(CUdevice *out, const char *id) {
    for (auto c : contexts) if (strtol(strchr(id, ':') + 1, nullptr, 16) == pciBus(c->gpu)) { *out = c->device; return OK; }
    return CUDA_ERROR_INVALID_DEVICE;
}
API cuDeviceGetAttribute(int *out, CUdevice_attribute attribute, CUdevice d) {
    DEVICE(d);
#define A(name, value) case CU_DEVICE_ATTRIBUTE_##name: *out = value; break;
    switch (attribute) {
        A(COMPUTE_CAPABILITY_MAJOR, 8) A(MULTIPROCESSOR_COUNT, 108) A(WARP_SIZE, 32) A(CLOCK_RATE, 1410000)
        A(MAX_THREADS_PER_BLOCK, 1024) A(MAX_BLOCK_DIM_X, 1024) A(MAX_BLOCK_DIM_Y, 1024) A(MAX_BLOCK_DIM_Z, 64)
        A(MAX_GRID_DIM_X, INT32_MAX) A(MAX_GRID_DIM_Y, 65535) A(MAX_GRID_DIM_Z, 65535) A(MAX_PITCH, INT32_MAX)
        A(MAX_SHARED_MEMORY_PER_BLOCK, 49152) A(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 166912) A(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 167936)
        A(MAX_THREADS_PER_MULTIPROCESSOR, 2048) A(MAX_BLOCKS_PER_MULTIPROCESSOR, 32) A(MAX_REGISTERS_PER_BLOCK, 65536) A(L2_CACHE_SIZE, 40 << 20)
        A(UNIFIED_ADDRESSING, 1) A(CAN_MAP_HOST_MEMORY, 1) A(HOST_REGISTER_SUPPORTED, 1) A(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 1)
        A(CONCURRENT_KERNELS, 1) A(STREAM_PRIORITIES_SUPPORTED, 1) A(ASYNC_ENGINE_COUNT, 3) A(TEXTURE_ALIGNMENT, 512) A(MEMORY_POOLS_SUPPORTED, 1)
        A(GPU_DIRECT_RDMA_SUPPORTED, 1) A(GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 1)
        A(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1) A(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 1) A(PCI_BUS_ID, pciBus(contexts[d]->gpu))
        default: *out = 0;
    }
    return OK;
}
API cuDeviceCanAccessPeer(int *out, CUdevice a, CUdevice b) { *out = a != b && setting("STANDIN_P2P", 1); return OK; }
API cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice d) {
    DEVICE(d);
    if (int error = knob("context_error", contexts[d]->gpu)) return (CUresult)error;
    activate(*out = contexts[d]); return OK;
}
API cuDevicePrimaryCtxGetState(CUdevice d, unsigned *flags, int *active) { DEVICE(d); *flags = 0; *active = contexts[d]->active; return OK; }
API cuCtxGetCurrent(CUcontext *out) { *out = current; return OK; }
API cuCtxSetCurrent(CUcontext c) { current = c; return OK; }
API cuCtxPushCurrent(CUcontext c) { pushed.push_back(current); current = c; return OK; }
API cuCtxPopCurrent(CUcontext *out) { if (out) *out = current; current = pushed.back(); pushed.pop_back(); return OK; }
API cuCtxGetDevice(CUdevice *out) { if (!current) return CUDA_ERROR_INVALID_CONTEXT; *out = current->device; return OK; }
API cuCtxGetDevice_v2(CUdevice *out, CUcontext c) { if (!c) return cuCtxGetDevice(out); *out = c->device; return OK; }
API cuCtxGetApiVersion(CUcontext, unsigned *v) { *v = 3020; return OK; }
API cuCtxGetLimit(size_t *v, CUlimit) { *v = 1024; return OK; }
API cuCtxGetStreamPriorityRange(int *least, int *greatest) { if (least) *least = 0; if (greatest) *greatest = -5; return OK; }
API cuCtxSynchronize_v2(CUcontext c) {
    Lock lock(big); auto streams = (c ? c : current)->streams; lock.unlock();
    for (auto s : streams) s->drain();
    return sticky();
}
API cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }
API cuGetErrorString(CUresult e, const char **out) { *out = e == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "stand-in error"; return OK; }
API cuGetErrorName(CUresult e, const char **out) { return cuGetErrorString(e, out); }
NOOP(cuDevicePrimaryCtxRelease) NOOP(cuCtxSetLimit) NOOP(cuCtxEnablePeerAccess) NOOP(cuThreadExchangeStreamCaptureMode)

// Memory. Every block is a memfd, so that another process can map it.
static std::pair<const uintptr_t, Range> *rangeAt(uintptr_t p) {
    Lock lock(big); auto next = ranges.upper_bound(p);
    return next != ranges.begin() && (--next, p < next->first + next->second.size) ? &*next : nullptr;
}
static bool onDevice(Block *b) { return b->prop.location.type == CU_MEM_LOCATION_TYPE_DEVICE && !b->imported; }
API cuMemCreate(CUmemGenericAllocationHandle *out, size_t size, const CUmemAllocationProp *prop, unsigned long long) {
    Lock lock(big); Block b{-1, size, *prop, 1, false};
    if (onDevice(&b) && contexts[prop->location.id]->used + size > capacity()) return CUDA_ERROR_OUT_OF_MEMORY;
    if ((b.fd = memfd_create("standin", MFD_CLOEXEC)) < 0 || ftruncate(b.fd, size)) return CUDA_ERROR_OUT_OF_MEMORY;
    if (onDevice(&b)) account(contexts[prop->location.id], size);
    *out = (uintptr_t) new Block(b); return OK;
}
API cuMemRelease(CUmemGenericAllocationHandle h) {
    Lock lock(big); auto b = (Block *)h;
    if (--b->refs == 0) { if (onDevice(b)) account(contexts[b->prop.location.id], -b->size); close(b->fd); delete b; }
    return OK;
}
API cuMemAddressReserve(CUdeviceptr *out, size_t size, size_t align, CUdeviceptr, unsigned long long) {
    align = std::max<size_t>(align, 2 << 20);
    auto p = (uintptr_t)mmap(0, size + align, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    *out = (p + align - 1) / align * align; return p == (uintptr_t)MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : OK;
}
API cuMemAddressFree(CUdeviceptr p, size_t size) { munmap((void *)p, size); return OK; }
API cuMemMap(CUdeviceptr p, size_t size, size_t offset, CUmemGenericAllocationHandle h, unsigned long long) {
    Lock lock(big); auto b = (Block *)h;
    if (mmap((void *)p, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, b->fd, offset) == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
    bool host = b->prop.location.type != CU_MEM_LOCATION_TYPE_DEVICE;
    b->refs++; ranges[p] = {size, host ? (current ? current->device : 0) : b->prop.location.id, host, b}; return OK;
}
API cuMemUnmap(CUdeviceptr p, size_t size) {
    auto r = rangeAt(p); if (!r) return CUDA_ERROR_INVALID_VALUE;
    cuMemRelease((uintptr_t)r->second.block);
    mmap((void *)p, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
    Lock lock(big); ranges.erase(p); return OK;
}
static CUresult place(CUdeviceptr *out, CUmemGenericAllocationHandle h) {
    size_t size = ((Block *)h)->size;
    CUresult e = cuMemAddressReserve(out, size, 0, 0, 0); if (!e) e = cuMemMap(*out, size, 0, h, 0);
    cuMemRelease(h); return e;
}
static CUresult allocate(CUdeviceptr *out, size_t size, CUmemLocationType where) {
    if (!current) return CUDA_ERROR_INVALID_CONTEXT;
    CUmemAllocationProp prop{}; prop.location.type = where; prop.location.id = current->device; CUmemGenericAllocationHandle h;
    CUresult e = cuMemCreate(&h, (size + 4095) & ~4095ul, &prop, 0); return e ? e : place(out, h);
}
static CUresult release(CUdeviceptr p) {
    auto r = rangeAt(p); if (!r) return p ? CUDA_ERROR_INVALID_VALUE : OK;
    size_t size = r->second.size; cuMemUnmap(p, size); return cuMemAddressFree(p, size);
}
API cuMemAlloc(CUdeviceptr *out, size_t size) { return allocate(out, size, CU_MEM_LOCATION_TYPE_DEVICE); }
API cuMemFree(CUdeviceptr p) { if (p) cuCtxSynchronize(); return release(p); }
API cuMemHostAlloc(void **out, size_t size, unsigned) { return allocate((CUdeviceptr *)out, size, CU_MEM_LOCATION_TYPE_HOST); }
API cuMemFreeHost(void *p) { return release((CUdeviceptr)p); }
API cuMemHostGetDevicePointer(CUdeviceptr *out, void *p, unsigned) { *out = (CUdeviceptr)p; return OK; }
API cuMemGetInfo(size_t *free, size_t *total) { *total = capacity(); *free = *total - current->used; return OK; }
API cuMemGetAllocationGranularity(size_t *n, const CUmemAllocationProp *, CUmemAllocationGranularity_flags) { *n = 2 << 20; return OK; }
API cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *out, CUmemGenericAllocationHandle h) { *out = ((Block *)h)->prop; return OK; }
API cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *out, void *p) {
    auto r = rangeAt((uintptr_t)p); if (!r || !r->second.block->prop.type) return CUDA_ERROR_INVALID_VALUE;
    Lock lock(big); r->second.block->refs++; *out = (uintptr_t)r->second.block; return OK;
}
API cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr p) {
    auto r = rangeAt(p); if (!r) return CUDA_ERROR_NOT_FOUND;
    if (base) *base = r->first;
    if (size) *size = r->second.size;
    return OK;
}
API cuMemExportToShareableHandle(void *out, CUmemGenericAllocationHandle h, CUmemAllocationHandleType type, unsigned long long) {
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return CUDA_ERROR_NOT_SUPPORTED;
    *(int *)out = dup(((Block *)h)->fd); return OK;
}
API cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *out, void *fd, CUmemAllocationHandleType) {
    struct stat s; if (fstat((intptr_t)fd, &s)) return CUDA_ERROR_INVALID_VALUE;
    auto b = new Block{dup((intptr_t)fd), (size_t)s.st_size, {}, 1, true};
    b->prop.type = CU_MEM_ALLOCATION_TYPE_PINNED; b->prop.location.type = CU_MEM_LOCATION_TYPE_DEVICE; b->prop.location.id = current ? current->device : 0;
    *out = (uintptr_t)b; return OK;
}
API cuIpcGetMemHandle(CUipcMemHandle *out, CUdeviceptr p) { snprintf(out->reserved, 64, "/proc/%d/fd/%d", getpid(), rangeAt(p)->second.block->fd); return OK; }
API cuIpcOpenMemHandle(CUdeviceptr *out, CUipcMemHandle handle, unsigned) {
    int fd = open(handle.reserved, O_RDWR); CUmemGenericAllocationHandle h;
    CUresult e = cuMemImportFromShareableHandle(&h, (void *)(intptr_t)fd, {}); close(fd); return e ? e : place(out, h);
}
API cuIpcCloseMemHandle(CUdeviceptr p) { return release(p); }
API cuPointerGetAttributes(unsigned n, CUpointer_attribute *which, void **out, CUdeviceptr p) {
    auto r = rangeAt(p);
    for (unsigned i = 0; i < n; i++) switch (which[i]) {
        case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)out[i] = r ? contexts[r->second.device] : nullptr; break;
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *(unsigned *)out[i] = !r ? 0 : r->second.host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE; break;
        case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: *(CUdeviceptr *)out[i] = r ? p : 0; break;
        case CU_POINTER_ATTRIBUTE_HOST_POINTER: *(CUdeviceptr *)out[i] = !r || r->second.host ? p : 0; break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)out[i] = r ? r->second.device : -2; break;
        case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(unsigned *)out[i] = 0; break;
        default: COMPLAIN("no pointer attribute %d", which[i]); return CUDA_ERROR_NOT_SUPPORTED;
    }
    return OK;
}
API cuPointerGetAttribute(void *out, CUpointer_attribute which, CUdeviceptr p) { return cuPointerGetAttributes(1, &which, &out, p); }
API cuMemPoolCreate(CUmemoryPool *out, const CUmemPoolProps *) { *out = (CUmemoryPool)8; return OK; }
NOOP(cuMemSetAccess) NOOP(cuMemHostRegister) NOOP(cuMemHostUnregister) NOOP(cuMemPoolSetAttribute) NOOP(cuMemPoolDestroy)

// Copies. One from or to pageable memory does not outlive the call. pcie.<gpu> is bytes a second.
static CUresult copy(CUdeviceptr to, CUdeviceptr from, size_t n, CUstream stream, bool wait = false) {
    CUstream s = streamOf(stream); auto a = rangeAt(to), b = rangeAt(from);
    if (!b) {
        s->push([=, staged = std::string((char *)from, n)] { memcpy((void *)to, staged.data(), n); });
    } else {
        double rate = a && a->second.host != b->second.host ? knob("pcie", contexts[s->device]->gpu) : 0;
        s->push([=] { double start = now(); memmove((void *)to, (void *)from, n); if (rate) sleepUntil(start + n / rate); });
    }
    if (wait || !a) s->drain();
    return OK;
}
API cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t n, CUstream s) { return copy(to, from, n, s); }
API cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t n, CUstream s) { return copy(to, from, n, s); }
API cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t n, CUstream s) { return copy(to, (CUdeviceptr)from, n, s); }
API cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t n, CUstream s) { return copy((CUdeviceptr)to, from, n, s); }
API cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t n) { return copy(to, from, n, 0, true); }
API cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t n) { return copy(to, (CUdeviceptr)from, n, 0, true); }
API cuMemcpyDtoH(void *to, CUdeviceptr from, size_t n) { return copy((CUdeviceptr)to, from, n, 0, true); }
API cuMemsetD8Async(CUdeviceptr p, unsigned char v, size_t n, CUstream s) {
    // NCCL clears buffers that it may never use. Punching a hole costs no memory.
    streamOf(s)->push([=] { size_t whole = v || p % 4096 ? 0 : n & ~4095ul; if (whole && madvise((void *)p, whole, MADV_REMOVE)) whole = 0; memset((char *)p + whole, v, n - whole); });
    return OK;
}
API cuMemsetD8(CUdeviceptr p, unsigned char v, size_t n) { cuMemsetD8Async(p, v, n, 0); current->zero.drain(); return OK; }

// Streams and events
API cuStreamCreate(CUstream *out, unsigned) { Lock lock(big); *out = new CUstream_st; (*out)->device = current->device; current->streams.push_back(*out); return OK; }
API cuStreamCreateWithPriority(CUstream *out, unsigned flags, int) { return cuStreamCreate(out, flags); }
API cuStreamSynchronize(CUstream s) { streamOf(s)->drain(); return sticky(); }
API cuStreamQuery(CUstream s) { s = streamOf(s); Lock lock(s->m); return s->done == s->queued ? OK : CUDA_ERROR_NOT_READY; }
API cuStreamGetCtx(CUstream s, CUcontext *out) { *out = contexts[streamOf(s)->device]; return OK; }
API cuStreamIsCapturing(CUstream, CUstreamCaptureStatus *out) { *out = CU_STREAM_CAPTURE_STATUS_NONE; return OK; }
API noop_cuStreamGetCaptureInfo(CUstream s, CUstreamCaptureStatus *out) { return cuStreamIsCapturing(s, out); }
API cuLaunchHostFunc(CUstream s, CUhostFn f, void *data) { streamOf(s)->push([=] { f(data); }); return OK; }
API cuEventCreate(CUevent *out, unsigned flags) { *out = new CUevent_st{flags, {}}; return OK; }
API cuEventDestroy(CUevent e) { delete e; return OK; }
API cuEventRecord(CUevent e, CUstream s) {
    auto mark = std::make_shared<Mark>(); mark->stream = streamOf(s); std::atomic_store(&e->mark, mark);
    mark->stream->push([mark] { Lock lock(mark->m); mark->at = now(); mark->c.notify_all(); }); return OK;
}
API cuEventRecordWithFlags(CUevent e, CUstream s, unsigned) { return cuEventRecord(e, s); }
API cuEventQuery(CUevent e) { auto m = std::atomic_load(&e->mark); return m && m->at == 0 ? CUDA_ERROR_NOT_READY : sticky(); }
API cuEventSynchronize(CUevent e) { if (auto m = std::atomic_load(&e->mark)) m->wait(); return sticky(); }
API cuStreamWaitEvent(CUstream s, CUevent e, unsigned) {
    auto m = std::atomic_load(&e->mark);
    if (m && m->at == 0 && m->stream != streamOf(s)) streamOf(s)->push([m] { m->wait(); });
    return OK;
}
API cuEventElapsedTime(float *ms, CUevent a, CUevent b) {
    if (!a->mark || !b->mark || (a->flags | b->flags) & CU_EVENT_DISABLE_TIMING) return CUDA_ERROR_INVALID_HANDLE;
    if (a->mark->at == 0 || b->mark->at == 0) return CUDA_ERROR_NOT_READY;
    *ms = (b->mark->at - a->mark->at) * 1e3; return OK;
}
NOOP(cuStreamDestroy)

// Code. No image is read: a kernel is its demangled name.
API cuModuleGetLoadingMode(CUmoduleLoadingMode *out) { *out = CU_MODULE_LAZY_LOADING; return OK; }
API cuLibraryLoadData(CUlibrary *out, const void *code, CUjit_option *, void **, unsigned, CUlibraryOption *, void **, unsigned) { *out = (CUlibrary)code; return OK; }
API cuLibraryGetModule(CUmodule *out, CUlibrary l) { *out = (CUmodule)l; return OK; }
API cuModuleGetFunction(CUfunction *out, CUmodule, const char *name) {
    char *plain = abi::__cxa_demangle(name, 0, 0, 0); *out = (CUfunction) new Kernel{plain ? plain : name}; free(plain); return OK;
}
API cuLibraryGetKernel(CUkernel *out, CUlibrary, const char *name) { return cuModuleGetFunction((CUfunction *)out, 0, name); }
API cuKernelGetFunction(CUfunction *out, CUkernel k) { *out = (CUfunction)k; return OK; }
API cuModuleGetGlobal(CUdeviceptr *p, size_t *n, CUmodule, const char *) { if (p) *p = (CUdeviceptr)calloc(1, 4096); if (n) *n = 4096; return OK; }
API cuLibraryGetGlobal(CUdeviceptr *p, size_t *n, CUlibrary, const char *name) { return cuModuleGetGlobal(p, n, 0, name); }
API cuFuncGetAttribute(int *out, CUfunction_attribute a, CUfunction) {
    *out = a == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : a == CU_FUNC_ATTRIBUTE_PTX_VERSION || a == CU_FUNC_ATTRIBUTE_BINARY_VERSION ? 80 : 0; return OK;
}
API cuKernelGetAttribute(int *out, CUfunction_attribute a, CUkernel, CUdevice) { return cuFuncGetAttribute(out, a, 0); }
API cuLaunchKernel(CUfunction f, unsigned, unsigned gridY, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream s, void **params, void **extra) {
    if (CUresult e = sticky()) return e;
    const std::string &name = ((Kernel *)f)->name; s = streamOf(s);
    if (getenv("STANDIN_TRACE")) COMPLAIN("launch on %p: %.300s", s, name.c_str());
    Job job = name.rfind("ncclDevKernel", 0) == 0 ? ncclKernel(extra[1], *(size_t *)extra[3], contexts[s->device]->gpu) : torchKernel(name, params, gridY);
    if (!job) { COMPLAIN("no such kernel: %s", name.c_str()); return CUDA_ERROR_NOT_SUPPORTED; }
    s->push(std::move(job)); return OK;
}
API cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction f, void **params, void **extra) { return cuLaunchKernel(f, 1, c->gridDimY, 1, 1, 1, 1, 0, c->hStream, params, extra); }
NOOP(cuFuncSetAttribute) NOOP(cuKernelSetAttribute) NOOP(cuLibraryUnload) NOOP(cuModuleUnload)

// What is missing says so by name.
static const char *missingNames[2048]; static int missingCount;
template <int I> static CUresult missing() { COMPLAIN("%s is missing", missingNames[I]); return CUDA_ERROR_NOT_SUPPORTED; }
template <int... I> static void *missingAt(int i, std::integer_sequence<int, I...>) { static void *all[] = {(void *)missing<I>...}; return all[i]; }
static void *stub(const std::string &name) {
    static auto &made = *new std::map<std::string, void *>; Lock lock(big);
    if (!made[name]) { missingNames[missingCount] = strdup(name.c_str()); made[name] = missingAt(missingCount++, std::make_integer_sequence<int, 1024>()); }
    return made[name];
}
API cuGetProcAddress(const char *symbol, void **out, int version, cuuint64_t, CUdriverProcAddressQueryResult *status) {
    static void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    std::string name = symbol;
    bool old = ((name == "cuCtxGetDevice" || name == "cuCtxSynchronize") && version < 13000) || (name == "cuGetProcAddress" && version < 12000);
    *out = nullptr;
    for (auto candidate : {old ? name : name + "_v2", name, "noop_" + name}) if (!*out) *out = dlsym(self, candidate.c_str());
    if (!*out) *out = stub(name);
    if (status) *status = CU_GET_PROC_ADDRESS_SUCCESS;
    return OK;
}
#undef cuGetProcAddress
API cuGetProcAddress(const char *symbol, void **out, int version, cuuint64_t flags) { return cuGetProcAddress_v2(symbol, out, version, flags, nullptr); }

// The undocumented tables that cudart asks for. Their layout is known from the ZLUDA project.
static std::string md2(std::string m) {  // RFC 1319
    static const std::string S = [] { std::string s, hex = 
        "292e43c9a2d87c013d3654a1ecf0061362a705f3c0c7738c98932bd9bc4c82ca1e9b573cfdd4e01667426f188a17e512be4ec4d6da9ede49a0fbf58ebb2fee7a"
        "a968799115b2073f94c210890b225f21807f5d9a5a903227353ecce7bff79703ff1930b348a5b5d1d75e922aac56aac64fb838d296a47db676fc6be29c7404f1"
        "459d705964718720865bcf65e62da8021b6025adaeb0b9f61c46616934407e0f5547a323dd51af3ac35cf9cebac5ea262c530d6e85288409d3dfcdf441814d52"
        "6adc37c86cc1abfa24e17b080cbdb14a7888958be363e86de9cbd5fe3b001d39f2efb70e6658d0e4a67772f8eb754b0a314450b48fed1f1adb998d339f118314"; for (size_t i = 0; i < 512; i += 2) s += (char)stoi(hex.substr(i, 2), 0, 16); return s; }();
    m.append(16 - m.size() % 16, 16 - m.size() % 16);
    uint8_t sum[16] = {}, x[48] = {}, last = 0;
    for (size_t i = 0; i < m.size(); i++) last = sum[i % 16] ^= S[(uint8_t)m[i] ^ last];
    m.append((char *)sum, 16);
    for (size_t i = 0; i < m.size(); i += 16) {
        for (int j = 0; j < 16; j++) x[32 + j] = (x[16 + j] = m[i + j]) ^ x[j];
        uint8_t t = 0;
        for (int round = 0; round < 18; t += round++) for (uint8_t &b : x) t = b ^= S[t];
    }
    return std::string((char *)x, 16);
}
static void *runtimeTable[32], *handshakeTable[32];
static CUresult handshake(unsigned version, uint64_t seconds, uint64_t *out) {
    if (version % 10 < 2) { out[0] = version % 10 ? 0x1841181C03CB675C : 0x3341181C03CB675C; out[1] = 0x8ED383AA1F4CD1E8; return OK; }
    struct { unsigned driver, version, pid, thread; void *runtime, *table, *function; uint64_t seconds; }
        head{13000, version, (unsigned)getpid(), (unsigned)pthread_self(), runtimeTable, handshakeTable, handshakeTable[1], seconds};
    std::string message((char *)&head, sizeof head), inner = "\x14\x6A\xDD\xAE\x53\xA9\xA7\x52\xAA\x08\x41\x36\x0B\xF5\x5A\x9F", outer = inner;
    for (auto c : contexts) { struct { CUuuid id; int domain, bus, slot; } d{{}, 0, pciBus(c->gpu), 0}; cuDeviceGetUuid(&d.id, c->device); message.append((char *)&d, sizeof d); }
    for (int i = 0; i < 16; i++) inner[i] ^= 0x36, outer[i] ^= 0x5c;
    memcpy(out, md2(outer + md2(inner + message)).data(), 16); return OK;
}
API cuGetExportTable(const void **out, const CUuuid *id) {
    static auto &tables = *new std::map<uint32_t, void **>; static std::mutex m; Lock lock(m);
    uint32_t key = __builtin_bswap32(*(uint32_t *)id->bytes); void **&t = tables[key];
    if (!t) {
        auto start = [&](void **table, size_t n) { t = table ? table : new void *[32]; char name[64];
            for (int i = 1; i < 16; i++) { snprintf(name, 64, "export table %08x[%d]", key, i); t[i] = stub(name); } t[0] = (void *)(8 * n); };
#define F(...) (void *)+[] __VA_ARGS__
        switch (key) {
        case 0x6BD5FB6C: start(runtimeTable, 13);
            t[1] = t[6] = F((void **m, void *code) { *m = code; return OK; }); t[7] = t[12] = F(() { return OK; });
            t[2] = F((CUcontext *c, CUdevice d) { *c = contexts[d]; return OK; }); break;
        case 0x42D85A81: start(0, 3); break;
        case 0xA094798C: start(0, 7);
            t[2] = F((void **p, size_t *n) { static unsigned b[1024]; *p = b; *n = 1024; });
            t[6] = F((void **p, size_t *n) { static unsigned b[14]; *p = b; *n = 14; }); break;
        case 0xC693336E: start(0, 4);
            t[0] = F((CUcontext c, void *k, void *v) { Lock l(big); (c ? c : current)->storage[k] = v; return OK; });
            t[1] = F((CUcontext c, void *k) { Lock l(big); (c ? c : current)->storage.erase(k); return OK; });
            t[2] = F((void **v, CUcontext c, void *k) { Lock l(big); if (!(c = c ? c : current)) return CUDA_ERROR_INVALID_CONTEXT;
                return c->storage.count(k) ? (*v = c->storage[k], OK) : CUDA_ERROR_INVALID_HANDLE; }); break;
        case 0xD4082055: start(handshakeTable, 3); t[1] = (void *)handshake; break;
        case 0x263E8860: start(0, 4); t[2] = F((CUcontext, unsigned *r) { *r = 0; return OK; }); t[3] = F(() { return 0; }); break;
        default: if (getenv("STANDIN_TRACE")) COMPLAIN("no export table %08x", key);
            *out = nullptr; return CUDA_ERROR_INVALID_VALUE;
        }
    }
    *out = t; return OK;
}
