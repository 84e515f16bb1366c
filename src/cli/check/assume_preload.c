/* What the preload assumes: that the driver has no way past its hooks. */
#include "cli/check/steps.h"

#include <dlfcn.h>
#include <string.h>

static bool is_in_preload(void *function) {
    Dl_info place;
    return dladdr(function, &place) && strstr(place.dli_fname, "libgpupool_preload");
}

/* The preload leaves alone a form of a call that is newer than it knows. */
static void expect_hooks(const char *const *names, size_t count) {
    static const cuuint64_t FORMS[] = {CU_GET_PROC_ADDRESS_LEGACY_STREAM,
                                       CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM};
    OK(cuInit(0));
    for (size_t i = 0; i < count; i++)
        for (size_t form = 0; form < COUNT(FORMS); form++) {
            void *function = NULL;
            CUdriverProcAddressQueryResult status;
            TRY(cuGetProcAddress(names[i], &function, cu.version, FORMS[form], &status));
            EXPECT(!function || is_in_preload(function), "this driver's newest %s is not hooked",
                   names[i]);
        }
}

static void preload_sees_memory_calls(void) {
    static const char *const NAMES[] = {"cuGetProcAddress",
                                        "cuMemAlloc",
                                        "cuMemFree",
                                        "cuMemFreeAsync",
                                        "cuMemHostAlloc",
                                        "cuMemFreeHost",
                                        "cuIpcGetMemHandle",
                                        "cuCtxEnablePeerAccess",
                                        "cuStreamBeginCapture",
                                        "cuStreamBeginCaptureToGraph",
                                        "cuStreamEndCapture",
                                        "cuCtxDestroy",
                                        "cuDevicePrimaryCtxReset",
                                        "cuDevicePrimaryCtxRelease"};
    expect_hooks(NAMES, COUNT(NAMES));
}

static void preload_sees_launches(void) {
    static const char *const NAMES[] = {"cuLaunchKernel",
                                        "cuLaunchKernelEx",
                                        "cuLaunchCooperativeKernel",
                                        "cuGraphLaunch",
                                        "cuLaunchHostFunc",
                                        "cuStreamAddCallback",
                                        "cuStreamWaitEvent",
                                        "cuStreamWaitValue32",
                                        "cuStreamWaitValue64",
                                        "cuStreamBatchMemOp",
                                        "cuWaitExternalSemaphoresAsync",
                                        "cuCtxWaitEvent",
                                        "cuGreenCtxWaitEvent"};
    expect_hooks(NAMES, COUNT(NAMES));
}

static const check CHECKS[] = {
    CHECK(preload_sees_memory_calls, PRELOADED | NOT_STARTED, RISK_PRELOAD,
          "The driver's newest calls on memory, captures and contexts are all hooked"),
    CHECK(preload_sees_launches, PRELOADED | NOT_STARTED, RISK_PRELOAD,
          "So are those that can queue a waiting kernel, which it holds back while it frees"),
    {0}};

const check_group preload_assumptions = {"What the preload assumes", ASSUMPTION, CHECKS};
