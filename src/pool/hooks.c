/* The preload's hooks that keep the driver's other calls truthful about pooled blocks. */
#include "api/entries.h"
#include "pool/free.h"
#include "pool/runtime.h"
#include "pool/stream.h"
#include <stdlib.h>

/* Past this many blocks, idle small ones are left out of the free bytes, to keep the call quick. */
enum { CHUNK_SURVEY_MAX = 4096 };

int gp_api_hook_free_async(CUdeviceptr ptr, CUstream stream,
                           CUresult (*driver_free)(CUdeviceptr, CUstream)) {
    gp_buffer buffer;
    int result = gp_buffer_begin_hooked_free(ptr, false, &buffer);
    if (result)
        return result;
    bool plain = buffer.cache->heap->kind == GP_HEAP_BLOCKS && !buffer.locked &&
                 !(buffer.flags & (GP_HELD | GP_OFFSET));
    return gp_driver_result(plain ? gp_free_to_driver(&buffer, driver_free, stream)
                                  : gp_free_on_stream(&buffer, gp_stream_handle(stream)));
}

int gp_api_hook_device_of_stream(CUstream handle) {
    gp_stream stream = {.handle = handle};
    bool found = gp_runtime_device_count() && !gp_runtime_forked() &&
                 gp_stream_find_context(&stream) == GPUPOOL_OK;
    return found ? stream.context->device : GP_HOOK_HOST;
}

void gp_api_hook_never_reuse(CUdeviceptr address) {
    gp_buffer buffer;
    CUdeviceptr base;
    if (!gp_runtime_device_count() || gp_runtime_forked())
        return;
    if (!gp_buffer_find(address, &buffer) &&
        (gp_cu.pointer_get_attribute(&base, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address) ||
         !gp_buffer_find(base, &buffer)))
        return;
    if (buffer.range->state == GP_IN_USE && !buffer.cache->splits && !buffer.cache->graph)
        buffer.range->flags |= GP_UNCACHED | GP_EXPORTED;
    gp_cache_unlock(buffer.cache);
}

void gp_api_hook_requested_size(CUdeviceptr base, size_t *size) {
    gp_buffer buffer;
    if (!gp_buffer_find(base, &buffer))
        return;
    if (buffer.range->state == GP_IN_USE && !buffer.cache->splits)
        *size = buffer.range->requested;
    gp_cache_unlock(buffer.cache);
}

/* The driver takes back a chunk only when all its small blocks are free. Each entry is a chunk's
 * number, doubled, plus 1 if the block is idle. */
typedef GP_VECTOR(uintptr_t) chunk_survey;

static size_t survey_cache(gp_cache *cache, chunk_survey *survey, bool *complete) {
    size_t large = 0;
    gp_cache_unpark(cache);
    GP_EACH_IDLE (block, &cache->lanes[GP_LANE_LARGE].idle, GP_CHUNK)
        large += block->size;
    *complete &= survey->count + cache->table.count <= CHUNK_SURVEY_MAX;
    for (gp_range *block = NULL; *complete && (block = gp_table_next(&cache->table, block));)
        if (block->size <= GP_SMALL_MAX)
            *complete = GP_PUSH(*survey, block->address / GP_CHUNK * 2 + (block->state == GP_IDLE));
    return large;
}

static int ascending(const void *a, const void *b) {
    return (*(const uintptr_t *)a > *(const uintptr_t *)b) -
           (*(const uintptr_t *)a < *(const uintptr_t *)b);
}

static size_t idle_chunk_bytes(chunk_survey *survey) {
    size_t chunks = 0;
    if (survey->count)
        qsort(survey->items, survey->count, sizeof *survey->items, ascending);
    for (size_t i = 0; i < survey->count; i++)
        chunks += survey->items[i] & 1 && (!i || survey->items[i - 1] / 2 != survey->items[i] / 2);
    return chunks * GP_CHUNK;
}

static size_t releasable_bytes(const gpupool_pool *pool) {
    chunk_survey survey = {0};
    size_t bytes = 0;
    bool complete = true;
    GP_EACH_HEAP (heap) {
        if (heap->kind != GP_HEAP_BLOCKS || !gp_pool_covers(pool, heap->pool))
            continue;
        GP_EACH_CACHE (cache, heap) {
            gp_cache_lock(cache);
            bytes += survey_cache(cache, &survey, &complete);
            gp_cache_unlock(cache);
        }
    }
    GP_EACH_CONTEXT (context)
        if (context->device == pool->device && context->anchor >= GP_CHUNK)
            complete = complete && GP_PUSH(survey, context->anchor / GP_CHUNK * 2 + 1);
    bytes += complete ? idle_chunk_bytes(&survey) : 0;
    free(survey.items);
    return bytes;
}

void gp_api_hook_adjust_free_bytes(size_t *free_bytes) {
    gpupool_pool *pool;
    CUdevice device;
    if (gp_runtime_start() != GPUPOOL_OK || gp_cu.ctx_get_device(&device) != CUDA_SUCCESS ||
        gp_api_device_pool(&pool, device) != GPUPOOL_OK)
        return;
    *free_bytes = gp_min(*free_bytes, gp_pool_room(pool)) + releasable_bytes(pool);
    *free_bytes = gp_min(*free_bytes, gp_min(pool->device_bytes, gp_pool_limit(pool)));
}
