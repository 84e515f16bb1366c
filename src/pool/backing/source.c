#include "pool/backing/source.h"

#include "pool/order/wait.h"
#include <stdlib.h>

static gpupool_status driver_alloc(gp_heap *heap, size_t size, uintptr_t *address) {
    GP_SCOPED_ENTER(heap->context);
    gp_pool_count(heap->pool, GP_COUNT_DRIVER_CALLS, 1);
    if (gp_heap_is_on_device(heap))
        return gp_chunks_alloc(heap->context, size, address);
    return gp_check(gp_cu.mem_host_alloc((void **)address, size, heap->pinned_flags),
                    "get memory from the driver");
}

static gpupool_status driver_free(gp_context *context, uintptr_t address, bool pinned) {
    GP_SCOPED_ENTER(context);
    return gp_check(gp_free_in_driver(address, pinned), "give memory back to the driver");
}

static gpupool_status host_alloc(size_t size, uintptr_t *address) {
    void *memory;
    if (posix_memalign(&memory, GP_QUANTUM, size) != 0)
        return gp_fail_host_memory();
    *address = (uintptr_t)memory;
    return GPUPOOL_OK;
}

gpupool_status gp_source_alloc(gp_heap *heap, size_t size, bool bypass_cache, uintptr_t *address) {
    GP_TRY(gp_pool_charge(heap->pool, size));
    GP_SCOPED_RELAX_IF(!bypass_cache && heap->context);
    gpupool_status status = gp_heap_is(heap, GPUPOOL_KIND_HOST) ? host_alloc(size, address)
                                                                : driver_alloc(heap, size, address);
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
    if (gp_heap_is_on_device(heap))
        gp_chunks_note_free(heap->context, range->size, start_of(range));
    heap->small_bytes -= range->size <= GP_SMALL_MAX ? range->size : 0;
    gp_pool_refund(heap->pool, range->size);
}

gpupool_status gp_source_free(gp_heap *heap, const gp_range *range, bool bypass_cache) {
    if (gp_heap_is(heap, GPUPOOL_KIND_HOST)) {
        free((void *)start_of(range));
    } else {
        GP_SCOPED_RELAX_IF(!bypass_cache);
        gp_pool_count(heap->pool, GP_COUNT_DRIVER_CALLS, 1);
        GP_TRY(driver_free(bypass_cache ? NULL : heap->context, start_of(range),
                           !gp_heap_is_on_device(heap)));
    }
    gp_source_note_free(heap, range);
    return GPUPOOL_OK;
}

/* In `anchor` while one thread makes it. */
enum { ANCHOR_ON_ITS_WAY = 1 };

static gpupool_status make_anchor(gp_context *context, uintptr_t *anchor) {
    GP_TRY(gp_pool_of_device(context->device, &(gpupool_pool *){NULL}));
    GP_SCOPED_ENTER(context);
    GP_SCOPED_RELAX();
    return gp_chunks_alloc(context, GP_PROBE_BYTES, anchor);
}

bool gp_source_add_anchor(gp_context *context) {
    uintptr_t anchor = 0;
    if (context->anchor ||
        !atomic_compare_exchange_strong(&context->anchor, &anchor, ANCHOR_ON_ITS_WAY))
        return true;
    bool added = make_anchor(context, &anchor) == GPUPOOL_OK;
    context->anchor = added ? anchor : 0;
    return added;
}

gpupool_status gp_source_free_anchor(gp_context *context) {
    uintptr_t anchor = context->anchor;
    if (anchor <= ANCHOR_ON_ITS_WAY ||
        !atomic_compare_exchange_strong(&context->anchor, &anchor, ANCHOR_ON_ITS_WAY))
        return GPUPOOL_OK;
    GP_SCOPED_RELAX();
    gpupool_status status = driver_free(context, anchor, false);
    if (status == GPUPOOL_OK)
        gp_chunks_note_free(context, GP_PROBE_BYTES, anchor);
    context->anchor = status == GPUPOOL_OK ? 0 : anchor;
    return status;
}

size_t gp_device_free_bytes(gp_context *context) {
    size_t free_bytes, total_bytes;
    GP_SCOPED_TRY_ENTER(entry, context);
    bool known =
        entry.status == GPUPOOL_OK && gp_cu.mem_get_info(&free_bytes, &total_bytes) == CUDA_SUCCESS;
    return known ? free_bytes : SIZE_MAX;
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
    GP_SCOPED_RELAX();
    CUresult result = gp_cu.mem_create(&handle, gp_round_up(bytes, GP_CHUNK), &properties, 0);
    if (result == CUDA_SUCCESS)
        gp_cu.mem_release(handle);
    return result != CUDA_ERROR_OUT_OF_MEMORY;
}
