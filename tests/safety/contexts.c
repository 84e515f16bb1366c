/* Under the preload, contexts come and go on one thread while others allocate and free. */
#include "safety/fixture.h"

#include <stdatomic.h>

SAFETY_SUITE(contexts);

enum { CHANGES = 1500 };

static atomic_int finished;

CUresult create_context(CUcontext *context, unsigned flags,
                        CUdevice device) __asm__("cuCtxCreate_v2");

static void *create_and_destroy(void *unused) {
    for (int i = 0; i < CHANGES; i++) {
        CUcontext context;
        OK(create_context(&context, 0, 1));
        OK(cuMemFree(new_block(4 * KIB)));
        OK(cuCtxDestroy(context));
    }
    finished++;
    return unused;
}

static void *retain_and_reset(void *unused) {
    for (int i = 0; i < CHANGES; i++) {
        CUcontext context;
        OK(cuDevicePrimaryCtxRetain(&context, 1));
        OK(cuCtxSetCurrent(context));
        OK(cuMemFree(new_block(4 * KIB)));
        OK(cuDevicePrimaryCtxReset(1));
    }
    finished++;
    return unused;
}

/* A pinned free waits for every context. The pool never sees a pitched buffer allocated, and that
 * may have the address of a dead context's block. */
static void free_beside(void *(*change)(void *)) {
    start();
    pthread_t thread = start_thread(change, NULL);
    while (!finished) {
        void *pinned;
        CUdeviceptr pitched;
        OK(cuMemHostAlloc(&pinned, 4 * KIB, 0));
        OK(cuMemFreeHost(pinned));
        OK(cuMemAllocPitch(&pitched, &(size_t){0}, 4 * KIB, 1, 4));
        OK(cuMemFree(pitched));
    }
    pthread_join(thread, NULL);
}

Test(contexts, frees_work_while_others_are_destroyed) {
    free_beside(create_and_destroy);
}

Test(contexts, frees_work_while_another_device_is_reset) {
    free_beside(retain_and_reset);
}

Test(contexts, a_new_one_may_have_the_handle_of_one_being_destroyed) {
    pthread_t threads[4];
    start();
    for (int i = 0; i < 4; i++)
        threads[i] = start_thread(create_and_destroy, NULL);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    cr_assert_eq(used_bytes(1), 0);
}

static CUcontext blocked_context;

static void *free_there(void *pitched) {
    OK(cuCtxSetCurrent(blocked_context));
    OK(cuMemFree((CUdeviceptr)pitched));
    return NULL;
}

Test(contexts, clearing_a_block_does_not_wait_for_a_free_that_went_to_the_driver) {
    CUdeviceptr pitched;
    start();
    CUdeviceptr block = new_block(8 * MIB);
    OK(cuMemAllocPitch(&pitched, &(size_t){0}, 4 * KIB, 16, 4));
    OK(create_context(&blocked_context, 0, 1));
    OK(gpupool_sim_await(NULL, 1));
    OK(cuCtxPopCurrent(&blocked_context));
    pthread_t thread = start_thread(free_there, (void *)pitched);
    wait_for_a_blocked_thread();
    OK(cuMemFree(block));
    gpupool_sim_set_flag(1);
    pthread_join(thread, NULL);
}

Test(contexts, a_pinned_free_waits_for_a_primary_context_that_the_pool_has_not_met) {
    CUcontext created;
    void *pinned;
    start();
    CUstream busy = side_stream();
    OK(create_context(&created, 0, 0));
    OK(cuMemHostAlloc(&pinned, 4 * KIB, 0));
    OK(cuCtxPopCurrent(&created));
    OK(gpupool_sim_kernel(busy, 0, 0, GPUPOOL_SIM_READ));
    CUevent queued = event_on(busy);
    OK(cuCtxPushCurrent(created));
    OK(cuMemFreeHost(pinned));
    OK(cuEventQuery(queued));
}

static void *free_with_no_context(void *block) {
    OK(cuMemFree((CUdeviceptr)block));
    return NULL;
}

Test(contexts, a_release_that_is_not_the_last_keeps_the_cache_beside_a_blocked_free) {
    gpupool_stats stats;
    start();
    use_device(0);
    CUdeviceptr block = new_block(4 * KIB);
    OK(gpupool_sim_await(side_stream(), 1));
    pthread_t thread = start_thread(free_with_no_context, (void *)block);
    wait_for_a_blocked_thread();
    OK(cuDevicePrimaryCtxRelease(0));
    gpupool_sim_set_flag(1);
    pthread_join(thread, NULL);
    OK(gpupool_peek_stats(0, &stats));
    cr_assert(stats.alloc_buffers == 1 && stats.lock_buffers == 0);
}
