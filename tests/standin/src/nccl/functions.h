// Which collective a batch's function number stands for.
#pragma once
#include "layout.h"

enum Operation { ALL_GATHER, BROADCAST, ALL_REDUCE, REDUCE_SCATTER };
// Signed and unsigned integers add alike.
enum Type { INT8, INT32, INT64, FLOAT16, FLOAT32, FLOAT64, BFLOAT16 };

constexpr size_t sizeOf(Type type) {
    constexpr size_t SIZES[] = {1, 4, 8, 2, 4, 8, 2};
    return SIZES[type];
}

struct Function {
    Operation operation;
    Type type;
    Protocol protocol;
};

// Null for all but the ring algorithms and sums.
const Function *findFunction(int number);
