#include "lane.h"
#include "common.h"
#include <algorithm>
#include <atomic>

// How much of its rate a sender may make up for after its thread has run late.
constexpr double CATCH_UP_SECONDS = 2e-3;

// LL sends each four bytes in one store with a flag, which tells the receiver that they are there.
struct alignas(8) FlaggedWord {
    uint32_t data, flag;
};

// LL's words come in pairs.
static size_t wordsFor(size_t bytes) { return 2 * divideUp(bytes, 2 * sizeof(uint32_t)); }
static uint32_t flagOf(const Connection &connection) { return connection.step + 1; }

// The upper half of a float.
struct Bfloat16 {
    uint16_t bits;

    float widened() const { return __builtin_bit_cast(float, uint32_t(bits) << 16); }

    Bfloat16 operator+(Bfloat16 other) const {
        uint32_t sum = __builtin_bit_cast(uint32_t, widened() + other.widened());
        uint32_t roundToEven = 0x7fff + (sum >> 16 & 1);
        return {uint16_t((sum + roundToEven) >> 16)};
    }
};

template <class T>
static void add(char *out, const char *left, const char *right, size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof(T); i++)
        ((T *)out)[i] = ((T *)left)[i] + ((T *)right)[i];
}

// In the order of Type.
static constexpr decltype(&add<float>) ADD[] = {
    add<uint8_t>, add<uint32_t>, add<uint64_t>, add<_Float16>,
    add<float>,   add<double>,   add<Bfloat16>,
};

Lane::Lane(const Communicator &communicator, Connection *from, Connection *to, Protocol protocol,
           Type type, Slicing slicing)
    : from(from), to(to), protocol(protocol), type(type),
      slicing(protocol == LL ? Slicing{1, 1, 0} : slicing),
      llSlotBytes(communicator.bufferSizes[LL] / STEPS) {}

// The proxy counts on the slices that NCCL's prims_simple.h would make, even on the empty ones.
void Lane::addChunk(Move move, ssize_t elements) {
    size_t element = sizeOf(type);
    size_t count = std::max<ssize_t>(elements, 0);
    size_t evenShare = 16 * divideUp(count, 16 * slicing.slicesPerChunk);
    size_t smallest = slicing.stepBytes / element * slicing.stepsPerSlice / 32;
    for (int i = 0; i < slicing.slicesPerChunk; i++) {
        size_t length = std::min(std::max(evenShare, smallest), count);
        slices.push_back({move, length * element});
        if (move.in) move.in += length * element;
        if (move.out) move.out += length * element;
        count -= length;
    }
}

bool Lane::advance(Sender &sender) {
    if (!started) start();
    const Slice &slice = slices[next];
    if (slice.sends && !hasRoom()) return false;
    if (slice.receives && !hasArrived(slice.bytes)) return false;
    if (slice.sends && !isDue(sender, slice.bytes)) return false;
    std::atomic_thread_fence(std::memory_order_seq_cst);
    moveData(slice, sender);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    publish(slice);
    next++;
    return true;
}

// Simple starts at a whole chunk, and gives the steps that it skips back to the sender.
void Lane::start() {
    started = true;
    if (protocol == LL) return;
    int stepsPerChunk = slicing.slicesPerChunk * slicing.stepsPerSlice;
    if (to) to->step = roundUp(to->step, stepsPerChunk);
    if (from) {
        from->step = roundUp(from->step, stepsPerChunk);
        *from->head = from->step;
    }
}

char *Lane::slotOf(const Connection &connection) const {
    int index = connection.step % STEPS;
    if (protocol == LL) return connection.buffers[LL] + index * llSlotBytes;
    if (connection.slots && connection.slots[index].mode == SlotInfo::OFFSET)
        return connection.buffers[SIMPLE] + connection.slots[index].offset;
    return connection.buffers[SIMPLE] + index * connection.stepSize;
}

bool Lane::hasRoom() const { return *to->head + STEPS >= to->step + slicing.stepsPerSlice; }

bool Lane::hasArrived(size_t bytes) const {
    if (protocol == SIMPLE) return *from->tail >= from->step + slicing.stepsPerSlice;
    auto words = (volatile FlaggedWord *)slotOf(*from);
    for (size_t i = 0; i < wordsFor(bytes); i++)
        if (words[i].flag != flagOf(*from)) return false;
    return true;
}

bool Lane::isDue(Sender &sender, size_t bytes) {
    if (!sender.rate) return true;
    if (!due) {
        sender.idleAt = std::max(sender.idleAt, now() - CATCH_UP_SECONDS) + bytes / sender.rate;
        due = sender.idleAt;
    }
    return now() >= due;
}

void Lane::moveData(const Slice &slice, const Sender &sender) {
    char *received = slice.receives ? slotOf(*from) : nullptr;
    char *sent = slice.sends ? slotOf(*to) : nullptr;
    // With LL, the work is done on a copy without the flags.
    static thread_local std::vector<uint32_t> plain;
    if (protocol == LL) {
        plain.resize(wordsFor(slice.bytes));
        for (size_t i = 0; received && i < plain.size(); i++)
            plain[i] = ((FlaggedWord *)received)[i].data;
        if (received) received = (char *)plain.data();
        if (sent) sent = (char *)plain.data();
    }
    if (slice.bytes == 0) return;

    char *result = sent ? sent : slice.out;
    if (received && slice.in)
        ADD[type](result, received, slice.in, slice.bytes);
    else
        memmove(result, received ? received : slice.in, slice.bytes);
    if (!sent) return;
    if (slice.out) memmove(slice.out, sent, slice.bytes);
    if (sender.corruptFrom && slice.bytes >= sender.corruptFrom) sent[slice.bytes - 1] ^= 1;

    if (protocol == LL) {
        auto words = (volatile uint64_t *)slotOf(*to);
        for (size_t i = 0; i < plain.size(); i++)
            words[i] = __builtin_bit_cast(uint64_t, FlaggedWord{plain[i], flagOf(*to)});
    }
}

// Tells the other end, or the proxy, that a slot has been filled or emptied.
void Lane::publish(const Slice &slice) {
    if (slice.sends) {
        size_t bytes = protocol == LL ? wordsFor(slice.bytes) * sizeof(FlaggedWord) : slice.bytes;
        if (to->slots) to->slots[to->step % STEPS].size = bytes;
        to->step += slicing.stepsPerSlice;
        if (protocol == SIMPLE) *to->tail = to->step;
    }
    if (slice.receives) {
        from->step += slicing.stepsPerSlice;
        *from->head = from->step;
    }
    due = 0;
}
