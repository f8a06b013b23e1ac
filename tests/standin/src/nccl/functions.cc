// The numbers depend on how NCCL was built, so they are read from the loaded library's table. Its
// rows are in the order of enumerate_func_rows in NCCL's src/device/generate.py.
#include "functions.h"
#include <dlfcn.h>
#include <map>

constexpr int REDUCTIONS = 5, TYPES = 12;
constexpr int ALL_GATHER_ALGORITHMS = 4, ALL_REDUCE_ALGORITHMS = 6, REDUCE_SCATTER_ALGORITHMS = 4;

// Where the rows of each collective start. Those of broadcast are followed by all_gather_v's, and
// those of all_reduce by reduce's, each with one algorithm.
constexpr int ALL_GATHER_ROW = 1;
constexpr int BROADCAST_ROW = ALL_GATHER_ROW + ALL_GATHER_ALGORITHMS * PROTOCOLS;
constexpr int ALL_REDUCE_ROW = BROADCAST_ROW + 2 * PROTOCOLS;
constexpr int REDUCE_SCATTER_ROW =
    ALL_REDUCE_ROW + REDUCTIONS * TYPES * (ALL_REDUCE_ALGORITHMS + 1) * PROTOCOLS;

// The sum is the first reduction. The ring is the first algorithm, except in all_reduce.
constexpr int ALL_REDUCE_RING = 1;
constexpr Type TYPES_IN_ORDER[] = {INT8,  INT8,    INT32,   INT32,   INT64,
                                   INT64, FLOAT16, FLOAT32, FLOAT64, BFLOAT16};

static std::map<int, Function> readFunctions() {
    Dl_info library;
    dladdr(dlsym(dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD), "ncclGetVersion"), &library);
    auto numbers = (const int *)((char *)library.dli_fbase + FUNCTION_TABLE_OFFSET);
    std::map<int, Function> functions;
    for (Protocol protocol : {LL, SIMPLE}) {
        auto add = [&](Operation operation, Type type, int firstRow, int variant) {
            functions[numbers[firstRow + variant * PROTOCOLS + protocol]] = {operation, type,
                                                                             protocol};
        };
        add(ALL_GATHER, INT8, ALL_GATHER_ROW, 0);
        add(BROADCAST, INT8, BROADCAST_ROW, 0);
        for (size_t i = 0; i < std::size(TYPES_IN_ORDER); i++) {
            Type type = TYPES_IN_ORDER[i];
            add(ALL_REDUCE, type, ALL_REDUCE_ROW, i * ALL_REDUCE_ALGORITHMS + ALL_REDUCE_RING);
            add(REDUCE_SCATTER, type, REDUCE_SCATTER_ROW, i * REDUCE_SCATTER_ALGORITHMS);
        }
    }
    return functions;
}

const Function *findFunction(int number) {
    static const auto &functions = *new auto(readFunctions());
    auto found = functions.find(number);
    return found == functions.end() ? nullptr : &found->second;
}
