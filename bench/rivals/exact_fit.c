/* Models of the allocators that round a request, and reuse only whole driver allocations of that
 * very size: CUB's CachingDeviceAllocator(2, 9), ArrayFire's and MXNet's. */
#include "rivals/heap.h"

static block_set cache;

static block *cached(uint64_t size, uint64_t from_address) {
    block *fit = set_find(&cache, size, from_address);
    return fit && fit->size == size ? fit : NULL;
}

static bool serve(gpupool_rival_buffer *buffer, uint64_t size, block *fit) {
    return heap_take(fit ? fit : heap_grow_or_empty(&cache, size, &cache, 1), size, 1, buffer);
}

/* Another stream's block is taken only once the work on it has finished. */
static bool cub_alloc(gpupool_rival_buffer *buffer, unsigned stream) {
    uint64_t size = UINT64_C(2) << (63 - __builtin_clzll(larger(buffer->size, 512) - 1));
    block *fit = cached(size, 0);
    while (fit && fit->stream != stream && !heap_device->has_finished(fit->freed))
        fit = cached(size, fit->address + 1);
    if (!serve(buffer, size, fit))
        return false;
    ((block *)buffer->user)->stream = stream;
    return true;
}

static void cub_free(const gpupool_rival_buffer *buffer, unsigned stream) {
    block *freed = buffer->user;
    if (heap_device->stream_count > 1)
        heap_device->record(&freed->freed, freed->stream);
    heap_free(buffer, stream);
}

static uint64_t arrayfire_in_use;

static bool arrayfire_alloc(gpupool_rival_buffer *buffer, unsigned stream) {
    uint64_t size = round_up(buffer->size, 1024), total = heap_device->capacity;
    uint64_t most_in_use = larger(total / 4 * 3, larger(total, 1024 * MIB) - 1024 * MIB);
    (void)stream;
    if (heap_allocations >= 1000 || arrayfire_in_use >= most_in_use)
        heap_empty(&cache, 1);
    arrayfire_in_use += size;
    return serve(buffer, size, cached(size, 0));
}

static void arrayfire_free(const gpupool_rival_buffer *buffer, unsigned stream) {
    arrayfire_in_use -= round_up(buffer->size, 1024);
    heap_free(buffer, stream);
}

static bool mxnet_alloc(gpupool_rival_buffer *buffer, unsigned stream) {
    uint64_t size = round_up(buffer->size, buffer->size > 2 * MIB ? 2 * MIB : 4096);
    (void)stream;
    if (!cached(size, 0) && heap_device->free_bytes() < size + heap_device->capacity / 20)
        heap_empty(&cache, 1);
    return serve(buffer, size, cached(size, 0));
}

const gpupool_rival rival_cub = {
    GPUPOOL_RIVAL_VERSION, "cub", true, heap_start, cub_alloc, cub_free};
const gpupool_rival rival_arrayfire = {GPUPOOL_RIVAL_VERSION, "arrayfire",   true, heap_start,
                                       arrayfire_alloc,       arrayfire_free};
const gpupool_rival rival_mxnet = {GPUPOOL_RIVAL_VERSION, "mxnet",  true, heap_start,
                                   mxnet_alloc,           heap_free};
