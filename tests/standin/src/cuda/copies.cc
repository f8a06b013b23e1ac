// Copying and filling memory.
#include "driver.h"
#include <sys/mman.h>

// As in CUDA, the caller may reuse or read pageable memory as soon as the call returns.
API cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    stream = resolve(stream);
    MemoryKind target = memoryKind(to), source = memoryKind(from);
    if (source == MemoryKind::PAGEABLE) {
        std::string staged((char *)from, bytes);
        stream->push([to, staged = std::move(staged)] { staged.copy((char *)to, staged.size()); });
    } else {
        bool crossesPcie = target != MemoryKind::PAGEABLE && target != source;
        double rate = crossesPcie ? setting("pcie", stream->context->gpu) : 0;
        stream->push([=] {
            double start = now();
            memmove((void *)to, (void *)from, bytes);
            if (rate) sleepUntil(start + bytes / rate);
        });
    }
    if (target == MemoryKind::PAGEABLE) stream->drain();
    return OK;
}

API cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return cuMemcpyAsync(to, from, bytes, stream);
}

API cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    return cuMemcpyAsync(to, CUdeviceptr(from), bytes, stream);
}

API cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return cuMemcpyAsync(CUdeviceptr(to), from, bytes, stream);
}

API cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    cuMemcpyAsync(to, from, bytes, nullptr);
    currentContext->defaultStream.drain();
    return OK;
}

API cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
    return cuMemcpy(to, CUdeviceptr(from), bytes);
}

API cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
    return cuMemcpy(CUdeviceptr(to), from, bytes);
}

// NCCL clears large buffers that it may never use. Removing their pages costs no memory.
static void fill(char *start, unsigned char value, size_t bytes) {
    size_t wholePages = bytes / PAGE * PAGE;
    bool removed = value == 0 && madvise(start, wholePages, MADV_REMOVE) == 0;
    size_t cleared = removed ? wholePages : 0;
    memset(start + cleared, value, bytes - cleared);
}

API cuMemsetD8Async(CUdeviceptr start, unsigned char value, size_t bytes, CUstream stream) {
    resolve(stream)->push([=] { fill((char *)start, value, bytes); });
    return OK;
}

API cuMemsetD8(CUdeviceptr start, unsigned char value, size_t bytes) {
    cuMemsetD8Async(start, value, bytes, nullptr);
    currentContext->defaultStream.drain();
    return OK;
}
