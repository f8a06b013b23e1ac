// NCCL's Simple and LL protocols, spoken on the connections that the real library set up.
#pragma once
#include "functions.h"
#include <vector>

// How a GPU sends during one kernel. All of the kernel's lanes share it.
struct Sender {
    // The `rate` and `corrupt` settings.
    double rate, corruptFrom;
    // When it will have sent all that it has been given.
    double idleAt;
};

// What arrives, plus `in`, goes to the next rank and to `out`. Any of the four may be left out.
struct Move {
    bool receives, sends;
    char *in, *out;
};

// What one group of a kernel's threads does, as a list of slices that each fill one buffer slot.
class Lane {
public:
    // A chunk is `slicesPerChunk` slices, and a slice `stepsPerSlice` steps of `stepBytes`.
    struct Slicing {
        int slicesPerChunk, stepsPerSlice;
        size_t stepBytes;
    };

    Lane(const Communicator &communicator, Connection *from, Connection *to, Protocol protocol,
         Type type, Slicing slicing);
    void addChunk(Move move, ssize_t elements);
    bool finished() const { return next == slices.size(); }
    // Does the next slice if that needs no waiting, and says whether it did.
    bool advance(Sender &sender);

private:
    struct Slice : Move {
        size_t bytes;
    };

    void start();
    char *slotOf(const Connection &connection) const;
    bool hasRoom() const;
    bool hasArrived(size_t bytes) const;
    bool isDue(Sender &sender, size_t bytes);
    void moveData(const Slice &slice, const Sender &sender);
    void publish(const Slice &slice);

    Connection *from, *to;
    Protocol protocol;
    Type type;
    Slicing slicing;
    size_t llSlotBytes;
    std::vector<Slice> slices;
    size_t next = 0;
    bool started = false;
    double due = 0;
};
