/* Graph pools: the memory of captured graphs.
 *
 * A graph replays with the addresses that it captured, so its pool's caches never lend, and their
 * pages never move. Each capture that touches a pool owns it through a CUDA user object, which the
 * driver destroys once the graph, its executables and their launches are all gone. */
#ifndef GP_ORDER_GRAPH_POOL_H
#define GP_ORDER_GRAPH_POOL_H

#include "core/base.h"
#include <cuda.h>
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

/* A new one has one owner. */
gpupool_status gp_graph_create(bool shared, gpupool_graph_pool **graph);
void gp_graph_own(gpupool_graph_pool *graph);
void gp_graph_disown(gpupool_graph_pool *graph);

gpupool_graph_pool *gp_graph_keep(gpupool_graph_pool *graph);
void gp_graph_drop(gpupool_graph_pool *graph);

/* Makes the graph that a stream is capturing an owner of *graph. If that is NULL, sets it to the
 * capture's usual pool. `capture` may be NULL. */
gpupool_status gp_graph_join_capture(CUstream stream, gpupool_graph_pool **graph,
                                     uint64_t *capture);

bool gp_graph_capture_is_over(const gpupool_graph_pool *graph, uint64_t capture);

#endif
