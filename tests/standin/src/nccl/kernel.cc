#include "kernel.h"
#include "algorithms.h"
#include "node.h"
#include <algorithm>
#include <deque>
#include <fcntl.h>

// A kernel that can do nothing sleeps for longer and longer, between these limits.
constexpr useconds_t SHORTEST_SLEEP = 20, LONGEST_SLEEP = 1000;
constexpr useconds_t HUNG_SLEEP = 10000;

// What one channel has left to do, in order.
using Stages = std::deque<Stage>;

namespace {

// Reads a launch's batches of work, as NCCL's src/device/common.h does.
class Launch {
public:
    explicit Launch(const std::string &bytes) : bytes(bytes) {
        bytes.copy((char *)&arguments, sizeof arguments);
    }

    bool aborted() const { return *arguments.communicator->aborted; }

    std::vector<Stages> plan() const {
        std::vector<Stages> channels;
        auto firstBatches = (const Batch *)(bytes.data() + sizeof arguments);
        for (int channel = 0; channel < MAX_CHANNELS; channel++)
            if (arguments.channelMask >> channel & 1)
                channels.push_back(planChannel(channel, firstBatches + channels.size()));
        return channels;
    }

private:
    Stages planChannel(int channel, const Batch *batch) const {
        Stages stages;
        bool extendsPrevious = false;
        for (;;) {
            // The sends and receives of one batch run together, and collectives one by one.
            if (batch->workType == P2P_WORK && !extendsPrevious) stages.emplace_back();
            for (int index = 0; index < 64; index++)
                if (batch->workMask >> index & 1) addWork(stages, channel, *batch, index);
            if (!batch->nextJump) return stages;
            extendsPrevious = batch->nextExtends;
            batch += batch->nextJump;
        }
    }

    void addWork(Stages &stages, int channel, const Batch &batch, int index) const {
        const Communicator &communicator = *arguments.communicator;
        if (batch.workType == P2P_WORK) {
            auto work = read<P2pWork>(batch, index);
            if (!work.registered) return addP2p(stages.back(), communicator, channel, work);
        } else if (auto function = findFunction(batch.function);
                   function && batch.workType == COLLECTIVE_WORK) {
            auto work = read<CollectiveWork>(batch, index);
            return stages.push_back({ringLane(communicator, channel, work, *function)});
        }
        COMPLAIN("NCCL's function %d of work type %d is missing", batch.function, batch.workType);
        abort();
    }

    template <class Work>
    Work read(const Batch &batch, int index) const {
        Work work;
        for (size_t i = 0; i < sizeof work; i++) {
            size_t at = batch.firstOffset + index * sizeof work + i;
            bool inBuffer = arguments.workIsInBuffer;
            ((char *)&work)[i] =
                inBuffer ? arguments.workBuffer[at & arguments.workMask] : bytes[at];
        }
        return work;
    }

    const std::string &bytes;
    KernelArguments arguments;
};

} // namespace

// Does what a channel can do without waiting, and says whether that was anything.
static bool advance(Stages &stages, Sender &sender) {
    if (stages.empty()) return false;
    bool moved = false, finished = true;
    for (Lane &lane : stages.front()) {
        if (!lane.finished()) moved |= lane.advance(sender);
        finished &= lane.finished();
    }
    if (finished) stages.pop_front();
    return moved || finished;
}

// One thread takes the channels in turn, so none may wait for another rank.
static void run(const Launch &launch, int gpu) {
    double start = now();
    std::vector<Stages> channels = launch.plan();
    while (setting("hang", gpu) && !launch.aborted())
        usleep(HUNG_SLEEP);
    sleepUntil(start + setting("latency", gpu));
    Sender sender{setting("rate", gpu), setting("corrupt", gpu), now()};
    useconds_t sleep = SHORTEST_SLEEP;
    auto hasWork = [](const Stages &stages) { return !stages.empty(); };
    while (std::any_of(channels.begin(), channels.end(), hasWork) && !launch.aborted()) {
        bool moved = false;
        for (Stages &stages : channels)
            moved |= advance(stages, sender);
        if (moved) {
            sleep = SHORTEST_SLEEP;
        } else {
            usleep(sleep);
            sleep = std::min(sleep + sleep / 4, LONGEST_SLEEP);
        }
    }
}

Job ncclKernel(std::string arguments, int gpu) {
    return [arguments = std::move(arguments), gpu] {
        // The file outlasts a process that ends while the kernel runs.
        std::string mark = nodeFile("kernel", gpu) + "." + std::to_string(gettid());
        close(open(mark.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
        run(Launch(arguments), gpu);
        unlink(mark.c_str());
    };
}
