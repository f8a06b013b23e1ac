// Streams, each a thread with a queue of jobs.
#include "driver.h"
#include <sys/prctl.h>
#include <thread>

// A launch waits while this many are queued, as on a real GPU.
constexpr size_t QUEUE_DEPTH = 1024;
// By default a sleep may end 50 microseconds late, which would show in the timed rates.
constexpr long TIMER_SLACK_NANOSECONDS = 1000;

void CUstream_st::push(Job job) {
    Lock lock(mutex);
    changed.wait(lock, [&] { return jobs.size() < QUEUE_DEPTH; });
    jobs.push_back(std::move(job));
    if (pushed++ == 0) std::thread([this] { serve(); }).detach();
    changed.notify_all();
}

void CUstream_st::drain() {
    Lock lock(mutex);
    uint64_t goal = pushed;
    changed.wait(lock, [&] { return done >= goal; });
}

bool CUstream_st::idle() {
    Lock lock(mutex);
    return done == pushed;
}

void CUstream_st::serve() {
    prctl(PR_SET_NAME, "standin-stream");
    prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NANOSECONDS);
    Lock lock(mutex);
    for (;;) {
        changed.wait(lock, [&] { return !jobs.empty(); });
        Job job = std::move(jobs.front());
        jobs.pop_front();
        lock.unlock();
        job();
        lock.lock();
        done++;
        changed.notify_all();
    }
}

API cuStreamCreate(CUstream *out, unsigned) {
    Lock lock(driverMutex);
    return answer(out, currentContext->streams.emplace_back(new CUstream_st(currentContext)));
}

API cuStreamCreateWithPriority(CUstream *out, unsigned flags, int) {
    return cuStreamCreate(out, flags);
}

API cuStreamGetCtx(CUstream stream, CUcontext *out) {
    return answer(out, resolve(stream)->context);
}

API cuStreamQuery(CUstream stream) { return resolve(stream)->idle() ? OK : CUDA_ERROR_NOT_READY; }

API cuStreamSynchronize(CUstream stream) {
    resolve(stream)->drain();
    return stickyError();
}

API cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument) {
    resolve(stream)->push([=] { function(argument); });
    return OK;
}

// Nothing is ever captured into a graph.

API cuStreamIsCapturing(CUstream, CUstreamCaptureStatus *out) {
    return answer(out, CU_STREAM_CAPTURE_STATUS_NONE);
}

API untyped_cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *out) {
    return cuStreamIsCapturing(stream, out);
}

DO_NOTHING(cuThreadExchangeStreamCaptureMode)
DO_NOTHING(cuStreamDestroy)
