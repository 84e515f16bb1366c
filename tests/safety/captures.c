/* Captures are safe with no announcement, and keep no memory once their graphs have gone. */
#include "safety/fixture.h"

SAFETY_SUITE(captures);

static void check_graph_keeps_its_scratch(CUstream stream, size_t size) {
    use_temporary(size, stream);
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    void *scratch = written_buffer(size, stream);
    OK(cuMemsetD32Async((uintptr_t)scratch, 1, 1, stream));
    OK(gpupool_free_async(scratch, stream));
    CUgraphExec graph = instantiate(end_capture(stream));
    void *live = written_buffer(size, stream);
    OK(cuMemsetD32Async((uintptr_t)live, 2, 1, stream));
    OK(cuGraphLaunch(graph, stream));
    cr_assert_eq(gpupool_sim_peek((uintptr_t)live), 2);
}

Test(captures, a_replay_leaves_an_attached_streams_live_buffers_alone) {
    start();
    check_graph_keeps_its_scratch(attached_stream(), 64 * KIB);
    check_graph_keeps_its_scratch(attached_stream(), 24 * MIB);
}

Test(captures, so_it_does_when_the_buffers_are_blocks) {
    OK(gpupool_configure("backing:blocks"));
    start();
    check_graph_keeps_its_scratch(attached_stream(), 64 * KIB);
    check_graph_keeps_its_scratch(side_stream(), 24 * MIB);
}

static void *free_then_miss(void *block) {
    start();
    OK(gpupool_free(block));
    OK(gpupool_free_deferred(pooled_block(700 * MIB)));
    return NULL;
}

Test(captures, another_threads_blocks_leave_a_capture_intact) {
    const CUstreamCaptureMode modes[] = {CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
                                         CU_STREAM_CAPTURE_MODE_RELAXED};
    start();
    for (size_t i = 0; i < 2 * COUNT(modes); i++) {
        CUstream stream = i < COUNT(modes) ? side_stream() : attached_stream();
        void *block = pooled_block(300 * MIB);
        OK(cuStreamBeginCapture(stream, modes[i % COUNT(modes)]));
        pthread_join(start_thread(free_then_miss, block), NULL);
        end_capture(stream);
    }
}

Test(captures, a_miss_beside_a_captured_blocking_stream_leaves_the_legacy_one_alone) {
    start();
    CUstream captured = new_stream(CU_STREAM_DEFAULT), other = attached_stream();
    OK(gpupool_stream_attach(NULL));
    use_temporary(24 * MIB, NULL);
    OK(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    written_buffer(24 * MIB, other);
    end_capture(captured);
}

Test(captures, an_input_freed_in_a_capture_comes_back_when_the_graph_goes) {
    start();
    CUstream stream = side_stream();
    void *input = written_buffer(45 * GIB, stream);
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    write_on(stream, input, KIB);
    OK(gpupool_free_async(input, stream));
    OK(cuGraphDestroy(end_capture(stream)));
    OK(cuStreamSynchronize(stream));
    written_buffer(45 * GIB, side_stream());
}

Test(captures, a_replayed_graphs_scratch_comes_back_for_a_block) {
    start();
    CUstream stream = side_stream();
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    use_temporary(45 * GIB, stream);
    CUgraph graph = end_capture(stream);
    CUgraphExec executable = instantiate(graph);
    OK(cuGraphLaunch(executable, stream));
    OK(cuGraphExecDestroy(executable));
    OK(cuGraphDestroy(graph));
    OK(cuStreamSynchronize(stream));
    pooled_block(45 * GIB);
}

Test(captures, an_idle_graph_pool_gives_its_memory_back) {
    gpupool_graph_pool *shared;
    start();
    CUstream stream = side_stream();
    OK(gpupool_graph_pool_create(&shared));
    OK(gpupool_capture_begin(shared));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    use_temporary(45 * GIB, stream);
    CUgraph graph = end_capture(stream);
    OK(gpupool_capture_end());
    OK(cuGraphDestroy(graph));
    written_buffer(45 * GIB, side_stream());
    OK(gpupool_graph_pool_release(shared));
}
