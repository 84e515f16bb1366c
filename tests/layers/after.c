#include "layers/fixture.h"
#include "pool/order/wait.h"

static gp_after work, later;

TestSuite(after, .init = start, .timeout = 60);

Test(after, a_zeroed_one_is_done) {
    cr_assert(gp_after_is_done(&work) && gp_after_can_order(&work));
    OK(gp_after_order(&work, stream_a));
}

Test(after, covers_only_what_its_stream_had_queued) {
    queue(stream_a, 0);
    queue(stream_b, 1);
    gp_after_stream(&work, context, stream_a);
    queue(stream_a, 2);
    cr_assert_not(gp_after_is_done(&work));
    finish(0);
    cr_assert(gp_after_is_done(&work));
}

Test(after, puts_another_stream_behind_it) {
    queue(stream_a, 0);
    gp_after_stream(&work, context, stream_a);
    OK(gp_after_order(&work, stream_b));
    gpupool_sim_complete();
    cr_assert_eq(cuStreamQuery(stream_b), CUDA_ERROR_NOT_READY);
    finish(0);
    OK(cuStreamQuery(stream_b));
}

Test(after, a_context_is_covered_by_an_event_if_captures_are_announced) {
    announce_captures();
    queue(stream_a, 0);
    queue(stream_b, 1);
    gp_after_context(&work, context);
    finish(0);
    cr_assert(gp_after_can_order(&work) && !gp_after_is_done(&work));
    finish(1);
    cr_assert(gp_after_is_done(&work));
}

Test(after, otherwise_only_by_a_later_wait) {
    OK(gp_context_wait(context));
    gp_after_context(&work, context);
    gpupool_sim_complete();
    cr_assert_not(gp_after_can_order(&work) || gp_after_is_done(&work));
    OK(gp_context_wait(context));
    cr_assert(gp_after_is_done(&work));
}

Test(after, a_failed_record_does_not_pass_for_finished_work) {
    queue(stream_a, 0);
    gpupool_sim_fail("cuEventRecord", 1, CUDA_ERROR_UNKNOWN, false);
    gp_after_stream(&work, context, stream_a);
    cr_assert_eq(gpupool_sim_failures(), 1);
    cr_assert_not(gp_after_is_done(&work));
}

Test(after, leaves_a_shared_streams_capture_intact) {
    CUgraph graph;
    queue(stream_a, 0);
    OK(cuStreamBeginCapture(stream_a, CU_STREAM_CAPTURE_MODE_GLOBAL));
    gp_after_shared_stream(&work, context, stream_a);
    cr_assert_not(gp_after_is_done(&work));
    OK(cuStreamEndCapture(stream_a, &graph));
}

Test(after, is_done_with_no_driver_call_once_its_context_has_died) {
    queue(stream_a, 0);
    gp_after_stream(&work, context, stream_a);
    reset_context();
    uint64_t calls = gpupool_sim_get_counters(0).calls;
    cr_assert(gp_after_is_done(&work));
    gp_after_drop(&work);
    cr_assert_eq(gpupool_sim_get_counters(0).calls, calls);
}

Test(after, reuses_a_dropped_event) {
    for (int i = 0; i < 10; i++) {
        gp_after_stream(&work, context, stream_a);
        gp_after_drop(&work);
    }
    cr_assert_eq(gpupool_sim_get_counters(0).events, 1);
}

Test(after, a_lists_copy_outlasts_the_reuse_of_the_original) {
    gp_afters list = {0};
    queue(stream_a, 0);
    gp_after_stream(&work, context, stream_a);
    OK(gp_afters_add(&list, &work));
    OK(gp_afters_add(&list, &work));
    cr_assert_eq(list.count, 1);
    gp_after_stream(&work, context, stream_b);
    gpupool_sim_complete();
    cr_assert(gp_after_is_done(&work) && !gp_afters_are_done(&list));
    finish(0);
    cr_assert(gp_afters_are_done(&list));
    gp_afters_clear(&list);
}

Test(after, a_wait_for_a_list_finishes_all_its_work) {
    gp_afters list = {0};
    OK(gpupool_sim_kernel(stream_a, 0, 0, GPUPOOL_SIM_READ));
    gp_after_stream(&work, context, stream_a);
    OK(gpupool_sim_kernel(stream_b, 0, 0, GPUPOOL_SIM_READ));
    gp_after_context(&later, context);
    OK(gp_afters_add(&list, &work));
    OK(gp_afters_add(&list, &later));
    OK(gp_afters_wait(&list));
    cr_assert(gp_after_is_done(&work) && gp_after_is_done(&later));
    gp_afters_clear(&list);
}
