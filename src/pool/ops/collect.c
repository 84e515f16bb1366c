#include "pool/ops/collect.h"

#include "pool/backing/source.h"
#include "pool/heap/pending.h"
#include "pool/order/wait.h"

static gpupool_status collect_heap(gp_heap *heap, gp_urgency urgency) {
    if (urgency != GP_UNASKED)
        GP_TRY(gp_pending_wait(heap));
    return heap->backing->collect(heap, urgency);
}

static gpupool_status collect_probes(gp_context *context, const gpupool_pool *pool) {
    GP_TRY(gp_context_free_refused_probes(context));
    return pool == &gp_pinned_pool ? GPUPOOL_OK : gp_source_free_anchor(context);
}

static size_t reserved_by(const gpupool_pool *pool) {
    return pool->device == GP_NO_DEVICE || pool->parent ? pool->reserved : pool->taken;
}

gpupool_status gp_collect(gpupool_pool *pool, gp_urgency urgency, size_t *released) {
    gpupool_status status = GPUPOOL_OK;
    size_t before = reserved_by(pool);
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
    *released += gp_excess(before, reserved_by(pool));
    return status;
}

bool gp_collect_finished(gpupool_pool *pool, const gp_heap *kept) {
    size_t before = pool->reserved;
    GP_EACH_HEAP (heap)
        if (gp_pool_covers(pool, heap->pool) && (heap != kept || !heap->backing->splits))
            collect_heap(heap, GP_UNASKED);
    return pool->reserved < before;
}
