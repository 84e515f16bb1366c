/* Models of the allocators that split driver allocations and take the best fit: PyTorch's default
 * one, CuPy's MemoryPool, and RMM's pool_memory_resource growing from empty. */
#include "rivals/heap.h"

static block_set *sets; /* one for each stream; PyTorch has its small blocks in as many again */
static size_t stream_count;

static bool start(const gpupool_rival_device *device) {
    stream_count = device->stream_count;
    sets = heap_sets(2 * stream_count);
    return heap_start(device);
}

static block *fit_or_grow(block_set *set, uint64_t size, uint64_t growth) {
    block *fit = set_find(set, size, 0);
    return fit ? fit : heap_grow_or_empty(set, growth, sets, 2 * stream_count);
}

static bool pytorch_alloc(gpupool_rival_buffer *buffer, unsigned stream) {
    uint64_t size = round_up(buffer->size, 512);
    if (size <= MIB)
        return heap_take(fit_or_grow(&sets[stream_count + stream], size, 2 * MIB), size, 512,
                         buffer);
    uint64_t segment = size < 10 * MIB ? 20 * MIB : round_up(size, 2 * MIB);
    return heap_take(fit_or_grow(&sets[stream], size, segment), size, MIB + 1, buffer);
}

static bool cupy_alloc(gpupool_rival_buffer *buffer, unsigned stream) {
    uint64_t size = round_up(buffer->size, 512);
    return heap_take(fit_or_grow(&sets[stream], size, size), size, 1, buffer);
}

/* A fit in any one other stream's set, or else in the stream's own as it takes theirs over. The
 * stream waits for those that it takes from. */
static block *rmm_steal(unsigned stream, uint64_t size) {
    block_set *own = &sets[stream];
    block *fit = NULL;
    for (size_t i = 0; i < stream_count && !fit; i++)
        if ((fit = set_find(&sets[i], size, 0)))
            heap_device->follow(stream, i);
    for (size_t i = 0; i < stream_count && !fit; i++) {
        if (i != stream && sets[i].any)
            heap_device->follow(stream, i);
        while (&sets[i] != own && sets[i].any) {
            block *moved = sets[i].any;
            set_remove(moved);
            set_add(own, moved);
        }
        fit = set_find(own, size, 0);
    }
    return fit;
}

/* Doubles the pool, or comes as near to that as halving gets. Nothing is ever given back. */
static block *rmm_grow(block_set *own, uint64_t size) {
    for (uint64_t growth = larger(size, heap_bytes);; growth = larger(size, growth / 2)) {
        block *grown = heap_grow(own, growth);
        if (grown || growth == size)
            return grown;
    }
}

static bool rmm_alloc(gpupool_rival_buffer *buffer, unsigned stream) {
    uint64_t size = round_up(buffer->size, 256);
    block *fit = set_find(&sets[stream], size, 0);
    if (!fit)
        fit = rmm_steal(stream, size);
    return heap_take(fit ? fit : rmm_grow(&sets[stream], size), size, 1, buffer);
}

static void rmm_free(const gpupool_rival_buffer *buffer, unsigned stream) {
    set_add(&sets[stream], buffer->user);
}

const gpupool_rival rival_pytorch = {GPUPOOL_RIVAL_VERSION, "pytorch", true, start,
                                     pytorch_alloc,         heap_free};
const gpupool_rival rival_cupy = {
    GPUPOOL_RIVAL_VERSION, "cupy", true, start, cupy_alloc, heap_free};
const gpupool_rival rival_rmm_pool = {
    GPUPOOL_RIVAL_VERSION, "rmm-pool", true, start, rmm_alloc, rmm_free};
