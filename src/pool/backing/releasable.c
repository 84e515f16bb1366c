/* What cuMemGetInfo may count as free under the preload. */
#include "pool/backing/backing.h"
#include <stdlib.h>

/* Past this many blocks, idle small ones are left out of the free bytes, to keep the call quick. */
enum { CHUNK_SURVEY_MAX = 4096 };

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

size_t gp_blocks_releasable(const gpupool_pool *pool) {
    chunk_survey survey = {0};
    size_t bytes = 0;
    bool complete = true;
    GP_EACH_HEAP (heap) {
        if (heap->backing != &gp_thread_blocks || !gp_pool_covers(pool, heap->pool))
            continue;
        GP_EACH_CACHE (cache, heap) {
            GP_SCOPED_SPIN(&cache->lock);
            bytes += survey_cache(cache, &survey, &complete);
        }
    }
    GP_EACH_CONTEXT (context)
        if (context->device == pool->device && context->anchor >= GP_CHUNK)
            complete = complete && GP_PUSH(survey, context->anchor / GP_CHUNK * 2 + 1);
    bytes += complete ? idle_chunk_bytes(&survey) : 0;
    free(survey.items);
    return bytes;
}
