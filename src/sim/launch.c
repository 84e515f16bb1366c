/* The calls that queue a kernel, a host function or a wait on a stream. */
#include "sim/stream.h"

#include <dlfcn.h>
#include <pthread.h>

/* The function behind the controls' kernels. Its one argument is a sim_operation. */
static sim_object built_in;
static __typeof__(&cuLaunchKernel) interposed_launch;

static CUresult launch_built_in(CUstream stream, const sim_operation *operation) {
    LOCK();
    REQUIRE(sim.ready, NOT_INITIALIZED);
    return sim_submit(stream, operation);
}

static CUresult launch(const char *name, CUfunction function, CUstream stream, void **arguments) {
    if ((void *)function == &built_in)
        return launch_built_in(stream, arguments[0]);
    TRY(sim_admit(name, MODEST));
    LOCK();
    REQUIRE(sim_is(function, RESOURCE), INVALID_HANDLE);
    return sim_submit(stream, &(sim_operation){.kind = KERNEL});
}

/* RTLD_DEFAULT would search this library first, since it is linked with -Bsymbolic. */
static void find_interposed_launch(void) {
    void *found = dlsym(dlopen(NULL, RTLD_LAZY), "cuLaunchKernel");
    interposed_launch = found ? (__typeof__(interposed_launch))found : cuLaunchKernel;
}

/* Goes the way of a program's own launch, so that a preloaded library sees it. */
static CUresult launch_control(CUstream stream, sim_operation operation) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_interposed_launch);
    void *arguments[] = {&operation};
    return interposed_launch((CUfunction)&built_in, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL);
}

int gpupool_sim_kernel(CUstream stream, uint64_t address, size_t size, gpupool_sim_access access) {
    return launch_control(stream, (sim_operation){.kind = KERNEL,
                                                  .target.address = address,
                                                  .source.address = address,
                                                  .size = size,
                                                  .writes = access == GPUPOOL_SIM_WRITE});
}

int gpupool_sim_gate(CUstream stream) {
    return launch_control(stream, (sim_operation){.kind = GATE, .link = PLAIN_GATES});
}

int gpupool_sim_await(CUstream stream, unsigned flag) {
    REQUIRE(flag < GPUPOOL_SIM_FLAGS, INVALID_VALUE);
    return launch_control(stream, (sim_operation){.kind = GATE, .link = flag});
}

int gpupool_sim_signal(CUstream stream, unsigned flag) {
    REQUIRE(flag < GPUPOOL_SIM_FLAGS, INVALID_VALUE);
    return launch_control(stream, (sim_operation){.kind = SIGNAL, .link = flag});
}

static CUresult submit_host_function(CUstream stream, CUhostFn function, void *argument) {
    return sim_submit(
        stream,
        &(sim_operation){.kind = HOST_FUNCTION, .function = function, .argument = argument});
}

STREAM_ENTRY(cuLaunchHostFunc, , 10000, (hStream, function, argument), CUstream hStream,
             CUhostFn function, void *argument) {
    ENTER(MODEST);
    REQUIRE(function, INVALID_VALUE);
    return submit_host_function(hStream, function, argument);
}

typedef struct stream_callback {
    CUstreamCallback function;
    CUstream stream;
    void *argument;
} stream_callback;

static void run_stream_callback(void *argument) {
    stream_callback *callback = argument;
    callback->function(callback->stream, CUDA_SUCCESS, callback->argument);
    free(callback);
}

STREAM_ENTRY(cuStreamAddCallback, , 5000, (hStream, function, argument, flags), CUstream hStream,
             CUstreamCallback function, void *argument, unsigned flags) {
    ENTER(MODEST);
    REQUIRE(function && !flags, INVALID_VALUE);
    sim_stream *stream;
    TRY(sim_stream_find_for_launch(hStream, &stream));
    if (stream->capture)
        return sim_capture_break(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    stream_callback *callback = sim_zeroed(sizeof *callback);
    *callback = (stream_callback){function, hStream, argument};
    CUresult result = submit_host_function(hStream, run_stream_callback, callback);
    if (result)
        free(callback);
    return result;
}

/* Launch shapes mean nothing where no code is run. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

STREAM_ENTRY(cuLaunchKernel, , 4000,
             (function, x, y, z, block_x, block_y, block_z, shared, hStream, arguments, extra),
             CUfunction function, unsigned x, unsigned y, unsigned z, unsigned block_x,
             unsigned block_y, unsigned block_z, unsigned shared, CUstream hStream,
             void **arguments, void **extra) {
    return launch(__func__, function, hStream, arguments);
}

STREAM_ENTRY(cuLaunchCooperativeKernel, , 9000,
             (function, x, y, z, block_x, block_y, block_z, shared, hStream, arguments),
             CUfunction function, unsigned x, unsigned y, unsigned z, unsigned block_x,
             unsigned block_y, unsigned block_z, unsigned shared, CUstream hStream,
             void **arguments) {
    return launch(__func__, function, hStream, arguments);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **extra) {
    REQUIRE(config, INVALID_VALUE);
    return launch(__func__, function, config->hStream, arguments);
}

CUresult cuLaunchKernelEx_ptsz(const CUlaunchConfig *config, CUfunction function, void **arguments,
                               void **extra) {
    REQUIRE(config, INVALID_VALUE);
    return launch(__func__, function, config->hStream ? config->hStream : CU_STREAM_PER_THREAD,
                  arguments);
}
LIST_ENTRY_POINT("cuLaunchKernelEx", cuLaunchKernelEx, 11060, cuLaunchKernelEx_ptsz);

/* A stream's wait for a value or a semaphore is plain pending work: it reads and writes nothing. */
#define PENDING_WORK() \
    ENTER(MODEST);     \
    return sim_submit(hStream, &(sim_operation){.kind = KERNEL})

STREAM_ENTRY(cuStreamWaitValue32, _v2, 11070, (hStream, address, value, flags), CUstream hStream,
             CUdeviceptr address, cuuint32_t value, unsigned flags) {
    PENDING_WORK();
}

STREAM_ENTRY(cuStreamWaitValue64, _v2, 11070, (hStream, address, value, flags), CUstream hStream,
             CUdeviceptr address, cuuint64_t value, unsigned flags) {
    PENDING_WORK();
}

STREAM_ENTRY(cuStreamBatchMemOp, _v2, 11070, (hStream, count, operations, flags), CUstream hStream,
             unsigned count, CUstreamBatchMemOpParams *operations, unsigned flags) {
    PENDING_WORK();
}

STREAM_ENTRY(cuWaitExternalSemaphoresAsync, , 10000, (semaphores, waits, count, hStream),
             const CUexternalSemaphore *semaphores,
             const CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS *waits, unsigned count, CUstream hStream) {
    PENDING_WORK();
}

/* NOLINTEND(misc-unused-parameters) */
