/* The pool stands aside while any capture is open, and no longer. */
#include "driver/driver.h"
#include "preload/suite.h"
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

/* In this mode the driver allows cuMemAlloc and cuMemFree, but not the pool's wait. */
static CUstream begin_relaxed(void) {
    CUstream stream = new_stream();
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    return stream;
}

static CUresult end_capture(CUstream stream) {
    CUgraph graph;
    return cuStreamEndCapture(stream, &graph);
}

Test(captures, survive_hits_misses_frees_and_decay) {
    OK(gpupool_configure("decay:50ms"));
    simulate("free:10GiB");
    CUdeviceptr earlier = allocate(8 * MiB), ptr;
    cache_block(8 * MiB);
    CUstream stream = begin_relaxed();
    OK(cuMemFree(earlier));
    ptr = allocate(8 * MiB);
    OK(gpupool_sim_kernel(stream, ptr, 8 * MiB, GPUPOOL_SIM_WRITE));
    cr_assert_eq(cuMemAlloc(&earlier, 20 * GiB), CUDA_ERROR_OUT_OF_MEMORY);
    size_t pitch;
    cr_assert_eq(cuMemAllocPitch(&earlier, &pitch, MiB, 20480, 4), CUDA_ERROR_OUT_OF_MEMORY);
    usleep(200000);
    CUgraph graph;
    CUgraphExec executable;
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphLaunch(executable, stream));
    OK(cuMemFree(ptr));
}

Test(captures, the_cache_is_given_up_for_an_allocation_inside_one) {
    simulate("free:10GiB");
    cache_block(3 * GiB);
    cr_assert_eq(pool_stats().alloc_buffers, 1);
    CUstream stream = begin_relaxed();
    allocate(8 * GiB);
    OK(end_capture(stream));
}

Test(captures, survive_when_a_library_begins_them_past_the_hooks) {
#ifdef __SANITIZE_ADDRESS__
    cr_skip_test("AddressSanitizer refuses RTLD_DEEPBIND");
#endif
    simulate("");
    cache_block(4 * KiB);
    cr_assert_not_null(dlopen("libm.so.6", RTLD_NOW | RTLD_DEEPBIND));
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    CUresult (*begin)(CUstream, CUstreamCaptureMode) =
        gp_real_dlsym(driver, "cuStreamBeginCapture_v2");
    CUstream stream = new_stream();
    OK(begin(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    cache_block(4 * KiB);
    OK(end_capture(stream));
    cr_assert_eq(pool_stats().hits, 1);
}

Test(captures, are_counted) {
    simulate("");
    CUstream first = begin_relaxed(), second = begin_relaxed();
    OK(end_capture(first));
    cr_assert_neq(end_capture(first), CUDA_SUCCESS);
    cr_assert_not(is_pooling());
    OK(end_capture(second));
    cr_assert(is_pooling());
}

Test(captures, a_failed_begin_does_not_count) {
    simulate("");
    cr_assert_neq(cuStreamBeginCapture(NULL, CU_STREAM_CAPTURE_MODE_RELAXED), CUDA_SUCCESS);
    cr_assert(is_pooling());
    CUstream stream = begin_relaxed();
    cr_assert_neq(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED), CUDA_SUCCESS);
    cr_assert_not(is_pooling());
    OK(end_capture(stream));
    cr_assert(is_pooling());
}

Test(captures, an_invalidated_one_ends_with_an_error) {
    simulate("");
    CUstream stream = new_stream();
    CUdeviceptr ptr;
    cache_block(MiB);
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    cr_assert_eq(cuMemAlloc(&ptr, MiB), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    cr_assert_eq(end_capture(stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    cr_assert(is_pooling());
}

Test(captures, a_wrong_free_gets_the_drivers_answer) {
    simulate("");
    void *host;
    OK(cuMemAllocHost(&host, MiB));
    CUdeviceptr live = allocate(MiB), cached = cache_block(8 * MiB);
    for (int wrong = 0; wrong < 6; wrong++) {
        bool global = wrong < 3;
        CUstream stream = new_stream();
        OK(cuStreamBeginCapture(stream, global ? CU_STREAM_CAPTURE_MODE_GLOBAL
                                               : CU_STREAM_CAPTURE_MODE_RELAXED));
        CUresult result = wrong % 3 ? cuMemFree(wrong % 3 == 1 ? cached : (uintptr_t)host)
                                    : cuMemFreeHost((void *)live);
        cr_assert_eq(result,
                     global ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_ERROR_INVALID_VALUE);
        cr_assert_eq(end_capture(stream),
                     global ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS);
    }
    OK(cuMemFreeHost(host));
    OK(cuMemFree(live));
}

Test(captures, a_refused_end_or_destroy_leaves_it_open) {
    simulate("");
    CUstream stream = begin_relaxed();
    gpupool_sim_fail("cuStreamEndCapture", 1, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, false);
    cr_assert_eq(end_capture(stream), CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    gpupool_sim_fail("cuStreamDestroy", 1, CUDA_ERROR_INVALID_HANDLE, false);
    cr_assert_eq(cuStreamDestroy(stream), CUDA_ERROR_INVALID_HANDLE);
    cr_assert_not(is_pooling());
    OK(end_capture(stream));
    cr_assert(is_pooling());
}

Test(captures, end_with_their_stream) {
    simulate("");
    CUstream stream = begin_relaxed();
    OK(cuStreamDestroy(new_stream()));
    cr_assert_not(is_pooling());
    OK(cuStreamDestroy(stream));
    cr_assert(is_pooling());
}

Test(captures, end_with_their_context) {
    simulate("");
    CUcontext own;
    OK(create_context(&own, 0, 0));
    begin_relaxed();
    OK(cuCtxDestroy(own));
    cr_assert(is_pooling());

    begin_relaxed();
    use_device(0);
    OK(cuDevicePrimaryCtxRelease(0));
    OK(cuDevicePrimaryCtxReset(1));
    cr_assert_not(is_pooling());
    OK(cuDevicePrimaryCtxReset(0));
    use_device(0);
    cr_assert(is_pooling());
}

static void *capture_on_own_default_stream(void *context) {
    OK(cuCtxSetCurrent(context));
    OK(cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(end_capture(CU_STREAM_PER_THREAD));
    return NULL;
}

Test(captures, each_thread_has_its_own_default_stream) {
    CUcontext context = simulate("");
    CUresult (*begin)(CUstream, CUstreamCaptureMode);
    const int per_thread = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    OK(cuGetProcAddress("cuStreamBeginCapture", (void **)&begin, 10010, per_thread, NULL));
    OK(begin(NULL, CU_STREAM_CAPTURE_MODE_RELAXED));
    pthread_t other;
    OK(pthread_create(&other, NULL, capture_on_own_default_stream, context));
    OK(pthread_join(other, NULL));
    cr_assert_not(is_pooling());
    OK(end_capture(CU_STREAM_PER_THREAD));
    cr_assert(is_pooling());
}

static void *allocate_and_free_behind_a_gate(void *size) {
    use_device(0);
    CUdeviceptr ptr = allocate((size_t)size);
    OK(gpupool_sim_gate(NULL));
    OK(cuMemFree(ptr));
    return NULL;
}

/* A thread for each device, whose kernels wait for each other, as a collective's do. A peer's free
 * goes on to wait for the capturing context, unless it sees the capture. */
static void capture_beside_a_waiting_free(size_t size, bool as_peer) {
    pthread_t freeing;
    alarm(120);
    CUcontext first = simulate("");
    use_device(1);
    allocate(size);
    if (as_peer)
        OK(cuCtxEnablePeerAccess(first, 0));
    OK(pthread_create(&freeing, NULL, allocate_and_free_behind_a_gate, (void *)size));
    while (!gpupool_sim_blocked_threads())
        usleep(100);
    CUstream stream = new_stream();
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    gpupool_sim_open_gates();
    OK(pthread_join(freeing, NULL));
    OK(end_capture(stream));
    cr_assert_eq(pool_stats().lock_bytes, 0);
}

Test(captures, do_not_wait_for_a_hit_on_another_device) {
    capture_beside_a_waiting_free(4 * KiB, false);
}

Test(captures, do_not_wait_for_a_peers_free_and_survive_it) {
    capture_beside_a_waiting_free(8 * MiB, true);
}
