#include "layers/toy.h"

static void set_up(void) {
    start_toy();
    announce_captures();
    gp_heap_lock(heap);
    gp_cache_lock(cache_a);
}

static uint64_t stamp_behind(unsigned flag) {
    queue(stream_a, flag);
    return gp_marks_note(cache_a, 0);
}

static bool is_finished(uint64_t stamp) {
    gp_marks_poll(cache_a);
    return stamp <= cache_a->marks.finished;
}

TestSuite(marks, .init = set_up, .timeout = 60);

Test(marks, finish_in_turn_on_a_stream_that_is_never_idle) {
    uint64_t early = stamp_behind(0), late = stamp_behind(1);
    queue(stream_a, 2);
    cr_assert(is_finished(0) && !is_finished(early));
    finish(0);
    cr_assert(is_finished(early) && !is_finished(late));
    finish(1);
    cr_assert(is_finished(late) && gp_marks_poll(cache_a));
}

Test(marks, none_finishes_early_when_there_are_more_than_fit) {
    enum { COUNT = 3 * GP_MARKS_MAX };
    uint64_t stamps[COUNT];
    for (int i = 0; i < COUNT; i++)
        stamps[i] = stamp_behind(i);
    cr_assert_leq(gpupool_sim_get_counters(0).events, GP_MARKS_MAX);
    for (int i = 0; i < COUNT; i++) {
        cr_assert_not(is_finished(stamps[i]));
        finish(i);
        cr_assert(is_finished(stamps[0]));
    }
    cr_assert(gp_marks_poll(cache_a));
}

Test(marks, an_attached_stream_is_marked_only_when_asked) {
    gp_cache_set_attached(cache_a, true);
    uint64_t stamp = stamp_behind(0);
    cr_assert_eq(gpupool_sim_get_counters(0).events, 0);
    cr_assert_not(is_finished(stamp));
    finish(0);
    cr_assert(is_finished(stamp));
}

Test(marks, outlast_an_unattached_stream) {
    uint64_t stamp = stamp_behind(0);
    OK(cuStreamDestroy(stream_a));
    cr_assert_not(is_finished(stamp));
    finish(0);
    cr_assert(is_finished(stamp));
}

Test(marks, name_no_more_work_than_a_stamp_needs) {
    uint64_t early = stamp_behind(0);
    stamp_behind(1);
    gp_marks_poll(cache_a);
    OK(gp_after_order(gp_marks_work(cache_a, early), stream_b));
    cr_assert_eq(cuStreamQuery(stream_b), CUDA_ERROR_NOT_READY);
    finish(0);
    OK(cuStreamQuery(stream_b));
}

Test(marks, can_cover_the_work_of_other_streams) {
    queue(stream_b, 0);
    gp_marks_cover_context(cache_a);
    gpupool_sim_complete();
    cr_assert_not(gp_marks_poll(cache_a));
    finish(0);
    cr_assert(gp_marks_poll(cache_a));
}
