// The counter file: a header, then its GPUs, communicators and links, and unused bytes up to
// FILE_BYTES. ../file_format.py reads it. Any change needs a new MAGIC.
#pragma once
#include <stdint.h>

#define MAGIC "ncclexp1"
enum { MAX_GPUS = 16, MAX_COMMUNICATORS = 128, MAX_LINKS = 1024, FILE_BYTES = 128 * 1024 };
enum { WIRE_TRUSTED = 1, REPLAYS_GRAPHS = 2 };

typedef struct {
    char magic[8];
    // Adler-32 of the used bytes after it. A read can fall in the middle of a write.
    uint32_t checksum;
    uint32_t pid, gpus, communicators, links, unused;
    uint64_t started_at, written_at, timed_nanoseconds, missed_events;
    char slurm_job_id[32], hostname[72];
} HeaderRecord;

typedef struct {
    uint8_t uuid[16];
    uint64_t flags, bytes, steps, wire_nanoseconds, busy_nanoseconds;
} GpuRecord;

typedef struct {
    uint64_t hash;
    // Its links follow those of the communicator before it.
    uint32_t gpu, rank, ranks, nodes, links, flags;
    uint64_t collectives, busy_nanoseconds;
} CommunicatorRecord;

typedef struct {
    uint32_t rank, peer;
    uint64_t bytes, steps, gpu_nanoseconds, receiver_nanoseconds, wire_nanoseconds;
    uint64_t sends_launched, receives_launched;
    uint64_t sends_started, sends_finished, receives_started, receives_finished;
} LinkRecord;

typedef struct {
    HeaderRecord header;
    GpuRecord gpus[MAX_GPUS];
    CommunicatorRecord communicators[MAX_COMMUNICATORS];
    LinkRecord links[MAX_LINKS];
} Snapshot;

_Static_assert(sizeof(Snapshot) <= FILE_BYTES, "the fullest snapshot must fit the file");
