/* What waits for what: flags, launches beside a free, and the stream-ordered pool. */
#include "sim/fixture.h"

#include <pthread.h>
#include <unistd.h>

TestSuite(waits, .init = start_sim, .timeout = 60);

static bool can_finish(CUstream stream) {
    gpupool_sim_complete();
    return cuStreamQuery(stream) == CUDA_SUCCESS;
}

static CUstream waiting_for(unsigned flag) {
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    OK(gpupool_sim_await(stream, flag));
    return stream;
}

Test(waits, flags_open_their_gates_one_at_a_time) {
    CUstream first = waiting_for(1), second = waiting_for(2), both = waiting_for(1);
    order_after(both, second);
    OK(gpupool_sim_kernel(both, 0, 0, GPUPOOL_SIM_READ));
    OK(gpupool_sim_set_flag(1));
    cr_assert(can_finish(first) && !can_finish(second) && !can_finish(both));
    cr_assert(can_finish(waiting_for(1)));
    gpupool_sim_open_gates();
    cr_assert(can_finish(second) && can_finish(both));
    FAILS(gpupool_sim_set_flag(GPUPOOL_SIM_FLAGS), INVALID_VALUE);
}

Test(waits, a_kernel_sets_a_flag_once_it_can_run) {
    CUstream last = waiting_for(0), middle = waiting_for(1);
    OK(gpupool_sim_signal(middle, 0));
    cr_assert_not(can_finish(last));
    OK(gpupool_sim_signal(new_stream(CU_STREAM_NON_BLOCKING), 1));
    cr_assert(can_finish(last));
}

static void nothing(void *unused) {
    (void)unused;
}

static CUgraphExec graph;

static void *job(void *which) {
    start();
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    const CUresult result = which == (void *)0   ? cuMemFree(new_block(256))
                            : which == (void *)1 ? cuGraphLaunch(graph, stream)
                            : which == (void *)2 ? cuLaunchHostFunc(stream, nothing, NULL)
                                                 : cuStreamWaitValue32(stream, 0, 0, 0);
    return (void *)(uintptr_t)result;
}

Test(waits, a_waiting_free_holds_up_every_kind_of_launch) {
    pthread_t threads[4];
    CUstream stream = waiting_for(0);
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    graph = instantiate(end_capture(stream));
    for (size_t i = 0; i < COUNT(threads); i++) {
        pthread_create(&threads[i], NULL, job, (void *)i);
        while (gpupool_sim_blocked_threads() <= (int)i)
            usleep(100);
    }
    OK(gpupool_sim_set_flag(0));
    for (size_t i = 0; i < COUNT(threads); i++) {
        void *result;
        pthread_join(threads[i], &result);
        cr_assert_null(result);
    }
}

Test(waits, the_ordered_pool_adds_a_wait_only_when_memory_has_run_out) {
    CUstream owner = waiting_for(0), other = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr block, small, refused;
    size_t before = free_bytes();
    for (int i = 0; i < 3; i++) {
        OK(cuMemAllocAsync(&block, 50 * GIB, owner));
        OK(cuMemFreeAsync(block, owner));
        cr_assert_eq(free_bytes(), before - 50 * GIB);
    }
    FAILS(cuMemAlloc(&refused, 50 * GIB), OUT_OF_MEMORY);
    FAILS(cuMemAllocAsync(&refused, 90 * GIB, other), OUT_OF_MEMORY);
    OK(cuMemAllocAsync(&small, GIB, other));
    cr_assert(can_finish(other));
    OK(cuMemAllocAsync(&block, 40 * GIB, other));
    cr_assert_not(can_finish(other));
    OK(gpupool_sim_set_flag(0));
    OK(cuStreamSynchronize(other));
    cr_assert_eq(free_bytes(), before - 41 * GIB);
}
