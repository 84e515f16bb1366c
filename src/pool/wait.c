#include "pool/wait.h"

#include "pool/context_wait.h"
#include "pool/gate.h"
#include "pool/launches.h"
#include "pool/page_map.h"
#include "pool/runtime.h"

static bool is_listed_peer(gp_context *owner, const gp_context *other) {
    bool listed = false;
    gp_spin_lock(&owner->lock);
    for (size_t i = 0; i < owner->peers.count; i++)
        listed |= owner->peers.items[i] == other;
    gp_spin_unlock(&owner->lock);
    return listed;
}

/* The driver gives a context a pointer only to memory that it can reach. In doubt, it can. */
static bool driver_says_reachable(gp_context *other, uintptr_t address) {
    gp_visit visit;
    CUdeviceptr seen;
    if (gp_context_enter(other, &visit) != GPUPOOL_OK)
        return true;
    CUresult result =
        gp_cu.pointer_get_attribute(&seen, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address);
    gp_context_leave(visit);
    return result != CUDA_ERROR_INVALID_VALUE;
}

static bool can_reach(gp_context *other, const gp_heap *heap, uintptr_t address) {
    if (heap->pool == &gp_pinned_pool)
        return true;
    if (heap->kind == GP_HEAP_PAGES)
        return gp_pages_are_open_to(heap->pool->device, other->device);
    return gp_peers_are_listed() ? is_listed_peer(heap->context, other)
                                 : driver_says_reachable(other, address);
}

/* A context that the library has not met may reach the memory too. */
static gpupool_status meet_primaries(const gp_heap *heap, const gp_context *owner) {
    for (int device = 0; device < gp_runtime_device_count(); device++)
        if ((!owner || !owner->primary || device != owner->device) &&
            (heap->kind != GP_HEAP_PAGES || gp_pages_are_open_to(heap->pool->device, device)))
            GP_TRY(gp_context_primary_if_active(device, &(gp_context *){NULL}));
    return GPUPOOL_OK;
}

static gpupool_status for_each_peer(const gp_heap *heap, const gp_context *owner, uintptr_t address,
                                    gp_user_action act, void *state) {
    if (!owner || gp_contexts != owner || owner->next)
        gp_contexts_sweep(); /* first, since a reset leaves a new primary context to meet */
    bool pinned = heap->pool == &gp_pinned_pool;
    bool all_met = gp_peers_are_listed() && !pinned && heap->kind != GP_HEAP_PAGES;
    if (!all_met && gp_context_try_visit(&gp_every_context, gp_every_context.id)) {
        gpupool_status status = meet_primaries(heap, owner);
        gp_context_end_visit(&gp_every_context);
        GP_TRY(status);
    } else if (pinned) {
        return act(&gp_every_context, state);
    }
    GP_EACH_CONTEXT (other)
        if (other != owner && other->id && can_reach(other, heap, address))
            GP_TRY(act(other, state));
    return GPUPOOL_OK;
}

gpupool_status gp_for_each_user(const gp_buffer *buffer, gp_user_action act, void *state) {
    gp_context *current;
    if (buffer->cache->pool == &gp_pinned_pool && !gp_captures_are_announced())
        return act(&gp_every_context, state);
    if (gp_context_of(NULL, &current) == GPUPOOL_OK && current != buffer->context)
        GP_TRY(act(current, state));
    if (buffer->context)
        GP_TRY(act(buffer->context, state));
    if (buffer->cache->heap->kind != GP_HEAP_PAGES && !gp_captures_are_announced())
        return GPUPOOL_OK; /* a probe waits for the peers too */
    return for_each_peer(buffer->cache->heap, buffer->context, buffer->range->address, act, state);
}

static gpupool_status check_idle(gp_context *context, void *unused) {
    (void)unused;
    GP_EACH_HEAP (heap)
        for (gp_cache *cache = heap->context == context ? heap->caches : NULL; cache;
             cache = cache->next)
            if (cache->idle_at_launch == gp_launches)
                return GPUPOOL_OK;
    return gp_context_is_idle(context) ? GPUPOOL_OK : GPUPOOL_ERROR_BUSY;
}

bool gp_hold_launches_if_idle(gp_heap *heap) {
    if (!gp_peers_are_listed() || !gp_launches_hold())
        return false;
    bool idle = heap->context->id && check_idle(heap->context, NULL) == GPUPOOL_OK &&
                for_each_peer(heap, heap->context, 0, check_idle, NULL) == GPUPOOL_OK;
    if (!idle)
        gp_launches_resume();
    return idle;
}
