// The data path: what NCCL calls for each launch, operation and step.
#include "counters.h"
#include "cuda.h"
#include "nccl.h"
#include <pthread.h>

// A handle is its link's address plus its kind, so steps and operations need no memory of their
// own.
enum { SEND_STEP, SEND, RECEIVE, KIND_MASK = 3, NOT_OURS = -1 };

static int kind_of(const void *handle) {
    if ((uintptr_t)handle - (uintptr_t)links >= sizeof links) return NOT_OURS;
    return (int)((uintptr_t)handle & KIND_MASK);
}

static Link *link_of(void *handle) { return (Link *)((char *)handle - kind_of(handle)); }

static Link *take_link(Communicator *communicator, int rank, int peer) {
    static atomic_uint next;
    for (int tries = 0; tries < MAX_LINKS && LOAD(links_taken) < MAX_LINKS; tries++) {
        Link *link = &links[ADD_SHARED(next, 1) % MAX_LINKS];
        Communicator *none = NULL;
        if (!atomic_compare_exchange_strong(&link->communicator, &none, communicator)) continue;
        ADD_SHARED(links_taken, 1);
        link->rank = rank;
        link->peer = peer;
        link->steps_done = link->steps_sent;
        return link;
    }
    ADD_SHARED(missed_events, 1);
    return NULL;
}

// Returns the link, which it makes if need be, or NULL if there is no room.
static Link *find_link(Communicator *communicator, int rank, int peer) {
    enum { GOLDEN_RATIO = 0x61c88647 };
    uint32_t mixed = ((uint32_t)rank * GOLDEN_RATIO + (uint32_t)peer) * GOLDEN_RATIO;
    // The table is never more than half full, so an empty cell ends the search.
    for (uint32_t cell = mixed >> 16;; cell++) {
        _Atomic uint16_t *entry = &communicator->index[cell % INDEX_CELLS];
        uint16_t number = *entry;
        if (!number) {
            Link *link = take_link(communicator, rank, peer);
            if (!link) return NULL;
            if (atomic_compare_exchange_strong(entry, &number, (uint16_t)(link - links + 1)))
                return link;
            link->communicator = NULL;
            ADD_SHARED(links_taken, -1);
        }
        Link *link = &links[number - 1];
        if (link->rank == rank && link->peer == peer) return link;
    }
}

static Communicator *nth_candidate(uint64_t context, unsigned n) {
    Communicator *candidate = &communicators[(slot_of(context) + n) % MAX_COMMUNICATORS];
    return same_communicator(candidate->context, context) ? candidate : NULL;
}

// Returns this process's rank of the communicator whose proxy is the calling thread. Its NIC
// carries the operation, whichever rank launched it.
static Communicator *find_carrier(uint64_t context) {
    for (unsigned n = 0; n < MAX_COMMUNICATORS; n++) {
        Communicator *candidate = nth_candidate(context, n);
        if (!candidate) continue;
        if (!LOAD(candidate->has_siblings)) return candidate;
        if (LOAD(candidate->proxy_thread) == (uint64_t)pthread_self()) return candidate;
    }
    // In a process with several ranks, a proxy's first operation asks the driver for its GPU.
    for (unsigned n = 0; n < MAX_COMMUNICATORS; n++) {
        Communicator *candidate = nth_candidate(context, n);
        if (!candidate || LOAD(candidate->proxy_thread)) continue;
        if (current_device() != candidate->gpu->device) continue;
        STORE(candidate->proxy_thread, (uint64_t)pthread_self());
        return candidate;
    }
    return NULL;
}

// NCCL numbers the launches of each function, but gives a graph's replays no number of their own.
static void count_collective(Communicator *communicator, const Event *event) {
    ADD_SHARED(communicator->collectives, 1);
    for (int i = 0; i < MAX_FUNCTIONS; i++) {
        const char *name = LOAD(communicator->functions[i].name);
        if (name && name != event->collective.function) continue;
        if (event->collective.sequence < LOAD(communicator->functions[i].next_sequence))
            STORE(communicator->replays_graphs, true);
        STORE(communicator->functions[i].name, event->collective.function);
        STORE(communicator->functions[i].next_sequence, event->collective.sequence + 1);
        return;
    }
}

static void count_point_to_point(Communicator *communicator, const Event *event) {
    const char *function = event->point_to_point.function;
    Link *link = find_link(communicator, communicator->rank, event->point_to_point.peer);
    if (!link || !function) return;
    ADD_SHARED((function[0] == 'S' ? &link->sends : &link->receives)->launched, 1);
}

static void *find_operation(void *context, const Event *event) {
    Communicator *carrier = find_carrier((uintptr_t)context);
    Link *link = carrier ? find_link(carrier, event->rank, event->operation.peer) : NULL;
    return link ? (char *)link + (event->operation.is_send ? SEND : RECEIVE) : NULL;
}

__attribute__((noinline)) static int start_other(void *context, void **handle, const Event *event) {
    *handle = NULL;
    // NCCL 2.27 reports the launches of a group only if the group has a handle.
    if (event->type == EVENT_GROUP) *handle = communicators;
    if (event->type == EVENT_OPERATION) *handle = find_operation(context, event);
    Communicator *communicator = *handle ? NULL : own_communicator(context);
    if (!communicator) return NCCL_SUCCESS;
    if (event->type == EVENT_COLLECTIVE) count_collective(communicator, event);
    if (event->type == EVENT_POINT_TO_POINT) count_point_to_point(communicator, event);
    return NCCL_SUCCESS;
}

int start_event(void *context, void **handle, const Event *event) {
    if (event->type != EVENT_STEP) return start_other(context, handle, event);
    *handle = kind_of(event->parent) == SEND ? link_of(event->parent) : NULL;
    return NCCL_SUCCESS;
}

__attribute__((noinline)) static void change_phase(Link *link, Phase phase) {
    Communicator *communicator = LOAD(link->communicator);
    if (!communicator) return;
    uint64_t now = sample_time();
    if (link->phase != IDLE) timer_leave(&link->timers[link->phase], now);
    if (phase != IDLE) timer_enter(&link->timers[phase], now);
    if (link->phase == ON_WIRE || phase == ON_WIRE)
        timer_change_shared(&communicator->gpu->wire, phase == ON_WIRE, now);
    link->phase = phase;
    if (sampling()) ADD(link->phase_changes, 1);
}

// Between samples an open send counts as waiting for its GPU, the one wait in which NCCL reports
// nothing. In the others, the next event of a sample puts the phase right.
static inline void update_phase(Link *link) {
    Phase phase = WAITS_FOR_GPU;
    if (LOAD(link->sends.started) == LOAD(link->sends.finished)) {
        phase = IDLE;
    } else if (sampling() && link->steps_sent != link->steps_done) {
        phase = ON_WIRE;
    } else if (sampling() && link->held_back) {
        phase = WAITS_FOR_RECEIVER;
    }
    if (phase != link->phase) change_phase(link, phase);
}

static inline void after_step_event(Link *link) {
    if (sampling() || link->phase > WAITS_FOR_GPU) update_phase(link);
}

static void change_busy(Communicator *communicator, bool enter) {
    uint64_t open = LOAD(communicator->busy.word) & USERS;
    bool first_or_last = open == (enter ? 0 : 1);
    uint64_t now = first_or_last ? sample_time() : 0;
    (enter ? timer_enter : timer_leave)(&communicator->busy, now);
    if (first_or_last) timer_change_shared(&communicator->gpu->busy, enter, now);
}

__attribute__((noinline)) static int count_operation(void *handle, bool starts) {
    Link *link = link_of(handle);
    Communicator *communicator = LOAD(link->communicator);
    Operations *operations = kind_of(handle) == SEND ? &link->sends : &link->receives;
    bool none_open = LOAD(operations->started) == LOAD(operations->finished);
    if (!communicator || (!starts && none_open)) return NCCL_SUCCESS;
    ADD(*(starts ? &operations->started : &operations->finished), 1);
    if (link->rank == communicator->rank) change_busy(communicator, starts);
    update_phase(link);
    return NCCL_SUCCESS;
}

// A second attempt to send shows that this network holds a send back until its receiver is ready,
// so that what follows is time on the wire alone. Sockets take every send at once.
static void trust_wire(Communicator *communicator) {
    if (!communicator || LOAD(communicator->wire_trusted)) return;
    STORE(communicator->wire_trusted, true);
    STORE(communicator->gpu->wire_trusted, true);
}

int record_state(void *handle, int state, const size_t *bytes) {
    if (state == STATE_OPERATION_STARTED && kind_of(handle) > SEND_STEP)
        return count_operation(handle, true);
    if (kind_of(handle) != SEND_STEP) return NCCL_SUCCESS;
    Link *link = handle;
    if (state == STATE_WAITS_FOR_RECEIVER) {
        if (link->held_back) trust_wire(LOAD(link->communicator));
        link->held_back = true;
        after_step_event(link);
    } else if (state == STATE_ON_WIRE) {
        link->held_back = false;
        link->step_sizes[link->steps_sent++ % STEP_SIZES] = (uint32_t)*bytes;
        after_step_event(link);
    }
    return NCCL_SUCCESS;
}

int stop_event(void *handle) {
    if (kind_of(handle) > SEND_STEP) return count_operation(handle, false);
    Link *link = handle;
    if (kind_of(handle) != SEND_STEP || link->steps_done == link->steps_sent) return NCCL_SUCCESS;
    uint32_t bytes = link->step_sizes[link->steps_done++ % STEP_SIZES];
    if (link->phase == ON_WIRE && sampling()) {
        ADD(link->bytes, bytes);
        ADD(link->steps, 1);
    }
    after_step_event(link);
    return NCCL_SUCCESS;
}
