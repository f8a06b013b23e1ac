// What NCCL 2.30 hands to its kernels. Each struct mirrors the one in NCCL's src/include/device.h
// that its comment names.
#pragma once
#include <cstdint>
#include <sys/types.h>

enum Protocol { LL, LL128, SIMPLE, PROTOCOLS };

// A connection's buffer is a ring of this many slots.
constexpr int STEPS = 8;
constexpr int MAX_CHANNELS = 64;

// ncclConnFifo: how a kernel and the proxy tell each other about one slot.
struct SlotInfo {
    enum Mode : int { NORMAL, OFFSET } mode;
    int offset;
    ssize_t size;
    void *pointer;
};

// ncclConnInfo
struct Connection {
    char *buffers[PROTOCOLS];
    void *memoryHandles[PROTOCOLS];
    // The steps that have been sent, and those that have been received.
    volatile uint64_t *tail, *head;
    int flags, shared, stepSize;
    void *exchanges[2];
    // Null unless a proxy carries the data.
    volatile SlotInfo *slots;
    uint64_t step, lastCleaning;
    char netDeviceHandle[32];
};

// ncclDevChannelPeer
enum ConnectionIndex { FOR_COLLECTIVES, FOR_P2P };
struct Peer {
    Connection send[2], receive[2];
};

// ncclDevChannel
struct Channel {
    Peer **peers;
    int previous, next;
    // The ring's ranks, starting with this one.
    int *ranks;
    int *rankToIndex;
    int index;
    char otherAlgorithms[332];
};
static_assert(sizeof(Channel) == 368);

// ncclKernelComm
struct Communicator {
    int rank, ranks, node, nodes;
    int bufferSizes[PROTOCOLS];
    int p2pChunkSize, p2pCrossClique, allNvlink;
    void *collnetRanks;
    volatile uint32_t *aborted;
    Channel *channels;
};

// ncclDevKernelArgs. Each channel's first batch follows it.
struct alignas(16) KernelArguments {
    Communicator *communicator;
    uint64_t channelMask;
    // If not, the work is in the arguments themselves.
    uint8_t workIsInBuffer;
    uint32_t workMask;
    char *workBuffer;
};

// ncclDevWorkBatch
enum WorkType { P2P_WORK, COLLECTIVE_WORK };
struct Batch {
    uint32_t nextJump : 14, nextExtends : 1, workType : 2, function : 15;
    uint32_t firstOffset;
    uint64_t workMask;
};

// ncclDevWorkP2p
struct alignas(16) P2pWork {
    char *sendAddress, *receiveAddress;
    size_t sendBytes, receiveBytes;
    int sendRank, receiveRank;
    uint8_t channels, firstChannel, sendParts, receiveParts;
    uint8_t sendChunkCode, receiveChunkCode;
    uint8_t sendLL : 1, receiveLL : 1, registered : 4;
};

// ncclDevWorkColl. Its first and last channel have other shares than those between them.
struct alignas(16) CollectiveWork {
    uint8_t firstChannel, lastChannel, warps, flags;
    uint32_t root;
    char padding[16];
    char *out, *in;
    uint64_t registration[5];
    size_t firstCount, middleCount, lastCount;
    uint64_t firstGrains : 21, middleGrains : 21, lastGrains : 21;
    uint64_t reductionArgument;
};
static_assert(sizeof(CollectiveWork) == 128);
