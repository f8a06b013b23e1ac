// Primary contexts, and which of them is current on a thread.
#include "driver.h"
#include <fcntl.h>

// About what a context takes of an A100's memory.
constexpr size_t CONTEXT_BYTES = 414 * MIB;

static thread_local std::vector<CUcontext> contextStack;

void CUctx_st::account(long bytes) {
    used += bytes;
    std::string path = usageFilePrefix(gpu) + std::to_string(getpid());
    // A number of fixed width is written over the last, so that NVML never finds the file emptied.
    int fd = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    dprintf(fd, "%20zu\n", used);
    close(fd);
}

API cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) {
    REQUIRE_DEVICE(device);
    CUcontext context = contexts[device];
    if (int error = setting("context_error", context->gpu)) return CUresult(error);
    Lock lock(driverMutex);
    if (!context->active) context->account(CONTEXT_BYTES);
    context->active = true;
    return answer(out, context);
}

API cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    REQUIRE_DEVICE(device);
    *flags = 0;
    return answer(active, contexts[device]->active);
}

API cuCtxGetCurrent(CUcontext *out) { return answer(out, currentContext); }

API cuCtxSetCurrent(CUcontext context) {
    currentContext = context;
    return OK;
}

API cuCtxPushCurrent(CUcontext context) {
    contextStack.push_back(currentContext);
    return cuCtxSetCurrent(context);
}

API cuCtxPopCurrent(CUcontext *out) {
    answer(out, currentContext);
    currentContext = contextStack.back();
    contextStack.pop_back();
    return OK;
}

API cuCtxGetDevice_v2(CUdevice *out, CUcontext context) {
    context = contextOrCurrent(context);
    return context ? answer(out, context->device) : CUDA_ERROR_INVALID_CONTEXT;
}

API cuCtxGetDevice(CUdevice *out) { return cuCtxGetDevice_v2(out, nullptr); }
API cuCtxGetApiVersion(CUcontext, unsigned *out) { return answer(out, 3020); }
API cuCtxGetLimit(size_t *out, CUlimit) { return answer(out, 1024); }

API cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    answer(least, 0);
    return answer(greatest, -5);
}

API cuCtxSynchronize_v2(CUcontext context) {
    Lock lock(driverMutex);
    auto streams = contextOrCurrent(context)->streams;
    lock.unlock();
    for (CUstream stream : streams)
        stream->drain();
    return stickyError();
}

API cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

DO_NOTHING(cuDevicePrimaryCtxRelease)
DO_NOTHING(cuCtxSetLimit)
DO_NOTHING(cuCtxEnablePeerAccess)
