/* The contexts that may be using some memory. */
#include "pool/heap/buffer.h"
#include "pool/order/peers.h"

/* A context that the library has not met may reach the memory too. */
static gpupool_status meet_primaries(const gp_heap *heap, const gp_context *owner) {
    for (int device = 0; device < gp_runtime_device_count(); device++)
        if ((!owner || !owner->primary || device != owner->device) &&
            (!gp_heap_is(heap, GPUPOOL_KIND_PAGES) ||
             gp_pages_are_open_to(heap->pool->device, device)))
            GP_TRY(gp_context_primary_if_active(device, &(gp_context *){NULL}));
    return GPUPOOL_OK;
}

gpupool_status gp_for_each_peer(const gp_heap *heap, const gp_context *owner, uintptr_t address,
                                gp_context_action act, void *state) {
    if (!owner || gp_contexts != owner || owner->next)
        gp_contexts_sweep(); /* first, since a reset leaves a new primary context to meet */
    bool pinned = gp_heap_is(heap, GPUPOOL_KIND_PINNED);
    bool all_met = gp_peers_are_listed() && !pinned && !gp_heap_is(heap, GPUPOOL_KIND_PAGES);
    if (!all_met && gp_context_try_visit(&gp_every_context, gp_every_context.id)) {
        gpupool_status status = meet_primaries(heap, owner);
        gp_context_end_visit(&gp_every_context);
        GP_TRY(status);
    } else if (pinned) {
        return act(&gp_every_context, state);
    }
    GP_EACH_CONTEXT (other)
        if (other != owner && other->id &&
            (!heap->backing->can_reach || heap->backing->can_reach(heap, other, address)))
            GP_TRY(act(other, state));
    return GPUPOOL_OK;
}

gpupool_status gp_for_each_using_context(const gp_buffer *buffer, gp_context_action act,
                                         void *state) {
    gp_context *current;
    if (gp_heap_is(buffer->cache->heap, GPUPOOL_KIND_PINNED) && !gp_captures_are_announced())
        return act(&gp_every_context, state);
    if (gp_context_of(NULL, &current) == GPUPOOL_OK && current != buffer->context)
        GP_TRY(act(current, state));
    if (buffer->context)
        GP_TRY(act(buffer->context, state));
    if (!gp_heap_is(buffer->cache->heap, GPUPOOL_KIND_PAGES) && !gp_captures_are_announced())
        return GPUPOOL_OK; /* a probe waits for the peers too */
    return gp_for_each_peer(buffer->cache->heap, buffer->context, buffer->range->address, act,
                            state);
}
