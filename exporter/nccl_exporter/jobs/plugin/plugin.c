// An NCCL profiler plugin that counts a job's launches and times its network sends. A thread of its
// own writes the counters to a file once a second, so NCCL's threads never touch the file.
#include "counters.h"
#include "cuda.h"
#include "file.h"
#include "nccl.h"
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define DEFAULT_DIRECTORY "/run/nccl-exporter/profiles"
// Each change of a link's phase reads the clock. Above this many a second, time is sampled.
enum { TIMED_CHANGES = 20000, SAMPLES_A_SECOND = 10 };

static Snapshot snapshot;
// The process that has the writer's thread, which a forked child does not.
static _Atomic pid_t owner;
static atomic_bool writing;

static void sleep_for(uint64_t duration) {
    struct timespec time = {(time_t)(duration / SECOND), (long)(duration % SECOND)};
    nanosleep(&time, NULL);
}

// Lets a second pass, in which the sample clock runs for long enough to time TIMED_CHANGES.
static void sample_a_second(uint64_t changes_a_second) {
    bool throughout = changes_a_second <= TIMED_CHANGES;
    set_sampling(throughout);
    if (throughout) {
        sleep_for(SECOND);
        return;
    }
    uint64_t period = SECOND / SAMPLES_A_SECOND, sample = period * TIMED_CHANGES / changes_a_second;
    for (int i = 0; i < SAMPLES_A_SECOND; i++) {
        // A sample starts at a random time, so that it does not keep step with the job.
        uint64_t before = nanoseconds(CLOCK_MONOTONIC) * 0x9e3779b97f4a7c15U % (period - sample);
        sleep_for(before);
        set_sampling(true);
        sleep_for(sample);
        set_sampling(false);
        sleep_for(period - sample - before);
    }
}

static void *write_forever(void *unused) {
    prctl(PR_SET_NAME, "nccl-exporter");
    // The moment before the first snapshot is too short to give a rate.
    uint64_t earlier_changes = UINT64_MAX, earlier_time = 0, rate = 0;
    for (;;) {
        snapshot.header.written_at = nanoseconds(CLOCK_REALTIME);
        uint64_t changes = take_snapshot(&snapshot), time = snapshot.header.timed_nanoseconds;
        write_file(&snapshot);
        // The rate falls slowly, since the samples of one second may all have missed the traffic.
        rate -= rate / 4;
        if (changes > earlier_changes && time > earlier_time) {
            uint64_t seen = (changes - earlier_changes) * SECOND / (time - earlier_time);
            if (seen > rate) rate = seen;
        }
        earlier_changes = changes;
        earlier_time = time;
        sample_a_second(rate);
    }
    return unused;
}

static void describe_process(HeaderRecord *header) {
    const char *job_id = getenv("SLURM_JOB_ID");
    memcpy(header->magic, MAGIC, sizeof header->magic);
    header->pid = (uint32_t)getpid();
    header->started_at = nanoseconds(CLOCK_REALTIME);
    if (job_id) strncpy(header->slurm_job_id, job_id, sizeof header->slurm_job_id - 1);
    gethostname(header->hostname, sizeof header->hostname - 1);
}

static void start_writer(void) {
    const char *directory = getenv("NCCL_EXPORTER_JOBS_DIR");
    name_file(directory && *directory ? directory : DEFAULT_DIRECTORY);
    describe_process(&snapshot.header);
    find_driver();
    set_sampling(true);

    // The thread takes none of the job's signals, and a limit on file size raises none in the job.
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    writing = pthread_create(&thread, NULL, write_forever, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

// It never fails: NCCL 2.27 would drop the plugin under the process's other communicators.
static int init(void **context, int *events, const char *name, uint64_t hash, int nodes, int ranks,
                int rank, void *logger) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)name, (void)logger;
    pid_t none = 0;
    atomic_compare_exchange_strong(&owner, &none, getpid());
    bool counting = owner == getpid() && pthread_once(&once, start_writer) == 0 && writing;
    *context = counting ? open_communicator(hash, nodes, ranks, rank) : NULL;
    // All communicators share this word, and NCCL's other threads read it.
    int wanted = EVENT_COLLECTIVE | EVENT_POINT_TO_POINT | EVENT_OPERATION | EVENT_STEP;
    __atomic_store_n(events, counting ? wanted : 0, __ATOMIC_RELAXED);
    return NCCL_SUCCESS;
}

static int finalize(void *context) {
    if (owner == getpid()) close_communicator(context);
    return NCCL_SUCCESS;
}

// Runs at exit. The library is linked so that NCCL's dlclose leaves it loaded until then.
__attribute__((destructor)) static void clean_up(void) {
    if (owner == getpid()) remove_file();
}

__attribute__((visibility("default"))) const Profiler ncclProfiler_v4 = {
    "nccl-exporter", init, start_event, stop_event, record_state, finalize,
};
