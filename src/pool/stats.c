#include "pool/stats.h"

#include "api/entries.h"
#include "pool/graph.h"
#include "pool/pending.h"
#include "pool/runtime.h"

_Static_assert(sizeof(gpupool_stats) == 320, "new fields take the place of spare ones");

/* A parked range counts as if it had merged with its idle neighbours. */
static size_t buffer_count(const gp_cache *cache) {
    if (!cache->splits)
        return cache->table.count;
    const gp_range *parked = cache->parked;
    size_t count = cache->table.count + cache->lanes[GP_LANE_LARGE].idle.count +
                   cache->lanes[GP_LANE_SMALL].idle.count;
    return parked ? count - (parked->before->state == GP_IDLE) - (parked->after->state == GP_IDLE)
                  : count;
}

static void add_cache(const gp_cache *cache, gpupool_stats *stats) {
    stats->alloc_buffers += buffer_count(cache);
    stats->lock_bytes += gp_cache_used(cache);
    stats->lock_buffers += cache->allocations - cache->frees;
    stats->user_lock_bytes += cache->locked_bytes;
    stats->user_lock_buffers += cache->locked_buffers;
    stats->requested_bytes += cache->meters[GP_METER_REQUESTED].used;
    stats->hits += cache->allocations;
    stats->total_lock_bytes += cache->total_bytes;
    if (gp_graph_is_alive(cache->graph))
        stats->graph_bytes += cache->held - gp_cache_used(cache);
}

void gp_stats_collect(gpupool_pool *pool, gpupool_stats *stats) {
    *stats = (gpupool_stats){.misses = pool->counts[GP_COUNT_MISSES],
                             .driver_calls = pool->counts[GP_COUNT_DRIVER_CALLS],
                             .recoveries = pool->counts[GP_COUNT_RECOVERIES],
                             .failures = pool->counts[GP_COUNT_FAILURES],
                             .limit_bytes = gp_pool_limit(pool)};
    GP_EACH_HEAP (heap) {
        if (!gp_pool_covers(pool, heap->pool))
            continue;
        gp_heap_lock(heap);
        GP_EACH_CACHE (cache, heap) {
            gp_cache_lock(cache);
            add_cache(cache, stats);
            gp_cache_unlock(cache);
        }
        gp_pending_tally(heap, stats);
        gp_heap_unlock(heap);
    }
    stats->hits = gp_excess(stats->hits, pool->earlier_allocations + stats->misses);
    stats->total_lock_bytes -= pool->earlier_total_bytes;
    /* Other threads may be at work, so the figures are kept in step with each other. */
    stats->alloc_bytes =
        gp_max(pool->reserved, stats->lock_bytes + stats->graph_bytes + stats->pending_bytes);
    stats->peak_alloc_bytes = gp_max(pool->peak_reserved, stats->alloc_bytes);
    stats->peak_lock_bytes = gp_max(gp_meter_peak(pool, GP_METER_BYTES), stats->lock_bytes);
    stats->peak_requested_bytes =
        gp_max(gp_meter_peak(pool, GP_METER_REQUESTED), stats->requested_bytes);
}

gpupool_status gp_api_pool_get_stats(gpupool_pool *pool, gpupool_stats *stats) {
    GP_NEED(stats);
    GP_TRY(gp_pool_check(pool));
    gp_stats_collect(pool, stats);
    return GPUPOOL_OK;
}

gpupool_status gp_api_pool_reset_peaks(gpupool_pool *pool) {
    GP_TRY(gp_pool_check(pool));
    gp_meter_reset_peaks(pool);
    pool->peak_reserved = pool->reserved;
    return GPUPOOL_OK;
}

gpupool_status gp_api_peek_stats(int device, gpupool_stats *stats) {
    GP_NEED(stats);
    if (device < 0 || device >= GPUPOOL_MAX_DEVICES)
        return gp_fail(GPUPOOL_ERROR_INVALID_DEVICE, "there is no device %d", device);
    *stats = (gpupool_stats){.limit_bytes = GPUPOOL_NO_LIMIT};
    gpupool_pool *pool = gp_pool_if_used(device);
    return pool ? gp_api_pool_get_stats(pool, stats) : GPUPOOL_OK;
}

gpupool_status gp_api_hook_claim_summary(void) {
    static atomic_flag claimed = ATOMIC_FLAG_INIT;
    if (!gp_runtime_preloaded()) /* or else they are loaded, or the exit has interrupted that */
        GP_TRY(gp_options_load());
    return gp_option(GP_OPTION_STATS) && !atomic_flag_test_and_set(&claimed) ? GPUPOOL_OK
                                                                             : GPUPOOL_ERROR_BUSY;
}

/* Heaps and caches are never freed, and their counters are single words. */
__attribute__((no_sanitize("thread"))) void gp_api_hook_exit_stats(int device,
                                                                   gpupool_stats *stats) {
    gpupool_pool *pool = device < 0 ? gp_api_pinned_pool() : gp_pool_if_used(device);
    *stats = (gpupool_stats){0};
    if (!pool || gp_runtime_forked())
        return;
    uint64_t allocations = 0, frees = 0;
    GP_EACH_HEAP (heap) {
        if (!gp_pool_covers(pool, heap->pool))
            continue;
        GP_EACH_CACHE (cache, heap) {
            frees += cache->frees;
            allocations += cache->allocations;
        }
    }
    stats->misses = pool->counts[GP_COUNT_MISSES];
    stats->hits = gp_excess(allocations, pool->earlier_allocations + stats->misses);
    stats->driver_calls = pool->counts[GP_COUNT_DRIVER_CALLS];
    stats->failures = pool->counts[GP_COUNT_FAILURES];
    stats->lock_buffers = gp_excess(allocations, frees);
    stats->peak_lock_bytes = pool->meters[GP_METER_BYTES].family_peak;
    stats->peak_alloc_bytes = pool->peak_reserved;
}

/* The current context if it is on the device, so that no other is made; otherwise the primary. */
static gpupool_status context_to_ask(int device, gp_context **context) {
    CUdevice current;
    unsigned long long id;
    *context = NULL;
    if (gp_cu.ctx_get_id(NULL, &id) == CUDA_SUCCESS &&
        gp_cu.ctx_get_device(&current) == CUDA_SUCCESS && current == device)
        return GPUPOOL_OK;
    return gp_context_primary(device, context);
}

gpupool_status gp_api_mem_info(int device, size_t *free_bytes, size_t *total_bytes) {
    gp_context *context;
    gp_visit visit;
    size_t driver_free, driver_total;
    GP_TRY(gp_runtime_check_device(device));
    GP_TRY(context_to_ask(device, &context));
    GP_TRY(gp_context_enter(context, &visit));
    CUresult result = gp_cu.mem_get_info(&driver_free, &driver_total);
    gp_context_leave(visit);
    GP_TRY(gp_check(result, "ask for the device's free memory"));
    if (free_bytes)
        *free_bytes = driver_free;
    if (total_bytes)
        *total_bytes = driver_total;
    return GPUPOOL_OK;
}

gpupool_status gp_api_get_stats(int device, gpupool_stats *stats) {
    gpupool_pool *pool;
    size_t free_bytes, total_bytes;
    GP_NEED(stats);
    GP_TRY(gp_api_device_pool(&pool, device));
    gp_contexts_sweep();
    GP_TRY(gp_api_mem_info(device, &free_bytes, &total_bytes));
    gp_stats_collect(pool, stats);
    stats->driver_free = free_bytes;
    stats->driver_total = total_bytes;
    return GPUPOOL_OK;
}
