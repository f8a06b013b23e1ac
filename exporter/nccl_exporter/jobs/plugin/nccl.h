// The part of NCCL's profiler interface, version 4, that the plugin uses. The numbers and the
// layouts are those of src/include/plugin/ in NCCL 2.27 to 2.30.
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { NCCL_SUCCESS = 0 };

enum {
    // The launches of one kernel.
    EVENT_GROUP = 1 << 0,
    EVENT_COLLECTIVE = 1 << 1,
    EVENT_POINT_TO_POINT = 1 << 2,
    // One channel's part of a collective or of a send or receive, with one peer, over the network.
    EVENT_OPERATION = 1 << 3,
    // One message of an operation.
    EVENT_STEP = 1 << 4,
};

enum {
    STATE_ON_WIRE = 9,
    STATE_OPERATION_STARTED = 19,
    // Reported before each attempt to send.
    STATE_WAITS_FOR_RECEIVER = 20,
};

typedef struct Event {
    uint8_t type;
    void *parent;
    int rank;
    union {
        struct {
            uint64_t sequence;
            const char *function;
        } collective;
        struct {
            const char *function;
            void *buffer;
            const char *datatype;
            size_t count;
            int peer;
        } point_to_point;
        struct {
            int pid;
            uint8_t channel;
            int peer, steps, chunk_bytes, is_send;
        } operation;
    };
} Event;

typedef struct {
    const char *name;
    int (*init)(void **context, int *events, const char *name, uint64_t hash, int nodes, int ranks,
                int rank, void *logger);
    int (*start_event)(void *context, void **handle, const Event *event);
    int (*stop_event)(void *handle);
    int (*record_state)(void *handle, int state, const size_t *bytes);
    int (*finalize)(void *context);
} Profiler;
