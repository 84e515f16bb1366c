#include "layers/fixture.h"

TestSuite(gate, .init = start, .timeout = 60);

Test(gate, is_shut_unless_captures_are_announced) {
    cr_assert_not(gp_gate_enter());
    announce_captures();
    cr_assert(gp_gate_enter());
}

Test(gate, opens_when_all_who_closed_it_have_opened_it) {
    announce_captures();
    gp_gate_close();
    gp_gate_close();
    gp_gate_open();
    cr_assert(gp_gate_is_closed() && !gp_gate_enter());
    gp_gate_open();
    cr_assert(!gp_gate_is_closed() && gp_gate_enter());
}

Test(gate, closing_waits_for_the_outermost_leave) {
    helper closer;
    announce_captures();
    cr_assert(gp_gate_enter());
    cr_assert(gp_gate_enter());
    gp_gate_leave();
    cr_assert(blocks(&closer, gp_gate_close));
    cr_assert(gp_gate_enter(), "a thread inside may enter again");
    gp_gate_leave();
    gp_gate_leave();
    join(&closer);
    cr_assert_not(gp_gate_enter());
}

Test(gate, a_thread_that_waits_for_the_device_does_not_hold_it_open) {
    announce_captures();
    gp_thread *self = gp_thread_self();
    cr_assert(gp_gate_enter_as(self, GP_GATE_WAITS_FOR + 1));
    gp_gate_close();
    gp_gate_let_waits_begin(0);
    cr_assert_neq(self->in_gate, GP_GATE_OUTSIDE);
    gp_gate_let_waits_begin(1);
    cr_assert_eq(self->in_gate, GP_GATE_OUTSIDE);
}

Test(gate, keeps_an_event_on_the_context_from_breaking_a_capture) {
    gp_after work = {0};
    CUgraph graph;
    announce_captures();
    gp_gate_close();
    OK(cuStreamBeginCapture(stream_a, CU_STREAM_CAPTURE_MODE_GLOBAL));
    gp_after_context(&work, context);
    cr_assert_not(gp_after_is_done(&work));
    OK(cuStreamEndCapture(stream_a, &graph));
    gp_gate_open();
    gp_after_is_done(&work); /* records it */
    gpupool_sim_complete();
    cr_assert(gp_after_is_done(&work));
    gp_after_drop(&work);
}

Test(gate, pinned_streams_hold_up_whoever_would_detach_one) {
    helper detacher;
    OK(gp_streams_pin());
    OK(gp_streams_pin());
    gp_streams_unpin();
    cr_assert(blocks(&detacher, gp_streams_await_unpinned));
    gp_streams_unpin();
    join(&detacher);
}
