#include "layers/toy.h"

#include "pool/heap/borrow.h"
#include "pool/heap/owners.h"
#include "pool/heap/pending.h"

gpupool_pool *pool;
gp_heap *heap;
gp_cache *cache_a, *cache_b;

static gpupool_status add_block(gp_request *request) {
    static uintptr_t next = GP_GIB;
    gp_cache *cache = request->cache;
    GP_TRY(gp_pool_charge(cache->pool, request->size));
    GP_SCOPED_SPIN(&cache->lock);
    cr_assert(gp_spares_reserve(&cache->spares, 1));
    gp_range *block = gp_spare_pop(&cache->spares);
    *block = (gp_range){.address = next, .size = request->size};
    next += block->size;
    cache->reserved += block->size;
    gp_table_insert(&cache->table, block);
    gp_bins_insert(&gp_request_lane(request)->idle, block);
    request->fresh = true;
    return gp_request_serve(request, block);
}

static gpupool_status miss(gp_request *request) {
    GP_SCOPED_HEAP(request->cache->heap);
    gp_heap_tidy(request->cache->heap, true);
    GP_TRY(gp_borrow(request, (gp_need){.least = request->size, .most = request->size}));
    if (!request->address)
        GP_TRY(gp_pending_borrow(request, request->size));
    return request->address ? GPUPOOL_OK : add_block(request);
}

const gp_backing toy_backing = {GPUPOOL_KIND_BLOCK, .per_stream = true, .miss = miss};

gp_heap *toy_heap(gpupool_pool *owner) {
    gp_heap *found;
    OK(gp_heap_get((gp_heap_key){&toy_backing, 0, owner, context}, &found));
    return found;
}

gp_cache *cache_of(gp_heap *within, CUstream handle) {
    gp_stream stream;
    gp_cache *cache;
    OK(gp_stream_identify(handle, &stream));
    OK(gp_stream_find_context(&stream));
    GP_SCOPED_HEAP(within);
    OK(gp_stream_cache(within, &stream, &cache));
    return cache;
}

static void forget(gp_context *dead) {
    gp_heaps_forget(dead);
    gp_events_forget(dead);
}

void start_toy(void) {
    start();
    gp_context_on_death = forget;
    OK(gp_pool_of_device(0, &pool));
    heap = toy_heap(pool);
    cache_a = cache_of(heap, stream_a);
    cache_b = cache_of(heap, stream_b);
}

gp_request request_for(gp_cache *cache, size_t size) {
    gp_request request;
    OK(gp_request_init(&request, &(void *){NULL}, size, 0));
    request.cache = cache;
    request.stream = cache->stream;
    request.ordered = true;
    request.size = size;
    return request;
}

uintptr_t serve(gp_request request) {
    gp_request_try_own_cache(&request);
    if (!request.address)
        OK(request.cache->heap->backing->miss(&request));
    gp_request_finish(&request);
    return request.address;
}

void release(uintptr_t address) {
    gp_buffer buffer;
    OK(gp_buffer_find_live((void *)address, false, &buffer));
    gp_buffer_count_free(buffer.cache, buffer.range);
    gp_buffer_recycle(buffer.cache, buffer.range, gp_marks_note(buffer.cache, buffer.range->size));
    gp_cache_unlock(buffer.cache);
}
