// Built with the toolkit's CCCL, with RMM's, and for per-thread default streams.
#include <gpupool/memory_resource.hpp>

#include "cpp/support.hpp"
#include <thread>

using cuda::mr::device_accessible;
using cuda::mr::host_accessible;
using gpupool::device_resource;
using gpupool::pinned_resource;

#if CCCL_VERSION < 3001000
static_assert(cuda::mr::async_resource_with<device_resource, device_accessible>);
static_assert(cuda::mr::async_resource_with<pinned_resource, device_accessible, host_accessible>);
#else
static_assert(cuda::mr::resource_with<device_resource, device_accessible>);
static_assert(cuda::mr::resource_with<pinned_resource, device_accessible, host_accessible>);
#endif
static_assert(!cuda::has_property<device_resource, host_accessible>);

static void through_a_reference() {
    device_resource resource;
    cudaStream_t stream = new_stream();
#if CCCL_VERSION < 3001000
    cuda::mr::async_resource_ref<device_accessible> erased(resource);
    void *pages = erased.allocate_async(MiB, 256, stream), *block = erased.allocate(MiB, 256);
#else
    cuda::mr::resource_ref<device_accessible> erased(resource);
    void *pages = erased.allocate(stream, MiB, 256), *block = erased.allocate_sync(MiB, 256);
#endif
    REQUIRE(range_of(pages).kind == GPUPOOL_KIND_PAGES && range_of(pages).stream == stream);
    REQUIRE(range_of(block).kind == GPUPOOL_KIND_BLOCK);
#if CCCL_VERSION < 3001000
    erased.deallocate_async(pages, MiB, 256, stream);
    erased.deallocate(block, MiB, 256);
#else
    erased.deallocate(stream, pages, MiB, 256);
    erased.deallocate_sync(block, MiB, 256);
#endif
}

static void streams_share_memory_without_waiting() {
    device_resource resource;
    cudaStream_t streams[] = {new_stream(), new_stream()};
    uint64_t before = waits();
    for (int i = 0; i < 8; i++) {
        void *ptr = resource.allocate(streams[i % 2], 64 * MiB);
        OK(cudaMemsetAsync(ptr, i, 64 * MiB, streams[i % 2]));
        resource.deallocate(streams[i % 2], ptr, 64 * MiB);
        OK(cudaStreamSynchronize(streams[i % 2]));
    }
    REQUIRE(waits() <= before + 8 && stats().alloc_bytes < 128 * MiB);
}

static void a_synchronous_free_waits() {
    device_resource resource;
    for (int i = 0; i < 2; i++) {
        void *ptr = resource.allocate_sync(MiB);
        OK(cudaMemsetAsync(ptr, i, MiB, new_stream()));
        resource.deallocate_sync(ptr, MiB);
    }
    REQUIRE(stats().alloc_buffers == 1);
}

static void stream_zero_follows_the_compiler_flags() {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    const cudaStream_t meant = cudaStreamPerThread;
#else
    const cudaStream_t meant = cudaStreamLegacy;
#endif
    for (int i = 0; i < 2; i++)
        std::thread([=] {
            device_resource resource;
            void *ptr = resource.allocate(cudaStream_t{}, MiB);
            REQUIRE((range_of(ptr).stream == cudaStreamPerThread) ==
                    (meant == cudaStreamPerThread));
            OK(cudaMemsetAsync(ptr, i, MiB, meant));
            resource.deallocate(cudaStream_t{}, ptr, MiB);
        }).join();
}

static void alignments() {
    cudaStream_t stream = new_stream();
    for (device_resource resource : {device_resource(), device_resource(pinned_resource())}) {
        void *offset = resource.allocate(stream, 1);
        for (size_t alignment = 1; alignment <= 16 * MiB; alignment *= 4) {
            void *ordered = resource.allocate(stream, 100, alignment);
            void *plain = resource.allocate_sync(100, alignment);
            REQUIRE(uintptr_t(ordered) % alignment == 0 && uintptr_t(plain) % alignment == 0);
            resource.deallocate(stream, ordered, 100, alignment);
            resource.deallocate_sync(plain, 100, alignment);
        }
        resource.deallocate(stream, offset, 1);
        THROWS(gpupool::error, resource.allocate(stream, 100, 48));
        THROWS(gpupool::error, resource.allocate_sync(100, 1000));
    }
}

static void a_pool_with_a_limit() {
    gpupool_pool *pool;
    gpupool::check(gpupool_pool_create(&pool, 0));
    gpupool::check(gpupool_pool_set_limit(pool, 8 * MiB));
    device_resource limited(pool);
    cudaStream_t stream = new_stream();
    REQUIRE(limited == device_resource(pool) && limited != device_resource());
    THROWS(gpupool::out_of_memory, limited.allocate(stream, 16 * MiB));
    THROWS(std::bad_alloc, limited.allocate_sync(16 * MiB));
    limited.deallocate(stream, limited.allocate(stream, MiB), MiB);
    gpupool::check(gpupool_pool_destroy(pool));
}

static void pinned_memory_outlasts_its_copy() {
    pinned_resource pinned;
    cudaStream_t stream = new_stream();
    void *device = device_resource().allocate(stream, MiB);
    for (int i = 0; i < 4; i++) {
        void *host = pinned.allocate(stream, MiB);
        REQUIRE(range_of(host).kind == GPUPOOL_KIND_PINNED);
        if (ON_SIM)
            gpupool_sim_host_access(host, MiB, GPUPOOL_SIM_WRITE);
        memset(host, i, MiB);
        OK(cudaMemcpyAsync(device, host, MiB, cudaMemcpyHostToDevice, stream));
        pinned.deallocate(stream, host, MiB);
    }
    char last;
    OK(cudaStreamSynchronize(stream));
    OK(cudaMemcpy(&last, device, 1, cudaMemcpyDeviceToHost));
    REQUIRE(last == 3);
    device_resource().deallocate(stream, device, MiB);
}

static void edges_and_errors() {
    device_resource resource;
    cudaStream_t stream = new_stream();
    REQUIRE(!resource.allocate(stream, 0) && !resource.allocate_sync(0));
    resource.deallocate(stream, nullptr, 0);
    THROWS(std::bad_alloc, resource.allocate(stream, SIZE_MAX));
    resource.deallocate_sync(&stream, 1);
    REQUIRE(*gpupool_last_error());
    try {
        gpupool::check(gpupool_gc(1000));
        REQUIRE(!"thrown");
    } catch (const gpupool::error &error) {
        REQUIRE(error.status() == GPUPOOL_ERROR_INVALID_DEVICE && strstr(error.what(), "1000"));
    }
}

int main() {
    return run_all({CHECK(through_a_reference), CHECK(streams_share_memory_without_waiting),
                    CHECK(a_synchronous_free_waits), CHECK(stream_zero_follows_the_compiler_flags),
                    CHECK(alignments), CHECK(a_pool_with_a_limit),
                    CHECK(pinned_memory_outlasts_its_copy), CHECK(edges_and_errors)});
}
