/* Allocating and freeing while a graph is captured. Kinds with attached streams announce their
 * captures, and the others do not. */
#include "pool/fixture.h"

#define SIZE (32 * MIB)

static CUgraphExec graph_of_one_temporary(CUstream stream, void **temporary) {
    begin_graph(stream, NULL);
    *temporary = churn(stream, SIZE);
    return end_graph(stream);
}

/* Tries every way for the pool to reuse, move or release memory while a graph runs. */
static void replay_beside_other_use(CUgraphExec graph) {
    CUstream replayer = another_stream();
    OK(cuCtxSynchronize());
    OK(cuGraphLaunch(graph, replayer));
    void *others[] = {take_busy(the.stream, SIZE), take_busy(the.stream, 4096),
                      take_busy(the.stream, 8 * SIZE)};
    for (size_t i = 0; i < COUNT(others); i++)
        give(others[i]);
    collect();
    OK(cuGraphLaunch(graph, replayer));
}

static void expect_all_returned(CUgraphExec graph) {
    destroy_graph(graph);
    collect();
    EQUAL(stats().alloc_bytes + stats().graph_bytes + stats().pending_bytes, 0);
}

EACH(STREAM_KINDS, a_graph_keeps_its_memory_for_life_and_then_returns_it) {
    void *temporary;
    CUgraphExec graph = graph_of_one_temporary(the.stream, &temporary);
    HOLDS(stats().lock_bytes == 0 && stats().graph_bytes >= SIZE);
    replay_beside_other_use(graph);
    destroy_graph(graph);
    size_t held = stats().alloc_bytes;
    take_busy(the.stream, SIZE);
    HOLDS(stats().alloc_bytes == held && stats().graph_bytes == 0);
}

EACH(STREAM_KINDS, a_graph_destroyed_in_flight_keeps_its_memory_to_the_end) {
    void *temporary;
    CUgraphExec graph = graph_of_one_temporary(the.stream, &temporary);
    OK(cuGraphLaunch(graph, another_stream()));
    OK(cuGraphExecDestroy(graph));
    take_busy(the.stream, SIZE);
    collect();
}

EACH(STREAM_KINDS, a_capture_reuses_its_own_memory_in_stream_order) {
    begin_graph(the.stream, NULL);
    for (int i = 0; i < 20; i++) {
        churn(the.stream, SIZE);
        churn(the.stream, 4096);
    }
    CUgraphExec graph = end_graph(the.stream);
    AT_MOST(stats().graph_bytes, SIZE + 4 * MIB);
    replay_beside_other_use(graph);
    expect_all_returned(graph);
}

EACH(STREAM_KINDS, a_capture_takes_no_memory_that_work_still_uses) {
    void *temporary;
    churn(the.stream, SIZE);
    churn(another_stream(), 2 * SIZE);
    OK(cuGraphLaunch(graph_of_one_temporary(the.stream, &temporary), another_stream()));
}

EACH(STREAM_KINDS, a_capture_takes_idle_memory_before_new) {
    void *temporary;
    churn(the.stream, SIZE);
    if (the.attached) { /* its event is recorded only now */
        PASSES(gpupool_capture_begin(NULL));
        PASSES(gpupool_capture_end());
    }
    OK(cuCtxSynchronize());
    size_t held = stats().alloc_bytes;
    graph_of_one_temporary(the.stream, &temporary);
    EQUAL(stats().alloc_bytes, held);
}

EACH(STREAM_KINDS, an_output_freed_after_the_capture_stays_with_the_graph) {
    begin_graph(the.stream, NULL);
    void *outputs[] = {take_busy(the.stream, SIZE), take_busy(the.stream, SIZE),
                       take_busy(the.stream, SIZE), take_busy(the.stream, 4096)};
    CUgraphExec graph = end_graph(the.stream);
    HOLDS(range_of(outputs[0]).graph_pool);
    give(outputs[0]);
    give_on(another_stream(), outputs[1]);
    PASSES(gpupool_free(outputs[2]));
    PASSES(gpupool_free_deferred(outputs[3]));
    replay_beside_other_use(graph);
    expect_all_returned(graph);
}

EACH(STREAM_KINDS, an_output_outlives_its_graph) {
    begin_graph(the.stream, NULL);
    void *output = take(SIZE);
    stamp(output, SIZE, 6);
    CUgraphExec graph = end_graph(the.stream);
    OK(cuGraphLaunch(graph, the.stream));
    destroy_graph(graph);
    collect();
    HOLDS(has_stamp(output, SIZE, 6));
    work_on(the.stream, output, SIZE);
    give(output);
    forbid_growth();
    SAME(churn(another_stream(), SIZE), output);
}

EACH(CUDA_KINDS, an_input_freed_in_a_capture_stays_until_the_graph_is_gone) {
    CUstream stream = the.legacy ? another_stream() : the.stream;
    void *input = take_on(stream, SIZE);
    begin_graph(stream, NULL);
    work_on(stream, input, SIZE);
    PASSES(gpupool_free_async(input, stream));
    if (the.ordered)
        HOLDS(!overlap(churn(stream, SIZE), input, SIZE));
    CUgraphExec graph = end_graph(stream);
    AT_LEAST(stats().graph_bytes, SIZE);
    replay_beside_other_use(graph);
    expect_all_returned(graph);
}

EACH(STREAM_KINDS, branches_of_a_capture_do_not_share_memory_unordered) {
    CUstream branch = another_stream();
    churn(branch, SIZE);
    begin_graph(the.stream, NULL);
    void *handed_over = take_busy(the.stream, SIZE);
    order_after(branch, the.stream);
    work_on(branch, handed_over, SIZE);
    give_on(branch, handed_over);
    for (int i = 0; i < 3; i++) {
        churn(the.stream, SIZE);
        churn(branch, SIZE);
    }
    order_after(the.stream, branch);
    CUgraphExec graph = end_graph(the.stream);
    AT_MOST(stats().graph_bytes, 2 * SIZE + 4 * MIB);
    replay_beside_other_use(graph);
    expect_all_returned(graph);
}

EACH(STREAM_KINDS, a_recorded_branch_delays_reuse_inside_the_capture) {
    CUstream branch = another_stream();
    begin_graph(the.stream, NULL);
    void *ptr = churn_recorded(branch, SIZE);
    HOLDS(!overlap(churn(the.stream, SIZE), ptr, SIZE));
    order_after(the.stream, branch);
    CUgraphExec graph = end_graph(the.stream);
    replay_beside_other_use(graph);
    expect_all_returned(graph);
}

EACH(STREAM_KINDS, separate_graphs_may_run_at_the_same_time) {
    void *first, *second;
    CUgraphExec one = graph_of_one_temporary(the.stream, &first);
    CUgraphExec other = graph_of_one_temporary(the.stream, &second);
    HOLDS(!overlap(first, second, SIZE));
    OK(cuGraphLaunch(one, the.stream));
    OK(cuGraphLaunch(other, another_stream()));
}

EACH(STREAM_KINDS, capturing_again_and_again_does_not_grow_the_pool) {
    void *temporary;
    for (int round = 0; round < 10; round++) {
        CUgraphExec graph = graph_of_one_temporary(the.stream, &temporary);
        OK(cuGraphLaunch(graph, the.stream));
        destroy_graph(graph);
    }
    AT_MOST(stats().peak_alloc_bytes, 2 * SIZE + 4 * MIB);
}

static void *work_outside_the_capture(void *stream) {
    for (size_t size = 4096; size < GIB; size *= 8)
        churn(stream, size);
    return NULL;
}

EACH(STREAM_KINDS, other_streams_and_threads_do_not_break_a_capture) {
    CUstream outside = another_stream();
    churn(the.stream, SIZE);
    begin_graph(the.stream, NULL);
    churn(the.stream, 4096);
    work_outside_the_capture(outside);
    join(spawn(work_outside_the_capture, another_stream()));
    replay_beside_other_use(end_graph(the.stream));
}

EACH(STREAM_KINDS, a_broken_capture_refuses_allocations_and_strands_nothing) {
    CUgraph graph;
    void *ptr, *input = take_busy(the.stream, SIZE);
    begin_graph(the.stream, NULL);
    void *inside = take(SIZE);
    FAILS(cuCtxSynchronize(), STREAM_CAPTURE_UNSUPPORTED);
    REFUSES(try_take(&ptr, SIZE), CAPTURE);
    give(inside);
    give(input);
    FAILS(cuStreamEndCapture(the.stream, &graph), STREAM_CAPTURE_INVALIDATED);
    if (the.attached)
        PASSES(gpupool_capture_end());
    churn(another_stream(), SIZE);
    begin_graph(the.stream, NULL);
    expect_all_returned(end_graph(the.stream));
}

EACH(STREAM_KINDS, the_per_thread_stream_can_be_captured) {
    void *temporary;
    CUgraphExec graph = graph_of_one_temporary(CU_STREAM_PER_THREAD, &temporary);
    replay_beside_other_use(graph);
    expect_all_returned(graph);
}

EACH_ON("driver:12000", STREAM_KINDS, a_graphs_memory_returns_without_context_events) {
    void *input = take_busy(the.stream, SIZE);
    begin_graph(the.stream, NULL);
    give(input);
    HOLDS(!overlap(churn(the.stream, SIZE), input, SIZE));
    CUgraphExec graph = end_graph(the.stream);
    replay_beside_other_use(graph);
    expect_all_returned(graph);
}

EACH(STREAM_KINDS, a_capture_with_caching_off_still_keeps_its_memory) {
    void *temporary;
    PASSES(gpupool_configure("cache:off"));
    CUgraphExec graph = graph_of_one_temporary(the.stream, &temporary);
    replay_beside_other_use(graph);
    expect_all_returned(graph);
}

EACH(PAGE_KINDS, a_synchronous_free_leaves_a_graph_only_what_was_declared_in_it) {
    void *earlier = take(SIZE), *used = take(SIZE);
    CUstream user = another_stream();
    PASSES(gpupool_record_stream(earlier, user));
    begin_graph(user, NULL);
    PASSES(gpupool_record_stream(used, user));
    PASSES(gpupool_free(earlier));
    EQUAL(stats().graph_bytes, 0);
    PASSES(gpupool_free(used));
    EQUAL(stats().graph_bytes, SIZE);
    expect_all_returned(end_graph(user));
}
