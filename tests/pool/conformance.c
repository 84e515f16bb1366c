/* What every kind of pool does alike: buffers, their contents, and the statistics. */
#include "core/random.h"
#include "pool/fixture.h"

static const size_t SIZES[] = {1,       511, 512,     513,         4096,        100000,
                               MIB - 1, MIB, MIB + 1, 2 * MIB + 1, 9 * MIB + 7, 33 * MIB};

EACH(ALL_KINDS, nothing_is_allocated_and_freed_for_free) {
    void *ptr = &ptr;
    PASSES(try_take(&ptr, 0));
    SAME(ptr, NULL);
    give(NULL);
    EQUAL(stats().alloc_bytes + stats().hits + stats().misses, 0);
}

EACH(ALL_KINDS, buffers_are_aligned_apart_and_keep_their_contents) {
    void *buffers[COUNT(SIZES)];
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < COUNT(SIZES); i++)
            stamp(buffers[i] = take(SIZES[i]), SIZES[i], (int)i + round);
        if (round == 1)
            collect();
        for (size_t i = 0; i < COUNT(SIZES); i++) {
            HOLDS(has_stamp(buffers[i], SIZES[i], (int)i + round));
            give(buffers[i]);
        }
    }
}

EACH(ALL_KINDS, a_larger_alignment_is_met_and_loses_no_memory) {
    void *buffers[4];
    for (size_t alignment = 1; alignment <= 16 * MIB; alignment *= 8) {
        for (size_t i = 0; i < COUNT(buffers); i++) {
            buffers[i] = take_aligned(SIZES[3 * i], alignment);
            EQUAL((uintptr_t)buffers[i] % (alignment < 512 ? 512 : alignment), 0);
            AT_LEAST(range_of(buffers[i]).size, SIZES[3 * i]);
            stamp(buffers[i], SIZES[3 * i], (int)i + 1);
        }
        for (size_t i = 0; i < COUNT(buffers); i++) {
            HOLDS(has_stamp(buffers[i], SIZES[3 * i], (int)i + 1));
            give(buffers[i]);
        }
    }
    collect();
    EQUAL(stats().alloc_bytes, 0);
}

EACH(DEVICE_KINDS, the_largest_alignment_is_met) {
    EQUAL((uintptr_t)take_aligned(1, GIB) % GIB, 0);
}

EACH(CUDA_KINDS, a_freed_buffer_is_reused_without_the_driver) {
    for (size_t i = 0; i < COUNT(SIZES); i++) {
        give(take(SIZES[i]));
        gpupool_stats before = stats();
        for (int round = 0; round < 10; round++)
            give(take(SIZES[i]));
        EQUAL(stats().hits, before.hits + 10);
        EQUAL(stats().misses, before.misses);
        EQUAL(stats().driver_calls, before.driver_calls);
    }
}

EACH(CUDA_KINDS, freed_memory_counts_as_allocated_but_not_as_locked) {
    void *first = take(8 * MIB), *second = take(8 * MIB - 100);
    gpupool_stats live = stats();
    HOLDS(live.lock_bytes == 16 * MIB && live.lock_buffers == 2 && live.misses >= 1);
    HOLDS(live.alloc_bytes >= live.lock_bytes && live.alloc_buffers >= 2 && live.driver_calls);
    EQUAL(live.requested_bytes, 16 * MIB - 100);
    EQUAL(live.user_lock_bytes + live.user_lock_buffers + live.graph_bytes + live.pending_bytes, 0);
    give(first);
    HOLDS(stats().lock_bytes == 8 * MIB && stats().lock_buffers == 1 && stats().alloc_buffers >= 2);
    give(second);
    EQUAL(stats().lock_bytes + stats().lock_buffers + stats().requested_bytes, 0);
    EQUAL(stats().alloc_bytes, live.alloc_bytes);
    collect();
    EQUAL(stats().alloc_bytes + stats().alloc_buffers, 0);
    EQUAL(stats().peak_alloc_bytes, live.alloc_bytes);
}

EACH_ON(SIM, CUDA_KINDS, allocated_bytes_are_what_the_driver_has_given) {
    void *buffers[8] = {NULL};
    srandom(1);
    give(take(4 * MIB));
    for (int step = 0; step < 100; step++) {
        void **buffer = &buffers[random_below(COUNT(buffers))];
        give(*buffer);
        *buffer = take(MIB + random_size(24));
        size_t probes_chunk = the.kind == GPUPOOL_KIND_BLOCK && !the.ordered ? 2 * MIB : 0;
        EQUAL(stats().alloc_bytes + probes_chunk, COUNTER(used_bytes) + COUNTER(pinned_bytes));
    }
}

EACH(ALL_KINDS, statistics_and_peaks_follow_a_model_exactly) {
    gpupool_range live[32] = {0};
    gpupool_stats model = {0};
    CUstream streams[] = {the.stream, another_stream(), another_stream()};
    srandom(2);
    for (int step = 1; step <= 600; step++) {
        size_t slot = random_below(COUNT(live)), size = random_size(22);
        CUstream stream = streams[slot % COUNT(streams)];
        gpupool_range *buffer = &live[slot];
        model.lock_bytes -= buffer->size;
        model.requested_bytes -= buffer->requested;
        model.lock_buffers += buffer->ptr ? -1 : 1;
        if (buffer->ptr) {
            give_on(stream, buffer->ptr);
            *buffer = (gpupool_range){0};
        } else {
            *buffer = range_of(take_on(stream, size));
            model.lock_bytes += buffer->size;
            model.total_lock_bytes += buffer->size;
            model.requested_bytes += size;
            model.hits++;
        }
        if (step % 130 == 0) {
            PASSES(gpupool_pool_reset_peaks(the.pool));
            EQUAL(stats().peak_alloc_bytes, stats().alloc_bytes);
            model.peak_lock_bytes = model.peak_requested_bytes = 0;
        }
        model.peak_lock_bytes = MAX(model.peak_lock_bytes, model.lock_bytes);
        model.peak_requested_bytes = MAX(model.peak_requested_bytes, model.requested_bytes);
        if (step % 20) /* peaks must be right even though nobody was looking */
            continue;
        gpupool_stats now = stats();
        HOLDS(now.lock_bytes == model.lock_bytes && now.lock_buffers == model.lock_buffers);
        EQUAL(now.requested_bytes, model.requested_bytes);
        EQUAL(now.peak_lock_bytes, model.peak_lock_bytes);
        EQUAL(now.peak_requested_bytes, model.peak_requested_bytes);
        EQUAL(now.total_lock_bytes, model.total_lock_bytes);
        EQUAL(now.hits + now.misses, model.hits);
    }
}

static void *take_and_give(void *size) {
    give(take((size_t)size));
    return NULL;
}

static void *take_only(void *size) {
    return take((size_t)size);
}

EACH(ALL_KINDS, peaks_add_up_only_what_threads_hold_at_the_same_time) {
    give(take(4 * MIB));
    join(spawn(take_and_give, (void *)(4 * MIB)));
    EQUAL(stats().peak_lock_bytes, 4 * MIB);
    void *theirs = join(spawn(take_only, (void *)(4 * MIB)));
    give(take(4 * MIB));
    give(theirs);
    EQUAL(stats().peak_lock_bytes, 8 * MIB);
    EQUAL(stats().lock_bytes, 0);
}

EACH(CUDA_KINDS, memory_that_one_thread_has_cached_serves_another) {
    give(take(32 * MIB));
    size_t held = stats().alloc_bytes;
    for (int thread = 0; thread < 5; thread++)
        join(spawn(take_and_give, (void *)(32 * MIB)));
    give(take(32 * MIB));
    EQUAL(stats().peak_alloc_bytes, held);
}

EACH(ALL_KINDS, every_free_function_takes_the_buffer) {
    gpupool_status (*const frees[])(void *) = {gpupool_free, gpupool_free_pinned, gpupool_free_host,
                                               gpupool_free_deferred};
    gpupool_status (*const on_stream[])(void *, gpupool_stream) = {gpupool_free_async,
                                                                   gpupool_free_pinned_async};
    for (size_t i = 0; i < COUNT(frees); i++) {
        PASSES(frees[i](take(3 * MIB)));
        PASSES(frees[i](NULL));
    }
    for (size_t i = 0; i < COUNT(on_stream); i++) {
        void *ptr = take(3 * MIB);
        if (the.kind == GPUPOOL_KIND_HOST) {
            REFUSES(on_stream[i](ptr, the.stream), INVALID_ARGUMENT);
            give(ptr);
        } else {
            PASSES(on_stream[i](ptr, the.stream));
        }
        PASSES(on_stream[i](NULL, the.stream));
    }
    collect();
    EQUAL(stats().alloc_bytes + stats().lock_buffers, 0);
}

EACH(CUDA_KINDS, gc_waits_for_work_and_spares_live_buffers) {
    void *live = take(3 * MIB), *small = take(100);
    stamp(live, 3 * MIB, 1);
    stamp(small, 100, 2);
    churn(the.stream, 200 * MIB);
    churn(the.stream, 5000);
    collect();
    AT_MOST(stats().alloc_bytes, 40 * MIB);
    HOLDS(has_stamp(live, 3 * MIB, 1) && has_stamp(small, 100, 2));
}

EACH(CUDA_KINDS, a_small_job_stays_small) {
    size_t before = free_bytes();
    take(KIB);
    AT_MOST(stats().alloc_bytes, 4 * MIB);
    AT_MOST(before - free_bytes(), 4 * MIB);
}

EACH(ALL_KINDS, many_small_buffers_all_come_back) {
    static void *buffers[5000];
    for (size_t i = 0; i < COUNT(buffers); i++)
        buffers[i] = take(512);
    EQUAL(stats().lock_buffers, COUNT(buffers));
    AT_MOST(stats().alloc_bytes, 4 * MIB);
    for (size_t i = 0; i < COUNT(buffers); i++)
        give(buffers[i * 7 % COUNT(buffers)]);
    collect();
    EQUAL(stats().alloc_bytes + stats().alloc_buffers, 0);
}
