/* A libnvidia-ml.so.1 whose GPUs are described by the file that FAKE_NVML names; see nvml.py.
 * The file holds "key value" lines, and is read anew on every call. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, TOO_SMALL = 7, WRONG_VERSION = 25 };
typedef unsigned long long u64;
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } Pci;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory;
typedef struct { unsigned pid; u64 memory; unsigned gpu_instance, compute_instance; } Process;
typedef struct { unsigned gpu, memory; } Load;
typedef struct { unsigned id, scope; long long time, latency; int type, status; u64 value; } Field;
typedef struct { char cluster[16]; unsigned status, clique; unsigned char state; } Fabric;
typedef struct { unsigned version; char cluster[16]; unsigned status, clique; unsigned char state; unsigned health; } Fabric2;

static char state[1 << 16];

/* A handle is the GPU's index plus one; handle 0 has the keys of the whole system. */
static const char *find(long gpu, const char *key, long item) {
    char wanted[128];
    int length = snprintf(wanted, sizeof wanted, "\n%ld.%s.%ld ", gpu, key, item);
    const char *line = strstr(state, wanted);
    return line ? line + length : NULL;
}

static void record(const char *event) {
    char path[4096];
    snprintf(path, sizeof path, "%s.log", getenv("FAKE_NVML"));
    FILE *log = fopen(path, "a");
    fprintf(log, "%s %d\n", event, getpid());
    fclose(log);
}

static int enter(long gpu, const char *function) {
    FILE *file = fopen(getenv("FAKE_NVML"), "r");
    state[fread(state, 1, sizeof state - 1, file)] = 0;
    fclose(file);
    const char *fault = find(gpu, function, 0);
    if (!fault) return OK;
    if (!strncmp(fault, "crash", 5)) _exit(139);
    if (!strncmp(fault, "hang", 4))
        for (record("hang");;) pause();
    return atoi(fault);
}

#define ENTER(gpu) do { int fault = enter(gpu, __func__); if (fault) return fault; } while (0)

static int number(long gpu, const char *key, long item, unsigned *out) {
    const char *value = find(gpu, key, item);
    if (!value) return NOT_SUPPORTED;
    *out = atoi(value);
    return OK;
}

static int text(long gpu, const char *key, long item, char *out, unsigned size) {
    const char *value = find(gpu, key, item);
    if (!value) return NOT_SUPPORTED;
    snprintf(out, size, "%.*s", (int)strcspn(value, "\n"), value);
    return OK;
}

static int processes(long gpu, const char *key, unsigned *count, Process *out) {
    unsigned room = *count;
    const char *value;
    for (*count = 0; (value = find(gpu, key, *count)); ++*count)
        if (*count < room) sscanf(value, "%u %llu", &out[*count].pid, &out[*count].memory);
    return *count > room ? TOO_SMALL : OK;
}

#define NUMBER(function, key) \
    int function(long gpu, unsigned *out) { ENTER(gpu); return number(gpu, key, 0, out); }
#define NUMBER_OF(function, type, key) \
    int function(long gpu, type item, unsigned *out) { ENTER(gpu); return number(gpu, key, item, out); }
#define TEXT(function, key) \
    int function(long gpu, char *out, unsigned size) { ENTER(gpu); return text(gpu, key, 0, out, size); }
#define PROCESSES(function, key) \
    int function(long gpu, unsigned *count, Process *out) { ENTER(gpu); return processes(gpu, key, count, out); }

NUMBER(nvmlDeviceGetMinorNumber, "minor")
NUMBER(nvmlDeviceGetNumaNodeId, "numa_node")
NUMBER(nvmlDeviceGetComputeMode, "compute_mode")
NUMBER(nvmlDeviceGetMaxPcieLinkGeneration, "pcie_generation")
NUMBER(nvmlDeviceGetCurrPcieLinkGeneration, "trained_generation")
NUMBER(nvmlDeviceGetMaxPcieLinkWidth, "pcie_width")
NUMBER_OF(nvmlDeviceGetNvLinkState, unsigned, "link_up")
NUMBER_OF(nvmlDeviceGetNvLinkRemoteDeviceType, unsigned, "link_type")
NUMBER_OF(nvmlDeviceGetTopologyCommonAncestor, long, "ancestor")
TEXT(nvmlDeviceGetUUID, "uuid")
TEXT(nvmlDeviceGetSerial, "serial")
TEXT(nvmlDeviceGetVbiosVersion, "vbios")
TEXT(nvmlDeviceGetName, "model")
PROCESSES(nvmlDeviceGetComputeRunningProcesses_v3, "process")
PROCESSES(nvmlDeviceGetMPSComputeRunningProcesses_v3, "mps_client")

int nvmlInitWithFlags(unsigned flags) { record("init"); ENTER(0); return OK; }
int nvmlShutdown(void) { record("shutdown"); return OK; }
const char *nvmlErrorString(int code) { return "Unknown Error"; }
int nvmlDeviceGetCount_v2(unsigned *out) { ENTER(0); record("scan"); return number(0, "count", 0, out); }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { ENTER(0); return text(0, "driver", 0, out, size); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *out) { ENTER(index + 1); *out = index + 1; return OK; }
int nvmlDeviceGetPciInfo_v3(long gpu, Pci *out) { ENTER(gpu); return text(gpu, "bus_id", 0, out->bus_id, 32); }
int nvmlDeviceGetUtilizationRates(long gpu, Load *out) { ENTER(gpu); return number(gpu, "load", 0, &out->gpu); }

int nvmlDeviceGetNvLinkRemotePciInfo_v2(long gpu, unsigned link, Pci *out) {
    ENTER(gpu);
    return text(gpu, "link_end", link, out->bus_id, sizeof out->bus_id);
}

int nvmlDeviceGetFieldValues(long gpu, int count, Field *fields) {
    ENTER(gpu);
    for (Field *field = fields; field < fields + count; field++) {
        const char *value = find(gpu, "field", field->id * 100 + field->scope);
        field->status = value ? OK : NOT_SUPPORTED;
        field->type = 3;
        field->value = value ? strtoull(value, NULL, 10) : 0;
    }
    return OK;
}

int nvmlDeviceGetGpuFabricInfo(long gpu, Fabric *out) {
    ENTER(gpu);
    unsigned state = 0;
    number(gpu, "fabric_state", 0, &state);
    out->state = state;
    return number(gpu, "fabric_status", 0, &out->status);
}

int nvmlDeviceGetGpuFabricInfoV(long gpu, Fabric2 *out) {
    ENTER(gpu);
    if (out->version != (2u << 24 | sizeof(Fabric2))) return WRONG_VERSION;
    unsigned state = 0;
    number(gpu, "fabric_state", 0, &state);
    number(gpu, "fabric_status", 0, &out->status);
    out->state = state;
    return number(gpu, "fabric_health", 0, &out->health);
}

int nvmlDeviceGetCurrentClocksThrottleReasons(long gpu, u64 *out) {
    ENTER(gpu);
    *out = strtoull(find(gpu, "clock_reasons", 0), NULL, 10);
    return OK;
}

int nvmlDeviceGetMigMode(long gpu, unsigned *current, unsigned *pending) {
    ENTER(gpu);
    number(gpu, "mig", 0, pending);
    return number(gpu, "mig", 0, current);
}

/* There is no first version of this call here: it counts what the driver reserves as used. */
int nvmlDeviceGetMemoryInfo_v2(long gpu, Memory *out) {
    ENTER(gpu);
    if (out->version != (2u << 24 | sizeof(Memory))) return WRONG_VERSION;
    out->total = 80ull << 30;
    out->reserved = 615ull << 20;
    out->used = strtoull(find(gpu, "memory", 0), NULL, 10);
    out->free = out->total - out->reserved - out->used;
    return OK;
}
