/* Attached streams, and the free that names no stream. */
#include "pool/fixture.h"

#define ATTACHED_KINDS(X, ...) X(attached_pages, __VA_ARGS__) X(attached_blocks, __VA_ARGS__)
#define HIT_KINDS(X, ...) ATTACHED_KINDS(X, __VA_ARGS__) X(framework, __VA_ARGS__)

static uint64_t calls_of_warm_hits(void) {
    uint64_t before = 0;
    for (int round = 0; round < 10; round++) {
        before = round == 2 ? COUNTER(calls) : before;
        void *small = take(1000), *large = take(5 * MIB), *other = take(300 * KIB);
        give(large);
        give(small);
        give(other);
    }
    return COUNTER(calls) - before;
}

enum { WARM_CALLS = 8 * 6 };

EACH_ON(SIM, HIT_KINDS, a_hit_on_an_attached_stream_only_asks_about_a_capture) {
    EQUAL(calls_of_warm_hits(), the.legacy ? 0 : WARM_CALLS);
}

EACH_ON(SIM, HIT_KINDS, with_captures_announced_it_makes_no_driver_call) {
    promise_announcements();
    EQUAL(calls_of_warm_hits(), 0);
    churn(another_stream(), 5 * MIB);
    EQUAL(calls_of_warm_hits(), 0);
    PASSES(gpupool_capture_begin(NULL));
    PASSES(gpupool_capture_end());
    EQUAL(calls_of_warm_hits(), 0);
}

TEST_ON(SIM, attach, a_created_pools_hits_make_no_driver_call) {
    PASSES(gpupool_pool_create(&the.pool, 0));
    PASSES(gpupool_stream_attach(the.stream));
    the.created = true;
    promise_announcements();
    EQUAL(calls_of_warm_hits(), 0);
}

TEST_ON(SIM, attach, attachments_count_and_may_come_after_first_use) {
    promise_announcements();
    AT_LEAST(calls_of_warm_hits(), 1);
    PASSES(gpupool_stream_attach(the.stream));
    PASSES(gpupool_stream_attach(the.stream));
    PASSES(gpupool_stream_detach(the.stream));
    EQUAL(calls_of_warm_hits(), 0);
    PASSES(gpupool_stream_detach(the.stream));
    AT_LEAST(calls_of_warm_hits(), 1);
    REFUSES(gpupool_stream_detach(the.stream), INVALID_ARGUMENT);
}

TEST(attach, the_legacy_stream_can_be_attached_and_the_per_thread_one_cannot) {
    REFUSES(gpupool_stream_attach(CU_STREAM_PER_THREAD), NOT_SUPPORTED);
    REFUSES(gpupool_stream_detach(NULL), INVALID_ARGUMENT);
    PASSES(gpupool_stream_attach(CU_STREAM_LEGACY));
    void *ptr = churn(NULL, 8 * MIB);
    PASSES(gpupool_stream_detach(NULL));
    REFUSES(gpupool_stream_detach(NULL), INVALID_ARGUMENT);
    forbid_growth();
    SAME(take_busy(the.stream, 8 * MIB), ptr);
}

EACH(ATTACHED_KINDS, each_loan_waits_for_the_frees_since_the_last) {
    CUstream other = another_stream();
    void *first = take_busy(the.stream, 16 * MIB), *second = take(16 * MIB);
    give(first);
    forbid_growth();
    SAME(take_busy(other, 16 * MIB), first);
    work_on(the.stream, second, 16 * MIB);
    give(second);
    SAME(take_busy(other, 16 * MIB), second);
}

/* As PyTorch's FSDP2 does with gradients. */
EACH(ATTACHED_KINDS, memory_that_leaves_a_stream_waits_for_the_attached_legacy_one_too) {
    PASSES(gpupool_stream_attach(NULL));
    for (int by_gc = 0; by_gc < 2; by_gc++) {
        void *ptr = take(32 * MIB);
        work_on(NULL, ptr, 32 * MIB);
        PASSES(gpupool_free_deferred(ptr));
        if (by_gc) {
            collect();
        } else {
            PASSES(gpupool_pool_set_limit(the.pool, 64 * MIB));
            take_busy(another_stream(), 32 * MIB);
        }
    }
}

EACH_ON(SIM, HIT_KINDS, a_deferred_free_goes_to_the_attached_stream) {
    promise_announcements();
    void *ptr = take_busy(the.stream, 8 * MIB);
    uint64_t calls = COUNTER(calls);
    PASSES(gpupool_free_deferred(ptr));
    SAME(take(8 * MIB), ptr);
    AT_MOST(COUNTER(calls), calls + (the.legacy ? 10 : 0));
    EQUAL(COUNTER(device_waits), 0);
}

EACH(HIT_KINDS, a_deferred_free_heeds_recorded_streams) {
    CUstream reader = another_stream();
    void *ptr = take(8 * MIB);
    work_on(reader, ptr, 8 * MIB);
    PASSES(gpupool_record_stream(ptr, reader));
    PASSES(gpupool_free_deferred(ptr));
    forbid_growth();
    SAME(take_busy(the.stream, 8 * MIB), ptr);
}

EACH_ON(SIM, CUDA_KINDS, any_other_deferred_free_is_behind_all_of_the_context) {
    promise_announcements();
    void *ptr = take(8 * MIB);
    if (the.attached)
        PASSES(gpupool_stream_detach(the.stream));
    work_on(new_stream(CU_STREAM_NON_BLOCKING), ptr, 8 * MIB);
    PASSES(gpupool_free_deferred(ptr));
    EQUAL(COUNTER(device_waits), 0);
    void *next = take_busy(the.stream, 8 * MIB);
    gpupool_sim_complete();
    HOLDS(next == ptr || take(8 * MIB) == ptr);
}

EACH_ON(SIM, CUDA_KINDS, any_other_deferred_free_is_behind_its_peers_too) {
    PASSES(gpupool_configure("backing:blocks"));
    PASSES(gpupool_enable_peer_access(0, 1));
    void *ptr = take_on(new_stream(CU_STREAM_NON_BLOCKING), 8 * MIB);
    use_device(1);
    work_on(NULL, ptr, 8 * MIB);
    use_device(0);
    PASSES(gpupool_free_deferred(ptr));
    take_busy(the.stream, 8 * MIB);
}

EACH(ATTACHED_KINDS, a_deferred_free_is_not_fooled_by_a_reused_handle) {
    CUstream first = another_stream();
    void *buffers[] = {take_busy(first, 8 * MIB), take_busy(first, 8 * MIB)};
    end_stream(first);
    CUstream second = another_stream();
    for (size_t i = 0; i < COUNT(buffers); i++) {
        PASSES(gpupool_free_deferred(buffers[i]));
        take_busy(second, 8 * MIB);
    }
}

EACH_ON("driver:12000", CUDA_KINDS, a_deferred_free_is_safe_without_context_events) {
    CUstream side = new_stream(CU_STREAM_NON_BLOCKING);
    void *ptr = take_on(side, 8 * MIB);
    work_on(new_stream(CU_STREAM_NON_BLOCKING), ptr, 8 * MIB);
    PASSES(gpupool_free_deferred(ptr));
    forbid_growth();
    take_busy(side, 8 * MIB);
}

EACH_ON(SIM, CUDA_KINDS, deferred_frees_wait_only_once_much_has_piled_up) {
    CUstream side = new_stream(CU_STREAM_NON_BLOCKING);
    void *buffers[8];
    for (size_t i = 0; i < COUNT(buffers); i++)
        buffers[i] = take_on(side, 64 * MIB);
    OK(gpupool_sim_gate(side));
    for (size_t i = 0; i < COUNT(buffers); i++)
        PASSES(gpupool_free_deferred(buffers[i]));
    gpupool_sim_open_gates();
    for (size_t i = 0; i < 200; i++)
        PASSES(gpupool_free_deferred(take_busy(side, (32 + i % 32) * MIB)));
    AT_MOST(stats().peak_alloc_bytes, 3 * COUNT(buffers) * 64 * MIB);
}

EACH_ON(SIM, STREAM_KINDS, a_frameworks_free_lets_its_own_stream_alone_reuse_at_once) {
    CUstream foreign = new_stream(CU_STREAM_NON_BLOCKING);
    void *ptr = take_busy(foreign, 8 * MIB), *outliving = take_busy(foreign, 8 * MIB);
    PASSES(gpupool_free_on_own_stream(ptr));
    SAME(take_busy(foreign, 8 * MIB), ptr);
    PASSES(gpupool_free_on_own_stream(ptr));
    OK(cuStreamDestroy(foreign));
    take_busy(new_stream(CU_STREAM_NON_BLOCKING), 8 * MIB);
    PASSES(gpupool_free_on_own_stream(outliving));
    take_busy(the.stream, 8 * MIB);
    EQUAL(COUNTER(device_waits), 0);
    forbid_growth();
    take_busy(the.stream, 8 * MIB);
    take_busy(the.stream, 8 * MIB);
}

TEST_ON(SIM, attach, pages_that_move_wait_for_the_attached_legacy_stream_too) {
    PASSES(gpupool_stream_attach(the.stream));
    PASSES(gpupool_stream_attach(NULL));
    void *buffers[8];
    for (size_t i = 0; i < COUNT(buffers); i++)
        buffers[i] = take(128 * MIB);
    for (size_t i = 0; i < COUNT(buffers); i += 2) {
        work_on(NULL, buffers[i], 128 * MIB);
        PASSES(gpupool_free_deferred(buffers[i]));
    }
    promise_announcements();
    forbid_growth();
    take_busy(another_stream(), 400 * MIB);
    EQUAL(COUNTER(device_waits), 0);
    collect();
}
