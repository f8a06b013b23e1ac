// cuGetProcAddress, through which the CUDA runtime and NCCL find every other function.
#include "driver.h"
#include <algorithm>
#include <array>
#include <dlfcn.h>

// The runtime asks for all of the driver's functions at its start, and calls few. Each missing one
// gets a function of its own, since nothing else could tell its name when it is called.
constexpr size_t MAX_MISSING = 1024;
static auto &missingNames = *new std::vector<std::string>;

static CUresult reportMissing(size_t index) {
    Lock lock(driverMutex);
    COMPLAIN("%s is missing", missingNames[index].c_str());
    return CUDA_ERROR_NOT_SUPPORTED;
}

template <size_t INDEX>
static CUresult missing() {
    return reportMissing(INDEX);
}

template <size_t... INDEX>
static constexpr auto allMissing(std::index_sequence<INDEX...>) {
    return std::array<CUresult (*)(), MAX_MISSING>{missing<INDEX>...};
}

void *missingFunction(const std::string &name) {
    static constexpr auto functions = allMissing(std::make_index_sequence<MAX_MISSING>());
    Lock lock(driverMutex);
    size_t index = find(missingNames.begin(), missingNames.end(), name) - missingNames.begin();
    if (index == missingNames.size()) missingNames.push_back(name);
    return (void *)functions.at(index);
}

// Whether a caller built for this version of CUDA expects the parameters from before _v2.
static bool wantsFirstVersion(const std::string &name, int version) {
    if (name == "cuCtxGetDevice" || name == "cuCtxSynchronize") return version < 13000;
    return name == "cuGetProcAddress" && version < 12000;
}

static void *lookUp(const std::string &name, int version) {
    static void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    std::string newest = wantsFirstVersion(name, version) ? name : name + "_v2";
    for (const std::string &symbol : {newest, name, "untyped_" + name})
        if (void *function = dlsym(self, symbol.c_str())) return function;
    return missingFunction(name);
}

#undef cuGetProcAddress

API cuGetProcAddress(const char *name, void **out, int version, cuuint64_t) {
    return answer(out, lookUp(name, version));
}

API cuGetProcAddress_v2(const char *name, void **out, int version, cuuint64_t,
                        CUdriverProcAddressQueryResult *status) {
    answer(status, CU_GET_PROC_ADDRESS_SUCCESS);
    return answer(out, lookUp(name, version));
}
