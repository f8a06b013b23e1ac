// The data path: what NCCL calls for each launch, operation and step.
#include "counters.h"
#include "cuda.h"
#include "nccl.h"
#include <pthread.h>

// The handle of a step is its address. That of an operation is its link's, plus 1 for a receive.
#define IS_IN(array, handle) ((uintptr_t)(handle) - (uintptr_t)(array) < sizeof(array))

static bool is_receive(const void *handle) { return (uintptr_t)handle & 1; }

static Link *link_of(void *handle) { return (Link *)((char *)handle - is_receive(handle)); }

static Link *take_link(Communicator *communicator, int rank, int peer) {
    static atomic_uint next;
    for (int tries = 0; tries < MAX_LINKS && LOAD(links_taken) < MAX_LINKS; tries++) {
        Link *link = &links[ADD_SHARED(next, 1) % MAX_LINKS];
        Communicator *none = NULL;
        if (!atomic_compare_exchange_strong(&link->communicator, &none, communicator)) continue;
        ADD_SHARED(links_taken, 1);
        link->rank = rank;
        link->peer = peer;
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

static bool is_proxy_of(Communicator *communicator) {
    uint64_t proxy = LOAD(communicator->proxy_thread), self = (uint64_t)pthread_self();
    if (proxy || current_device() != communicator->gpu->device) return proxy == self;
    return atomic_compare_exchange_strong(&communicator->proxy_thread, &proxy, self);
}

// Returns this process's rank of the communicator whose proxy is the calling thread. Its NIC
// carries the operation, whichever rank launched it.
static Communicator *find_carrier(uint64_t context) {
    for (unsigned tries = 0; tries < MAX_COMMUNICATORS; tries++) {
        Communicator *candidate = &communicators[(slot_of(context) + tries) % MAX_COMMUNICATORS];
        if (!same_communicator(candidate->context, context)) continue;
        if (!LOAD(candidate->has_siblings) || is_proxy_of(candidate)) return candidate;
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

// Returns the event's handle.
__attribute__((noinline)) static void *start_other(void *context, const Event *event) {
    if (event->type == EVENT_OPERATION) {
        Communicator *carrier = find_carrier((uintptr_t)context);
        Link *link = carrier ? find_link(carrier, event->rank, event->operation.peer) : NULL;
        return link ? (char *)link + !event->operation.is_send : NULL;
    }
    Communicator *communicator = own_communicator(context);
    if (!communicator) return NULL;
    if (event->type == EVENT_COLLECTIVE) count_collective(communicator, event);
    if (event->type == EVENT_POINT_TO_POINT) count_point_to_point(communicator, event);
    return NULL;
}

static Step *start_step(void *operation) {
    if (!IS_IN(links, operation) || is_receive(operation)) return NULL;
    Link *link = operation;
    Communicator *communicator = LOAD(link->communicator);
    if (!communicator) return NULL;
    Step *step = communicator->free_steps;
    if (step) {
        communicator->free_steps = step->next_free;
    } else {
        unsigned made = communicator->steps_made;
        if (made >= MAX_STEPS) {
            ADD_SHARED(missed_events, 1);
            return NULL;
        }
        step = &steps[communicator - communicators][made];
        communicator->steps_made = made + 1;
    }
    step->link = link;
    return step;
}

int start_event(void *context, void **handle, const Event *event) {
    *handle = event->type == EVENT_STEP ? start_step(event->parent) : start_other(context, event);
    return NCCL_SUCCESS;
}

static void change_phase(Link *link, Communicator *communicator, Phase phase) {
    uint64_t now = sample_time();
    if (link->phase != IDLE) timer_leave(&link->timers[link->phase], now);
    if (phase != IDLE) timer_enter(&link->timers[phase], now);
    if (link->phase == ON_WIRE || phase == ON_WIRE)
        timer_change_shared(&communicator->gpu->wire, phase == ON_WIRE, now);
    link->phase = phase;
    ADD(link->phase_changes, 1);
}

static inline void move_step(Step *step, Link *link, Communicator *communicator, Phase to) {
    link->steps_in[step->phase]--;
    link->steps_in[to]++;
    step->phase = to;
    Phase phase = ON_WIRE;
    while (phase != IDLE && !link->steps_in[phase])
        phase--;
    if (phase != link->phase) change_phase(link, communicator, phase);
}

__attribute__((noinline)) static void count_operation(void *handle, bool started) {
    Link *link = link_of(handle);
    Communicator *communicator = LOAD(link->communicator);
    Operations *operations = is_receive(handle) ? &link->receives : &link->sends;
    if (!communicator) return;
    uint64_t open = LOAD(communicator->busy.word) & USERS;
    if (started) {
        ADD(operations->started, 1);
        uint64_t now = open ? 0 : sample_time();
        timer_enter(&communicator->busy, now);
        if (!open) timer_change_shared(&communicator->gpu->busy, true, now);
    } else if (open && LOAD(operations->finished) < LOAD(operations->started)) {
        ADD(operations->finished, 1);
        uint64_t now = open > 1 ? 0 : sample_time();
        timer_leave(&communicator->busy, now);
        if (open == 1) timer_change_shared(&communicator->gpu->busy, false, now);
    }
}

int record_state(void *handle, int state, const size_t *bytes) {
    if (!IS_IN(steps, handle)) {
        if (state == STATE_OPERATION_STARTED && IS_IN(links, handle)) count_operation(handle, true);
        return NCCL_SUCCESS;
    }
    Step *step = handle;
    Link *link = step->link;
    Communicator *communicator = link ? LOAD(link->communicator) : NULL;
    if (!communicator) return NCCL_SUCCESS;
    if (state == STATE_WAITS_FOR_GPU) {
        move_step(step, link, communicator, WAITS_FOR_GPU);
    } else if (state == STATE_ON_WIRE) {
        step->bytes = (uint32_t)*bytes;
        move_step(step, link, communicator, ON_WIRE);
    } else if (state == STATE_WAITS_FOR_RECEIVER && step->phase != WAITS_FOR_RECEIVER) {
        move_step(step, link, communicator, WAITS_FOR_RECEIVER);
    } else if (state == STATE_WAITS_FOR_RECEIVER && !LOAD(communicator->wire_trusted)) {
        // A second attempt: this network holds a send back until its receiver is ready, so what
        // follows is time on the wire alone. Sockets take every send at once.
        STORE(communicator->wire_trusted, true);
        STORE(communicator->gpu->wire_trusted, true);
    }
    return NCCL_SUCCESS;
}

int stop_event(void *handle) {
    if (!IS_IN(steps, handle)) {
        if (IS_IN(links, handle)) count_operation(handle, false);
        return NCCL_SUCCESS;
    }
    Step *step = handle;
    Link *link = step->link;
    Communicator *communicator = link ? LOAD(link->communicator) : NULL;
    if (!communicator) return NCCL_SUCCESS;
    if (step->phase == ON_WIRE && sampling()) {
        ADD(link->bytes, step->bytes);
        ADD(link->steps, 1);
    }
    step->link = NULL;
    step->next_free = communicator->free_steps;
    communicator->free_steps = step;
    move_step(step, link, communicator, IDLE);
    return NCCL_SUCCESS;
}
