/* Green contexts. Each has its own id and streams, and is waited for alone; its memory is its
 * primary context's, and a wait for that covers it. Its share of the device is ignored. */
#include "sim/context.h"

#if CUDA_VERSION < 12040
typedef struct CUdevResourceDesc_st *CUdevResourceDesc;
typedef enum { CU_DEV_RESOURCE_TYPE_SM = 1 } CUdevResourceType;
typedef struct {
    CUdevResourceType type;
    unsigned char padding[92];
    struct {
        unsigned smCount;
    } sm;
} CUdevResource;
#endif

ENTRY(cuDeviceGetDevResource, , 12040, CUdevice ordinal, CUdevResource *resource,
      CUdevResourceType type) {
    int count;
    REQUIRE(resource && type == CU_DEV_RESOURCE_TYPE_SM, INVALID_VALUE);
    TRY(cuDeviceGetAttribute(&count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, ordinal));
    *resource = (CUdevResource){.type = type, .sm.smCount = count};
    return CUDA_SUCCESS;
}

ENTRY(cuDevResourceGenerateDesc, , 12040, CUdevResourceDesc *share, CUdevResource *resources,
      unsigned count) {
    static char whole_device;
    ADMIT(CHEAP);
    REQUIRE(share && resources && count && resources->type == CU_DEV_RESOURCE_TYPE_SM,
            INVALID_VALUE);
    *share = (CUdevResourceDesc)&whole_device;
    return CUDA_SUCCESS;
}

ENTRY(cuGreenCtxCreate, , 12040, CUgreenCtx *green, CUdevResourceDesc share, CUdevice ordinal,
      unsigned flags) {
    CUcontext primary;
    (void)share;
    (void)flags;
    ENTER(MODEST);
    REQUIRE(green, INVALID_VALUE);
    TRY(cuDevicePrimaryCtxRetain(&primary, ordinal));
    *green = (CUgreenCtx)sim_green_context_new(primary);
    return CUDA_SUCCESS;
}

ENTRY(cuCtxFromGreenCtx, , 12040, CUcontext *context, CUgreenCtx green) {
    ADMIT(CHEAP);
    REQUIRE(context && sim_is(green, CONTEXT), INVALID_VALUE);
    *context = (CUcontext)green;
    return CUDA_SUCCESS;
}

ENTRY(cuGreenCtxDestroy, , 12040, CUgreenCtx green) {
    ENTER(MODEST);
    REQUIRE(sim_is(green, CONTEXT), INVALID_CONTEXT);
    CUdevice ordinal = ((sim_context *)green)->device->ordinal;
    sim_context_destroy(green);
    return cuDevicePrimaryCtxRelease_v2(ordinal);
}
