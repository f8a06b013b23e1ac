// The undocumented tables of functions that the CUDA runtime asks a driver for before it starts.
// Their layout is known from the ZLUDA project.
#include "driver.h"
#include "md2.h"
#include <pthread.h>

// The first four bytes of each table's UUID.
enum TableId : uint32_t {
    RUNTIME = 0x6BD5FB6C,
    TOOLS_THREAD_STORAGE = 0x42D85A81,
    TOOLS_CALLBACKS = 0xA094798C,
    CONTEXT_STORAGE = 0xC693336E,
    HANDSHAKE = 0xD4082055,
    CONTEXT_CHECKS = 0x263E8860,
};

constexpr size_t MAX_ENTRIES = 16;

static void **tableOf(uint32_t id);

static CUresult succeed() { return OK; }

// RUNTIME

static CUresult loadModule(void **out, void *code) { return answer(out, code); }
static CUresult primaryContext(CUcontext *out, CUdevice device) {
    return answer(out, contexts[device]);
}

// TOOLS_CALLBACKS: flags that say which calls a profiler wants to hear of.

template <size_t COUNT>
static void noCallbacks(unsigned **out, size_t *count) {
    static unsigned flags[COUNT];
    *out = flags;
    *count = COUNT;
}

// CONTEXT_STORAGE

static CUresult storeValue(CUcontext context, void *key, void *value) {
    Lock lock(driverMutex);
    contextOrCurrent(context)->storage[key] = value;
    return OK;
}

static CUresult removeValue(CUcontext context, void *key) {
    Lock lock(driverMutex);
    contextOrCurrent(context)->storage.erase(key);
    return OK;
}

static CUresult findValue(void **out, CUcontext context, void *key) {
    Lock lock(driverMutex);
    context = contextOrCurrent(context);
    if (!context) return CUDA_ERROR_INVALID_CONTEXT;
    if (!context->storage.count(key)) return CUDA_ERROR_INVALID_HANDLE;
    return answer(out, context->storage[key]);
}

// CONTEXT_CHECKS

static CUresult checkContext(CUcontext, unsigned *out) { return answer(out, 0); }

// HANDSHAKE: the runtime expects an HMAC-MD2 of what both sides know of the process.

struct HandshakeProcess {
    unsigned driverVersion, runtimeVersion, pid, thread;
    void *runtimeTable, *handshakeTable, *function;
    uint64_t seconds;
};

struct HandshakeDevice {
    CUuuid uuid;
    int domain, bus, slot;
};

static std::string hmac(const std::string &message) {
    std::string inner = "\x14\x6A\xDD\xAE\x53\xA9\xA7\x52\xAA\x08\x41\x36\x0B\xF5\x5A\x9F";
    std::string outer = inner;
    for (char &byte : inner)
        byte ^= 0x36;
    for (char &byte : outer)
        byte ^= 0x5c;
    return md2(outer + md2(inner + message));
}

static CUresult handshake(unsigned version, uint64_t seconds, uint64_t out[2]) {
    // The last digit of `version` numbers the question, and the first two have fixed answers.
    if (unsigned question = version % 10; question < 2) {
        out[0] = question == 0 ? 0x3341181C03CB675C : 0x1841181C03CB675C;
        out[1] = 0x8ED383AA1F4CD1E8;
        return OK;
    }
    HandshakeProcess process{DRIVER_VERSION,           version,          unsigned(getpid()),
                             unsigned(pthread_self()), tableOf(RUNTIME), tableOf(HANDSHAKE),
                             (void *)handshake,        seconds};
    std::string message((char *)&process, sizeof process);
    for (CUcontext context : contexts) {
        HandshakeDevice device{{}, 0, pciBus(context->gpu), 0};
        cuDeviceGetUuid(&device.uuid, context->device);
        message.append((char *)&device, sizeof device);
    }
    hmac(message).copy((char *)out, MD2_BLOCK);
    return OK;
}

// The tables

// Entry 0 is the size in bytes, unless `functions` replaces it.
static void **makeTable(uint32_t id, size_t length, const std::map<int, void *> &functions) {
    auto table = new void *[MAX_ENTRIES];
    table[0] = (void *)(length * sizeof(void *));
    for (size_t i = 1; i < MAX_ENTRIES; i++) {
        char name[64];
        snprintf(name, sizeof name, "entry %zu of export table %08x", i, id);
        table[i] = missingFunction(name);
    }
    for (auto [index, function] : functions)
        table[index] = function;
    return table;
}

static void **makeTable(uint32_t id) {
    switch (id) {
    case RUNTIME:
        return makeTable(id, 13,
                         {{1, (void *)loadModule},
                          {2, (void *)primaryContext},
                          {6, (void *)loadModule},
                          {7, (void *)succeed},
                          {12, (void *)succeed}});
    case TOOLS_THREAD_STORAGE:
        return makeTable(id, 3, {});
    case TOOLS_CALLBACKS:
        return makeTable(id, 7, {{2, (void *)noCallbacks<1024>}, {6, (void *)noCallbacks<14>}});
    case CONTEXT_STORAGE:
        return makeTable(
            id, 4, {{0, (void *)storeValue}, {1, (void *)removeValue}, {2, (void *)findValue}});
    case HANDSHAKE:
        return makeTable(id, 3, {{1, (void *)handshake}});
    case CONTEXT_CHECKS:
        return makeTable(id, 4, {{2, (void *)checkContext}, {3, (void *)succeed}});
    default:
        return nullptr;
    }
}

static void **tableOf(uint32_t id) {
    static auto &tables = *new std::map<uint32_t, void **>;
    static std::mutex mutex;
    Lock lock(mutex);
    if (!tables.count(id)) tables[id] = makeTable(id);
    return tables[id];
}

API cuGetExportTable(const void **out, const CUuuid *uuid) {
    *out = tableOf(__builtin_bswap32(*(uint32_t *)uuid->bytes));
    return *out ? OK : CUDA_ERROR_INVALID_VALUE;
}
