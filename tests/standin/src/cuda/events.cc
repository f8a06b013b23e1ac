// Events, which hold the time at which a stream came to them.
#include "driver.h"
#include <atomic>
#include <memory>

// One recording of an event. A stream that waits keeps it, even if the event is recorded anew.
struct Recording {
    explicit Recording(CUstream stream) : stream(stream) {}
    bool reached() const { return time != 0; }

    void reach() {
        Lock lock(mutex);
        time = now();
        changed.notify_all();
    }

    void wait() {
        Lock lock(mutex);
        changed.wait(lock, [&] { return reached(); });
    }

    const CUstream stream;
    std::atomic<double> time{0};
    std::mutex mutex;
    std::condition_variable changed;
};

struct CUevent_st {
    unsigned flags;
    std::shared_ptr<Recording> recording;
};

static std::shared_ptr<Recording> latest(CUevent event) {
    return std::atomic_load(&event->recording);
}

API cuEventCreate(CUevent *out, unsigned flags) { return answer(out, new CUevent_st{flags, {}}); }

API cuEventDestroy(CUevent event) {
    delete event;
    return OK;
}

API cuEventRecord(CUevent event, CUstream stream) {
    auto recording = std::make_shared<Recording>(resolve(stream));
    std::atomic_store(&event->recording, recording);
    recording->stream->push([recording] { recording->reach(); });
    return OK;
}

API cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned) {
    return cuEventRecord(event, stream);
}

API cuEventQuery(CUevent event) {
    auto recording = latest(event);
    return recording && !recording->reached() ? CUDA_ERROR_NOT_READY : stickyError();
}

API cuEventSynchronize(CUevent event) {
    if (auto recording = latest(event)) recording->wait();
    return stickyError();
}

API cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
    stream = resolve(stream);
    auto recording = latest(event);
    if (recording && !recording->reached() && recording->stream != stream)
        stream->push([recording] { recording->wait(); });
    return OK;
}

API cuEventElapsedTime(float *milliseconds, CUevent startEvent, CUevent endEvent) {
    auto start = latest(startEvent), end = latest(endEvent);
    bool untimed = (startEvent->flags | endEvent->flags) & CU_EVENT_DISABLE_TIMING;
    if (!start || !end || untimed) return CUDA_ERROR_INVALID_HANDLE;
    if (!start->reached() || !end->reached()) return CUDA_ERROR_NOT_READY;
    return answer(milliseconds, (end->time - start->time) * 1e3);
}
