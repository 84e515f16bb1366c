/* When an idle block is reused, and when it goes back to the driver. */
#include "core/random.h"
#include "pool/fixture.h"

#define WHOLE_KINDS(X, ...) BLOCK_KINDS(X, __VA_ARGS__) X(stream_blocks, __VA_ARGS__)

EACH(WHOLE_KINDS, every_buffer_is_a_whole_driver_allocation) {
    give(take(64 * MIB));
    for (size_t size = 100; size < 64 * MIB; size *= 5) {
        void *ptr = take(size);
        CUdeviceptr base;
        CUipcMemHandle handle;
        OK(cuMemGetAddressRange(&base, NULL, (uintptr_t)ptr));
        SAME(base, ptr);
        OK(cuIpcGetMemHandle(&handle, base));
    }
}

EACH(WHOLE_KINDS, a_large_block_is_rounded_no_further_than_the_driver_would) {
    EQUAL(range_of(take(MIB + 1)).size, 2 * MIB);
    EQUAL(range_of(take(129 * MIB)).size, 130 * MIB);
}

EACH(WHOLE_KINDS, a_request_takes_the_smallest_block_up_to_twice_its_size) {
    take(GIB);
    void *blocks[] = {take(40 * MIB), take(20 * MIB), take(30 * MIB)};
    for (size_t i = 0; i < COUNT(blocks); i++)
        give(blocks[i]);
    SAME(take(22 * MIB), blocks[2]);
    SAME(take(10 * MIB), blocks[1]);
    EQUAL(range_of(take(18 * MIB)).size, 18 * MIB);
    SAME(take(20 * MIB), blocks[0]);
}

EACH(WHOLE_KINDS, loose_fits_waste_at_most_one_percent_of_what_can_be_had) {
    void *blocks[40];
    PASSES(gpupool_configure("limit:2GiB,slack:1000%"));
    for (size_t i = 0; i < COUNT(blocks); i++)
        blocks[i] = take(8 * MIB);
    for (size_t i = 0; i < COUNT(blocks); i++)
        give(blocks[i]);
    for (size_t i = 0; i < COUNT(blocks); i++)
        take(4 * MIB);
    AT_LEAST(stats().hits, 1);
    AT_MOST(stats().lock_bytes - stats().requested_bytes, 2 * GIB / 100);
}

static void grow_one_buffer(void) {
    for (size_t size = 200 * MIB; size <= 400 * MIB; size += 4 * MIB)
        give(take(size));
}

/* A miss must not wait, so the bound holds again once its block is freed. */
EACH(BLOCK_KINDS, slack_bounds_the_cache_by_the_peak_of_live_bytes) {
    static const char *const SLACKS[] = {"0%", "25%", "300%"};
    static const size_t BOUNDS[] = {400 * MIB, 500 * MIB, 1600 * MIB};
    for (size_t i = 0; i < COUNT(SLACKS); i++) {
        PASSES(gpupool_set_option("slack", SLACKS[i]));
        grow_one_buffer();
        AT_MOST(stats().alloc_bytes, BOUNDS[i]);
        AT_MOST(stats().peak_alloc_bytes, BOUNDS[i] + 400 * MIB);
        AT_LEAST(stats().peak_alloc_bytes, i ? BOUNDS[i - 1] + 390 * MIB : 0);
        collect();
    }
}

EACH(BLOCK_KINDS, the_blocks_that_go_are_the_old_and_large_ones) {
    void *large = take(900 * MIB), *small = take(4 * MIB);
    give(large);
    give(small);
    take(1000 * MIB);
    give(take(4 * MIB));
    EQUAL(stats().alloc_bytes, 1004 * MIB);
}

static void expect_release_at_the_next_free(void) {
    uint64_t waits = COUNTER(device_waits);
    void *ptr = take(440 * MIB);
    HOLDS(stats().alloc_bytes == 840 * MIB && COUNTER(device_waits) == waits);
    gpupool_sim_open_gates();
    give(ptr);
    AT_MOST(stats().alloc_bytes, 550 * MIB);
}

EACH_ON(SIM, BLOCK_KINDS, in_a_busy_context_blocks_go_back_at_the_next_free) {
    give(take(400 * MIB));
    OK(gpupool_sim_gate(the.stream));
    expect_release_at_the_next_free();
}

EACH_ON("driver:12000", BLOCK_KINDS, without_context_events_blocks_go_back_at_the_next_free) {
    give(take(400 * MIB));
    expect_release_at_the_next_free();
}

EACH_ON("free:4GiB", BLOCK_KINDS, a_nearly_full_device_gets_idle_blocks_back) {
    void *blocks[40];
    for (size_t i = 0; i < COUNT(blocks); i++)
        blocks[i] = take(102 * MIB);
    for (size_t i = 0; i < 4; i++)
        give(blocks[i]);
    new_block(200 * MIB);
    for (size_t i = 4; i < COUNT(blocks); i++)
        give(blocks[i]);
    AT_LEAST(free_bytes(), 2 * GIB);
}

EACH_ON("free:4GiB", BLOCK_KINDS, the_cache_shrinks_when_another_process_takes_the_rest) {
    give(take(GIB));
    OK(gpupool_sim_set_busy(0, 2900 * MIB));
    give(take(100 * MIB));
    AT_LEAST(free_bytes(), 700 * MIB);
}

EACH_ON("free:1GiB", WHOLE_KINDS, what_fits_under_cudamalloc_with_a_margin_fits_here) {
    void *buffers[32] = {NULL};
    size_t sizes[32] = {0}, live = 0;
    srandom(7);
    for (int step = 0; step < 500; step++) {
        size_t slot = random_below(COUNT(buffers)), wanted = 2 * MIB * random_size(8);
        give(buffers[slot]);
        live -= sizes[slot];
        sizes[slot] = MIN(wanted, 1010 * MIB - live);
        live += sizes[slot];
        PASSES(try_take(&buffers[slot], sizes[slot]));
    }
    AT_LEAST(stats().peak_requested_bytes, 1010 * MIB);
}
