// The calls of NCCL's proxy thread, in the order of its src/transport/net.cc.
#include "caller.h"
#include <time.h>

enum {
    MAX_IN_FLIGHT = 8,
    STATE_WAITS_FOR_GPU = 8,
    STATE_RECEIVE_WAIT = 10,
    SECOND = 1000000000,
    BURSTS_A_SECOND = 100
};

static uint64_t read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

static uint64_t spin(int duration) {
    if (!duration) return 0;
    uint64_t start = read_clock(CLOCK_MONOTONIC), passed;
    while ((passed = read_clock(CLOCK_MONOTONIC) - start) < (uint64_t)duration) {
    }
    return passed;
}

void *start_operation(void *context, int rank, int peer, int is_send) {
    // Under PXN the parent is an address in another process.
    Event event = {EVENT_OPERATION, (void *)0xdead0, rank, .operation = {.peer = peer}};
    event.operation.is_send = is_send;
    void *handle;
    plugin->start_event(context, &handle, &event);
    return handle;
}

void *start_step(void *operation) {
    Event event = {.type = EVENT_STEP, .parent = operation};
    void *handle;
    plugin->start_event(NULL, &handle, &event);
    return handle;
}

void record(void *handle, int state, size_t bytes) {
    if (handle) plugin->record_state(handle, state, &bytes);
}

static void stop(void *handle) {
    if (handle) plugin->stop_event(handle);
}

static void send_operation(Traffic *traffic) {
    void *send = start_operation(traffic->context, traffic->rank, traffic->peer, 1);
    void *receive = start_operation(traffic->context, traffic->rank, traffic->peer, 0);
    record(send, STATE_OPERATION_STARTED, 0);
    record(receive, STATE_OPERATION_STARTED, 0);
    void *open[MAX_IN_FLIGHT];
    for (int posted = 0, done = 0; done < traffic->steps; done++) {
        for (; posted < traffic->steps && posted < done + traffic->in_flight; posted++) {
            void *step = open[posted % MAX_IN_FLIGHT] = start_step(send);
            record(step, STATE_WAITS_FOR_GPU, 0);
            spin(traffic->wire_nanoseconds);
            record(step, STATE_WAITS_FOR_RECEIVER, 0);
            record(step, STATE_ON_WIRE, STEP_BYTES);
        }
        traffic->wire_total += spin(traffic->wire_nanoseconds);
        stop(open[done % MAX_IN_FLIGHT]);
        void *arrival = start_step(receive);
        record(arrival, STATE_RECEIVE_WAIT, 0);
        stop(arrival);
    }
    stop(send);
    stop(receive);
}

void send_traffic(Traffic *traffic) {
    thread_device = traffic->device;
    for (int i = 0; i < traffic->operations; i++)
        send_operation(traffic);
}

uint64_t send_paced(Traffic *traffic, int seconds) {
    uint64_t sending = 0, start = read_clock(CLOCK_MONOTONIC);
    uint64_t others = read_clock(CLOCK_PROCESS_CPUTIME_ID) - read_clock(CLOCK_THREAD_CPUTIME_ID);
    for (int burst = 1; burst <= seconds * BURSTS_A_SECOND; burst++) {
        uint64_t before = read_clock(CLOCK_THREAD_CPUTIME_ID);
        send_traffic(traffic);
        sending += read_clock(CLOCK_THREAD_CPUTIME_ID) - before;
        uint64_t next = start + (uint64_t)burst * SECOND / BURSTS_A_SECOND;
        struct timespec until = {(time_t)(next / SECOND), (long)(next % SECOND)};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    }
    uint64_t all = read_clock(CLOCK_PROCESS_CPUTIME_ID);
    return sending + all - read_clock(CLOCK_THREAD_CPUTIME_ID) - others;
}
