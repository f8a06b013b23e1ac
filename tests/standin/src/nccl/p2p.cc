// Sends and receives, as in NCCL's src/device/sendrecv.h.
#include "algorithms.h"
#include "common.h"
#include <algorithm>

struct Span {
    size_t start, end;
};

// The bytes that one part of a message covers; see ncclP2pPartBounds.
static Span partOf(size_t bytes, int part, int parts) {
    size_t each = roundUp(divideUp(bytes, parts), PAGE);
    return {std::min(part * each, bytes), std::min((part + 1) * each, bytes)};
}

// The code is a float with three bits of mantissa; see u32fp8Decode.
static size_t chunkBytes(unsigned code) {
    unsigned exponent = code >> 3, mantissa = code & 7;
    return exponent ? (mantissa | 8) << (exponent - 1) : mantissa;
}

// Even an empty span has one chunk.
static void addChunks(Lane &lane, Move move, Span span, size_t chunk) {
    do {
        size_t bytes = std::min(chunk, span.end - span.start);
        char *in = move.in ? move.in + span.start : nullptr;
        char *out = move.out ? move.out + span.start : nullptr;
        lane.addChunk({move.receives, move.sends, in, out}, bytes);
        span.start += bytes;
    } while (span.start < span.end);
}

void addP2p(Stage &stage, const Communicator &communicator, int channel, const P2pWork &work) {
    int part = (channel - work.firstChannel) & (work.channels - 1);
    Peer **peers = communicator.channels[channel].peers;
    auto addLane = [&](Connection *from, Connection *to, bool usesLL) -> Lane & {
        Lane::Slicing slicing{1, 1, size_t(communicator.p2pChunkSize)};
        return stage.emplace_back(communicator, from, to, usesLL ? LL : SIMPLE, INT8, slicing);
    };

    if (work.sendRank == communicator.rank) {
        if (part >= work.sendParts) return;
        Move copy{false, false, work.sendAddress, work.receiveAddress};
        Span span = partOf(work.sendBytes, part, work.sendParts);
        addChunks(addLane(nullptr, nullptr, false), copy, span, work.sendBytes);
        return;
    }
    if (part < work.sendParts) {
        Lane &lane = addLane(nullptr, &peers[work.sendRank]->send[FOR_P2P], work.sendLL);
        Move send{false, true, work.sendAddress, nullptr};
        Span span = partOf(work.sendBytes, part, work.sendParts);
        addChunks(lane, send, span, chunkBytes(work.sendChunkCode));
    }
    if (part < work.receiveParts) {
        Lane &lane = addLane(&peers[work.receiveRank]->receive[FOR_P2P], nullptr, work.receiveLL);
        Move receive{true, false, nullptr, work.receiveAddress};
        Span span = partOf(work.receiveBytes, part, work.receiveParts);
        addChunks(lane, receive, span, chunkBytes(work.receiveChunkCode));
    }
}
