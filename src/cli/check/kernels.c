#include "cli/check/kernels.h"

#include "cli/check/steps.h"

#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

__asm__(".pushsection .rodata\n check_ptx: .incbin \"" GP_CHECK_PTX "\"\n .byte 0\n .popsection");
extern __attribute__((visibility("hidden"))) const char check_ptx[];

enum { THREADS = 256, MOST_BLOCKS = 4096, POLL_MICROSECONDS = 100 };

typedef struct hold_signals {
    _Atomic unsigned started, released, ended;
} hold_signals;

typedef struct context_kernels {
    unsigned long long context;
    CUfunction fill, copy, hold;
    hold_signals *signals;
    CUdeviceptr signals_on_device;
} context_kernels;

static hold_signals *held;
static pthread_t stand_in;
static atomic_int threads_meant_to_wait;

static void launch(CUfunction kernel, CUstream stream, CUdeviceptr first, size_t second,
                   void *third, size_t threads) {
    size_t blocks = threads / THREADS < MOST_BLOCKS ? threads / THREADS + 1 : MOST_BLOCKS;
    void *arguments[] = {&first, &second, third};
    unsigned width = threads > 1 ? THREADS : 1;
    OK(cuLaunchKernel(kernel, blocks, 1, 1, width, 1, 1, 0, stream, arguments, NULL));
}

/* A kernel's first launch may load it, which waits for the others. So each is launched here. */
static void load(context_kernels *kernels) {
    CUmodule module;
    CUstream stream = new_stream();
    CUdeviceptr unused = 0;
    OK(cuModuleLoadData(&module, check_ptx));
    OK(cuModuleGetFunction(&kernels->fill, module, "fill"));
    OK(cuModuleGetFunction(&kernels->copy, module, "copy"));
    OK(cuModuleGetFunction(&kernels->hold, module, "hold"));
    OK(cuMemHostAlloc((void **)&kernels->signals, sizeof(hold_signals), CU_MEMHOSTALLOC_DEVICEMAP));
    OK(cuMemHostGetDevicePointer(&kernels->signals_on_device, kernels->signals, 0));
    launch(kernels->fill, stream, 0, 0, &unused, 1);
    launch(kernels->copy, stream, 0, 0, &unused, 1);
    launch(kernels->hold, stream, kernels->signals_on_device, 0, NULL, 1);
    OK(cuStreamSynchronize(stream));
}

static const context_kernels *current_kernels(void) {
    static context_kernels loaded[8];
    unsigned long long context;
    OK(cuCtxGetId(NULL, &context));
    context_kernels *kernels = loaded;
    while (kernels->hold && kernels->context != context)
        EXPECT(++kernels < loaded + COUNT(loaded), "there are too many contexts");
    if (!kernels->hold) {
        kernels->context = context;
        load(kernels);
    }
    return kernels;
}

void load_kernels(void) {
    current_kernels();
}

static void simulate_access(CUstream stream, CUdeviceptr address, size_t size,
                            gpupool_sim_access access) {
    expect_result(sim.gpupool_sim_kernel(stream, address, size, access), CUDA_SUCCESS, "a kernel");
}

void launch_fill(CUstream stream, CUdeviceptr to, size_t size, unsigned char byte) {
    unsigned word = byte * 0x01010101U;
    launch(current_kernels()->fill, stream, to, size, &word, size / sizeof word);
    if (!SIMULATED)
        return;
    simulate_access(stream, to, size, GPUPOOL_SIM_WRITE);
    OK(cuMemsetD8Async(to, byte, size, stream));
}

void launch_copy(CUstream stream, CUdeviceptr to, CUdeviceptr from, size_t size) {
    launch(current_kernels()->copy, stream, to, size, &from, size / sizeof(unsigned));
    if (!SIMULATED)
        return;
    simulate_access(stream, from, size, GPUPOOL_SIM_READ);
    simulate_access(stream, to, size, GPUPOOL_SIM_WRITE);
    OK(cuMemcpyAsync(to, from, size, stream));
}

static void *simulate_hold(void *argument) {
    hold_signals *signals = argument;
    while (!signals->released && sim.gpupool_sim_blocked_threads() <= threads_meant_to_wait)
        usleep(POLL_MICROSECONDS);
    signals->ended = true;
    sim.gpupool_sim_open_gates();
    return NULL;
}

void hold_stream(CUstream stream, hold_time time) {
    release_held_kernel();
    const context_kernels *kernels = current_kernels();
    held = kernels->signals;
    held->started = held->released = held->ended = false;
    launch(kernels->hold, stream, kernels->signals_on_device, (size_t)time * 1000000, NULL, 1);
    if (SIMULATED) {
        expect_result(sim.gpupool_sim_gate(stream), CUDA_SUCCESS, "a kernel");
        EXPECT(!pthread_create(&stand_in, NULL, simulate_hold, held), "cannot start a thread");
        return;
    }
    /* Under WSL a launch may stay in a batch until its stream is asked about. */
    for (CUresult state; !held->started; usleep(POLL_MICROSECONDS))
        if ((state = TRY(cuStreamQuery(stream))) != CUDA_ERROR_NOT_READY)
            expect_result(state, CUDA_SUCCESS, "a kernel");
}

bool is_held(void) {
    return held && !held->ended;
}

void release_held_kernel(void) {
    if (!held)
        return;
    check_step("the release of a kernel");
    held->released = true;
    if (SIMULATED)
        pthread_join(stand_in, NULL);
    while (!held->ended)
        usleep(POLL_MICROSECONDS);
    held = NULL;
    threads_meant_to_wait = 0;
}

void give_threads_time(void) {
    if (!SIMULATED)
        usleep(BRIEFLY * 1000);
}

static void (*waiting_call)(void);
static atomic_bool call_began, call_returned;

static void make_waiting_call(void) {
    call_began = true;
    waiting_call();
    call_returned = true;
}

pthread_t start_waiting_thread(void (*call)(void)) {
    waiting_call = call;
    call_began = call_returned = false;
    threads_meant_to_wait = 1;
    pthread_t thread = start_thread(make_waiting_call, current_context());
    while (!call_returned && !(SIMULATED ? sim.gpupool_sim_blocked_threads() : call_began))
        usleep(POLL_MICROSECONDS);
    give_threads_time();
    return thread;
}

double microseconds(void) {
    if (SIMULATED)
        return (double)sim.gpupool_sim_get_counters(0).nanoseconds / 1e3;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}
