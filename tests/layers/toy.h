/* A kind of memory of the tests' own: whole blocks at made-up addresses, cached by stream. It has
 * what any kind must have, and no policy. */
#ifndef GP_TESTS_LAYERS_TOY_H
#define GP_TESTS_LAYERS_TOY_H

#include "pool/heap/buffer.h"
#include "pool/heap/request.h"
/* Last, so that no parameter shadows its variables. */
#include "layers/fixture.h"

#define BLOCK (4 * GP_MIB)

extern const gp_backing toy_backing;

/* Device 0's, and its heap's caches for the two streams. */
extern gpupool_pool *pool;
extern gp_heap *heap;
extern gp_cache *cache_a, *cache_b;

void start_toy(void);
gp_heap *toy_heap(gpupool_pool *owner);
gp_cache *cache_of(gp_heap *within, CUstream handle);

gp_request request_for(gp_cache *cache, size_t size);
uintptr_t serve(gp_request request);

static inline uintptr_t allocate(gp_cache *cache, size_t size) {
    return serve(request_for(cache, size));
}

/* In the order of its cache's stream. */
void release(uintptr_t address);

#endif
