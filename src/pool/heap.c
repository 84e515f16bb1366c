#include "pool/heap.h"

#include "pool/graph.h"
#include "pool/pending.h"
#include "pool/routes.h"
#include "pool/thread.h"
#include <stdlib.h>
#include <string.h>

enum { RECORDS_PER_OPERATION = 6, SPARES_KEPT = 8, CACHE_LINE_PAIR = 128 };

/* With no mark, a buffer's free cannot be told from the work that came after it. For one that is
 * this share of the device, that could cost another stream a wait while the device has room. */
enum { MARKED_SHARE = 100 };

gp_heap *_Atomic gp_heaps;
static pthread_mutex_t heaps_mutex = PTHREAD_MUTEX_INITIALIZER;

void gp_heaps_lock(void) {
    pthread_mutex_lock(&heaps_mutex);
}

void gp_heaps_unlock(void) {
    pthread_mutex_unlock(&heaps_mutex);
}

static bool has_key(const gp_heap *heap, gp_heap_key key) {
    return heap->kind == key.kind && heap->pool == key.pool && heap->context == key.context &&
           heap->pinned_flags == key.pinned_flags;
}

static gp_heap *find_heap(gp_heap_key key) {
    GP_EACH_HEAP (heap)
        if (has_key(heap, key))
            return heap;
    return NULL;
}

void gp_host_heap_lock(void) {
    gp_heap *heap = find_heap((gp_heap_key){.kind = GP_HEAP_HOST, .pool = &gp_host_pool});
    if (heap)
        gp_heap_lock(heap);
    pthread_mutex_lock(&gp_host_pool.meter_mutex);
    if (heap)
        gp_heap_freeze(heap);
}

void gp_host_heap_unlock(void) {
    gp_heap *heap = find_heap((gp_heap_key){.kind = GP_HEAP_HOST, .pool = &gp_host_pool});
    pthread_mutex_unlock(&gp_host_pool.meter_mutex);
    if (heap) {
        gp_heap_thaw(heap);
        gp_heap_unlock(heap);
    }
}

static gpupool_status new_cache(gp_heap *heap, gp_cache **made) {
    gp_cache *cache = aligned_alloc(CACHE_LINE_PAIR, gp_round_up(sizeof *cache, CACHE_LINE_PAIR));
    if (cache)
        memset(cache, 0, sizeof *cache);
    if (!cache || !gp_table_init(&cache->table)) {
        free(cache);
        return gp_fail_host_memory();
    }
    cache->heap = heap;
    cache->pool = heap->pool;
    cache->context = heap->context;
    cache->splits = gp_heap_splits(heap);
    cache->marks.next = 1;
    cache->mark_from = heap->pool->device_bytes / MARKED_SHARE;
    cache->unlisted = (1 << GP_METERS) - 1;
    cache->key = cache->stream_key = GP_NO_KEY;
    cache->lazy_key = cache->lazy_stream = GP_NO_KEY;
    for (int lane = 0; lane < GP_LANES; lane++) {
        cache->lanes[lane].cache = cache;
        cache->lanes[lane].index = lane;
    }
    cache->next = heap->caches;
    heap->caches = *made = cache;
    return GPUPOOL_OK;
}

gpupool_status gp_heap_vacant_cache(gp_heap *heap, gp_cache **cache) {
    for (*cache = heap->caches; *cache; *cache = (*cache)->next) {
        if ((*cache)->owned)
            continue;
        gp_cache_lock(*cache);
        bool vacant = !(*cache)->held;
        if (vacant)
            gp_marks_forget(*cache);
        gp_cache_unlock(*cache);
        if (vacant)
            return GPUPOOL_OK;
    }
    return new_cache(heap, cache);
}

static gpupool_status new_heap(gp_heap_key key, gp_heap **made) {
    gp_heap *heap = aligned_alloc(_Alignof(gp_heap), sizeof *heap);
    if (!heap)
        return gp_fail_host_memory();
    *heap = (gp_heap){.kind = key.kind,
                      .pinned_flags = key.pinned_flags,
                      .pool = key.pool,
                      .context = key.context,
                      .mutex = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
                      .pending_end = &heap->pending,
                      .device_free = key.pool->device_bytes};
    gp_spans_init(&heap->spans);
    if (gp_heap_serves_streams(heap)) {
        if (new_cache(heap, &heap->commons) != GPUPOOL_OK) {
            free(heap);
            return gp_fail_host_memory();
        }
        heap->commons->owned = true;
    }
    heap->next = gp_heaps;
    gp_heaps = *made = heap;
    return GPUPOOL_OK;
}

gpupool_status gp_heap_get(gp_heap_key key, gp_heap **heap) {
    if ((*heap = find_heap(key)))
        return GPUPOOL_OK;
    gp_heaps_lock();
    gpupool_status status = (*heap = find_heap(key)) ? GPUPOOL_OK : new_heap(key, heap);
    gp_heaps_unlock();
    return status;
}

static gpupool_status new_thread_cache(gp_heap_key key, gp_thread *thread, gp_cache **cache) {
    gp_heap *heap;
    GP_TRY(gp_heap_get(key, &heap));
    gp_heap_lock(heap);
    gpupool_status status = new_cache(heap, cache);
    if (status == GPUPOOL_OK) {
        gp_cache_lock(*cache);
        (*cache)->owned = true;
        (*cache)->thread = thread;
        gp_cache_unlock(*cache);
    }
    gp_heap_unlock(heap);
    return status;
}

gpupool_status gp_heap_thread_cache(gp_heap_key key, gp_cache **cache) {
    gp_thread *thread = gp_thread_self();
    if (!thread)
        return gp_fail_host_memory();
    gp_cache **link = &thread->caches;
    while (*link && !has_key((*link)->heap, key))
        link = &(*link)->next_of_thread;
    if ((*cache = *link))
        *link = (*cache)->next_of_thread;
    else
        GP_TRY(new_thread_cache(key, thread, cache));
    (*cache)->next_of_thread = thread->caches;
    thread->caches = *cache;
    return GPUPOOL_OK;
}

void gp_heap_freeze(gp_heap *heap) {
    GP_EACH_CACHE (cache, heap) {
        gp_cache_lock(cache);
        gp_cache_unpark(cache);
    }
}

void gp_heap_thaw(gp_heap *heap) {
    GP_EACH_CACHE (cache, heap)
        gp_cache_unlock(cache);
}

gp_usage gp_heap_usage(gp_heap *heap, size_t extra) {
    gp_usage usage = {0};
    GP_EACH_CACHE (cache, heap) {
        gp_cache_lock(cache);
        usage.held += cache->held;
        usage.used += gp_cache_used(cache);
        usage.requested += cache->meters[GP_METER_REQUESTED].used;
        usage.loose += gp_cache_loose_bytes(cache);
        usage.small_used += cache->small_used;
        usage.caches++;
        gp_cache_unlock(cache);
    }
    heap->peak_used = gp_max(heap->peak_used, usage.used + extra);
    heap->peak_requested = gp_max(heap->peak_requested, usage.requested + extra);
    return usage;
}

gpupool_status gp_heap_reserve_records(gp_heap *heap, size_t operations) {
    size_t count = operations * RECORDS_PER_OPERATION;
    gp_spares_shed(&heap->spares, count + 8 * SPARES_KEPT, SIZE_MAX);
    return gp_spares_reserve(&heap->spares, count) ? GPUPOOL_OK : gp_fail_host_memory();
}

void gp_heap_transfer(gp_cache *from, gp_range *range, gp_lane *to) {
    gp_cache *cache = to->cache;
    if (from->splits)
        gp_span_change_lane(range, &from->lanes[range->lane], to, &from->heap->spares);
    if (from == cache)
        return;
    if (!from->splits) {
        gp_table_remove(&from->table, range);
        gp_table_make_room(&cache->table);
        gp_table_insert(&cache->table, range);
    }
    from->held -= range->size;
    cache->held += range->size;
    /* Records merge away where the memory ends up, and would pile up in a cache that only frees. */
    gp_spares_shed(&from->spares, SPARES_KEPT, RECORDS_PER_OPERATION);
    gp_spares_shed(&cache->spares, SPARES_KEPT, RECORDS_PER_OPERATION);
    gp_hint_owner(range->address, 1, cache);
}

gp_range *gp_heap_move_idle(gp_cache *from, gp_range *range, size_t size, gp_lane *to,
                            uint64_t stamp) {
    gp_lane *lane = &from->lanes[range->lane];
    if (!from->splits) {
        gp_bins_remove(&lane->idle, range);
        gp_heap_transfer(from, range, to);
        gp_bins_reinsert(&to->idle, range);
        range->block_stamp = stamp;
        return range;
    }
    range = gp_span_carve(lane, range, range->address, size, &from->heap->spares);
    gp_heap_transfer(from, range, to);
    return gp_span_give(to, range, stamp, &from->heap->spares);
}

/* Empties a cache that has lost its owner into the commons, so that it can serve another. */
static void drain_orphan(gp_cache *cache) {
    gp_heap *heap = cache->heap;
    if (cache->held == gp_cache_used(cache) || !gp_marks_poll(cache))
        return;
    gp_cache_lock(heap->commons);
    for (int lane = 0; lane < GP_LANES; lane++)
        for (gp_range *range; (range = gp_bins_largest(&cache->lanes[lane].idle)) &&
                              gp_heap_reserve_records(heap, 1) == GPUPOOL_OK;)
            gp_heap_move_idle(cache, range, range->size, &heap->commons->lanes[GP_LANE_LARGE], 0);
    gp_cache_unlock(heap->commons);
}

void gp_heap_tidy(gp_heap *heap, bool thoroughly) {
    if (thoroughly)
        gp_pending_retire(heap);
    else
        gp_pending_retire_some(heap);
    GP_EACH_CACHE (cache, heap) {
        if (cache->owned && (!cache->graph || gp_graph_is_alive(cache->graph)))
            continue;
        gp_cache_lock(cache);
        if (cache->graph && !gp_graph_is_alive(cache->graph))
            gp_graph_leave_cache(cache);
        if (!cache->owned)
            drain_orphan(cache);
        gp_cache_unlock(cache);
    }
}
