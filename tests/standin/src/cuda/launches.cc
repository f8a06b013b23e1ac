// Loading and launching kernels. No GPU code is read: a kernel is known by its demangled name.
#include "driver.h"
#include "nccl/kernel.h"
#include <cxxabi.h>

struct CUfunc_st {
    std::string name;
};

API cuModuleGetLoadingMode(CUmoduleLoadingMode *out) { return answer(out, CU_MODULE_LAZY_LOADING); }

API cuLibraryLoadData(CUlibrary *out, const void *code, CUjit_option *, void **, unsigned,
                      CUlibraryOption *, void **, unsigned) {
    return answer(out, code);
}

API cuLibraryGetModule(CUmodule *out, CUlibrary library) { return answer(out, library); }

API cuModuleGetFunction(CUfunction *out, CUmodule, const char *mangled) {
    char *name = abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr);
    *out = new CUfunc_st{name ? name : mangled};
    free(name);
    return OK;
}

API cuLibraryGetKernel(CUkernel *out, CUlibrary, const char *mangled) {
    return cuModuleGetFunction((CUfunction *)out, nullptr, mangled);
}

API cuKernelGetFunction(CUfunction *out, CUkernel kernel) { return answer(out, kernel); }

// No kernel here reads a global, so any memory will do.
API cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule, const char *) {
    answer(size, PAGE);
    return answer(address, calloc(1, PAGE));
}

API cuLibraryGetGlobal(CUdeviceptr *address, size_t *size, CUlibrary, const char *name) {
    return cuModuleGetGlobal(address, size, nullptr, name);
}

API cuFuncGetAttribute(int *out, CUfunction_attribute attribute, CUfunction) {
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        return answer(out, MAX_THREADS_PER_BLOCK);
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
        return answer(out, 10 * COMPUTE_CAPABILITY);
    default:
        return answer(out, 0);
    }
}

API cuKernelGetAttribute(int *out, CUfunction_attribute attribute, CUkernel, CUdevice) {
    return cuFuncGetAttribute(out, attribute, nullptr);
}

static CUresult launch(CUfunction kernel, unsigned gridHeight, CUstream stream, void **parameters,
                       void **extra) {
    if (CUresult error = stickyError()) return error;
    stream = resolve(stream);
    Job job;
    if (kernel->name.rfind("ncclDevKernel", 0) == 0) {
        // NCCL's `extra` is {BUFFER_POINTER, the arguments, BUFFER_SIZE, their size, END}.
        job = ncclKernel({(char *)extra[1], *(size_t *)extra[3]}, stream->context->gpu);
    } else {
        job = torchKernel(kernel->name, parameters, gridHeight);
    }
    if (!job) {
        COMPLAIN("this kernel is missing: %s", kernel->name.c_str());
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    stream->push(std::move(job));
    return OK;
}

API cuLaunchKernel(CUfunction kernel, unsigned, unsigned gridHeight, unsigned, unsigned, unsigned,
                   unsigned, unsigned, CUstream stream, void **parameters, void **extra) {
    return launch(kernel, gridHeight, stream, parameters, extra);
}

API cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction kernel, void **parameters,
                     void **extra) {
    return launch(kernel, config->gridDimY, config->hStream, parameters, extra);
}

DO_NOTHING(cuFuncSetAttribute)
DO_NOTHING(cuKernelSetAttribute)
DO_NOTHING(cuLibraryUnload)
DO_NOTHING(cuModuleUnload)
