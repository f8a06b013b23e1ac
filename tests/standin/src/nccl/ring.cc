// The ring algorithms, as in NCCL's src/device/{broadcast,all_gather,reduce_scatter,all_reduce}.h.
#include "algorithms.h"
#include "common.h"
#include <algorithm>

namespace {

// One channel's share of a collective. Offsets and counts are in elements.
struct Ring {
    Ring(const Communicator &communicator, int id, const CollectiveWork &work, Function function,
         Lane &lane)
        : channel(communicator.channels[id]), work(work), lane(lane), ranks(communicator.ranks),
          element(sizeOf(function.type)) {
        // See ncclCollCbdPart.
        ssize_t middleChannels = work.lastChannel - work.firstChannel - 1;
        total = work.firstCount + middleChannels * work.middleCount + work.lastCount;
        ssize_t grain = (function.protocol == LL ? 16 : 512) / element;
        if (id == work.firstChannel) {
            start = 0;
            count = work.firstCount;
            chunk = work.firstGrains * grain;
        } else {
            bool last = id == work.lastChannel;
            start = work.firstCount + (id - work.firstChannel - 1) * work.middleCount;
            count = last ? work.lastCount : work.middleCount;
            chunk = (last ? work.lastGrains : work.middleGrains) * grain;
        }
    }

    char *in(ssize_t offset) const { return work.in + (start + offset) * element; }
    char *out(ssize_t offset) const { return work.out + (start + offset) * element; }
    ssize_t lengthAt(ssize_t offset) const { return std::min(chunk, count - offset); }

    void broadcast() {
        bool isRoot = channel.ranks[0] == int(work.root);
        bool isLast = channel.ranks[1] == int(work.root);
        for (ssize_t at = 0; at < count; at += chunk)
            lane.addChunk({!isRoot, !isLast, isRoot ? in(at) : nullptr, out(at)}, lengthAt(at));
    }

    void allGather() {
        for (ssize_t at = 0; at < count; at += chunk) {
            for (int hop = 0; hop < ranks; hop++) {
                int origin = channel.ranks[(ranks - hop) % ranks];
                char *own = hop == 0 ? in(at) : nullptr;
                lane.addChunk({hop > 0, hop < ranks - 1, own, out(at + origin * total)},
                              lengthAt(at));
            }
        }
    }

    void reduceScatter() {
        for (ssize_t at = 0; at < count; at += chunk) {
            for (int hop = 0; hop < ranks; hop++) {
                int target = channel.ranks[ranks - 1 - hop];
                bool last = hop == ranks - 1;
                Move move{hop > 0, !last, in(at + target * total), last ? out(at) : nullptr};
                lane.addChunk(move, lengthAt(at));
            }
        }
    }

    // Each chunk goes round once to be summed, and once more to be handed out.
    void allReduce() {
        int summed = ranks - 1, last = 2 * summed;
        for (ssize_t at = 0; at < count; at += ranks * chunk) {
            if (count - at < ranks * chunk)
                chunk = roundUp(divideUp(count - at, ranks), 16 / element);
            for (int hop = 0; hop <= last; hop++) {
                ssize_t offset = at + (channel.index + 2 * ranks - 1 - hop) % ranks * chunk;
                char *own = hop <= summed ? in(offset) : nullptr;
                char *result = hop >= summed ? out(offset) : nullptr;
                lane.addChunk({hop > 0, hop < last, own, result}, lengthAt(offset));
            }
        }
    }

    const Channel &channel;
    const CollectiveWork &work;
    Lane &lane;
    const int ranks;
    const ssize_t element;
    // The elements of all channels, where this one's start, how many it has, and a chunk's.
    ssize_t total, start, count, chunk;
};

} // namespace

Lane ringLane(const Communicator &communicator, int id, const CollectiveWork &work,
              Function function) {
    const Channel &channel = communicator.channels[id];
    Connection *from = &channel.peers[channel.previous]->receive[FOR_COLLECTIVES];
    Connection *to = &channel.peers[channel.next]->send[FOR_COLLECTIVES];
    // See the CHUNKSTEPS and SLICESTEPS in NCCL's collectives.h.
    int steps = function.operation == BROADCAST ? 1 : 2;
    Lane::Slicing slicing{steps, steps, size_t(communicator.bufferSizes[SIMPLE] / STEPS)};
    Lane lane(communicator, from, to, function.protocol, function.type, slicing);
    Ring ring(communicator, id, work, function, lane);
    switch (function.operation) {
    case BROADCAST:
        ring.broadcast();
        break;
    case ALL_GATHER:
        ring.allGather();
        break;
    case REDUCE_SCATTER:
        ring.reduceScatter();
        break;
    case ALL_REDUCE:
        ring.allReduce();
        break;
    }
    return lane;
}
