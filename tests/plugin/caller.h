#pragma once
#include "nccl.h"

extern const Profiler *plugin;
extern _Thread_local int thread_device;
extern int event_mask;

// A proxy thread's work. Each operation sends `steps` messages, and another receives as many.
typedef struct {
    void *context;
    int device, rank, peer, operations, steps, in_flight;
    // The thread spins for this long while each message is on the wire, and again between messages.
    int wire_nanoseconds;
    // What the thread's own clock says of the time on the wire.
    uint64_t wire_total;
} Traffic;

enum { STEP_BYTES = 1 << 17 };

void *start_operation(void *context, int rank, int peer, int is_send);
void *start_step(void *operation);
void record(void *handle, int state, size_t bytes);
void send_traffic(Traffic *traffic);
// Sends `traffic` every 10 ms. Returns the CPU time of that and of all other threads.
uint64_t send_paced(Traffic *traffic, int seconds);
