/* What the library assumes that it may do while the program captures a graph. */
#include "cli/check/capture.h"

#include <stdatomic.h>

static CUstream other_stream;
static CUevent event;

static void allocate_and_free(void) {
    void *pinned;
    OK(cuMemFree(new_block(256)));
    OK(cuMemFree(new_block(4 * MIB)));
    OK(cuMemHostAlloc(&pinned, 1, 0));
    OK(cuMemFreeHost(pinned));
    free_bytes();
}

static void capture_allows_relaxed_frees(void) {
    new_block(256);
    expect_captures_intact(true, NULL, allocate_and_free);
}

static void ask_about_stream(void) {
    CUstreamCaptureStatus status;
    CUcontext context;
    cuuint64_t id = 0;
    CUgraph graph = NULL;
    void *green;
    OK(cuStreamGetCtx(capturing_stream, &context));
    EXPECT(context == current_context(), "cuStreamGetCtx gave another context");
    if (cu.cuStreamGetCtx_v2)
        OK(cuStreamGetCtx_v2(capturing_stream, &context, &green));
    OK(cuStreamIsCapturing(capturing_stream, &status));
    EXPECT(status == CU_STREAM_CAPTURE_STATUS_ACTIVE, "the capture is no longer active");
    OK(cuStreamGetCaptureInfo_v2(capturing_stream, &status, &id, &graph, NULL, NULL));
    EXPECT(graph, "cuStreamGetCaptureInfo gave no graph");
}

static void capture_allows_questions(void) {
    expect_captures_intact(false, NULL, ask_about_stream);
}

static void queue_work_and_event(void) {
    hold_stream(capturing_stream, BRIEFLY);
    event = event_on(capturing_stream);
    OK(cuStreamWaitEvent(other_stream, event, 0));
}

static void wait_for_earlier_work(void) {
    CUresult state = TRY(cuEventQuery(event));
    EXPECT(!state || state == CUDA_ERROR_NOT_READY, "cuEventQuery gave %s", result_name(state));
    OK(cuEventSynchronize(event));
    OK(cuEventQuery(event));
    OK(cuMemsetD8Async(new_block(KIB), 0, KIB, other_stream));
    OK(cuStreamSynchronize(other_stream));
}

static void capture_allows_relaxed_waits(void) {
    other_stream = new_stream();
    expect_captures_intact(true, queue_work_and_event, wait_for_earlier_work);
}

static void record_and_abandon(void) {
    OK(cuEventRecord(event, capturing_stream));
    OK(cuEventDestroy(event_on(capturing_stream)));
}

static void capture_allows_records(void) {
    other_stream = new_stream();
    event = event_on(other_stream);
    expect_captures_intact(false, NULL, record_and_abandon);
    check_case("after the capture");
    hold_stream(other_stream, LONG);
    OK(cuStreamBeginCapture(other_stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuEventRecord(event, other_stream));
    OK(cuStreamEndCapture(other_stream, &(CUgraph){NULL}));
    EXPECT(TRY(cuEventQuery(event)) || !is_held(), "the event is done before the stream's work");
    release_held_kernel();
    OK(cuEventRecord(event, other_stream));
    OK(cuEventSynchronize(event));
}

static void map_and_unmap(void) {
    size_t size = page_size();
    CUdeviceptr address = new_addresses(size);
    CUmemGenericAllocationHandle page = new_page(size);
    map_page(address, size, page);
    OK(cuMemUnmap(address, size));
    OK(cuMemRelease(page));
    OK(cuMemAddressFree(address, size));
}

static void capture_allows_mapping(void) {
    expect_captures_intact(true, NULL, map_and_unmap);
}

static pthread_t waiter;

static void synchronize(void) {
    OK(cuCtxSynchronize());
}

static void block_in_synchronize(void) {
    hold_stream(other_stream, LONG);
    waiter = start_waiting_thread(synchronize);
}

static void let_it_return(void) {
    release_held_kernel();
    pthread_join(waiter, NULL);
}

static void capture_allows_earlier_wait(void) {
    other_stream = new_stream();
    CUresult result = capture_around((capture_setting){0}, block_in_synchronize, let_it_return);
    EXPECT(!result, "the capture ended with %s", result_name(result));
}

static atomic_bool destroyed;

static void note_destruction(void *unused) {
    (void)unused;
    destroyed = true;
}

static bool is_destroyed(void) {
    return destroyed;
}

static void user_object_outlives_launches(void) {
    CUstream stream = new_stream();
    CUdeviceptr block = new_block(KIB);
    CUstreamCaptureStatus status;
    CUgraph graph;
    CUuserObject object;
    load_kernels();
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    launch_fill(stream, block, KIB, 1);
    OK(cuStreamGetCaptureInfo_v2(stream, &status, NULL, &graph, NULL, NULL));
    OK(cuUserObjectCreate(&object, &destroyed, note_destruction, 1,
                          CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    OK(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
    CUgraphExec exec = finish_graph(stream);
    hold_stream(stream, LONG);
    EXPECT(!destroyed, "it was destroyed with the graph, before the executable");
    OK(cuGraphLaunch(exec, stream));
    OK(cuGraphExecDestroy(exec));
    give_threads_time();
    EXPECT(!destroyed || !is_held(), "it was destroyed while a launch was pending");
    release_held_kernel();
    OK(cuCtxSynchronize());
    EXPECT(eventually(is_destroyed, 5), "it was not destroyed after the last launch");
}

static const check CHECKS[] = {
    CHECK(capture_allows_relaxed_frees, 0, RISK_CAPTURES,
          "A relaxed thread can allocate and free during a capture"),
    CHECK(capture_allows_questions, 0, RISK_CAPTURES,
          "A capturing stream can be asked for its state and its context"),
    CHECK(capture_allows_relaxed_waits, 0, RISK_CAPTURES,
          "A relaxed thread can query and wait for work from before a capture"),
    CHECK(capture_allows_records, 0, RISK_CAPTURES,
          "Any thread can record an event on a capturing stream, if none queries it"),
    CHECK(capture_allows_mapping, NEEDS_PAGES, RISK_PAGES,
          "Pages can be made, mapped, unmapped and released during a capture"),
    CHECK(capture_allows_earlier_wait, RETRIED, RISK_CAPTURES,
          "A cuCtxSynchronize that is already waiting does not break a later capture"),
    CHECK(user_object_outlives_launches, 0, RISK_CAPTURES,
          "A user object lives until its graph's executables and launches are gone"),
    {0}};

const check_group capture_assumptions = {"What gpupool assumes of captures", ASSUMPTION, CHECKS};
