/* How the H100's driver starts, finds functions and ends contexts, where gpupool works either way.
 */
#include "cli/check/steps.h"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

static void expect_look_ups(void) {
    enum { PER_THREAD = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM };
    static const struct {
        const char *name;
        int version, flags;
        const char *symbol;
    } CASES[] = {{"cuMemAlloc", 12000, 0, "cuMemAlloc_v2"},
                 {"cuMemAlloc", 3020, PER_THREAD, "cuMemAlloc_v2"},
                 {"cuMemFreeAsync", 11020, PER_THREAD, "cuMemFreeAsync_ptsz"},
                 {"cuMemcpyHtoD", 7000, PER_THREAD, "cuMemcpyHtoD_v2_ptds"},
                 {"cuStreamBeginCapture", 10000, 0, "cuStreamBeginCapture"},
                 {"cuStreamBeginCapture", 10010, PER_THREAD, "cuStreamBeginCapture_v2_ptsz"},
                 {"cuGetProcAddress", 11030, 0, "cuGetProcAddress"},
                 {"cuGetProcAddress", 12000, 0, "cuGetProcAddress_v2"}};
    void *function;
    CUdriverProcAddressQueryResult status;
    for (size_t c = 0; c < COUNT(CASES); c++) {
        OK(cuGetProcAddress(CASES[c].name, &function, CASES[c].version, CASES[c].flags, &status));
        EXPECT(function && function == dlsym(cu.library, CASES[c].symbol),
               "%s of version %d is not %s", CASES[c].name, CASES[c].version, CASES[c].symbol);
    }
    TRY(cuGetProcAddress("cuMemFreeAsync", &function, 11010, 0, &status));
    EXPECT(!function && status == CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT,
           "a function is found before its version");
    TRY(cuGetProcAddress("cuNothing", &function, 12000, 0, &status));
    EXPECT(!function && status == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND, "cuNothing is found");
}

static void starting_up(void) {
    CUdeviceptr block;
    size_t available, total;
    int status = 0;
    FAILS(cuMemAlloc(&block, 1), NOT_INITIALIZED);
    OK(cuInit(0));
    FAILS(cuMemAlloc(&block, 1), INVALID_CONTEXT);
    FAILS(cuMemGetInfo(&available, &total), INVALID_CONTEXT);
    expect_look_ups();
    use_device(0);
    pid_t child = fork();
    if (child == 0)
        _exit(cu.cuMemAlloc(&block, 256) != CUDA_ERROR_NOT_INITIALIZED);
    EXPECT(waitpid(child, &status, 0) == child && !status, "a forked child is not refused");
}

static CUresult ask_buffer_id(const void *address) {
    unsigned long long id;
    return TRY(cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, (CUdeviceptr)address));
}

static void context_deaths(void) {
    CUcontext primary = current_context(), other = use_new_context();
    CUdeviceptr lost = new_block(64 * MIB), block = new_block(64 * MIB);
    unsigned long long id;
    void *portable;
    OK(cuMemHostAlloc(&portable, 1, CU_MEMHOSTALLOC_PORTABLE));
    OK(cuCtxSetCurrent(primary));
    OK(cuMemFree(block));
    size_t before = free_bytes();
    OK(cuCtxDestroy(other));
    EXPECT(free_bytes() >= before + 64 * MIB, "a context's blocks outlive it");
    FAILS(cuMemFree(lost), INVALID_VALUE);
    check_note("asking about its portable pinned memory gives %s",
               result_name(ask_buffer_id(portable)));
    block = new_block(64 * MIB);
    OK(cuDevicePrimaryCtxReset(0));
    FAILS(cuCtxGetId(primary, &id), CONTEXT_IS_DESTROYED);
    EXPECT(use_device(0) == primary, "a reset changes the context's handle");
    FAILS(cuMemcpyDtoH(&id, block, 4), INVALID_VALUE);
    for (int depth = 0; depth < 2; depth++) {
        OK(cuCtxSetCurrent(NULL));
        TRY(cuDevicePrimaryCtxRelease(0));
    }
    check_note("with no context left, %s", result_name(ask_buffer_id(portable)));
    check_note("cuCtxGetId after the last release gives %s",
               result_name(TRY(cuCtxGetId(primary, &id))));
}

static void process_list(void) {
    enum { INSUFFICIENT_SIZE = 7 };
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL), *card;
    if (!library)
        check_skip("NVML is not installed");
    int (*start)(void) = dlsym(library, "nvmlInit_v2");
    int (*find)(const char *, void **) = dlsym(library, "nvmlDeviceGetHandleByUUID");
    int (*list)(void *, unsigned *, void *) =
        dlsym(library, "nvmlDeviceGetComputeRunningProcesses_v3");
    gpupool_device_info info;
    unsigned count = 0;
    POOL(gpupool_get_device_info(0, &info));
    if (!start || !find || !list || start() || find(info.uuid, &card))
        check_skip("NVML does not know this device");
    int result = list(card, &count, NULL);
    EXPECT((!result || result == INSUFFICIENT_SIZE) && count,
           "it lists none (status %d), so `gpupool available` goes by free memory alone", result);
    check_note("it lists %u, of which this check is one", count);
}

static const check CHECKS[] = {
    CHECK(starting_up, NOT_STARTED, RISK_NONE,
          "Calls need cuInit, a context and no fork; look-ups go by version"),
    CHECK(context_deaths, RETRIED, RISK_NONE,
          "Blocks die with their context, and a reset keeps the handle"),
    CHECK(process_list, 0, RISK_NONE, "NVML lists a process that has a context"),
    {0}};

const check_group process_probes = {"Probes of processes, which gpupool does not depend on", PROBE,
                                    CHECKS};
