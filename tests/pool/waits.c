/* Which calls wait for the device, and for whom. */
#include "pool/fixture.h"

/* Work that only a wait for this context covers. */
static void work_in(CUcontext context, void *ptr, size_t size) {
    OK(cuCtxPushCurrent(context));
    work_on(new_stream(CU_STREAM_NON_BLOCKING), ptr, size);
    OK(cuCtxPopCurrent(&context));
}

static void free_and_reuse(void *ptr, size_t size) {
    PASSES(gpupool_free(ptr));
    SAME(take_busy(the.stream, size), ptr);
}

EACH(CUDA_KINDS, a_synchronous_free_waits_for_every_stream) {
    for (size_t size = 4096; size < 64 * MIB; size *= 64) {
        void *ptr = take(size);
        for (int round = 0; round < 3; round++) {
            OK(cuCtxSynchronize());
            work_in(current_context(), ptr, size);
            free_and_reuse(ptr, size);
        }
    }
}

EACH(CUDA_KINDS, a_free_from_another_context_waits_for_the_owner_and_for_that_one) {
    CUcontext owner = current_context();
    void *ptr = take_busy(the.stream, 8 * MIB);
    CUcontext other = new_context(0);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    work_on(stream, (void *)new_block(MIB), MIB);
    PASSES(gpupool_free(ptr));
    SAME(current_context(), other);
    OK(cuStreamQuery(stream));
    OK(cuCtxSetCurrent(owner));
    SAME(take_busy(another_stream(), 8 * MIB), ptr);
}

EACH(BLOCK_KINDS, a_free_waits_for_a_peer_enabled_behind_the_librarys_back) {
    needs_peer();
    CUcontext owner = current_context();
    give(take(8 * MIB));
    void *ptr = take(8 * MIB);
    CUcontext peer = use_device(1);
    OK(cuCtxEnablePeerAccess(owner, 0));
    OK(cuCtxSetCurrent(owner));
    work_in(peer, ptr, 8 * MIB);
    free_and_reuse(ptr, 8 * MIB);
}

EACH(STREAM_KINDS, a_free_waits_for_a_peer_enabled_through_the_library) {
    needs_peer();
    void *ptr = take(8 * MIB);
    PASSES(gpupool_enable_peer_access(0, 1));
    CUcontext peer = use_device(1);
    use_device(0);
    work_in(peer, ptr, 8 * MIB);
    free_and_reuse(ptr, 8 * MIB);
}

EACH_ON(SIM, DEVICE_KINDS, a_free_does_not_wait_for_a_device_that_is_no_peer) {
    void *elsewhere;
    use_device(1);
    PASSES(gpupool_alloc(&elsewhere, 1));
    OK(gpupool_sim_gate(NULL));
    use_device(0);
    PASSES(gpupool_free(take(8 * MIB)));
    EQUAL(stats().lock_bytes, 0);
}

EACH_ON(SIM, CUDA_KINDS, a_free_whose_wait_fails_leaves_the_buffer_with_the_caller) {
    void *ptr = take(4096);
    for (int locked = 0; locked < 2; locked++) {
        gpupool_sim_fail(the.kind == GPUPOOL_KIND_PINNED ? "cuMemFreeHost" : "cuMemFree", 1,
                         CUDA_ERROR_ILLEGAL_ADDRESS, false);
        REFUSES(locked ? gpupool_unlock(ptr) : gpupool_free(ptr), DRIVER);
        EQUAL(gpupool_last_driver_error(), CUDA_ERROR_ILLEGAL_ADDRESS);
        EQUAL(range_of(ptr).state, locked ? GPUPOOL_STATE_FREED_LOCKED : GPUPOOL_STATE_IN_USE);
        if (!locked) {
            PASSES(gpupool_lock(ptr));
            PASSES(gpupool_free(ptr));
        }
    }
    PASSES(gpupool_unlock(ptr));
    EQUAL(stats().lock_bytes, 0);
}

EACH_ON(SIM, BLOCK_KINDS, with_captures_announced_a_free_only_synchronizes) {
    promise_announcements();
    give(take(4096));
    uint64_t calls = COUNTER(memory_calls);
    void *ptr = take_busy(the.stream, 4096);
    gpupool_sim_fail("cuCtxSynchronize", 1, CUDA_ERROR_ILLEGAL_ADDRESS, false);
    REFUSES(gpupool_free(ptr), DRIVER);
    free_and_reuse(ptr, 4096);
    EQUAL(COUNTER(memory_calls), calls);
}

EACH_ON(SIM, DEVICE_KINDS, a_free_waits_on_a_device_with_no_room_for_a_probe) {
    void *ptr = take(8 * MIB);
    leave_free(0);
    work_in(current_context(), ptr, 8 * MIB);
    PASSES(gpupool_free(ptr));
    take_busy(the.stream, 8 * MIB);
}

/* Where the user has chosen `backing:blocks`, a miss may wait. */
#define DEFAULT_KINDS(X, ...)   \
    BLOCK_KINDS(X, __VA_ARGS__) \
    PAGE_KINDS(X, __VA_ARGS__) X(no_vmm, __VA_ARGS__) X(framework, __VA_ARGS__)

/* A wait would hang: the kernel ends only when this thread goes on. */
static void allocate_beside_a_waiting_kernel(void) {
    give(take(200 * MIB));
    OK(gpupool_sim_gate(the.stream));
    uint64_t waits = COUNTER(device_waits);
    for (size_t size = 1000; size < 4 * GIB; size *= 3)
        PASSES(gpupool_free_async(take_busy(the.stream, size), the.stream));
    PASSES(gpupool_get_stats(0, &(gpupool_stats){0}));
    EQUAL(COUNTER(device_waits), waits);
    gpupool_sim_open_gates();
}

EACH_ON(SIM, DEFAULT_KINDS, no_allocation_waits_for_a_kernel_that_waits_for_the_host) {
    allocate_beside_a_waiting_kernel();
}

EACH_ON("driver:12000", DEFAULT_KINDS, no_allocation_waits_without_context_events) {
    allocate_beside_a_waiting_kernel();
}

/* One thread drives two devices, whose kernels wait for each other. */
EACH_ON(SIM, BLOCK_KINDS, no_allocation_waits_for_a_peers_kernel) {
    CUcontext owner = current_context();
    give(take(200 * MIB));
    use_device(1);
    OK(cuCtxEnablePeerAccess(owner, 0));
    OK(gpupool_sim_gate(NULL));
    use_device(0);
    take(300 * MIB);
    EQUAL(stats().alloc_bytes, 500 * MIB);
}

EACH_ON(SIM, BLOCK_KINDS, a_busy_device_that_is_no_peer_holds_up_no_release) {
    give(take(200 * MIB));
    use_device(1);
    OK(gpupool_sim_gate(NULL));
    use_device(0);
    give(take(300 * MIB));
    EQUAL(stats().alloc_bytes, 300 * MIB);
}

static void *free_and_wait(void *ptr) {
    PASSES(gpupool_free(ptr));
    return NULL;
}

static void *collect_and_wait(void *unused) {
    collect();
    return unused;
}

static void use_the_pool_while_a_thread_waits(pthread_t waiting) {
    await_blocked_thread();
    PASSES(gpupool_lock(take_on(another_stream(), 3 * MIB)));
    EQUAL(stats().user_lock_buffers, 1);
    gpupool_sim_open_gates();
    join(waiting);
}

EACH_ON(SIM, CUDA_KINDS, a_waiting_free_holds_up_no_other_thread) {
    void *ptr = take(3 * MIB);
    OK(gpupool_sim_gate(the.stream));
    use_the_pool_while_a_thread_waits(spawn(free_and_wait, ptr));
}

EACH_ON(SIM, CUDA_KINDS, a_waiting_gc_holds_up_no_other_thread) {
    void *ptr = take(64 * MIB);
    OK(gpupool_sim_gate(the.stream));
    PASSES(gpupool_free_async(ptr, the.stream));
    use_the_pool_while_a_thread_waits(spawn(collect_and_wait, NULL));
}

EACH_ON(SIM, BLOCK_KINDS, a_capture_begins_beside_a_free_that_waits) {
    promise_announcements();
    CUstream captured = another_stream();
    void *ptr = take(4096);
    OK(gpupool_sim_gate(the.stream));
    pthread_t freeing = spawn(free_and_wait, ptr);
    await_blocked_thread();
    PASSES(gpupool_capture_begin(NULL));
    OK(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    gpupool_sim_open_gates();
    join(freeing);
    end_capture(captured);
    PASSES(gpupool_capture_end());
}
