/* Each case is a program that works on the driver's own allocators. A hang ends in a timeout. */
#ifndef GP_TESTS_SAFETY_FIXTURE_H
#define GP_TESTS_SAFETY_FIXTURE_H

#include "sim/fixture.h"

#include <gpupool/gpupool.h>
#include <pthread.h>
#include <unistd.h>

static inline void start_strictly(void) {
    cr_assert_null(gpupool_sim_configure("strict:1,races:abort"));
}

#define SAFETY_SUITE(name) TestSuite(name, .init = start_strictly, .timeout = 60)

static inline size_t used_bytes(int device) {
    return gpupool_sim_get_counters(device).used_bytes;
}

static inline size_t peak_bytes(void) {
    return gpupool_sim_get_counters(0).peak_bytes;
}

static inline CUstream side_stream(void) {
    return new_stream(CU_STREAM_NON_BLOCKING);
}

static inline CUstream attached_stream(void) {
    CUstream stream = side_stream();
    OK(gpupool_stream_attach(stream));
    return stream;
}

static inline void write_on(CUstream stream, void *buffer, size_t size) {
    OK(gpupool_sim_kernel(stream, (uintptr_t)buffer, size, GPUPOOL_SIM_WRITE));
}

static inline void *written_buffer(size_t size, CUstream stream) {
    void *buffer;
    OK(gpupool_alloc_async(&buffer, size, stream));
    write_on(stream, buffer, size);
    return buffer;
}

static inline void use_temporary(size_t size, CUstream stream) {
    OK(gpupool_free_async(written_buffer(size, stream), stream));
}

static inline void *pooled_block(size_t size) {
    void *block;
    OK(gpupool_alloc(&block, size));
    return block;
}

static inline pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, body, argument), 0);
    return thread;
}

static inline void wait_for_a_blocked_thread(void) {
    while (!gpupool_sim_blocked_threads())
        usleep(100);
}

#endif
