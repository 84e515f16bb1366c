#include "cli/check/driver.h"

#include <dlfcn.h>
#include <stdio.h>

struct driver_functions cu;
struct sim_controls sim;

#define QUOTE(symbol) #symbol

const char *open_driver(void) {
    static char why[512];
    const char *missing = NULL;
    if (!(cu.library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL))) {
        snprintf(why, sizeof why, "no NVIDIA driver is installed (%s)", dlerror());
        return why;
    }
#define LOAD_DECLARED(name) missing = (cu.name = dlsym(cu.library, QUOTE(name))) ? missing : #name;
#define LOAD_OTHER(name, ...) cu.name = dlsym(cu.library, #name);
#define LOAD_CONTROL(name) sim.name = dlsym(cu.library, #name);
    DECLARED_FUNCTIONS(LOAD_DECLARED)
    OTHER_FUNCTIONS(LOAD_OTHER)
    SIM_CONTROLS(LOAD_CONTROL)
    if (missing) {
        snprintf(why, sizeof why, "the NVIDIA driver lacks %s: CUDA 12.0 is needed", missing);
        return why;
    }
    cu.cuDriverGetVersion(&cu.version);
    return NULL;
}

const char *result_name(CUresult result) {
    const char *name = NULL;
    cu.cuGetErrorName(result, &name);
    return name ? name : "an unknown error";
}

void expect_result(CUresult result, CUresult wanted, const char *call) {
    if (result == wanted)
        return;
    if (wanted != CUDA_SUCCESS)
        check_fail("%s gave %s, not %s", call, result_name(result), result_name(wanted));
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        check_skip_if_crowded(call);
    check_fail("%s gave %s", call, result_name(result));
}

void expect_status(gpupool_status status, gpupool_status wanted, const char *call) {
    if (status == wanted)
        return;
    if (status == GPUPOOL_ERROR_OUT_OF_MEMORY)
        check_skip_if_crowded(call);
    check_fail("%s gave \"%s\"", call, status ? gpupool_last_error() : "success");
}
