/* Describing buffers and cached ranges to the user. */
#include "api/entries.h"
#include "pool/heap/buffer.h"
#include "pool/ops/start.h"
#include <stdlib.h>

typedef GP_VECTOR(gpupool_range) range_list;

static gpupool_state state_of(const gp_range *range) {
    if (range->state == GP_IN_USE || range->state == GP_IN_TRANSIT)
        return GPUPOOL_STATE_IN_USE;
    if (range->state == GP_FREED_LOCKED)
        return GPUPOOL_STATE_FREED_LOCKED;
    return range->state == GP_PENDING ? GPUPOOL_STATE_PENDING : GPUPOOL_STATE_CACHED;
}

static gpupool_range describe(const gp_cache *cache, const gp_range *range) {
    size_t skipped = range->flags & GP_OFFSET ? range->address - range->base : 0;
    return (gpupool_range){
        .ptr = (void *)range->address,
        .size = range->size - skipped,
        .requested = state_of(range) == GPUPOOL_STATE_CACHED ? 0 : range->requested,
        .stream = cache->stream,
        .graph_pool = gp_graph_is_alive(cache->graph) ? cache->graph->id : 0,
        .device = cache->pool->device,
        .locks = range->locks,
        .kind = cache->heap->backing->kind,
        .state = state_of(range),
    };
}

gpupool_status gp_api_find(const void *address, gpupool_range *range) {
    gp_buffer buffer;
    GP_NEED(range);
    gp_contexts_sweep();
    if (!gp_buffer_find_around((uintptr_t)address, &buffer))
        return gp_fail(GPUPOOL_ERROR_INVALID_POINTER, "%p is in no buffer of gpupool's", address);
    *range = describe(buffer.cache, buffer.range);
    gp_cache_unlock(buffer.cache);
    return GPUPOOL_OK;
}

/* Only a region's first range gets its `region` here. */
static void append(range_list *list, const gp_cache *cache, const gp_range *range) {
    gpupool_range *added = &list->items[list->count++];
    *added = describe(cache, range);
    added->region = !cache->splits || gp_span_is_gap(range->before) ? added->ptr : NULL;
}

static bool append_cache(range_list *list, gp_cache *cache) {
    gp_cache_unpark(cache);
    const gp_bins *large = &cache->lanes[GP_LANE_LARGE].idle;
    if (!GP_RESERVE(*list,
                    cache->table.count + large->count + cache->lanes[GP_LANE_SMALL].idle.count))
        return false;
    for (const gp_range *range = NULL; (range = gp_table_next(&cache->table, range));)
        append(list, cache, range);
    for (int lane = 0; lane < GP_LANES && cache->splits; lane++)
        GP_EACH_IDLE (range, &cache->lanes[lane].idle, 0)
            append(list, cache, range);
    return true;
}

static bool append_heap(range_list *list, gp_heap *heap) {
    bool appended = true;
    GP_SCOPED_HEAP(heap);
    GP_EACH_CACHE (cache, heap) {
        GP_SCOPED_SPIN(&cache->lock);
        appended = appended && append_cache(list, cache);
    }
    return appended;
}

static int by_address(const void *a, const void *b) {
    uintptr_t first = (uintptr_t)((const gpupool_range *)a)->ptr;
    uintptr_t second = (uintptr_t)((const gpupool_range *)b)->ptr;
    return (first > second) - (first < second);
}

static void fill_in_regions(gpupool_range *ranges, size_t count) {
    for (size_t first = 0, end; first < count; first = end) {
        size_t size = ranges[first].size;
        for (end = first + 1; end < count && !ranges[end].region; end++)
            size += ranges[end].size;
        for (size_t i = first; i < end; i++) {
            ranges[i].region = ranges[first].ptr;
            ranges[i].region_size = size;
        }
    }
}

gpupool_status gp_api_pool_list(gpupool_pool *pool, gpupool_range **ranges, size_t *count) {
    range_list list = {0};
    GP_NEED(ranges);
    GP_NEED(count);
    GP_TRY(gp_pool_check(pool));
    GP_EACH_HEAP (heap) {
        if (gp_pool_covers(pool, heap->pool) && !append_heap(&list, heap)) {
            free(list.items);
            return gp_fail_host_memory();
        }
    }
    if (list.count)
        qsort(list.items, list.count, sizeof *list.items, by_address);
    fill_in_regions(list.items, list.count);
    *ranges = list.items;
    *count = list.count;
    return GPUPOOL_OK;
}
