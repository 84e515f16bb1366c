/* Stream order: memory is reused only behind the work that may still touch it. Where a test seems
 * to check little, the simulated driver's race report is the check. */
#include "core/random.h"
#include "pool/fixture.h"

static const size_t SMALL_AND_LARGE[] = {4096, 32 * MIB};

EACH_ON(SIM, STREAM_KINDS, a_stream_reuses_its_own_memory_at_once) {
    void *ptr = churn(the.stream, 32 * MIB);
    SAME(churn(the.stream, 32 * MIB), ptr);
    EQUAL(COUNTER(device_waits), 0);
}

EACH_ON(SIM, STREAM_KINDS, another_stream_borrows_behind_the_work_only_once_memory_runs_out) {
    CUstream streams[] = {another_stream(), another_stream(), another_stream()};
    PASSES(gpupool_configure("slack:1000%"));
    void *ptr = churn(the.stream, 32 * MIB);
    HOLDS(!overlap(take_busy(streams[0], 32 * MIB), ptr, 32 * MIB));
    forbid_growth();
    for (size_t turn = 0; turn < 7; turn++)
        SAME(churn(streams[turn % COUNT(streams)], 32 * MIB), ptr);
    EQUAL(COUNTER(device_waits), 0);
}

EACH_ON(SIM, STREAM_KINDS, another_stream_takes_what_has_finished_before_the_pool_grows) {
    CUstream streams[] = {another_stream(), another_stream(), another_stream()};
    for (size_t i = 0; i < COUNT(SMALL_AND_LARGE); i++) {
        churn(the.stream, SMALL_AND_LARGE[i]);
        size_t held = stats().alloc_bytes;
        for (size_t turn = 0; turn < 7; turn++) {
            gpupool_sim_complete();
            churn(streams[turn % COUNT(streams)], SMALL_AND_LARGE[i]);
        }
        AT_MOST(stats().alloc_bytes, held + 2 * MIB * COUNT(streams) * (i == 0));
    }
    EQUAL(COUNTER(device_waits), 0);
}

EACH_ON(SIM, STREAM_KINDS, a_stream_that_is_never_idle_lends_what_it_has_finished_with) {
    CUstream other = another_stream();
    PASSES(gpupool_configure("slack:1000%"));
    void *early = take_busy(the.stream, 64 * MIB);
    take(64 * MIB);
    void *late = take(64 * MIB);
    give(early);
    HOLDS(!overlap(take_busy(other, 64 * MIB), early, 64 * MIB));
    gpupool_sim_complete();
    OK(gpupool_sim_gate(the.stream));
    work_on(the.stream, late, 64 * MIB);
    give(late);
    SAME(take_busy(other, 64 * MIB), early);
    OK(cuStreamSynchronize(other));
}

EACH_ON(SIM, STREAM_KINDS, a_large_free_is_told_from_later_work_on_a_full_device) {
    CUstream other = another_stream();
    churn(the.stream, 50 * GIB);
    gpupool_sim_complete();
    OK(gpupool_sim_gate(the.stream));
    take_busy(other, 50 * GIB);
    OK(cuStreamSynchronize(other));
}

EACH(PAGE_KINDS, pending_work_follows_memory_through_a_second_loan) {
    CUstream second = another_stream(), third = another_stream();
    churn(the.stream, 64 * MIB);
    size_t calls = stats().driver_calls;
    forbid_growth();
    give_on(second, take_on(second, 64 * MIB));
    take_busy(third, 20 * MIB);
    take_busy(another_stream(), 40 * MIB);
    EQUAL(stats().driver_calls, calls);
}

EACH_ON(SIM, PAGE_KINDS, pending_work_follows_pages_that_move) {
    CUstream streams[] = {another_stream(), another_stream(), the.stream};
    void *buffers[12];
    for (size_t i = 0; i < COUNT(buffers); i++)
        buffers[i] = take_busy(streams[i % 3], 128 * MIB);
    for (size_t i = 0; i < COUNT(buffers); i += 2)
        give_on(streams[i % 3], buffers[i]);
    forbid_growth();
    for (size_t size = 300 * MIB; size < 600 * MIB; size += 70 * MIB)
        churn(another_stream(), size);
    EQUAL(COUNTER(device_waits), 0);
    collect();
}

EACH_ON(SIM, PAGE_KINDS, nothing_is_mapped_over_an_old_address_that_work_still_uses) {
    CUstream streams[] = {the.stream, another_stream(), another_stream()};
    void *buffers[12] = {NULL};
    srandom(8);
    for (int step = 0; step < 400; step++) {
        size_t slot = random_below(COUNT(buffers));
        give_on(streams[slot % 3], buffers[slot]);
        size_t size = random_size(10) * MIB;
        size_t peak = MAX(stats().peak_lock_bytes, stats().lock_bytes + size);
        PASSES(gpupool_pool_set_limit(the.pool, peak * 11 / 10 + 16 * MIB));
        buffers[slot] = take_busy(streams[slot % 3], size);
    }
    EQUAL(COUNTER(device_waits), 0);
    AT_LEAST(stats().recoveries, 10);
}

EACH_ON(SIM, PAGE_KINDS, old_addresses_of_moved_pages_are_unmapped_in_time) {
    void *pins[2] = {NULL};
    for (size_t round = 0; round < 200; round++) {
        void *large = take_busy(the.stream, (100 + round) * MIB);
        give(pins[round % 2]);
        pins[round % 2] = take_busy(the.stream, 40 * MIB);
        give(large);
        if (round % 10 == 0)
            gpupool_sim_complete();
    }
    AT_MOST(COUNTER(mappings), 8 * COUNTER(handles));
    AT_MOST(stats().peak_alloc_bytes, stats().peak_lock_bytes + 64 * MIB);
}

EACH(CUDA_KINDS, a_free_on_another_stream_is_ordered_by_that_stream) {
    CUstream other = another_stream();
    for (size_t i = 0; i < COUNT(SMALL_AND_LARGE); i++) {
        size_t size = SMALL_AND_LARGE[i];
        void *ptr = take(size);
        order_after(other, the.stream);
        work_on(other, ptr, size);
        PASSES(gpupool_free_async(ptr, other));
        take_busy(the.stream, size);
    }
}

EACH(STREAM_KINDS, the_stream_that_frees_may_reuse_at_once) {
    CUstream other = another_stream();
    void *ptr = take_busy(the.stream, 32 * MIB);
    order_after(other, the.stream);
    give_on(other, ptr);
    SAME(take_busy(other, 32 * MIB), ptr);
}

static void *give_from_here(void *ptr) {
    give(ptr);
    return NULL;
}

EACH(CUDA_KINDS, a_thread_with_no_context_may_free) {
    void *ptr = take_busy(the.stream, 32 * MIB);
    join(spawn(give_from_here, ptr));
    forbid_growth();
    take_busy(another_stream(), 32 * MIB);
}

EACH(CUDA_KINDS, a_recorded_stream_delays_reuse_until_its_work_at_the_free) {
    CUstream readers[] = {another_stream(), another_stream()};
    char *ptr = take(32 * MIB);
    for (size_t i = 0; i < 2 * COUNT(readers); i++)
        PASSES(gpupool_record_stream(ptr, readers[i % 2]));
    for (size_t i = 0; i < COUNT(readers); i++)
        work_on(readers[i], ptr + i * MIB, MIB);
    PASSES(gpupool_free_async(ptr, the.stream));
    EQUAL(stats().lock_bytes, 0);
    forbid_growth();
    take_busy(the.stream, 32 * MIB);
}

EACH(STREAM_KINDS, recorded_memory_keeps_its_own_streams_work_when_another_takes_it) {
    CUstream reader = another_stream();
    char *ptr = take(32 * MIB);
    work_on(the.stream, ptr, MIB);
    work_on(reader, ptr + MIB, MIB);
    PASSES(gpupool_record_stream(ptr, reader));
    give(ptr);
    forbid_growth();
    SAME(take_busy(another_stream(), 32 * MIB), ptr);
}

EACH(PAGE_KINDS, recorded_work_follows_the_part_that_a_borrower_leaves) {
    CUstream reader = another_stream();
    churn_recorded(reader, 64 * MIB);
    size_t calls = stats().driver_calls;
    forbid_growth();
    take_busy(another_stream(), 20 * MIB);
    take_busy(another_stream(), 40 * MIB);
    EQUAL(stats().driver_calls, calls);
}

EACH(CUDA_KINDS, default_streams_can_be_recorded) {
    const CUstream defaults[] = {NULL, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD};
    CUstream side = another_stream();
    for (size_t i = 0; i < COUNT(defaults); i++) {
        void *ptr = take_on(side, 8 * MIB);
        work_on(defaults[i], ptr, 8 * MIB);
        PASSES(gpupool_record_stream(ptr, defaults[i]));
        PASSES(gpupool_free_async(ptr, side));
        take_busy(side, 8 * MIB);
    }
}

EACH(CUDA_KINDS, memory_of_a_destroyed_stream_is_not_stranded) {
    CUstream doomed = another_stream(), heir = another_stream();
    void *kept = take_busy(doomed, 8 * MIB), *freed = take_busy(doomed, 32 * MIB);
    PASSES(gpupool_free_async(freed, doomed));
    order_after(heir, doomed);
    end_stream(doomed);
    PASSES(gpupool_pool_set_limit(the.pool, stats().alloc_bytes));
    take_busy(the.stream, 32 * MIB);
    PASSES(gpupool_free_async(kept, heir));
    take_busy(the.stream, 8 * MIB);
}

EACH(STREAM_KINDS, a_buffer_outlives_its_stream_and_is_freed_on_the_reused_handle) {
    CUstream first = another_stream();
    void *kept = take_on(first, 8 * MIB);
    churn(first, 8 * MIB);
    end_stream(first);
    CUstream second = another_stream();
    work_on(second, kept, 8 * MIB);
    give_on(second, kept);
    take_busy(second, 8 * MIB);
    take_busy(second, 8 * MIB);
}

static void *churn_on_own_stream(void *barrier) {
    churn(CU_STREAM_PER_THREAD, 32 * MIB);
    for (int i = 0; barrier && i < 2; i++)
        pthread_barrier_wait(barrier);
    return NULL;
}

EACH(STREAM_KINDS, the_per_thread_stream_differs_in_each_thread) {
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, 2);
    churn(CU_STREAM_PER_THREAD, 32 * MIB);
    forbid_growth();
    pthread_t living = spawn(churn_on_own_stream, &barrier);
    pthread_barrier_wait(&barrier);
    for (int thread = 0; thread < 5; thread++)
        join(spawn(churn_on_own_stream, NULL));
    churn(CU_STREAM_PER_THREAD, 32 * MIB);
    pthread_barrier_wait(&barrier);
    join(living);
    AT_MOST(stats().alloc_bytes, 48 * MIB);
}

TEST(streams, null_and_the_legacy_handle_are_one_stream) {
    void *ptr = take_busy(NULL, 32 * MIB);
    give_on(CU_STREAM_LEGACY, ptr);
    SAME(churn(CU_STREAM_LEGACY, 32 * MIB), ptr);
    forbid_growth();
    SAME(take_busy(the.stream, 32 * MIB), ptr);
}

EACH(STREAM_KINDS, a_synchronous_free_makes_stream_memory_safe_for_any_stream) {
    void *ptr = take(32 * MIB);
    work_on(another_stream(), ptr, 32 * MIB);
    PASSES(gpupool_free(ptr));
    SAME(take_busy(the.stream, 32 * MIB), ptr);
}

EACH_ON(SIM, BLOCK_KINDS, a_block_freed_on_a_stream_is_reused_once_the_stream_gets_there) {
    void *ptr = take_busy(the.stream, 32 * MIB);
    PASSES(gpupool_free_async(ptr, the.stream));
    HOLDS(take(32 * MIB) != ptr && COUNTER(device_waits) == 0);
    gpupool_sim_complete();
    SAME(take(32 * MIB), ptr);
}

EACH_ON(SIM, STREAM_KINDS, hundreds_of_streams_share_one_buffers_memory) {
    CUstream streams[300];
    for (size_t i = 0; i < COUNT(streams); i++)
        streams[i] = another_stream();
    PASSES(gpupool_pool_set_limit(the.pool, 32 * MIB));
    for (size_t i = 0; i < 3 * COUNT(streams); i++)
        churn(streams[i % COUNT(streams)], 16 * MIB);
    EQUAL(COUNTER(device_waits), 0);
    AT_MOST(COUNTER(events), 4 * COUNT(streams));
}
