// The real driver's words for the errors that tests inject, since the exporter reads them.
#include "driver.h"

struct ErrorText {
    CUresult error;
    const char *name, *description;
};

#define ERROR(name, description) {name, #name, description}
static constexpr ErrorText TEXTS[] = {
    ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR(CUDA_ERROR_ECC_UNCORRECTABLE, "uncorrectable ECC error encountered"),
    ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    ERROR(CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure"),
    ERROR(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    ERROR(CUDA_ERROR_SYSTEM_NOT_READY, "system not yet initialized"),
};

static ErrorText textOf(CUresult error) {
    for (const ErrorText &text : TEXTS)
        if (text.error == error) return text;
    return ERROR(CUDA_ERROR_UNKNOWN, "unknown error");
}

API cuGetErrorName(CUresult error, const char **out) { return answer(out, textOf(error).name); }

API cuGetErrorString(CUresult error, const char **out) {
    return answer(out, textOf(error).description);
}
