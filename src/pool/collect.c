#include "pool/collect.h"

#include "api/entries.h"
#include "pool/context_wait.h"
#include "pool/pages.h"
#include "pool/pending.h"
#include "pool/release.h"
#include "pool/runtime.h"
#include "pool/source.h"

static gpupool_status collect_heap(gp_heap *heap, gp_urgency urgency) {
    if (urgency != GP_UNASKED)
        GP_TRY(gp_pending_wait(heap));
    if (heap->kind == GP_HEAP_PAGES)
        return gp_pages_collect(heap, urgency);
    gpupool_status status = gp_release_bytes(heap, SIZE_MAX, urgency);
    for (unsigned attempts = 0; heap->releasing && urgency != GP_UNASKED;)
        gp_back_off(&attempts); /* what others are releasing is due too */
    return status;
}

static gpupool_status collect_probes(gp_context *context, const gpupool_pool *pool) {
    GP_TRY(gp_context_free_refused_probes(context));
    return pool == &gp_pinned_pool ? GPUPOOL_OK : gp_source_free_anchor(context);
}

static size_t held_by(const gpupool_pool *pool) {
    return pool->device == GP_NO_DEVICE || pool->parent ? pool->reserved : pool->taken;
}

gpupool_status gp_collect(gpupool_pool *pool, gp_urgency urgency, size_t *released) {
    gpupool_status status = GPUPOOL_OK;
    size_t before = held_by(pool);
    if (pool != &gp_host_pool)
        gp_contexts_sweep();
    GP_EACH_HEAP (heap)
        if (status == GPUPOOL_OK && gp_pool_covers(pool, heap->pool))
            status = collect_heap(heap, urgency);
    GP_EACH_CONTEXT (context) {
        uint64_t id = context->id;
        if (status == GPUPOOL_OK && (context->device == pool->device || pool == &gp_pinned_pool) &&
            (status = collect_probes(context, pool)) && gp_context_has_ended(context, id))
            status = GPUPOOL_OK;
    }
    *released += gp_excess(before, held_by(pool));
    return status;
}

bool gp_collect_finished(gpupool_pool *pool, const gp_heap *kept) {
    size_t before = pool->reserved;
    GP_EACH_HEAP (heap)
        if (gp_pool_covers(pool, heap->pool) && (heap != kept || !gp_heap_splits(heap)))
            collect_heap(heap, GP_UNASKED);
    return pool->reserved < before;
}

gpupool_status gp_api_pool_gc(gpupool_pool *pool) {
    GP_TRY(gp_pool_check(pool));
    return gp_collect(pool, GP_MAY_WAIT, &(size_t){0});
}

gpupool_status gp_api_gc(int device) {
    gpupool_pool *pool;
    GP_TRY(gp_api_device_pool(&pool, device));
    return gp_api_pool_gc(pool);
}

bool gp_api_hook_release_caches(int device, bool may_wait) {
    if (gp_runtime_forked() || device < GP_NO_DEVICE || device >= gp_runtime_device_count())
        return false;
    gpupool_pool *pool = device == GP_NO_DEVICE ? &gp_pinned_pool : gp_pool_if_used(device);
    if (!pool || !may_wait)
        return pool && gp_collect_finished(pool, NULL);
    gp_pool_count(pool, GP_COUNT_RECOVERIES, 1);
    gp_collect(pool, GP_LAST_RESORT, &(size_t){0});
    return true; /* another thread may have released it all since the call failed */
}
