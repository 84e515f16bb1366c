#include "pool/fixture.h"

#include <unistd.h>

static bool is_locked(const void *ptr) {
    int locked = -1;
    PASSES(gpupool_is_locked(ptr, &locked));
    AT_MOST(locked, 1);
    return locked;
}

EACH(ALL_KINDS, locks_count) {
    void *ptr = take(4096);
    HOLDS(!is_locked(ptr));
    PASSES(gpupool_lock(ptr));
    PASSES(gpupool_lock(ptr));
    HOLDS(stats().user_lock_bytes == 4096 && stats().user_lock_buffers == 1);
    give(ptr);
    PASSES(gpupool_unlock(ptr));
    HOLDS(is_locked(ptr) && stats().lock_buffers == 1);
    PASSES(gpupool_unlock(ptr));
    EQUAL(stats().user_lock_bytes + stats().user_lock_buffers + stats().lock_bytes, 0);
    REFUSES(gpupool_unlock(ptr), INVALID_POINTER);
}

EACH(ALL_KINDS, an_unlock_before_the_free_leaves_the_buffer_in_use) {
    void *ptr = take(4096);
    PASSES(gpupool_lock(ptr));
    PASSES(gpupool_unlock(ptr));
    HOLDS(!is_locked(ptr) && stats().lock_buffers == 1 && !overlap(take(4096), ptr, 4096));
    give(ptr);
}

EACH(ALL_KINDS, a_freed_locked_buffer_survives_reuse_and_recovery) {
    void *ptr = take(8 * MIB), *more;
    stamp(ptr, 8 * MIB, 7);
    PASSES(gpupool_lock(ptr));
    give(ptr);
    REFUSES(try_give(ptr), INVALID_POINTER);
    PASSES(gpupool_pool_set_limit(the.pool, 64 * MIB));
    while (try_take(&more, 8 * MIB) == GPUPOOL_OK)
        stamp(more, 8 * MIB, 8);
    HOLDS(stats().failures == 1 && has_stamp(ptr, 8 * MIB, 7));
}

EACH(CUDA_KINDS, the_last_unlock_waits_for_work_on_any_stream) {
    void *ptr = take(8 * MIB);
    PASSES(gpupool_lock(ptr));
    give(ptr);
    OK(cuCtxSynchronize());
    work_on(another_stream(), ptr, 8 * MIB);
    PASSES(gpupool_unlock(ptr));
    SAME(take_busy(the.stream, 8 * MIB), ptr);
}

static void *free_and_wait(void *ptr) {
    PASSES(gpupool_free(ptr));
    return NULL;
}

static void *unlock(void *ptr) {
    PASSES(gpupool_unlock(ptr));
    return NULL;
}

EACH_ON(SIM, CUDA_KINDS, an_unlock_during_the_frees_wait_still_waits_for_later_work) {
    promise_announcements(); /* or the free would hold up the launch, as cudaFree does */
    void *ptr = take(8 * MIB);
    PASSES(gpupool_lock(ptr));
    OK(gpupool_sim_gate(another_stream()));
    pthread_t freeing = spawn(free_and_wait, ptr);
    await_blocked_thread();
    work_on(another_stream(), ptr, 8 * MIB);
    pthread_t unlocking = spawn(unlock, ptr);
    usleep(20000);
    gpupool_sim_open_gates();
    join(freeing);
    join(unlocking);
    SAME(take_busy(the.stream, 8 * MIB), ptr);
}

TEST(locks, a_buffer_takes_65535) {
    void *ptr = take(1);
    for (int i = 0; i < 65535; i++)
        PASSES(gpupool_lock(ptr));
    REFUSES(gpupool_lock(ptr), INVALID_ARGUMENT);
    for (int i = 0; i < 65535; i++)
        PASSES(gpupool_unlock(ptr));
    REFUSES(gpupool_unlock(ptr), NOT_LOCKED);
}

EACH(ALL_KINDS, a_lock_holds_with_caching_off) {
    PASSES(gpupool_configure("cache:off"));
    void *ptr = take(3 * MIB);
    stamp(ptr, 3 * MIB, 9);
    PASSES(gpupool_lock(ptr));
    give(ptr);
    HOLDS(has_stamp(ptr, 3 * MIB, 9));
    PASSES(gpupool_unlock(ptr));
    EQUAL(stats().alloc_bytes, 0);
}
