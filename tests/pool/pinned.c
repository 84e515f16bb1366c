/* Pinned memory, which the CPU writes and which counts against a job's host memory. */
#include "pool/fixture.h"

#include <unistd.h>

#define PINNED(X, ...) X(pinned, __VA_ARGS__)

static void *take_and_write(size_t size) {
    void *ptr = take(size);
    if (ON_SIM)
        gpupool_sim_host_access(ptr, size, GPUPOOL_SIM_WRITE);
    return ptr;
}

EACH_ON(SIM, PINNED, memory_is_reused_only_once_its_stream_has_got_there) {
    for (size_t size = 4096; size < 64 * MIB; size *= 64) {
        void *ptr = take_busy(the.stream, size);
        PASSES(gpupool_free_pinned_async(ptr, the.stream));
        EQUAL(stats().pending_bytes, size);
        HOLDS(!overlap(take_and_write(size), ptr, size));
        gpupool_sim_complete();
    }
    size_t held = stats().alloc_bytes;
    take_and_write(16 * MIB);
    HOLDS(stats().alloc_bytes == held && COUNTER(device_waits) == 0);
}

EACH(PINNED, at_the_limit_an_allocation_waits_for_pending_memory) {
    PASSES(gpupool_pool_set_limit(the.pool, 16 * MIB));
    for (int round = 0; round < 3; round++) {
        void *ptr = take_and_write(16 * MIB);
        work_on(the.stream, ptr, 16 * MIB);
        PASSES(gpupool_free_pinned_async(ptr, the.stream));
    }
}

EACH(PINNED, a_region_is_split_but_two_are_never_merged) {
    CUdeviceptr device = new_block(16 * MIB);
    void *regions[] = {take(8 * MIB), take(8 * MIB), take(8 * MIB)};
    for (size_t i = 0; i < COUNT(regions); i++)
        give(regions[i]);
    for (int i = 0; i < 2; i++)
        take(4 * MIB);
    EQUAL(stats().alloc_bytes, 24 * MIB);
    OK(cuMemcpyHtoD(device, take(16 * MIB), 16 * MIB));
    EQUAL(stats().misses, 4);
}

EACH(PINNED, every_context_can_use_it_and_a_free_waits_for_them) {
    needs_peer();
    void *ptr = take(8 * MIB);
    use_device(1);
    work_on(NULL, ptr, 8 * MIB);
    use_device(0);
    give(ptr);
    SAME(take_and_write(8 * MIB), ptr);
}

static void *take_half(void *unused) {
    (void)unused;
    return take(8 * MIB);
}

EACH(PINNED, a_region_that_threads_have_shared_goes_back_whole) {
    give(take(16 * MIB));
    void *mine = take(8 * MIB), *theirs = join(spawn(take_half, NULL));
    EQUAL(stats().alloc_bytes, 16 * MIB);
    give(theirs);
    collect();
    EQUAL(stats().alloc_bytes, 16 * MIB);
    give(mine);
    collect();
    EQUAL(stats().alloc_bytes, 0);
}

EACH(PINNED, the_cache_is_bounded) {
    void *buffers[10];
    PASSES(gpupool_set_option("pinned_cache", "32MiB"));
    for (size_t i = 0; i < COUNT(buffers); i++)
        buffers[i] = take(8 * MIB);
    for (size_t i = 0; i < COUNT(buffers); i++) {
        give(buffers[i]);
        AT_MOST(stats().alloc_bytes - stats().lock_bytes, 32 * MIB);
    }
    AT_LEAST(stats().alloc_bytes, 16 * MIB);
    PASSES(gpupool_set_option("pinned_cache", "0"));
    give(take(4096));
    EQUAL(stats().alloc_bytes, 0);
}

EACH(PINNED, with_no_free_that_waits_rising_sizes_leave_little_behind) {
    PASSES(gpupool_set_option("pinned_cache", "32MiB"));
    for (size_t size = 8 * MIB; size <= 128 * MIB; size += 2 * MIB) {
        PASSES(gpupool_free_pinned_async(take_busy(the.stream, size), the.stream));
        OK(cuStreamSynchronize(the.stream));
    }
    AT_MOST(stats().peak_alloc_bytes, 2 * (32 + 128) * MIB);
    give(take(4096));
    AT_MOST(stats().alloc_bytes, 32 * MIB);
}

EACH(PINNED, idle_memory_decays_as_the_pool_is_used) {
    PASSES(gpupool_set_option("decay", "20ms"));
    take(4096);
    give(take(64 * MIB));
    while (stats().alloc_bytes >= 64 * MIB) {
        usleep(5000);
        give(take(4096));
    }
    EQUAL(stats().lock_buffers, 1);
}

EACH(PINNED, decay_can_be_off) {
    PASSES(gpupool_configure("decay:1ms,decay:off"));
    give(take(64 * MIB));
    for (int i = 0; i < 5; i++) {
        usleep(2000);
        give(take(4096));
    }
    AT_LEAST(stats().alloc_bytes, 64 * MIB);
}

TEST(pinned, host_pools_serve_the_stream_ordered_call_too) {
    gpupool_pool *pools[] = {gpupool_pinned_pool(), gpupool_host_pool()};
    for (size_t i = 0; i < COUNT(pools); i++) {
        void *ptr;
        PASSES(gpupool_pool_alloc_async(pools[i], &ptr, 100, 4096, the.stream));
        HOLDS((uintptr_t)ptr % 4096 == 0 && range_of(ptr).kind == GPUPOOL_KIND_PINNED + i);
        PASSES(gpupool_free(ptr));
    }
    EQUAL(stats().peak_alloc_bytes, 0);
}
