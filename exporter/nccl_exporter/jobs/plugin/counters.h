// What the plugin counts. All of it is static, so no event allocates and no handle can dangle.
//
// NCCL reports a communicator's operations and steps from one proxy thread, and its launches from
// any thread. The writer's thread only reads.
#pragma once
#include "format.h"
#include "timer.h"

enum { STEP_SIZES = 256, INDEX_CELLS = 2 * MAX_LINKS, MAX_FUNCTIONS = 8 };

// A link is in the last of these phases that any of its open sends is in.
typedef enum { IDLE, WAITS_FOR_GPU, WAITS_FOR_RECEIVER, ON_WIRE, PHASES } Phase;

typedef struct {
    int device;
    uint8_t uuid[16];
    // Links that send at once share the NIC, so its rate needs a timer of its own.
    Timer wire;
    Timer busy;
    atomic_bool wire_trusted;
    uint64_t closed_bytes, closed_steps; // of communicators that are gone
} Gpu;

typedef struct {
    Counter launched, started, finished;
} Operations;

typedef struct Communicator Communicator;

// From `rank` to `peer`. Under PXN, `rank` may be in another process.
typedef struct {
    Communicator *_Atomic communicator; // NULL while the link is free
    int rank, peer;
    Phase phase;
    // Whether the last attempt to send has not been followed by a send.
    bool held_back;
    unsigned steps_sent, steps_done;
    Counter bytes, steps, phase_changes;
    Timer timers[PHASES];
    Operations sends, receives;
    // Of the steps on the wire. Channels may end theirs out of turn, which leaves the sum right.
    uint32_t step_sizes[STEP_SIZES];
} Link;

struct Communicator {
    Counter context; // 0 while the slot is free
    uint64_t hash;
    int rank, ranks, nodes;
    Gpu *gpu;
    // Whether the process has other ranks of it, and if so, which thread is this one's proxy.
    atomic_bool has_siblings;
    Counter proxy_thread;
    atomic_bool wire_trusted, replays_graphs;
    Counter collectives;
    struct {
        const char *_Atomic name;
        Counter next_sequence;
    } functions[MAX_FUNCTIONS];
    // Its users are this rank's own operations, and not those that it carries for others.
    Timer busy;
    // A hash table of its links, by their place in `links` plus 1.
    _Atomic uint16_t index[INDEX_CELLS];
};

extern Communicator communicators[MAX_COMMUNICATORS];
extern Link links[MAX_LINKS];
extern atomic_int links_taken;
// Events that were not counted, since a table was full.
extern Counter missed_events;

// events.c: the data path.
struct Event;
int start_event(void *context, void **handle, const struct Event *event);
int stop_event(void *handle);
int record_state(void *handle, int state, const size_t *bytes);

// communicators.c: these take a lock, which the data path never does.
void *open_communicator(uint64_t hash, int nodes, int ranks, int rank);
void close_communicator(void *context);
// Fills in the records and their numbers. Returns how often the present links have changed phase
// within samples.
uint64_t take_snapshot(Snapshot *snapshot);

// Under PXN, NCCL hands one process's context to another, so a context is no pointer. It is the
// communicator's hash, with the slot's number plus 1 in the low byte.
enum { SLOT_MASK = 0xff };

static inline bool same_communicator(uint64_t context, uint64_t other) {
    return context && (context ^ other) <= SLOT_MASK;
}

static inline unsigned slot_of(uint64_t context) {
    return (unsigned)((context & SLOT_MASK) - 1) % MAX_COMMUNICATORS;
}

// Returns the communicator of a context that this process made, or NULL.
static inline Communicator *own_communicator(void *context) {
    Communicator *communicator = &communicators[slot_of((uintptr_t)context)];
    return context && communicator->context == (uintptr_t)context ? communicator : NULL;
}
