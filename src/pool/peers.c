/* Other devices' access to a device's stream-ordered memory. */
#include "api/entries.h"
#include "pool/page_map.h"
#include "pool/runtime.h"
#include "pool/stream.h"

static pthread_mutex_t peers_mutex = PTHREAD_MUTEX_INITIALIZER; /* before any heap's lock */
static _Atomic uint64_t peers[GPUPOOL_MAX_DEVICES];             /* a bit for each */

bool gp_pages_are_open_to(int device, int other) {
    return other == device || peers[device] >> other & 1;
}

gpupool_status gp_pages_grant_access(const gp_heap *heap, gp_extent extent) {
    CUmemAccessDesc access[GPUPOOL_MAX_DEVICES];
    size_t count = 0;
    for (int other = 0; other < gp_runtime_device_count(); other++)
        if (gp_pages_are_open_to(heap->pool->device, other))
            access[count++] = (CUmemAccessDesc){{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = other},
                                                CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    gp_pool_count(heap->pool, GP_COUNT_DRIVER_CALLS, 1);
    return gp_check(gp_cu.mem_set_access(extent.address, extent.size, access, count),
                    "give access to pages");
}

static gpupool_status grant_existing(gp_heap *heap) {
    gpupool_status status = GPUPOOL_OK;
    gp_heap_lock(heap);
    for (size_t i = 0; heap->pages && i < heap->pages->mappings.count && !status; i++) {
        const gp_mapping *mapping = &heap->pages->mappings.items[i];
        if (!mapping->departure)
            status = gp_pages_grant_access(heap, (gp_extent){mapping->address, mapping->size});
    }
    gp_heap_unlock(heap);
    return status;
}

static gpupool_status open_pages(int device, int peer) {
    gpupool_status status = GPUPOOL_OK;
    uint64_t bit = (uint64_t)1 << peer;
    pthread_mutex_lock(&peers_mutex);
    bool was_open = atomic_fetch_or(&peers[device], bit) & bit;
    GP_EACH_HEAP (heap)
        if (!was_open && !status && heap->kind == GP_HEAP_PAGES && heap->pool->device == device)
            status = grant_existing(heap);
    if (status != GPUPOOL_OK)
        peers[device] &= ~bit;
    pthread_mutex_unlock(&peers_mutex);
    return status;
}

/* Retains it only if that is needed to make it. */
static gpupool_status primary_of(int device, gp_context **context) {
    GP_TRY(gp_context_primary_if_active(device, context));
    return *context ? GPUPOOL_OK : gp_context_primary(device, context);
}

/* Blocks belong to a context, so here access is between the primary ones. */
static gpupool_status open_blocks(int device, int peer) {
    gp_context *owner, *user;
    gp_visit visit;
    gp_contexts_sweep();
    GP_TRY(primary_of(device, &owner));
    GP_TRY(primary_of(peer, &user));
    GP_TRY(gp_context_enter(user, &visit));
    CUresult result = gp_cu.ctx_enable_peer_access(owner->handle, 0);
    if (result == CUDA_SUCCESS)
        gp_context_note_peer(owner->handle, true, &device, &peer);
    gp_context_leave(visit);
    return result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED
               ? GPUPOOL_OK
               : gp_check(result, "enable peer access");
}

/* Pages stay open once access is disabled: other contexts of the two devices may still have it. */
void gp_api_hook_peer_access(CUcontext owner, bool enabled) {
    int device, peer;
    gpupool_pool *peers_pool;
    if (gp_context_note_peer(owner, enabled, &device, &peer) && enabled && device != peer &&
        gp_api_device_pool(&peers_pool, peer) == GPUPOOL_OK && peers_pool->has_vmm)
        open_pages(device, peer);
}

gpupool_status gp_api_enable_peer_access(int device, int peer) {
    int possible;
    gpupool_pool *pool, *peers_pool;
    GP_TRY(gp_api_device_pool(&pool, device));
    GP_TRY(gp_api_device_pool(&peers_pool, peer));
    if (device == peer)
        return GPUPOOL_OK;
    GP_TRY(gp_check(gp_cu.device_can_access_peer(&possible, peer, device), "ask about peers"));
    if (!possible || (gp_streams_use_pages(pool) && !peers_pool->has_vmm))
        return gp_fail(GPUPOOL_ERROR_NOT_SUPPORTED, "device %d cannot reach device %d's memory",
                       peer, device);
    if (!gp_streams_use_pages(pool) || !gp_option(GP_OPTION_CACHE))
        GP_TRY(open_blocks(device, peer));
    return peers_pool->has_vmm ? open_pages(device, peer) : GPUPOOL_OK;
}
