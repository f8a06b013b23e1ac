// The node as node.py describes it: its shape in the environment, its settings in files.
#pragma once
#include "common.h"
#include <string>

constexpr char GPU_MODEL[] = "Stand-in A100";
constexpr int COMPUTE_CAPABILITY = 8;

inline int environmentNumber(const char *name) {
    const char *value = getenv(name);
    return value ? atoi(value) : 0;
}

inline int gpuCount() { return environmentNumber("STANDIN_GPUS"); }
inline bool hasPeerAccess() { return environmentNumber("STANDIN_P2P"); }
inline bool hasNvlink() { return environmentNumber("STANDIN_NVLINK") && gpuCount() > 1; }
inline int rack() { return environmentNumber("STANDIN_RACK"); }
inline size_t gpuMemory() { return environmentNumber("STANDIN_MEMORY_MB") * MIB; }

// The same as gpu_bus in sysfs.py.
inline int pciBus(int gpu) { return 0x10 + 0x10 * gpu; }

// The bus of an address such as 0000:10:00.0.
inline int pciBusOf(const char *address) { return strtol(strchr(address, ':') + 1, nullptr, 16); }

inline std::string gpuUuid(int gpu) {
    char text[64];
    int node = environmentNumber("STANDIN_NODE");
    snprintf(text, sizeof text, "GPU-5a5a5a%02x-0000-4000-8000-%012x", gpu, node);
    return text;
}

// The file NAME.INDEX in the node's directory.
inline std::string nodeFile(const std::string &name, int index) {
    const char *directory = getenv("STANDIN_DIR");
    return std::string(directory ? directory : "") + "/" + name + "." + std::to_string(index);
}

// The number that a file starts with, or 0.
inline double numberIn(const std::string &path) {
    double value = 0;
    if (FILE *file = fopen(path.c_str(), "re")) {
        if (fscanf(file, "%lf", &value) != 1) value = 0;
        fclose(file);
    }
    return value;
}

// The present value of one of node.py's SETTINGS, for a GPU or a NIC.
inline double setting(const char *name, int index) { return numberIn(nodeFile(name, index)); }

// With a PID added, the file in which the driver tells NVML what a process holds on a GPU.
inline std::string usageFilePrefix(int gpu) { return nodeFile("process", gpu) + "."; }
