// The few kernels of torch 2.14 that the probes launch, known by name and redone on the CPU.
// Each function returns an empty job unless the launch is of its kernel.
#include "driver.h"
#include <array>

struct Launch {
    const std::string &name;
    void **parameters;
    unsigned gridHeight;

    bool has(const char *part) const { return name.find(part) != std::string::npos; }

    template <class T>
    const T &parameter(int index) const {
        return *(T *)parameters[index];
    }

    // The size of the C++ type whose name follows `prefix`, searching from `start`, or else 0.
    size_t sizeOfTypeAfter(const std::string &prefix, size_t start = 0) const {
        static constexpr std::pair<const char *, size_t> TYPES[] = {
            {"unsigned char", 1}, {"signed char", 1}, {"bool", 1},  {"short", 2}, {"c10::Half", 2},
            {"c10::BFloat16", 2}, {"int", 4},         {"float", 4}, {"long", 8},  {"double", 8},
        };
        size_t at = name.find(prefix, start);
        if (at == std::string::npos) return 0;
        for (auto [type, size] : TYPES)
            if (name.compare(at + prefix.size(), strlen(type), type) == 0) return size;
        return 0;
    }
};

// Elementwise kernels

constexpr int MAX_DIMENSIONS = 25;

// torch's OffsetCalculator, and the pointers that follow it in a strided kernel's lambda.
template <size_t COUNT>
struct StridedArguments {
    unsigned dimensions;
    struct {
        unsigned size, multiplier, shift;
    } dividers[MAX_DIMENSIONS];
    unsigned strides[MAX_DIMENSIONS][COUNT];
    std::array<char *, COUNT> data;
};

// Where the elements of COUNT tensors lie, the output first. Dimension 0 changes fastest.
template <size_t COUNT>
struct Operands {
    using Pointers = std::array<char *, COUNT>;
    using Strides = std::array<size_t, COUNT>;

    Operands(const Launch &launch, Strides elementSizes) {
        if (launch.has("vectorized_elementwise_kernel") ||
            launch.has("unrolled_elementwise_kernel")) {
            // These take contiguous tensors: (length, functor, pointers, ...).
            sizes = {size_t(launch.parameter<int>(0))};
            strides = {elementSizes};
            data = launch.parameter<Pointers>(2);
            return;
        }
        auto &arguments = launch.parameter<StridedArguments<COUNT>>(1);
        for (unsigned dimension = 0; dimension < arguments.dimensions; dimension++) {
            sizes.push_back(arguments.dividers[dimension].size);
            std::copy_n(arguments.strides[dimension], COUNT, strides.emplace_back().begin());
        }
        data = arguments.data;
    }

    // Calls visit(pointers, length, strides) for each run along dimension 0.
    template <class Visit>
    void forEachRow(Visit visit) const {
        size_t rows = 1;
        for (size_t dimension = 1; dimension < sizes.size(); dimension++)
            rows *= sizes[dimension];
        for (size_t row = 0; row < rows; row++) {
            Pointers pointers = data;
            size_t rest = row;
            for (size_t dimension = 1; dimension < sizes.size(); dimension++) {
                for (size_t i = 0; i < COUNT; i++)
                    pointers[i] += rest % sizes[dimension] * strides[dimension][i];
                rest /= sizes[dimension];
            }
            visit(pointers, sizes[0], strides[0]);
        }
    }

    std::vector<size_t> sizes;
    std::vector<Strides> strides;
    Pointers data;
};

// Only of a contiguous tensor, whose functor is a parameter of its own.
static Job fill(const Launch &launch) {
    size_t size = launch.sizeOfTypeAfter("FillFunctor<");
    if (!size || !launch.has("ed_elementwise_kernel")) return nullptr;
    Operands<1> operands(launch, {size});
    char *out = operands.data[0];
    size_t length = operands.sizes[0];
    std::string value(&launch.parameter<char>(1), size);
    if (value == std::string(size, value[0])) return [=] { memset(out, value[0], length * size); };
    return [=] {
        for (size_t i = 0; i < length; i++)
            value.copy(out + i * size, size);
    };
}

static Job copy(const Launch &launch) {
    if (!launch.has("direct_copy_kernel") || !launch.has("gpu_kernel_impl_nocast")) return nullptr;
    // The element's type is the parameter of the second of these nested lambdas.
    const std::string lambda = "::operator()() const::{lambda(";
    size_t size = launch.sizeOfTypeAfter(lambda, launch.name.find(lambda) + 1);
    if (!size) return nullptr;
    auto copyRow = [size](auto pointers, size_t length, auto strides) {
        auto [to, from] = pointers;
        if (strides[0] == size && strides[1] == size) {
            memcpy(to, from, length * size);
            return;
        }
        for (size_t i = 0; i < length; i++)
            memcpy(to + i * strides[0], from + i * strides[1], size);
    };
    return
        [copyRow, operands = Operands<2>(launch, {size, size})] { operands.forEachRow(copyRow); };
}

// Compares bits. torch's != has the same kernel, and would wrongly be taken for ==.
static Job equal(const Launch &launch) {
    size_t size = launch.sizeOfTypeAfter("CompareEqFunctor<");
    if (!size || !launch.has("BinaryFunctor")) return nullptr;
    Operands<3>::Strides contiguous{1, size, size};
    auto compareRow = [=](auto pointers, size_t length, auto strides) {
        auto [out, left, right] = pointers;
        if (strides == contiguous && memcmp(left, right, length * size) == 0) {
            memset(out, true, length);
            return;
        }
        for (size_t i = 0; i < length; i++)
            out[i * strides[0]] = memcmp(left + i * strides[1], right + i * strides[2], size) == 0;
    };
    return [compareRow, operands = Operands<3>(launch, contiguous)] {
        operands.forEachRow(compareRow);
    };
}

// Other kernels

// The fields of torch's ReduceOp that `all` needs.
struct ReduceArguments {
    char functor[8];
    int inputs, outputs;
    char layout[960];
    const char *in;
    bool *out;
};

// Only of a whole tensor of booleans.
static Job all(const Launch &launch) {
    if (!launch.has("reduce_kernel") || !launch.has("and_kernel")) return nullptr;
    auto arguments = launch.parameter<ReduceArguments>(0);
    if (arguments.outputs != 1) return nullptr;
    return [=] { *arguments.out = !memchr(arguments.in, false, arguments.inputs); };
}

// Only in one dimension. Its parameters are (out, {inputs[], offsets[], sizes[], lengths[]}, ...).
static Job concatenate(const Launch &launch) {
    if (!launch.has("CatArrayBatchedCopy") || !launch.has("OpaqueType<")) return nullptr;
    const char *types = strstr(launch.name.c_str(), "OpaqueType<");
    size_t size, slots;
    if (sscanf(types, "OpaqueType<%zuu>, unsigned int, 1, %zu,", &size, &slots) != 2)
        return nullptr;
    if (launch.has("_vectorized")) size = 16;
    auto inputs = &launch.parameter<char *>(1);
    auto offsets = (const unsigned *)(inputs + slots);
    auto lengths = offsets + 2 * slots;
    struct Piece {
        char *to, *from;
        size_t bytes;
    };
    std::vector<Piece> pieces;
    for (unsigned i = 0; i < launch.gridHeight; i++)
        pieces.push_back(
            {launch.parameter<char *>(0) + offsets[i] * size, inputs[i], lengths[i] * size});
    return [pieces] {
        for (auto [to, from, bytes] : pieces)
            memcpy(to, from, bytes);
    };
}

// torch.cuda._sleep
static Job spin(const Launch &launch) {
    if (!launch.has("spin_kernel")) return nullptr;
    double seconds = double(launch.parameter<long>(0)) / CLOCK_HERTZ;
    return [seconds] { sleepUntil(now() + seconds); };
}

// A tenant's random numbers, which nothing reads.
static Job randomize(const Launch &launch) {
    if (!launch.has("distribution_elementwise")) return nullptr;
    return [] {};
}

Job torchKernel(const std::string &name, void **parameters, unsigned gridHeight) {
    for (auto kernel : {spin, randomize, fill, copy, equal, all, concatenate})
        if (Job job = kernel({name, parameters, gridHeight})) return job;
    return nullptr;
}
