#include "pool/order/graph_pool.h"

#include "pool/order/captures.h"
#include <stdlib.h>

typedef struct ownership {
    uint64_t capture;
    gpupool_graph_pool *graph;
    bool usual; /* the pool of the capture's allocations that name none */
    atomic_bool ended;
    struct ownership *next;
} ownership;

static gp_mutex graphs_mutex = GP_MUTEX(GP_RANK_GRAPHS);
static ownership *ownerships;

gpupool_graph_pool *gp_graph_keep(gpupool_graph_pool *graph) {
    graph->references++;
    return graph;
}

void gp_graph_drop(gpupool_graph_pool *graph) {
    if (--graph->references == 0)
        free(graph);
}

void gp_graph_own(gpupool_graph_pool *graph) {
    gp_graph_keep(graph)->owners++;
}

void gp_graph_disown(gpupool_graph_pool *graph) {
    graph->owners--;
    gp_graph_drop(graph);
}

gpupool_status gp_graph_create(bool shared, gpupool_graph_pool **graph) {
    static _Atomic uint64_t last_id;
    if (!(*graph = malloc(sizeof **graph)))
        return gp_fail_host_memory();
    **graph = (gpupool_graph_pool){.id = ++last_id, .shared = shared, .owners = 1, .references = 1};
    return GPUPOOL_OK;
}

/* The driver calls this on a thread of its own, where CUDA may not be used. */
static void end_ownership(void *record) {
    ownership *owned = record;
    if (owned->graph) {
        owned->graph->graphs--;
        gp_graph_disown(owned->graph);
    }
    owned->ended = true;
}

static ownership *find_ownership(uint64_t capture, const gpupool_graph_pool *graph) {
    for (ownership **link = &ownerships, *owned; (owned = *link);) {
        if (owned->ended) {
            *link = owned->next;
            free(owned);
        } else if (owned->capture == capture && (graph ? owned->graph == graph : owned->usual)) {
            return owned;
        } else {
            link = &owned->next;
        }
    }
    return NULL;
}

static gpupool_status add_ownership(CUgraph owner, uint64_t capture, gpupool_graph_pool *graph) {
    CUuserObject object;
    ownership *owned = malloc(sizeof *owned);
    if (!owned)
        return gp_fail_host_memory();
    *owned = (ownership){.capture = capture, .graph = graph, .next = ownerships};
    CUresult result = gp_cu.user_object_create(&object, owned, end_ownership, 1,
                                               CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    if (result != CUDA_SUCCESS) {
        free(owned);
        return gp_fail_driver(result, "tie memory to a graph");
    }
    gp_graph_own(graph);
    graph->graphs++;
    ownerships = owned;
    result = gp_cu.graph_retain_user_object(owner, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
    if (result != CUDA_SUCCESS) {
        *owned = (ownership){.next = owned->next}; /* even if the object lives on */
        graph->graphs--;
        gp_graph_disown(graph);
        gp_cu.user_object_release(object, 1);
    }
    return gp_check(result, "tie memory to a graph");
}

static gpupool_status add_private_pool(CUgraph owner, uint64_t capture) {
    gpupool_graph_pool *graph;
    GP_TRY(gp_graph_create(false, &graph));
    gpupool_status status = add_ownership(owner, capture, graph);
    /* NOLINTBEGIN(clang-analyzer-unix.Malloc): its references are counted */
    gp_graph_disown(graph);
    return status;
    /* NOLINTEND(clang-analyzer-unix.Malloc) */
}

static gpupool_status join(CUgraph owner, uint64_t capture, gpupool_graph_pool **graph) {
    bool usual = !*graph;
    if (usual)
        *graph = gp_announced_graph_pool();
    ownership *owned = find_ownership(capture, *graph);
    if (!owned) {
        GP_TRY(*graph ? add_ownership(owner, capture, *graph) : add_private_pool(owner, capture));
        owned = ownerships;
    }
    owned->usual |= usual;
    *graph = owned->graph;
    (*graph)->last_capture = capture;
    return GPUPOOL_OK;
}

gpupool_status gp_graph_join_capture(CUstream stream, gpupool_graph_pool **graph,
                                     uint64_t *capture) {
    CUstreamCaptureStatus state;
    cuuint64_t id;
    CUgraph owner;
    GP_TRY(gp_check(gp_cu.stream_get_capture_info(stream, &state, &id, &owner, NULL, NULL),
                    "ask about a capture"));
    if (state != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return gp_fail(GPUPOOL_ERROR_CAPTURE, "the stream's capture is broken");
    if (capture)
        *capture = id + 1;
    GP_SCOPED_LOCK(&graphs_mutex);
    return join(owner, id + 1, graph);
}

bool gp_graph_capture_is_over(const gpupool_graph_pool *graph, uint64_t capture) {
    return graph->last_capture != capture || (gp_captures_are_announced() && !gp_gate_is_closed());
}
