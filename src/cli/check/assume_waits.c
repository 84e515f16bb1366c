/* What the library assumes of the calls that wait, and of those that order work. */
#include "cli/check/capture.h"

enum { SMALL = 256 };

static void kernels_run(void) {
    size_t size = 3 * MIB + 4;
    CUstream stream = new_stream();
    CUdeviceptr first = new_block(size), second = new_block(size);
    write_pattern(stream, first, size, 1);
    launch_copy(stream, second, first, size);
    OK(cuStreamSynchronize(stream));
    expect_pattern(second, size, 1, "a kernel's output");
    hold_stream(stream, LONG);
    EXPECT(is_held(), "a launch waited for its kernel to end");
    release_held_kernel();
    OK(cuStreamSynchronize(stream));
}

/* Whether the free of a block of `owner`, made in `caller`, waits for a kernel in `busy`. */
static bool free_waits_for(size_t size, CUcontext owner, CUcontext caller, CUcontext busy) {
    OK(cuCtxSetCurrent(owner));
    new_block(SMALL);
    CUdeviceptr block = new_block(size);
    OK(cuCtxSetCurrent(busy));
    hold_stream(new_stream(), BRIEFLY);
    OK(cuCtxSetCurrent(caller));
    OK(cuMemFree(block));
    return !is_held();
}

static void small_free_waits(void) {
    CUcontext own = current_context();
    EXPECT(free_waits_for(SMALL, own, own, own), "it returned while a kernel ran");
}

static void small_free_waits_for_green(void) {
    CUcontext primary = current_context(), green = use_green_context();
    EXPECT(free_waits_for(SMALL, primary, primary, green), "it returned while a kernel ran");
}

/* These waits serve only to match a program's own free. It cannot rely on one that the free of a
 * large block does not make either. */
static void expect_as_large_free(bool small_waited, bool large_waited) {
    EXPECT(small_waited || !large_waited, "it returned while a kernel ran; a large free waits");
    if (!small_waited)
        check_note("no free waits for that here");
}

static void compare_frees(CUcontext owner, CUcontext caller, CUcontext busy) {
    bool small_waited = free_waits_for(SMALL, owner, caller, busy);
    expect_as_large_free(small_waited, free_waits_for(8 * MIB, owner, caller, busy));
}

static void small_free_waits_for_peer(void) {
    CUcontext owner = current_context();
    compare_frees(owner, owner, use_peer());
}

static void small_free_waits_for_caller(void) {
    CUcontext owner = current_context(), caller = use_new_context();
    compare_frees(owner, caller, caller);
}

static bool pinned_free_waits_for(size_t size, CUcontext owner, CUcontext busy) {
    void *pinned;
    OK(cuCtxSetCurrent(owner));
    OK(cuMemHostAlloc(&pinned, size, size > 1 ? CU_MEMHOSTALLOC_PORTABLE : 0));
    OK(cuCtxSetCurrent(busy));
    hold_stream(new_stream(), BRIEFLY);
    OK(cuCtxSetCurrent(owner));
    OK(cuMemFreeHost(pinned));
    return !is_held();
}

static void pinned_free_waits(void) {
    CUcontext own = current_context();
    EXPECT(pinned_free_waits_for(1, own, own), "it returned while a kernel ran");
}

static void pinned_free_waits_for_all(void) {
    CUcontext owner = current_context(), other = use_new_context();
    bool small_waited = pinned_free_waits_for(1, owner, other);
    expect_as_large_free(small_waited, pinned_free_waits_for(4 * MIB, owner, other));
}

static void hold_a_stream(void) {
    hold_stream(new_stream(), BRIEFLY);
}

static void expect_small_free_to_wait(void) {
    free_block(new_block(SMALL));
    EXPECT(!is_held(), "it returned while a kernel ran");
}

static void small_free_waits_in_capture(void) {
    new_block(SMALL);
    for (int other_thread = 0; other_thread < 2; other_thread++)
        capture_around((capture_setting){.other_thread = other_thread, .relaxed = true},
                       hold_a_stream, expect_small_free_to_wait);
}

static void expect_wait_for_every_stream(void (*wait)(void)) {
    CUcontext primary = current_context();
    check_case("a non-blocking stream");
    hold_a_stream();
    wait();
    EXPECT(!is_held(), "it returned while a kernel ran");
    if (!try_green_context())
        return;
    check_case("a green context's stream");
    hold_a_stream();
    OK(cuCtxSetCurrent(primary));
    wait();
    EXPECT(!is_held(), "it returned while a kernel ran");
}

static void synchronize(void) {
    OK(cuCtxSynchronize());
}

static void context_wait_covers_all(void) {
    expect_wait_for_every_stream(synchronize);
}

static void wait_by_event(void) {
    CUevent event;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    OK(cuCtxRecordEvent(current_context(), event));
    OK(cuEventSynchronize(event));
}

static void context_event_covers_all(void) {
    if (!cu.cuCtxRecordEvent)
        check_skip("cuCtxRecordEvent came with CUDA 12.5");
    expect_wait_for_every_stream(wait_by_event);
}

static void events_track_work(void) {
    CUstream first = new_stream(), second = new_stream();
    CUdeviceptr block = new_block(MIB);
    hold_stream(first, BRIEFLY);
    write_pattern(first, block, MIB, 1);
    CUevent event = event_on(first);
    OK(cuStreamDestroy(first));
    CUresult state = TRY(cuEventQuery(event));
    EXPECT(state == CUDA_ERROR_NOT_READY || (!state && !is_held()),
           "cuEventQuery gave %s while a kernel ran", result_name(state));
    /* The wait is for the work that the event stood for at the time. */
    OK(cuStreamWaitEvent(second, event, 0));
    OK(cuEventRecord(event, new_stream()));
    write_pattern(second, block, MIB, 2);
    OK(cuStreamSynchronize(second));
    EXPECT(!is_held(), "a stream did not wait for an event");
    expect_pattern(block, MIB, 2, "a buffer that two streams wrote in turn");
}

static void expect_mapping_not_to_wait(int devices) {
    size_t size = page_size();
    CUdeviceptr address = new_addresses(size);
    CUmemGenericAllocationHandle page = new_page(size);
    EXPECT(is_held(), "cuMemCreate waited for a kernel");
    OK(cuMemMap(address, size, 0, page, 0));
    EXPECT(is_held(), "cuMemMap waited for a kernel");
    expect_result(grant(address, size, devices), CUDA_SUCCESS, "cuMemSetAccess");
    EXPECT(is_held(), "cuMemSetAccess waited for a kernel");
    OK(cuMemUnmap(address, size));
    EXPECT(is_held(), "cuMemUnmap waited for a kernel");
    OK(cuMemRelease(page));
    EXPECT(is_held(), "cuMemRelease waited for a kernel");
}

static void mapping_does_not_wait(void) {
    CUstream blocking;
    OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    const CUstream streams[] = {new_stream(), blocking, CU_STREAM_LEGACY};
    const char *const names[] = {"a non-blocking", "a blocking", "the legacy"};
    for (size_t i = 0; i < COUNT(streams); i++) {
        check_case("%s stream", names[i]);
        hold_stream(streams[i], LONG);
        expect_mapping_not_to_wait(1);
    }
}

static void mapping_does_not_wait_for_peer(void) {
    CUcontext owner = current_context();
    use_peer();
    hold_stream(CU_STREAM_LEGACY, LONG);
    OK(cuCtxSetCurrent(owner));
    expect_mapping_not_to_wait(2);
}

static const check CHECKS[] = {
    CHECK(kernels_run, RETRIED, RISK_UNTESTED, "The device gives a context and runs kernels"),
    CHECK(small_free_waits, 0, RISK_CACHE,
          "A 256 B cuMemFree beside a live small block waits for its context"),
    CHECK(small_free_waits_for_green, 0, RISK_GREEN, "That free waits for its green contexts"),
    CHECK(small_free_waits_for_peer, NEEDS_PEER | RETRIED, RISK_CACHE,
          "That free waits for peers, as a large one does"),
    CHECK(small_free_waits_for_caller, RETRIED, RISK_CACHE,
          "That free waits for the current context, as a large one does"),
    CHECK(small_free_waits_in_capture, 0, RISK_CAPTURES,
          "That free waits on a relaxed thread during a capture"),
    CHECK(pinned_free_waits, 0, RISK_CACHE, "cuMemFreeHost of one byte waits for its context"),
    CHECK(pinned_free_waits_for_all, RETRIED, RISK_CACHE,
          "That free waits for other contexts, as a large one does"),
    CHECK(context_wait_covers_all, 0, RISK_CACHE,
          "cuCtxSynchronize waits for every stream, green contexts' too"),
    CHECK(context_event_covers_all, 0, RISK_CACHE,
          "cuCtxRecordEvent covers every stream, green contexts' too"),
    CHECK(events_track_work, 0, RISK_CACHE,
          "An event is pending until its work is done, even if its stream is destroyed"),
    CHECK(mapping_does_not_wait, NEEDS_PAGES | RETRIED, RISK_PAGES,
          "Making, mapping, opening and unmapping a page wait for no stream"),
    CHECK(mapping_does_not_wait_for_peer, NEEDS_PAGES | NEEDS_PEER | RETRIED, RISK_PAGES,
          "Those calls do not wait for a peer that has access"),
    {0}};

const check_group wait_assumptions = {"What gpupool assumes of waits", ASSUMPTION, CHECKS};
