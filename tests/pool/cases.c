/* Failures that users of other GPU allocators have reported. Each name ends in its report. */
#include "core/random.h"
#include "pool/fixture.h"

#include <unistd.h>

EACH(DEVICE_KINDS, small_buffers_do_not_pin_a_large_one_pytorch_35901) {
    size_t large = free_bytes() / 10 * 7;
    give(take(large));
    for (int i = 0; i < 30; i++)
        take(16000000);
    take(large);
}

EACH(CUDA_KINDS, the_cache_levels_off_under_varying_shapes_mxnet_1952) {
    void *buffers[4];
    size_t halfway = 0;
    srandom(4);
    for (int round = 0; round < 1000; round++) {
        for (size_t i = 0; i < COUNT(buffers); i++)
            buffers[i] = take((500 + random_below(501)) * (500 + random_below(501)) * 4);
        for (size_t i = 0; i < COUNT(buffers); i++)
            give(buffers[i]);
        halfway = round == 500 ? stats().peak_alloc_bytes : halfway;
    }
    AT_MOST(stats().peak_alloc_bytes, halfway + 4 * MIB);
    AT_MOST(stats().peak_alloc_bytes, stats().total_lock_bytes / 100);
}

EACH(DEVICE_KINDS, a_power_of_two_plus_one_fits_in_little_more_cuarrays_152) {
    leave_free(GIB + 8 * MIB);
    take(GIB + 1);
}

EACH(CUDA_KINDS, the_whole_limit_can_be_had_after_half_of_it_rmm_1957_cupy_7678) {
    PASSES(gpupool_pool_set_limit(the.pool, GIB));
    give(take(512 * MIB));
    take(GIB);
}

/* Each buffer is written and freed on its own stream, and no stream ever catches up. */
static void run_trace_on(size_t stream_count) {
    CUstream streams[32];
    struct {
        void *ptr;
        CUstream stream;
    } live[16] = {0};
    for (size_t i = 0; i < stream_count; i++)
        streams[i] = another_stream();
    srandom(5);
    for (size_t step = 0; step < 300; step++) {
        size_t slot = random_below(COUNT(live));
        give_on(live[slot].stream, live[slot].ptr);
        live[slot].stream = streams[step % stream_count];
        live[slot].ptr = take_busy(live[slot].stream, random_size(12) * 16 * KIB);
    }
    for (size_t slot = 0; slot < COUNT(live); slot++)
        give_on(live[slot].stream, live[slot].ptr);
    collect();
}

EACH(STREAM_KINDS, many_streams_fit_in_the_memory_of_one_rmm_2039) {
    run_trace_on(1);
    size_t one_stream = stats().peak_alloc_bytes;
    for (size_t count = 2; count <= 32; count *= 16) {
        PASSES(gpupool_pool_set_limit(the.pool, one_stream + count * 2 * MIB));
        run_trace_on(count);
    }
}

TEST(pinned, under_two_percent_more_is_pinned_pytorch_150517) {
    static const size_t SIZES[] = {129 * MIB + MIB / 2, 41 * GIB / 10, 2 * MIB + 1, 51 * MIB};
    the.pool = gpupool_pinned_pool();
    for (size_t i = 0; i < COUNT(SIZES); i++) {
        void *ptr;
        PASSES(gpupool_alloc_pinned(&ptr, SIZES[i]));
        AT_MOST(ON_SIM ? COUNTER(pinned_bytes) : stats().alloc_bytes, SIZES[i] + SIZES[i] / 50);
        PASSES(gpupool_free_pinned(ptr));
        collect();
    }
}

EACH(ALL_KINDS, a_lock_outlasts_free_and_gc_arrayfire_1709) {
    void *ptr = take(6 * MIB);
    stamp(ptr, 6 * MIB, 42);
    PASSES(gpupool_lock(ptr));
    give(ptr);
    collect();
    HOLDS(has_stamp(ptr, 6 * MIB, 42));
    HOLDS(stats().lock_bytes == 6 * MIB && stats().lock_buffers == 1);
    HOLDS(stats().user_lock_bytes == 6 * MIB && stats().user_lock_buffers == 1);
    PASSES(gpupool_unlock(ptr));
    collect();
    EQUAL(stats().alloc_bytes + stats().lock_buffers + stats().user_lock_buffers, 0);
}

static void *give_away(void *ptr) {
    give(ptr);
    collect();
    return NULL;
}

static int free_here_and_elsewhere(int device, size_t size, void *buffers) {
    (void)device, (void)size;
    give(((void **)buffers)[0]);
    join(spawn(give_away, ((void **)buffers)[1]));
    return 1;
}

EACH(ALL_KINDS, a_handler_frees_itself_and_from_another_thread_cudajl_1461) {
    PASSES(gpupool_pool_set_limit(the.pool, 64 * MIB));
    void *buffers[] = {take(30 * MIB), take(30 * MIB)};
    PASSES(gpupool_set_oom_handler(free_here_and_elsewhere, buffers));
    take(60 * MIB);
}

EACH(DEVICE_KINDS, gc_gives_the_driver_every_byte_back_jax_1222) {
    void *buffers[20] = {NULL};
    CUstream streams[] = {the.stream, another_stream()};
    size_t before = free_bytes();
    srandom(6);
    for (size_t step = 0; step < 200 + COUNT(buffers); step++) {
        void **buffer = &buffers[step % COUNT(buffers)];
        give_on(streams[step % 2], *buffer);
        *buffer = step < 200 ? take_busy(streams[step % 2], random_size(27)) : NULL;
    }
    PASSES(gpupool_gc(0));
    EQUAL(free_bytes(), before);
    if (ON_SIM)
        EQUAL(COUNTER(handles) + COUNTER(mappings) + COUNTER(allocations), 0);
}

EACH(DEVICE_KINDS, two_frameworks_take_most_of_the_device_in_turn_pytorch_43144) {
    size_t share = free_bytes() / 10 * 6;
    gpupool_pool *other;
    void *theirs;
    PASSES(gpupool_pool_create(&other, 0));
    for (int turn = 0; turn < 2; turn++) {
        give(take(share));
        PASSES(turn ? gpupool_pool_alloc(other, &theirs, share, 0)
                    : gpupool_pool_alloc_async(other, &theirs, share, 0, NULL));
        PASSES(gpupool_free_async(theirs, NULL));
    }
}

BARE_TEST(ANY_DRIVER, options, a_limit_in_the_environment_binds_every_pool_pytorch_18626) {
    void *ptr;
    setenv("GPUPOOL_CONF", "limit:1GiB,publish:off", true);
    PASSES(gpupool_alloc(&ptr, 600 * MIB));
    REFUSES(gpupool_alloc_async(&ptr, 600 * MIB, NULL), OUT_OF_MEMORY);
    HOLDS(strstr(gpupool_last_error(), "limit"));
    PASSES(gpupool_alloc_async(&ptr, 400 * MIB, NULL));
    new_block(2 * GIB);
}

EACH(STREAM_KINDS, a_new_stream_with_a_destroyed_ones_handle_cupy_8068) {
    size_t first_round = 0;
    for (int round = 0; round < 50; round++) {
        CUstream stream = another_stream();
        churn(stream, 32 * MIB);
        churn(stream, 4096);
        end_stream(stream);
        OK(cuCtxSynchronize());
        first_round = first_round ? first_round : stats().alloc_bytes;
    }
    EQUAL(stats().peak_alloc_bytes, first_round);
    collect();
    EQUAL(stats().alloc_bytes, 0);
}

EACH(ALL_KINDS, a_double_free_does_not_hand_a_buffer_out_twice_cub_329) {
    void *ptr = take(4096);
    give(ptr);
    REFUSES(try_give(ptr), INVALID_POINTER);
    HOLDS(!overlap(take(4096), take(4096), 4096));
}

EACH(STREAM_KINDS, a_capture_survives_a_miss_and_running_out_pytorch_159594) {
    void *ptr;
    PASSES(gpupool_pool_set_limit(the.pool, 256 * MIB));
    churn(another_stream(), 200 * MIB);
    begin_graph(the.stream, NULL);
    take_busy(the.stream, 20 * MIB);
    REFUSES(try_take(&ptr, 300 * MIB), OUT_OF_MEMORY);
    stamp(ptr = take(200 * MIB), 200 * MIB, 5);
    CUgraphExec graph = end_graph(the.stream);
    OK(cuGraphLaunch(graph, the.stream));
    HOLDS(has_stamp(ptr, 200 * MIB, 5));
}

EACH(DEVICE_KINDS, caching_off_shows_overruns_and_late_use_rmm_1899) {
    CUdeviceptr base;
    size_t size;
    give(take(1000));
    PASSES(gpupool_set_option("cache", "off"));
    collect();
    void *ptr = take_busy(the.stream, 1000);
    OK(cuMemGetAddressRange(&base, &size, (uintptr_t)ptr));
    HOLDS(base == (uintptr_t)ptr && size == 1000);
    give(ptr);
    cr_assert_neq(cuMemGetAddressRange(&base, &size, base), CUDA_SUCCESS);
    EQUAL(stats().alloc_bytes, 0);
}

EACH(ALL_KINDS, every_pointer_suits_a_texture_onnxruntime_12289) {
    for (size_t size = 1; size < 3000; size += 37)
        EQUAL((uintptr_t)take(size) % 512, 0);
}
