// Real Thrust algorithms. On the simulated driver their kernels are pending work that computes
// nothing, so results are checked only on a GPU.
#include <gpupool/thrust.hpp>

#include "cpp/support.hpp"
#include <thrust/device_vector.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

using vector = thrust::device_vector<int, gpupool::thrust_allocator<int>>;
constexpr int COUNT = 1 << 22;

static void vectors() {
    vector first(COUNT, 7);
    REQUIRE(range_of(first.data().get()).requested == COUNT * sizeof(int));
    vector second = first, third = std::move(first);
    second.resize(2 * COUNT, 8);
    REQUIRE(stats().lock_buffers == 2);
    REQUIRE(ON_SIM || (second[COUNT - 1] == 7 && second[COUNT] == 8 && third[0] == 7));
    THROWS(std::bad_alloc, vector(size_t(1) << 44));
    THROWS(std::bad_alloc, gpupool::thrust_allocator<int>().allocate(SIZE_MAX / 4 + 2));
}

// Sorts on two streams in turn, so that one's temporaries are the other's next. Returns the waits.
template <class MakePolicy> static uint64_t sort_with(MakePolicy policy) {
    cudaStream_t streams[] = {new_stream(), new_stream()};
    vector keys[] = {vector(COUNT), vector(COUNT)};
    uint64_t allocated = stats().total_lock_bytes, before = waits();
    for (int i = 0; i < 6; i++) {
        vector &own = keys[i % 2];
        thrust::sequence(policy(streams[i % 2]), own.begin(), own.end(), COUNT * i, -1);
        thrust::sort(policy(streams[i % 2]), own.begin(), own.end());
    }
    uint64_t waited = waits() - before;
    REQUIRE(stats().total_lock_bytes - allocated >= 6 * COUNT * sizeof(int));
    OK(cudaDeviceSynchronize());
    REQUIRE(ON_SIM || (keys[0][0] == 3 * COUNT + 1 && keys[1][COUNT - 1] == 5 * COUNT));
    REQUIRE(ON_SIM || thrust::is_sorted(gpupool::par(), keys[1].begin(), keys[1].end()));
    return waited;
}

static void sorting() {
    gpupool::thrust_allocator<char> allocator;
    REQUIRE(sort_with(gpupool::par_nosync) == 0);
    REQUIRE(sort_with(gpupool::par) > 0 || !ON_SIM);
    sort_with([&](cudaStream_t stream) { return thrust::cuda::par(allocator).on(stream); });
    sort_with([&](cudaStream_t stream) { return thrust::cuda::par_nosync(allocator).on(stream); });
}

// Memsets stand for the kernels, since the simulated driver knows which bytes they touch.
template <class MakePolicy> static void write_temporaries_with(MakePolicy make_policy) {
    cudaStream_t streams[] = {new_stream(), new_stream()};
    for (int i = 0; i < 6; i++) {
        auto policy = make_policy(streams[i % 2]);
        auto buffer = thrust::get_temporary_buffer<int>(policy, COUNT);
        REQUIRE(range_of(buffer.first.get()).requested == COUNT * sizeof(int));
        OK(cudaMemsetAsync(buffer.first.get(), i, COUNT * sizeof(int), streams[i % 2]));
        thrust::return_temporary_buffer(policy, buffer.first, buffer.second);
    }
    REQUIRE(stats().alloc_bytes < 3 * COUNT * sizeof(int)); // one for each busy stream
    OK(gpupool_gc(0));
}

static void temporaries_do_not_race() {
    gpupool::thrust_allocator<char> allocator;
    cudaStream_t other = new_stream();
    write_temporaries_with(gpupool::par);
    write_temporaries_with(gpupool::par_nosync);
    write_temporaries_with([=](cudaStream_t s) { return gpupool::par_nosync(other).on(s); });
    write_temporaries_with(
        [&](cudaStream_t s) { return thrust::cuda::par_nosync(allocator).on(s); });
}

int main() {
    return run_all({CHECK(vectors), CHECK(sorting), CHECK(temporaries_do_not_race)});
}
