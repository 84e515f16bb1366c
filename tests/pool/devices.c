/* Several devices, their peers, and the pools created on them. */
#include "pool/fixture.h"

#define SIZE (32 * MIB)

static gpupool_stats device_stats(int device) {
    gpupool_stats now;
    PASSES(gpupool_get_stats(device, &now));
    return now;
}

static CUstream stream_on_device_1(void) {
    use_device(1);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    use_device(0);
    return stream;
}

TEST(devices, memory_comes_from_the_contexts_the_streams_or_the_pools_device) {
    needs_peer();
    gpupool_pool *second;
    void *buffers[5];
    CUcontext first = current_context();
    PASSES(gpupool_device_pool(&second, 1));
    churn(NULL, SIZE);
    PASSES(gpupool_alloc_async(&buffers[0], SIZE, stream_on_device_1()));
    PASSES(gpupool_pool_alloc(second, &buffers[1], SIZE, 0));
    PASSES(gpupool_pool_alloc_async(second, &buffers[2], SIZE, 0, NULL));
    SAME(current_context(), first);
    use_device(1);
    PASSES(gpupool_alloc(&buffers[3], SIZE));
    PASSES(gpupool_alloc_async(&buffers[4], SIZE, NULL));
    for (size_t i = 0; i < COUNT(buffers); i++) {
        EQUAL(range_of(buffers[i]).device, 1);
        work_on(NULL, buffers[i], SIZE);
    }
    HOLDS(device_stats(1).lock_buffers == 5 && device_stats(0).lock_buffers == 0);
    PASSES(gpupool_gc(1));
    AT_LEAST(device_stats(0).alloc_bytes, SIZE);
}

TEST(devices, a_pool_refuses_another_devices_stream) {
    needs_peer();
    CUstream elsewhere = stream_on_device_1();
    void *ptr;
    for (int attached = 0; attached < 2; attached++) {
        give_on(elsewhere, take_on(elsewhere, SIZE));
        REFUSES(gpupool_pool_alloc_async(the.pool, &ptr, SIZE, 0, elsewhere), INVALID_ARGUMENT);
        PASSES(gpupool_stream_attach(elsewhere));
    }
}

TEST(devices, mem_info_is_the_drivers_and_keeps_the_current_context) {
    needs_peer();
    size_t available, total, driver_available, driver_total;
    CUcontext context = current_context();
    churn(the.stream, SIZE);
    for (int device = 0; device < 2; device++) {
        PASSES(gpupool_mem_info(device, &available, &total));
        PASSES(gpupool_mem_info(device, NULL, NULL));
        gpupool_stats now = device_stats(device);
        SAME(current_context(), context);
        use_device(device);
        OK(cuMemGetInfo(&driver_available, &driver_total));
        HOLDS(available == driver_available && now.driver_free == available);
        HOLDS(total == driver_total && now.driver_total == total);
    }
}

EACH(STREAM_KINDS, a_peer_reaches_memory_that_exists_comes_later_or_moves) {
    needs_peer();
    CUstream peer = stream_on_device_1();
    void *idle = take(4 * SIZE), *existing = take(SIZE);
    give(idle);
    PASSES(gpupool_enable_peer_access(0, 1));
    PASSES(gpupool_enable_peer_access(0, 1));
    PASSES(gpupool_enable_peer_access(0, 0));
    work_on(peer, existing, SIZE);
    work_on(peer, take(16 * SIZE), 16 * SIZE);
    work_on(peer, take(4096), 4096);
    OK(cuStreamSynchronize(peer));
}

EACH(STREAM_KINDS, a_free_or_a_record_on_a_peers_stream_is_ordered_by_it) {
    needs_peer();
    CUstream peer = stream_on_device_1();
    PASSES(gpupool_enable_peer_access(0, 1));
    for (int recorded = 0; recorded < 2; recorded++) {
        void *ptr = take(SIZE);
        work_on(peer, ptr, SIZE);
        if (recorded)
            PASSES(gpupool_record_stream(ptr, peer));
        give_on(recorded ? the.stream : peer, ptr);
        forbid_growth();
        SAME(take_busy(the.stream, SIZE), ptr);
        give(ptr);
        OK(cuStreamSynchronize(the.stream));
    }
    EQUAL(device_stats(1).alloc_bytes, 0);
}

EACH(STREAM_KINDS, a_peer_keeps_its_access_with_caching_off) {
    needs_peer();
    CUstream peer = stream_on_device_1();
    PASSES(gpupool_configure("cache:off"));
    PASSES(gpupool_enable_peer_access(0, 1));
    work_on(peer, take(SIZE), SIZE);
}

TEST_ON("peer:0", devices, peer_access_may_be_impossible) {
    REFUSES(gpupool_enable_peer_access(0, 1), NOT_SUPPORTED);
    take_busy(the.stream, SIZE);
}

static gpupool_pool *new_pool(void) {
    gpupool_pool *pool;
    PASSES(gpupool_pool_create(&pool, 0));
    return pool;
}

#define CREATED_KINDS(X, ...) X(created_blocks, __VA_ARGS__) X(created_pages, __VA_ARGS__)

EACH(CREATED_KINDS, a_pool_has_its_own_memory_limit_and_gc) {
    gpupool_pool *first = the.pool, *second = new_pool();
    void *ptr;
    PASSES(gpupool_pool_set_limit(first, SIZE));
    REFUSES(gpupool_pool_alloc(first, &ptr, 4 * SIZE, 0), OUT_OF_MEMORY);
    void *cached = churn(the.stream, SIZE);
    the.pool = second;
    HOLDS(!overlap(churn(the.stream, SIZE), cached, SIZE));
    churn(the.stream, 4 * SIZE);
    EQUAL(stats().failures, 0);
    collect();
    EQUAL(device_stats(0).alloc_bytes, SIZE);
}

EACH(CREATED_KINDS, the_devices_pool_covers_those_created_on_it) {
    gpupool_pool *device;
    gpupool_range *ranges;
    size_t count;
    void *own, *ptr;
    PASSES(gpupool_device_pool(&device, 0));
    PASSES(gpupool_pool_set_limit(device, 3 * SIZE));
    PASSES(gpupool_alloc(&own, SIZE));
    void *created = take(2 * SIZE);
    REFUSES(try_take(&ptr, 1), OUT_OF_MEMORY);
    EQUAL(stats().alloc_bytes, 2 * SIZE);
    HOLDS(device_stats(0).peak_lock_bytes == 3 * SIZE && device_stats(0).failures == 1);
    PASSES(gpupool_pool_list(device, &ranges, &count));
    free(ranges);
    EQUAL(count, 2);
    give(created);
    PASSES(gpupool_gc(0));
    EQUAL(stats().alloc_bytes, 0);
}

static int never_called(int device, size_t size, void *user) {
    cr_assert_fail("the handler was called with %d, %zu and %p", device, size, user);
    return 0;
}

EACH(CREATED_KINDS, a_pool_ends_only_when_empty_and_leaves_nothing_behind) {
    size_t before = free_bytes();
    void *ptr = take_busy(the.stream, SIZE);
    PASSES(gpupool_pool_set_limit(the.pool, SIZE));
    PASSES(gpupool_pool_set_oom_handler(the.pool, never_called, NULL));
    REFUSES(gpupool_pool_destroy(the.pool), BUSY);
    give(ptr);
    PASSES(gpupool_pool_destroy(the.pool));
    REFUSES(try_take(&ptr, 1), INVALID_ARGUMENT);
    REFUSES(gpupool_pool_destroy(the.pool), INVALID_ARGUMENT);
    EQUAL(free_bytes(), before);

    the.pool = new_pool();
    gpupool_stats fresh = stats();
    HOLDS(memcmp(&fresh, &(gpupool_stats){.limit_bytes = GPUPOOL_NO_LIMIT}, sizeof fresh) == 0);
    PASSES(gpupool_pool_set_limit(the.pool, 0));
    REFUSES(try_take(&ptr, 1), OUT_OF_MEMORY);
}

TEST(created_pages, a_graph_keeps_its_pool_from_ending) {
    the.pool = new_pool();
    the.created = true;
    begin_graph(the.stream, NULL);
    churn(the.stream, SIZE);
    CUgraphExec graph = end_graph(the.stream);
    REFUSES(gpupool_pool_destroy(the.pool), BUSY);
    destroy_graph(graph);
    PASSES(gpupool_pool_destroy(the.pool));
}

TEST(devices, built_in_pools_cannot_be_destroyed) {
    REFUSES(gpupool_pool_destroy(the.pool), INVALID_ARGUMENT);
    REFUSES(gpupool_pool_destroy(gpupool_pinned_pool()), INVALID_ARGUMENT);
    REFUSES(gpupool_pool_destroy(gpupool_host_pool()), INVALID_ARGUMENT);
}

TEST(devices, each_takes_up_to_1024_pools_at_a_time) {
    gpupool_pool *pools[1024], *extra;
    for (size_t i = 0; i < COUNT(pools); i++)
        pools[i] = new_pool();
    REFUSES(gpupool_pool_create(&extra, 0), OUT_OF_MEMORY);
    for (size_t i = 0; i < COUNT(pools); i++)
        PASSES(gpupool_pool_destroy(pools[i]));
    new_pool();
    needs_peer();
    PASSES(gpupool_pool_create(&extra, 1));
}

EACH_ON("false:rdma_pages", PAGE_KINDS, pages_do_without_rdma_where_the_driver_cannot_map_such) {
    stamp(take(SIZE), SIZE, 1);
    take_busy(the.stream, 4 * SIZE);
    EQUAL(COUNTER(used_bytes), stats().alloc_bytes);
}
