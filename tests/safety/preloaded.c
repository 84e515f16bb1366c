/* Under the preload, where the driver's own calls are pooled. */
#include "safety/fixture.h"

#include <sched.h>
#include <stdlib.h>

SAFETY_SUITE(preloaded);

static void start_with(const char *machine) {
    cr_assert_null(gpupool_sim_configure(machine));
    start();
}

/* Each kept buffer is offered a cached block that is too large for it. */
static void check_loose_blocks(size_t kept_size, size_t temporary_size) {
    const size_t room = 8 * GIB;
    start_with("free:8GiB");
    for (size_t kept = 0; kept + kept_size + 4 * temporary_size < room / 100 * 99;
         kept += kept_size) {
        CUdeviceptr first = new_block(temporary_size), second = new_block(temporary_size);
        OK(cuMemFree(first));
        OK(cuMemFree(second));
        new_block(kept_size);
    }
}

Test(preloaded, kept_buffers_fill_the_device_despite_loose_blocks) {
    check_loose_blocks(2 * MIB, 3 * MIB);
}

Test(preloaded, so_do_larger_ones) {
    check_loose_blocks(20 * MIB, 22 * MIB);
}

Test(preloaded, and_small_ones) {
    check_loose_blocks(512 * KIB, 900 * KIB);
}

static void check_scattered_blocks(size_t size, size_t kept) {
    enum { MANY = 8000 };
    static CUdeviceptr blocks[MANY];
    start_with("free:4GiB");
    for (size_t i = 0; i < MANY; i++)
        blocks[i] = new_block(size);
    for (size_t i = 0; i < MANY; i++)
        OK(cuMemFree(blocks[i * 3571 % MANY]));
    for (size_t i = 0; i < kept; i++)
        new_block(size);
    new_block(4 * GIB / 100 * 98 - kept * size);
}

Test(preloaded, reused_small_blocks_do_not_pin_a_chunk_each) {
    check_scattered_blocks(256 * KIB, 1000);
}

Test(preloaded, nor_do_smaller_ones) {
    check_scattered_blocks(32 * KIB, 200);
}

Test(preloaded, clearing_a_freed_block_does_not_keep_it_from_going_back) {
    start();
    OK(cuMemFree(new_block(24 * GIB)));
    new_block(10 * GIB);
    new_block(10 * GIB);
    cr_assert_leq(used_bytes(0), 30 * GIB);
}

static void *free_on_a_stalled_device_1(void *unused) {
    use_device(1);
    CUdeviceptr block = new_block(KIB);
    OK(gpupool_sim_gate(side_stream()));
    OK(cuMemFree(block));
    return unused;
}

Test(preloaded, contexts_come_and_go_while_another_devices_free_waits) {
    start();
    new_block(KIB);
    pthread_t freeing = start_thread(free_on_a_stalled_device_1, NULL);
    wait_for_a_blocked_thread();
    start();
    OK(cuDevicePrimaryCtxRelease(0));
    OK(cuDevicePrimaryCtxReset(0));
    OK(cuDevicePrimaryCtxRelease(0));
    gpupool_sim_open_gates();
    pthread_join(freeing, NULL);
}

Test(preloaded, peer_access_covers_pages_from_before_and_after_it) {
    CUcontext owner = use_device(0);
    CUstream stream = side_stream();
    void *before = written_buffer(6 * MIB, stream);
    use_device(1);
    CUstream peers = side_stream();
    OK(cuCtxEnablePeerAccess(owner, 0));
    start();
    void *after = written_buffer(600 * MIB, stream);
    OK(cuStreamSynchronize(stream));
    use_device(1);
    write_on(peers, before, 6 * MIB);
    write_on(peers, after, 600 * MIB);
}

static void cache_blocks(size_t count) {
    CUdeviceptr *blocks = calloc(count, sizeof *blocks);
    for (size_t i = 0; i < count; i++)
        blocks[i] = new_block(2 * MIB);
    for (size_t i = 0; i < count; i++)
        OK(cuMemFree(blocks[i]));
    free(blocks);
    gpupool_sim_complete();
}

/* A free that blocked behind the first kernel would hold up the launch that ends it. */
Test(preloaded, decay_never_blocks_behind_a_kernel) {
    OK(gpupool_configure("decay:4ms"));
    start();
    CUstream waiting = side_stream(), ending = side_stream();
    for (unsigned flag = 0; flag < 12; flag++) {
        cache_blocks(2000);
        for (size_t cached = used_bytes(0); cached > 8 * MIB && used_bytes(0) == cached;)
            sched_yield();
        OK(gpupool_sim_await(waiting, flag));
        usleep(5000);
        cr_assert_eq(gpupool_sim_blocked_threads(), 0);
        OK(gpupool_sim_signal(ending, flag));
        OK(cuCtxSynchronize());
    }
}

static void check_decay(const char *machine) {
    OK(gpupool_configure("decay:20ms"));
    start_with(machine);
    cache_blocks(100);
    while (used_bytes(0) > 2 * MIB)
        usleep(1000);
}

Test(preloaded, idle_blocks_go_back) {
    check_decay("driver:13000");
}

Test(preloaded, so_they_do_on_a_driver_with_no_context_events) {
    check_decay("driver:12040");
}

Test(preloaded, a_stream_ordered_free_of_an_exported_block_does_not_wait) {
    start();
    void *block = pooled_block(4 * MIB);
    CUstream stream = side_stream();
    OK(cuIpcGetMemHandle(&(CUipcMemHandle){0}, (CUdeviceptr)block));
    OK(gpupool_sim_await(stream, 1));
    OK(gpupool_free_async(block, stream));
    gpupool_sim_set_flag(1);
    OK(gpupool_gc(0));
    cr_assert_eq(used_bytes(0), 0);
}
