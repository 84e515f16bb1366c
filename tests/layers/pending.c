#include "pool/heap/pending.h"

#include "layers/toy.h"
#include "pool/heap/holds.h"

/* Frees a buffer with a hold on the present work of each stream, up to a NULL. */
static uintptr_t free_behind(uintptr_t address, const CUstream *streams) {
    gp_buffer buffer;
    OK(gp_buffer_find_live((void *)address, false, &buffer));
    gp_buffer_begin_free(&buffer);
    GP_SCOPED_HEAP(heap);
    GP_SCOPED_SPIN(&buffer.cache->lock);
    for (; *streams; streams++)
        gp_after_stream(&gp_hold_add(buffer.range)->work, context, *streams);
    gp_buffer_count_free(buffer.cache, buffer.range);
    gp_pending_add(buffer.cache, buffer.range);
    return address;
}

#define FREE_BEHIND(address, ...) free_behind(address, (CUstream[]){__VA_ARGS__, NULL})

static size_t pending_after(void (*retire)(gp_heap *)) {
    GP_SCOPED_HEAP(heap);
    retire(heap);
    cr_assert_eq(heap->pending_bytes, heap->pending_buffers * BLOCK);
    return heap->pending_buffers;
}

TestSuite(pending, .init = start_toy, .timeout = 60);

Test(pending, a_buffer_returns_when_all_its_holds_are_met) {
    queue(stream_a, 0);
    queue(stream_b, 1);
    uintptr_t address = FREE_BEHIND(allocate(cache_a, BLOCK), stream_a, stream_b);
    finish(1);
    cr_assert_neq(allocate(cache_a, BLOCK), address);
    finish(0);
    cr_assert_eq(allocate(cache_a, BLOCK), address);
}

Test(pending, a_stuck_buffer_keeps_no_other_for_long) {
    enum { STUCK = 100 };
    uintptr_t last = allocate(cache_a, BLOCK);
    queue(stream_a, 0);
    queue(stream_b, 1);
    for (int i = 0; i < STUCK; i++)
        FREE_BEHIND(allocate(cache_a, BLOCK), stream_a);
    FREE_BEHIND(last, stream_b);
    finish(1);
    cr_assert_eq(pending_after(gp_pending_retire_oldest), STUCK + 1);
    for (int i = 0; i < STUCK; i++)
        pending_after(gp_pending_retire_some);
    cr_assert_eq(heap->pending_buffers, STUCK);
    finish(0);
    cr_assert_eq(pending_after(gp_pending_retire), 0);
}

Test(pending, a_request_that_may_wait_takes_one_behind_its_holds) {
    queue(stream_b, 0);
    uintptr_t address = FREE_BEHIND(allocate(cache_a, BLOCK), stream_b);
    gp_request request = request_for(cache_a, BLOCK);
    request.after_oom = request.may_wait = true;
    cr_assert_eq(serve(request), address);
    gpupool_sim_complete();
    cr_assert_eq(cuStreamQuery(stream_a), CUDA_ERROR_NOT_READY);
}

Test(pending, a_wait_retires_them) {
    OK(gpupool_sim_kernel(stream_b, 0, 0, GPUPOOL_SIM_READ));
    FREE_BEHIND(allocate(cache_a, BLOCK), stream_b);
    cr_assert_eq(heap->pending_buffers, 1);
    OK(gp_pending_wait(heap));
    cr_assert_eq(heap->pending_buffers, 0);
    OK(cuStreamQuery(stream_b));
}

Test(pending, a_reset_empties_the_list) {
    queue(stream_b, 0);
    FREE_BEHIND(allocate(cache_a, BLOCK), stream_b);
    reset_context();
    cr_assert(!pending_after(gp_pending_retire) && !pool->reserved);
}

Test(pending, a_synchronous_free_meets_a_declared_hold_unless_it_is_a_captures) {
    gp_range range = {.state = GP_IN_USE};
    gp_hold *plain = gp_hold_add(&range), *captured = gp_hold_add(&range);
    gp_hold_declare(plain, context, stream_a);
    gp_hold_declare(captured, context, stream_b);
    captured->declared_in_capture = true;
    gp_holds_note_wait(&range);
    cr_assert(!plain->declared && gp_after_is_done(&plain->work) && captured->declared);
    gp_holds_drop(&range);
    cr_assert_null(range.holds);
}
