/* Devices that trail the host by a number of operations. */
#include "sim/fixture.h"

enum { LAG = 100 };

static CUstream one, two;

static void set_up(void) {
    start_sim();
    one = new_stream(CU_STREAM_NON_BLOCKING);
    two = new_stream(CU_STREAM_NON_BLOCKING);
    gpupool_sim_set_lag(LAG);
}

TestSuite(lag, .init = set_up);

static void queue(CUstream stream, int kernels) {
    while (kernels--)
        OK(gpupool_sim_kernel(stream, 0, 0, GPUPOOL_SIM_READ));
}

Test(lag, work_finishes_after_exactly_that_many_operations) {
    for (int round = 0; round < 50; round++) {
        queue(one, 1 + round);
        CUevent event = event_on(one);
        queue(two, LAG - 1);
        FAILS(cuEventQuery(event), NOT_READY);
        FAILS(cuStreamQuery(one), NOT_READY);
        queue(two, 1);
        OK(cuEventQuery(event));
        OK(cuStreamQuery(one));
        FAILS(cuStreamQuery(two), NOT_READY);
    }
    cr_assert_eq(gpupool_sim_get_counters(0).device_waits, 0);
}

Test(lag, finished_work_races_with_nothing) {
    CUdeviceptr block = new_block(4096);
    for (int between = LAG; between >= LAG - 1; between--) {
        OK(gpupool_sim_kernel(one, block, 4096, GPUPOOL_SIM_WRITE));
        queue(one, between);
        OK(gpupool_sim_kernel(two, block, 4096, GPUPOOL_SIM_WRITE));
        cr_assert_eq(gpupool_sim_race_count(), (uint64_t)(between < LAG));
        OK(cuCtxSynchronize());
    }
}

Test(lag, work_does_not_finish_past_a_closed_gate) {
    CUstream third = new_stream(CU_STREAM_NON_BLOCKING);
    OK(gpupool_sim_gate(one));
    order_after(two, one);
    queue(two, 1);
    queue(third, 2 * LAG);
    FAILS(cuStreamQuery(one), NOT_READY);
    FAILS(cuStreamQuery(two), NOT_READY);
    gpupool_sim_open_gates();
    queue(two, 1);
    queue(third, LAG);
    OK(cuStreamQuery(one));
    OK(cuStreamQuery(two));
}

static void count_call(void *calls) {
    ++*(int *)calls;
}

Test(lag, a_host_function_runs_when_it_is_due) {
    int calls = 0;
    OK(cuLaunchHostFunc(one, count_call, &calls));
    queue(two, LAG - 1);
    cr_assert_eq(calls, 0);
    queue(two, 1);
    cr_assert_eq(calls, 1);
}

Test(lag, none_leaves_work_pending) {
    queue(one, 1);
    gpupool_sim_set_lag(0);
    queue(two, 2 * LAG);
    FAILS(cuStreamQuery(one), NOT_READY);
}
