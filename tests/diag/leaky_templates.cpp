/* Leaks one buffer from under the kinds of function that C++ has, and prints the report. */
#include <gpupool/gpupool.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

namespace model {
template <class T> struct layer {
    __attribute__((always_inline)) void reserve(std::size_t count) {
        if (gpupool_alloc(&weights, count * sizeof(T)) != GPUPOOL_OK)
            std::abort();
    }
    __attribute__((noinline)) explicit layer(const std::vector<int> &shape) {
        reserve(shape.size());
    }
    void *weights;
};
} // namespace model

__attribute__((noinline)) static void build(int rank) {
    model::layer<float> first{std::vector<int>(rank)};
}

/* The demangler would take this name for the type `float`. */
extern "C" __attribute__((noinline)) void f(int rank) {
    build(rank);
}

int main(int argc, char **) {
    auto run = [](int rank) __attribute__((noinline)) {
        f(rank);
    };
    run(argc);
    char *json;
    if (gpupool_leak_report(GPUPOOL_FORMAT_JSON, &json) != GPUPOOL_OK)
        return 1;
    std::puts(json);
    std::free(json);
}
