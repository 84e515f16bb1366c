/* The pinned heap: regions that split but never merge, since a copy that spans two fails. The CPU
 * writes this memory, so its caches hold only what is wholly idle. */
#include "pool/backing/backing.h"
#include "pool/backing/release.h"
#include "pool/backing/source.h"
#include "pool/heap/borrow.h"
#include "pool/heap/owners.h"

static size_t bytes_over_bound(void) {
    size_t bound = gp_option(GP_OPTION_PINNED_CACHE);
    if (gp_pinned_pool.reserved <= bound)
        return 0;
    gpupool_stats stats;
    gp_stats_collect(&gp_pinned_pool, &stats);
    size_t busy = stats.lock_bytes + stats.pending_bytes + stats.graph_bytes;
    return gp_excess(stats.alloc_bytes, busy + bound);
}

/* Idle pinned memory counts against a job's host memory, so it has a bound. */
static void trim(gp_heap *heap, gp_urgency urgency) {
    size_t over = bytes_over_bound();
    gp_contexts_sweep(); /* one may have died during the free's wait, with events that are pending
                          */
    if (over)
        gp_release_bytes(heap, over, urgency);
    if (urgency != GP_UNASKED)
        gp_decay_if_due(heap);
}

/* With the heap locked, and its records reserved. */
static gpupool_status serve_from_region(gp_request *request, gp_range *region) {
    gp_cache *cache = request->cache;
    gp_heap *heap = cache->heap;
    gp_lane *lane = gp_request_lane(request);
    gp_range *hole_after = gp_spans_add_hole(&heap->spans, 0, 0, &heap->spares);
    gp_spans_add_hole(&heap->spans, 0, 0, &heap->spares);
    GP_SCOPED_SPIN(&cache->lock);
    gp_span_link_after(hole_after->before, region);
    region->lane = lane->index;
    cache->reserved += region->size;
    request->fresh = true;
    return gp_request_serve(request, gp_span_give(lane, region, 0, &heap->spares));
}

static gpupool_status add_region(gp_request *request, gp_range **records) {
    gp_heap *heap = request->cache->heap;
    if (!gp_spares_reserve(records, 3))
        return gp_fail_host_memory();
    /* Whole chunks are easier to reuse, where they cost under 2%. */
    size_t size = gp_round_up(request->size, GP_CHUNK);
    if (request->after_oom || (request->size > GP_SMALL_MAX && size - request->size > size / 64))
        size = gp_round_up(request->size, 4096);
    /* Where no free waits, nothing can go back. Doubling bounds what rising sizes leave behind. */
    if (!request->after_oom && bytes_over_bound())
        size = (size_t)1 << (64 - __builtin_clzl(size - 1));
    uintptr_t address;
    GP_TRY(gp_source_alloc(heap, size, false, &address));
    gp_range *region = gp_spare_pop(records);
    *region = (gp_range){.address = address, .size = size, .state = GP_IN_TRANSIT};
    gp_heap_lock(heap);
    gp_spare_push(&heap->spares, gp_spare_pop(records));
    gp_spare_push(&heap->spares, gp_spare_pop(records));
    gpupool_status status = serve_from_region(request, region);
    gp_heap_unlock(heap);
    gp_decay_start(heap);
    return status;
}

static gpupool_status miss(gp_request *request) {
    gp_heap *heap = request->cache->heap;
    gp_need need = {.least = request->size, .most = SIZE_MAX, .own_lane_only = !request->after_oom};
    gp_heap_lock(heap);
    gp_heap_tidy(heap, request->after_oom);
    gp_heap_usage(heap, request->size);
    gpupool_status status = gp_borrow(request, need);
    gp_heap_unlock(heap);
    if (request->address || status != GPUPOOL_OK)
        return status;
    trim(heap, GP_UNASKED);
    gp_range *records = NULL;
    status = add_region(request, &records);
    gp_spares_shed(&records, 0, SIZE_MAX);
    return status;
}

const gp_backing gp_pinned_regions = {GPUPOOL_KIND_PINNED, .splits = true, .miss = miss,
                                      .collect = gp_release_all, .trim = trim};
const gp_backing gp_pinned_blocks = {GPUPOOL_KIND_PINNED, .miss = gp_blocks_miss,
                                     .collect = gp_release_all, .trim = trim};
