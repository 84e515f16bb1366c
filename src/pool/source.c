#include "pool/source.h"

#include "api/entries.h"
#include "pool/chunks.h"
#include "pool/context_wait.h"
#include <stdlib.h>

/* The setting of a call to the driver: its context, and the thread's capture mode before it. */
typedef struct setting {
    gp_visit visit;
    bool relaxed;
    CUstreamCaptureMode mode;
} setting;

static gpupool_status enter(gp_context *context, bool relaxed, setting *call) {
    GP_TRY(gp_context_enter(context, &call->visit));
    if ((call->relaxed = relaxed))
        call->mode = gp_capture_mode_relax();
    return GPUPOOL_OK;
}

static void leave(const setting *call) {
    if (call->relaxed)
        gp_capture_mode_restore(call->mode);
    gp_context_leave(call->visit);
}

static bool is_pinned(const gp_heap *heap) {
    return heap->pool == &gp_pinned_pool;
}

static gpupool_status driver_alloc(gp_heap *heap, size_t size, bool direct, uintptr_t *address) {
    setting call;
    GP_TRY(enter(heap->context, !direct, &call));
    gpupool_status status =
        is_pinned(heap) ? gp_check(gp_cu.mem_host_alloc((void **)address, size, heap->pinned_flags),
                                   "get memory from the driver")
                        : gp_chunks_alloc(heap->context, size, address);
    leave(&call);
    gp_pool_count(heap->pool, GP_COUNT_DRIVER_CALLS, 1);
    return status;
}

static gpupool_status driver_free(gp_heap *heap, uintptr_t address, bool direct) {
    setting call;
    GP_TRY(enter(direct ? NULL : heap->context, !direct, &call));
    CUresult result = gp_free_in_driver(address, is_pinned(heap));
    leave(&call);
    gp_pool_count(heap->pool, GP_COUNT_DRIVER_CALLS, 1);
    return gp_check(result, "give memory back to the driver");
}

static gpupool_status host_alloc(size_t size, uintptr_t *address) {
    void *memory;
    if (posix_memalign(&memory, GP_QUANTUM, size) != 0)
        return gp_fail_host_memory();
    *address = (uintptr_t)memory;
    return GPUPOOL_OK;
}

gpupool_status gp_source_alloc(gp_heap *heap, size_t size, bool direct, uintptr_t *address) {
    GP_TRY(gp_pool_charge(heap->pool, size));
    gpupool_status status = heap->kind == GP_HEAP_HOST ? host_alloc(size, address)
                                                       : driver_alloc(heap, size, direct, address);
    if (status != GPUPOOL_OK) {
        gp_pool_refund(heap->pool, size);
        return status;
    }
    heap->small_bytes += size <= GP_SMALL_MAX ? size : 0;
    gp_pool_note_peak(heap->pool);
    return GPUPOOL_OK;
}

static uintptr_t start_of(const gp_range *range) {
    return range->flags & GP_OFFSET ? range->base : range->address;
}

void gp_source_note_free(gp_heap *heap, const gp_range *range) {
    if (heap->pool->device != GP_NO_DEVICE)
        gp_chunks_note_free(heap->context, range->size, start_of(range));
    heap->small_bytes -= range->size <= GP_SMALL_MAX ? range->size : 0;
    gp_pool_refund(heap->pool, range->size);
}

gpupool_status gp_source_free(gp_heap *heap, const gp_range *range, bool direct) {
    if (heap->kind == GP_HEAP_HOST)
        free((void *)start_of(range));
    else
        GP_TRY(driver_free(heap, start_of(range), direct));
    gp_source_note_free(heap, range);
    return GPUPOOL_OK;
}

/* In `anchor` while one thread makes it. */
enum { ANCHOR_ON_ITS_WAY = 1 };

bool gp_source_add_anchor(gp_context *context) {
    uintptr_t anchor = 0;
    setting call;
    if (context->anchor ||
        !atomic_compare_exchange_strong(&context->anchor, &anchor, ANCHOR_ON_ITS_WAY))
        return true;
    bool added = gp_api_device_pool(&(gpupool_pool *){NULL}, context->device) == GPUPOOL_OK &&
                 enter(context, true, &call) == GPUPOOL_OK;
    if (added) {
        added = gp_chunks_alloc(context, GP_PROBE_BYTES, &anchor) == GPUPOOL_OK;
        leave(&call);
    }
    context->anchor = added ? anchor : 0;
    return added;
}

gpupool_status gp_source_free_anchor(gp_context *context) {
    uintptr_t anchor = context->anchor;
    setting call;
    if (anchor <= ANCHOR_ON_ITS_WAY ||
        !atomic_compare_exchange_strong(&context->anchor, &anchor, ANCHOR_ON_ITS_WAY))
        return GPUPOOL_OK;
    gpupool_status status = enter(context, true, &call);
    if (status == GPUPOOL_OK) {
        status = gp_check(gp_free_in_driver(anchor, false), "give memory back to the driver");
        leave(&call);
    }
    if (status == GPUPOOL_OK)
        gp_chunks_note_free(context, GP_PROBE_BYTES, anchor);
    context->anchor = status == GPUPOOL_OK ? 0 : anchor;
    return status;
}

size_t gp_device_free_bytes(gp_context *context) {
    size_t free_bytes, total_bytes;
    gp_visit visit;
    if (gp_context_try_enter(context, &visit) != GPUPOOL_OK)
        return SIZE_MAX;
    CUresult result = gp_cu.mem_get_info(&free_bytes, &total_bytes);
    gp_context_leave(visit);
    return result == CUDA_SUCCESS ? free_bytes : SIZE_MAX;
}

/* A device that shares the host's memory has more than it calls free, so a no is put to the test.
 */
bool gp_device_can_give(const gpupool_pool *pool, size_t bytes, size_t free_bytes) {
    CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = pool->device}};
    CUmemGenericAllocationHandle handle;
    if (bytes <= free_bytes || !pool->has_vmm)
        return bytes <= free_bytes;
    CUstreamCaptureMode mode = gp_capture_mode_relax();
    CUresult result = gp_cu.mem_create(&handle, gp_round_up(bytes, GP_CHUNK), &properties, 0);
    if (result == CUDA_SUCCESS)
        gp_cu.mem_release(handle);
    gp_capture_mode_restore(mode);
    return result != CUDA_ERROR_OUT_OF_MEMORY;
}
