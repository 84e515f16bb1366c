/* What kernels say of themselves. All are alike: 32 registers, and no memory of their own. */
#include "sim/call.h"

enum { MOST_THREADS = 1024, THREADS_PER_PROCESSOR = 2048, BLOCKS_PER_PROCESSOR = 32 };

#define ENTER_FUNCTION(function) \
    ADMIT(CHEAP);                \
    REQUIRE(sim_is(function, RESOURCE), INVALID_HANDLE)

ENTRY(cuFuncGetAttribute, , 2020, int *value, CUfunction_attribute attribute, CUfunction function) {
    static const int VALUES[CU_FUNC_ATTRIBUTE_MAX] = {
        [CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = MOST_THREADS,
        [CU_FUNC_ATTRIBUTE_NUM_REGS] = 32,
        [CU_FUNC_ATTRIBUTE_PTX_VERSION] = 90,
        [CU_FUNC_ATTRIBUTE_BINARY_VERSION] = 90,
        [CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = 49152,
    };
    ENTER_FUNCTION(function);
    REQUIRE(value && (unsigned)attribute < COUNT(VALUES), INVALID_VALUE);
    *value = VALUES[attribute];
    return CUDA_SUCCESS;
}

/* Tuning means nothing where no code is run. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

ENTRY(cuKernelGetAttribute, , 12000, int *value, CUfunction_attribute attribute, CUkernel kernel,
      CUdevice device) {
    return cuFuncGetAttribute(value, attribute, (CUfunction)kernel);
}

ENTRY(cuFuncSetAttribute, , 9000, CUfunction function, CUfunction_attribute attribute, int value) {
    ENTER_FUNCTION(function);
    return CUDA_SUCCESS;
}

ENTRY(cuKernelSetAttribute, , 12000, CUfunction_attribute attribute, int value, CUkernel kernel,
      CUdevice device) {
    return cuFuncSetAttribute((CUfunction)kernel, attribute, value);
}

ENTRY(cuFuncSetCacheConfig, , 3000, CUfunction function, CUfunc_cache config) {
    ENTER_FUNCTION(function);
    return CUDA_SUCCESS;
}

ENTRY(cuKernelSetCacheConfig, , 12000, CUkernel kernel, CUfunc_cache config, CUdevice device) {
    return cuFuncSetCacheConfig((CUfunction)kernel, config);
}

ENTRY(cuFuncSetBlockShape, , 2000, CUfunction function, int x, int y, int z) {
    ENTER_FUNCTION(function);
    return CUDA_SUCCESS;
}

ENTRY(cuOccupancyMaxActiveBlocksPerMultiprocessor, , 6050, int *blocks, CUfunction function,
      int threads, size_t shared) {
    ENTER_FUNCTION(function);
    REQUIRE(blocks && threads > 0, INVALID_VALUE);
    *blocks = MIN(THREADS_PER_PROCESSOR / threads, BLOCKS_PER_PROCESSOR);
    return CUDA_SUCCESS;
}

ENTRY(cuOccupancyMaxPotentialBlockSize, , 6050, int *blocks, int *threads, CUfunction function,
      CUoccupancyB2DSize shared_for, size_t shared, int limit) {
    ENTER_FUNCTION(function);
    REQUIRE(blocks && threads && limit >= 0, INVALID_VALUE);
    *threads = limit ? MIN(limit, MOST_THREADS) : MOST_THREADS;
    *blocks = PROCESSORS * MIN(THREADS_PER_PROCESSOR / *threads, BLOCKS_PER_PROCESSOR);
    return CUDA_SUCCESS;
}

/* NOLINTEND(misc-unused-parameters) */
