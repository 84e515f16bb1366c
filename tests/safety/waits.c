/* The pool adds no wait that the program did not ask for, and drops none that it did. */
#include "safety/fixture.h"

SAFETY_SUITE(waits);

static void check_independent(CUstream stalled, CUstream running, size_t size) {
    OK(gpupool_sim_await(stalled, 0));
    written_buffer(size, running);
    OK(gpupool_sim_signal(running, 0));
    OK(cuStreamSynchronize(stalled));
}

Test(waits, a_stream_takes_finished_memory_from_one_that_is_stalled_now) {
    start();
    CUstream stalled = attached_stream();
    use_temporary(96 * MIB, stalled);
    OK(cuStreamSynchronize(stalled));
    check_independent(stalled, attached_stream(), 96 * MIB);
}

Test(waits, a_stream_grows_the_pool_rather_than_wait_for_a_pending_free) {
    start();
    CUstream stalled = side_stream();
    OK(gpupool_sim_await(stalled, 0));
    use_temporary(96 * MIB, stalled);
    check_independent(stalled, side_stream(), 96 * MIB);
}

Test(waits, a_stream_does_not_wait_for_the_other_user_of_its_freed_buffer) {
    start();
    CUstream stalled = side_stream(), running = side_stream();
    void *shared = written_buffer(96 * MIB, running);
    order_after(stalled, running);
    OK(gpupool_sim_await(stalled, 0));
    write_on(stalled, shared, 96 * MIB);
    OK(gpupool_record_stream(shared, stalled));
    OK(gpupool_free_async(shared, running));
    check_independent(stalled, running, 96 * MIB);
}

Test(waits, a_new_stream_inherits_no_wait_with_a_destroyed_ones_handle) {
    start();
    CUstream old = side_stream();
    OK(gpupool_sim_gate(old));
    use_temporary(96 * MIB, old);
    OK(cuStreamDestroy(old));
    CUstream young = side_stream();
    written_buffer(96 * MIB, young);
    OK(cuStreamSynchronize(young));
}

/* Returns what device 1 holds, all of it cached, while a kernel there waits. */
static size_t stall_device_1(void) {
    use_device(1);
    CUstream stream = side_stream();
    OK(gpupool_free(pooled_block(GIB)));
    use_temporary(GIB, stream);
    OK(cuCtxSynchronize());
    OK(gpupool_sim_gate(stream));
    start();
    return used_bytes(1);
}

Test(waits, running_out_on_one_device_neither_waits_for_nor_empties_another) {
    void *refused;
    size_t held = stall_device_1();
    use_temporary(60 * GIB, side_stream());
    pooled_block(60 * GIB);
    GIVES(gpupool_alloc(&refused, 60 * GIB), GPUPOOL_ERROR_OUT_OF_MEMORY);
    cr_assert_eq(used_bytes(1), held);
}

Test(waits, a_reset_of_one_device_neither_waits_for_nor_empties_another) {
    size_t held = stall_device_1();
    OK(gpupool_free(pooled_block(GIB)));
    OK(cuDevicePrimaryCtxReset(0));
    start();
    OK(gpupool_free(pooled_block(GIB)));
    cr_assert_eq(used_bytes(1), held);
}

static void check_free_waits(void *buffer, bool during_a_capture) {
    CUstream captured = side_stream();
    CUstream busy = side_stream();
    OK(gpupool_sim_kernel(busy, 0, 0, GPUPOOL_SIM_READ));
    CUevent queued = event_on(busy);
    if (during_a_capture)
        OK(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(gpupool_free(buffer));
    OK(cuEventQuery(queued));
    if (during_a_capture)
        end_capture(captured);
}

Test(waits, a_synchronous_free_waits_for_every_stream_whatever_it_frees) {
    start();
    for (int during_a_capture = 0; during_a_capture < 2; during_a_capture++) {
        void *pinned;
        OK(gpupool_alloc_pinned(&pinned, 4 * KIB));
        check_free_waits(pinned, during_a_capture);
        check_free_waits(pooled_block(4 * KIB), during_a_capture);
        check_free_waits(written_buffer(8 * MIB, side_stream()), during_a_capture);
    }
}

Test(waits, a_miss_does_not_put_a_blocking_stream_behind_the_legacy_one) {
    start();
    CUstream blocking = new_stream(CU_STREAM_DEFAULT);
    OK(gpupool_stream_attach(blocking));
    use_temporary(8 * MIB, blocking);
    OK(gpupool_sim_await(NULL, 1));
    written_buffer(8 * MIB, attached_stream());
    OK(cuStreamSynchronize(blocking));
    gpupool_sim_set_flag(1);
}

Test(waits, a_blocking_stream_lends_what_it_has_finished_with) {
    start();
    CUstream blocking = new_stream(CU_STREAM_DEFAULT);
    OK(gpupool_stream_attach(blocking));
    use_temporary(8 * MIB, blocking);
    OK(cuStreamSynchronize(blocking));
    size_t before = used_bytes(0);
    written_buffer(8 * MIB, attached_stream());
    cr_assert_eq(used_bytes(0), before);
}

Test(waits, a_free_does_not_put_a_recorded_blocking_stream_behind_the_legacy_one) {
    start();
    CUstream blocking = new_stream(CU_STREAM_DEFAULT);
    void *buffer = written_buffer(4 * KIB, NULL);
    OK(gpupool_record_stream(buffer, blocking));
    OK(gpupool_sim_await(NULL, 1));
    OK(gpupool_free_async(buffer, NULL));
    OK(cuStreamSynchronize(blocking));
    gpupool_sim_set_flag(1);
}
