/* Graph pools: the memory of captured graphs.
 *
 * A graph replays with the addresses that it captured, so its pool's caches never lend, and their
 * pages never move. Each capture that touches a pool owns it through a CUDA user object, which the
 * driver destroys once the graph, its executables and their launches are all gone. */
#ifndef GP_POOL_GRAPH_H
#define GP_POOL_GRAPH_H

#include "pool/stream.h"
#include <gpupool/stream.h>

struct gpupool_graph_pool {
    uint64_t id;
    bool shared;                   /* made by the user, and not for a single capture */
    atomic_size_t owners;          /* handles and graphs; its memory returns when there are none */
    atomic_size_t graphs;          /* of those */
    atomic_size_t references;      /* to this record */
    _Atomic uint64_t last_capture; /* as gp_graph_join_capture numbers them */
};

static inline bool gp_graph_is_alive(const gpupool_graph_pool *graph) {
    return graph && graph->owners;
}

/* Whether a cache of this graph pool, which may be NULL, gives up its idle memory. */
static inline bool gp_graph_lets_go(const gpupool_graph_pool *graph, gp_urgency urgency) {
    return !graph || (urgency == GP_LAST_RESORT && !graph->graphs);
}

/* Adds an owner, for gpupool_graph_pool_release to remove. */
void gp_graph_own(gpupool_graph_pool *graph);

gpupool_graph_pool *gp_graph_keep(gpupool_graph_pool *graph);
void gp_graph_drop(gpupool_graph_pool *graph);

/* Makes the graph that a stream is capturing an owner of *graph. If that is NULL, sets it to the
 * capture's usual pool. `capture` may be NULL. Hold no heap's lock. */
gpupool_status gp_graph_join_capture(CUstream stream, gpupool_graph_pool **graph,
                                     uint64_t *capture);

bool gp_graph_capture_is_over(const gpupool_graph_pool *graph, uint64_t capture);

/* These need the heap's lock. */

/* Finds or makes the pool's cache for a stream. `capture` is 0 outside one. */
gpupool_status gp_graph_cache(gp_heap *heap, gpupool_graph_pool *graph, const gp_stream *stream,
                              uint64_t capture, gp_cache **cache);

/* Disowns the locked cache of a pool that has no owner left. */
void gp_graph_leave_cache(gp_cache *cache);

#endif
