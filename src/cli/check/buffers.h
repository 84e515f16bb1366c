/* The library's buffers, as the addresses that kernels take. Each ends the check on an error. */
#ifndef GP_CLI_CHECK_BUFFERS_H
#define GP_CLI_CHECK_BUFFERS_H

#include "cli/check/steps.h"

static inline CUdeviceptr aligned_buffer(const void *buffer) {
    EXPECT((uintptr_t)buffer % 512 == 0, "a buffer is not aligned to 512 bytes");
    return (CUdeviceptr)buffer;
}

static inline CUdeviceptr pool_block(size_t size) {
    void *buffer;
    POOL(gpupool_alloc(&buffer, size));
    return aligned_buffer(buffer);
}

static inline CUdeviceptr pool_buffer(size_t size, CUstream stream) {
    void *buffer;
    POOL(gpupool_alloc_async(&buffer, size, stream));
    return aligned_buffer(buffer);
}

static inline void pool_free(CUdeviceptr buffer) {
    POOL(gpupool_free((void *)buffer));
}

static inline void pool_free_on(CUdeviceptr buffer, CUstream stream) {
    POOL(gpupool_free_async((void *)buffer, stream));
}

/* Under the preload, these are its figures. */
static inline gpupool_stats pool_stats(void) {
    gpupool_stats stats;
    POOL(gpupool_peek_stats(0, &stats));
    return stats;
}

/* On a device that is nearly full, the pool keeps no cache. */
static inline void expect_cache_hits(void) {
    if (pool_stats().hits)
        return;
    check_skip_if_crowded("a cache");
    check_fail("no buffer came from the cache");
}

/* Two buffers of this size, with a live one after each, can become one only by a move. */
#define ISLAND (48 * MIB)

#endif
