// What the parts of libcuda.so.1 share. Device memory is host memory, and a stream is a thread.
#pragma once
#include "job.h"
#include "node.h"
#include <condition_variable>
#include <cuda.h>
#include <deque>
#include <map>
#include <mutex>
#include <vector>

#define API EXPORT CUresult
// A function that has nothing to do here. The prefix lets it do without cuda.h's parameters.
#define DO_NOTHING(name)                                                                           \
    API untyped_##name() { return OK; }
#define REQUIRE_DEVICE(device)                                                                     \
    if (size_t(device) >= contexts.size()) return CUDA_ERROR_INVALID_DEVICE

constexpr CUresult OK = CUDA_SUCCESS;
constexpr int DRIVER_VERSION = 13000;
constexpr int CLOCK_HERTZ = 1410000000;
constexpr int MAX_THREADS_PER_BLOCK = 1024;

using Lock = std::unique_lock<std::mutex>;

// Does jobs in order, on a thread that starts with the first.
struct CUstream_st {
    explicit CUstream_st(CUcontext context) : context(context) {}
    void push(Job job);
    // Waits for the jobs that have been pushed so far.
    void drain();
    bool idle();

    const CUcontext context;

private:
    void serve();

    std::mutex mutex;
    std::condition_variable changed;
    std::deque<Job> jobs;
    uint64_t pushed = 0, done = 0;
};

// A device's primary context, which is the only kind there is.
struct CUctx_st {
    CUctx_st(int device, int gpu) : device(device), gpu(gpu) {}
    // Changes the memory that this process holds, and tells NVML. The caller holds driverMutex.
    void account(long bytes);

    // The index among the visible devices, and among all of the node's.
    const int device, gpu;
    bool active = false;
    size_t used = 0;
    CUstream_st defaultStream{this};
    std::vector<CUstream> streams{&defaultStream};
    // What the CUDA runtime keeps with a context.
    std::map<void *, void *> storage;
};

// Streams' threads still run while a process exits, so no global object is ever destroyed.
inline std::mutex &driverMutex = *new std::mutex;
inline std::vector<CUcontext> &contexts = *new std::vector<CUcontext>;
inline thread_local CUcontext currentContext;

inline CUcontext contextOrCurrent(CUcontext context) { return context ? context : currentContext; }

// The handles up to CU_STREAM_PER_THREAD all name the default stream.
inline CUstream resolve(CUstream stream) {
    return stream <= CU_STREAM_PER_THREAD ? &currentContext->defaultStream : stream;
}

// The `error` setting, which every launch and wait returns, as after a fault on a real GPU.
inline CUresult stickyError() {
    return currentContext ? CUresult(setting("error", currentContext->gpu)) : OK;
}

// Most functions only give a value through a pointer, which some callers leave null.
template <class Out, class Value>
CUresult answer(Out *out, Value value) {
    if (out) *out = Out(value);
    return OK;
}

enum class MemoryKind { PAGEABLE, PINNED, DEVICE };
MemoryKind memoryKind(CUdeviceptr address);

// A function that says on stderr that `name` is missing, and returns an error.
void *missingFunction(const std::string &name);

// Reads a launch's arguments at once. The job is empty if the kernel is not known.
Job torchKernel(const std::string &name, void **parameters, unsigned gridHeight);
