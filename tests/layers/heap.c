#include "layers/toy.h"

TestSuite(heap, .init = start_toy, .timeout = 60);

Test(heap, there_is_one_for_each_key_and_a_cache_for_each_stream) {
    gpupool_pool *child;
    OK(gp_pool_open_child(pool, &child));
    cr_assert(toy_heap(pool) == heap && toy_heap(child) != heap);
    cr_assert(cache_of(heap, stream_a) == cache_a && cache_a != cache_b &&
              cache_a != heap->commons);
}

Test(heap, a_stream_reuses_its_own_memory_at_once) {
    uintptr_t address = allocate(cache_a, BLOCK);
    queue(stream_a, 0);
    release(address);
    cr_assert_eq(allocate(cache_a, BLOCK), address);
    cr_assert_eq(pool->counts[GP_COUNT_MISSES], 1);
}

Test(heap, another_stream_gets_it_only_when_the_work_is_done) {
    uintptr_t address = allocate(cache_a, BLOCK);
    queue(stream_a, 0);
    release(address);
    cr_assert_neq(allocate(cache_b, BLOCK), address);
    finish(0);
    cr_assert_eq(allocate(cache_b, BLOCK), address);
    cr_assert(cache_a->reserved == 0 && cache_b->reserved == 2 * BLOCK);
}

Test(heap, or_behind_that_work_if_it_may_wait) {
    uintptr_t address = allocate(cache_a, BLOCK);
    queue(stream_a, 0);
    release(address);
    gp_request request = request_for(cache_b, BLOCK);
    request.after_oom = request.may_wait = true;
    cr_assert_eq(serve(request), address);
    gpupool_sim_complete();
    cr_assert_eq(cuStreamQuery(stream_b), CUDA_ERROR_NOT_READY);
}

Test(heap, a_new_stream_with_an_old_handle_does_not_get_busy_memory) {
    CUstream next;
    uintptr_t address = allocate(cache_a, BLOCK);
    queue(stream_a, 0);
    release(address);
    OK(cuStreamDestroy(stream_a));
    OK(cuStreamCreate(&next, CU_STREAM_NON_BLOCKING));
    cr_assert_eq(next, stream_a);
    gp_cache *cache = cache_of(heap, next);
    cr_assert_neq(allocate(cache, BLOCK), address);
    finish(0);
    cr_assert_eq(allocate(cache, BLOCK), address);
}

Test(heap, finds_only_buffers_that_are_in_use) {
    gp_buffer buffer;
    uintptr_t address = allocate(cache_a, BLOCK);
    cr_assert(gp_buffer_find_around(address + BLOCK - 1, &buffer));
    cr_assert(buffer.cache == cache_a && buffer.range->address == address);
    gp_cache_unlock(cache_a);
    cr_assert_not(gp_buffer_find_around(address + BLOCK, &buffer));
    release(address);
    cr_assert_eq(gp_buffer_find_live((void *)address, false, &buffer),
                 GPUPOOL_ERROR_INVALID_POINTER);
}

Test(heap, forgets_a_dead_contexts_memory_and_refunds_the_pool) {
    gp_buffer buffer;
    uintptr_t address = allocate(cache_a, BLOCK);
    release(allocate(cache_b, BLOCK));
    cr_assert_eq(pool->reserved, 2 * BLOCK);
    reset_context();
    cr_assert(!pool->reserved && !gp_buffer_find(address, &buffer));
}

Test(heap, a_charge_that_the_parent_refuses_is_undone_in_the_child) {
    gpupool_pool *child;
    OK(gp_pool_open_child(pool, &child));
    pool->limit = BLOCK;
    OK(gp_pool_charge(child, BLOCK));
    cr_assert_eq(gp_pool_charge(child, 1), GPUPOOL_ERROR_OUT_OF_MEMORY);
    cr_assert(child->reserved == BLOCK && pool->reserved == BLOCK && !gp_pool_room(child));
}
