#include "cli/check/capture.h"

CUstream capturing_stream;

static void (*calls)(void);
static CUstreamCaptureMode thread_mode;

static void make_calls(void) {
    CUstreamCaptureMode mode = thread_mode;
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    calls();
    OK(cuThreadExchangeStreamCaptureMode(&mode));
}

static CUgraphExec instantiate(CUgraph graph) {
    CUgraphExec exec;
    OK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    OK(cuGraphDestroy(graph));
    return exec;
}

CUgraphExec finish_graph(CUstream stream) {
    CUgraph graph;
    OK(cuStreamEndCapture(stream, &graph));
    return instantiate(graph);
}

CUresult capture_around(capture_setting setting, void (*before)(void), void (*during)(void)) {
    static const char *const MODES[] = {"global", "thread-local", "relaxed"};
    static CUdeviceptr output;
    static unsigned char round;
    CUgraph graph;
    check_case("%s capture of a %sblocking stream, calls on %s %sthread", MODES[setting.mode],
               setting.blocking_stream ? "" : "non-", setting.other_thread ? "another" : "its own",
               setting.relaxed ? "relaxed " : "");
    load_kernels();
    output = output ? output : new_block(KIB);
    OK(cuStreamCreate(&capturing_stream, setting.blocking_stream ? 0 : CU_STREAM_NON_BLOCKING));
    if (before)
        before();
    OK(cuStreamBeginCapture(capturing_stream, setting.mode));
    launch_fill(capturing_stream, output, KIB, ++round);
    calls = during;
    thread_mode = setting.relaxed ? CU_STREAM_CAPTURE_MODE_RELAXED : CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (setting.other_thread)
        pthread_join(start_thread(make_calls, current_context()), NULL);
    else
        make_calls();
    CUresult result = TRY(cuStreamEndCapture(capturing_stream, &graph));
    release_held_kernel();
    if (result == CUDA_SUCCESS) {
        OK(cuGraphLaunch(instantiate(graph), capturing_stream));
        OK(cuStreamSynchronize(capturing_stream));
        expect_bytes(output, KIB, round, "the graph's output");
    }
    OK(cuStreamDestroy(capturing_stream));
    return result;
}

void expect_captures_intact(bool relaxed, void (*before)(void), void (*during)(void)) {
    for (int mode = CU_STREAM_CAPTURE_MODE_GLOBAL; mode <= CU_STREAM_CAPTURE_MODE_RELAXED; mode++)
        for (int variant = 0; variant < 4; variant++) {
            capture_setting setting = {mode, variant / 2, variant % 2, relaxed};
            CUresult result = capture_around(setting, before, during);
            EXPECT(!result, "the capture ended with %s", result_name(result));
        }
}
