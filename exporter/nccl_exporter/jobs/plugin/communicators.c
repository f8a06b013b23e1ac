// Opens and closes communicators, and copies their counters for the file.
#include "counters.h"
#include "cuda.h"
#include <pthread.h>
#include <string.h>

Communicator communicators[MAX_COMMUNICATORS];
Link links[MAX_LINKS];
atomic_int links_taken;
Counter missed_events;
Counter sample_clock;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Gpu gpus[MAX_GPUS];
static unsigned gpu_count;

static Gpu *find_gpu(int device, const uint8_t uuid[16]) {
    for (unsigned i = 0; i < gpu_count; i++)
        if (gpus[i].device == device) return &gpus[i];
    if (gpu_count == MAX_GPUS) return NULL;
    Gpu *gpu = &gpus[gpu_count++];
    gpu->device = device;
    memcpy(gpu->uuid, uuid, sizeof gpu->uuid);
    return gpu;
}

// Slots are taken in turn, so that a late event of a closed communicator finds its slot empty.
static Communicator *find_free_slot(void) {
    static unsigned next;
    for (int tries = 0; tries < MAX_COMMUNICATORS; tries++) {
        Communicator *communicator = &communicators[next++ % MAX_COMMUNICATORS];
        if (!communicator->context) return communicator;
    }
    return NULL;
}

void *open_communicator(uint64_t hash, int nodes, int ranks, int rank) {
    uint8_t uuid[16] = {0};
    int device = current_device();
    read_uuid(device, uuid);
    uint64_t context = hash | SLOT_MASK;

    pthread_mutex_lock(&lock);
    Gpu *gpu = find_gpu(device, uuid);
    Communicator *communicator = gpu ? find_free_slot() : NULL;
    if (communicator) {
        context += (uint64_t)(communicator - communicators) + 1 - SLOT_MASK;
        communicator->hash = hash;
        communicator->nodes = nodes;
        communicator->ranks = ranks;
        communicator->rank = rank;
        communicator->gpu = gpu;
        for (Communicator *other = communicators; other < communicators + MAX_COMMUNICATORS;
             other++)
            if (same_communicator(other->context, context))
                other->has_siblings = communicator->has_siblings = true;
        communicator->context = context;
    } else {
        ADD_SHARED(missed_events, 1);
    }
    pthread_mutex_unlock(&lock);
    return (void *)(uintptr_t)context; // NOLINT(performance-no-int-to-ptr): never dereferenced
}

#define CLEAR_FROM(object, field)                                                                  \
    memset((void *)&(object)->field, 0, (size_t)((char *)((object) + 1) - (char *)&(object)->field))

static void close_link(Link *link, Gpu *gpu) {
    // An aborted communicator leaves steps on the wire.
    if (link->phase == ON_WIRE) timer_change_shared(&gpu->wire, false, sample_time());
    gpu->closed_bytes += LOAD(link->bytes);
    gpu->closed_steps += LOAD(link->steps);
    CLEAR_FROM(link, rank);
    link->communicator = NULL;
    ADD_SHARED(links_taken, -1);
}

void close_communicator(void *context) {
    pthread_mutex_lock(&lock);
    Communicator *communicator = own_communicator(context);
    if (communicator) {
        communicator->context = 0;
        if (LOAD(communicator->busy.word) & USERS)
            timer_change_shared(&communicator->gpu->busy, false, sample_time());
        for (int cell = 0; cell < INDEX_CELLS; cell++) {
            uint16_t number = communicator->index[cell];
            if (number) close_link(&links[number - 1], communicator->gpu);
        }
        CLEAR_FROM(communicator, has_siblings);
    }
    pthread_mutex_unlock(&lock);
}

static LinkRecord link_record(Link *link) {
    LinkRecord record = {
        .rank = (uint32_t)link->rank,
        .peer = (uint32_t)link->peer,
        .bytes = LOAD(link->bytes),
        .steps = LOAD(link->steps),
        .gpu_nanoseconds = timer_read(&link->timers[WAITS_FOR_GPU]),
        .receiver_nanoseconds = timer_read(&link->timers[WAITS_FOR_RECEIVER]),
        .wire_nanoseconds = timer_read(&link->timers[ON_WIRE]),
        .sends_launched = LOAD(link->sends.launched),
        .receives_launched = LOAD(link->receives.launched),
        .sends_finished = link->sends.finished,
        .receives_finished = link->receives.finished,
    };
    // These are read last, so that no more have finished than have started.
    record.sends_started = link->sends.started;
    record.receives_started = link->receives.started;
    return record;
}

static CommunicatorRecord communicator_record(Communicator *communicator) {
    return (CommunicatorRecord){
        .hash = communicator->hash,
        .gpu = (uint32_t)(communicator->gpu - gpus),
        .rank = (uint32_t)communicator->rank,
        .ranks = (uint32_t)communicator->ranks,
        .nodes = (uint32_t)communicator->nodes,
        .flags = (communicator->wire_trusted ? WIRE_TRUSTED : 0U) |
                 (communicator->replays_graphs ? REPLAYS_GRAPHS : 0U),
        .collectives = LOAD(communicator->collectives),
        .busy_nanoseconds = timer_read(&communicator->busy),
    };
}

static GpuRecord gpu_record(Gpu *gpu) {
    GpuRecord record = {
        .flags = gpu->wire_trusted ? WIRE_TRUSTED : 0,
        .bytes = gpu->closed_bytes,
        .steps = gpu->closed_steps,
        .wire_nanoseconds = timer_read(&gpu->wire),
        .busy_nanoseconds = timer_read(&gpu->busy),
    };
    memcpy(record.uuid, gpu->uuid, sizeof record.uuid);
    return record;
}

uint64_t take_snapshot(Snapshot *snapshot) {
    HeaderRecord *header = &snapshot->header;
    uint64_t phase_changes = 0;
    pthread_mutex_lock(&lock);
    header->timed_nanoseconds = sample_time();
    header->missed_events = LOAD(missed_events);
    header->communicators = header->links = 0;
    for (header->gpus = 0; header->gpus < gpu_count; header->gpus++)
        snapshot->gpus[header->gpus] = gpu_record(&gpus[header->gpus]);
    for (int slot = 0; slot < MAX_COMMUNICATORS; slot++) {
        Communicator *communicator = &communicators[slot];
        if (!communicator->context) continue;
        CommunicatorRecord *record = &snapshot->communicators[header->communicators++];
        *record = communicator_record(communicator);
        for (int cell = 0; cell < INDEX_CELLS && header->links < MAX_LINKS; cell++) {
            uint16_t number = communicator->index[cell];
            if (!number) continue;
            LinkRecord *link = &snapshot->links[header->links++];
            *link = link_record(&links[number - 1]);
            record->links++;
            snapshot->gpus[record->gpu].bytes += link->bytes;
            snapshot->gpus[record->gpu].steps += link->steps;
            phase_changes += LOAD(links[number - 1].phase_changes);
        }
    }
    pthread_mutex_unlock(&lock);
    return phase_changes;
}
