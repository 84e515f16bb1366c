#include "pool/graph.h"

#include "api/entries.h"
#include "pool/attach.h"
#include "pool/gate.h"
#include "pool/pending.h"
#include "pool/runtime.h"
#include <stdlib.h>

typedef struct ownership {
    uint64_t capture;
    gpupool_graph_pool *graph;
    bool usual; /* the pool of the capture's allocations that name none */
    atomic_bool ended;
    struct ownership *next;
} ownership;

static pthread_mutex_t graphs_mutex = PTHREAD_MUTEX_INITIALIZER;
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

static gpupool_status new_graph_pool(bool shared, gpupool_graph_pool **graph) {
    static _Atomic uint64_t last_id;
    if (!(*graph = malloc(sizeof **graph)))
        return gp_fail_host_memory();
    **graph = (gpupool_graph_pool){.id = ++last_id, .shared = shared, .owners = 1, .references = 1};
    return GPUPOOL_OK;
}

gpupool_status gp_api_graph_pool_create(gpupool_graph_pool **graph_pool) {
    GP_NEED(graph_pool);
    return new_graph_pool(true, graph_pool);
}

gpupool_status gp_api_graph_pool_release(gpupool_graph_pool *graph_pool) {
    GP_NEED(graph_pool);
    graph_pool->owners--;
    gp_graph_drop(graph_pool);
    return GPUPOOL_OK;
}

uint64_t gp_api_graph_pool_id(const gpupool_graph_pool *graph_pool) {
    return graph_pool ? graph_pool->id : 0;
}

/* The driver calls this on a thread of its own, where CUDA may not be used. */
static void end_ownership(void *record) {
    ownership *owned = record;
    if (owned->graph) {
        owned->graph->graphs--;
        gp_api_graph_pool_release(owned->graph);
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
        gp_api_graph_pool_release(graph);
        gp_cu.user_object_release(object, 1);
    }
    return gp_check(result, "tie memory to a graph");
}

static gpupool_status add_private_pool(CUgraph owner, uint64_t capture) {
    gpupool_graph_pool *graph;
    GP_TRY(new_graph_pool(false, &graph));
    gpupool_status status = add_ownership(owner, capture, graph);
    gp_api_graph_pool_release(graph);
    return status; /* NOLINT(clang-analyzer-unix.Malloc): its references are counted */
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
    pthread_mutex_lock(&graphs_mutex);
    gpupool_status status = join(owner, id + 1, graph);
    pthread_mutex_unlock(&graphs_mutex);
    return status;
}

bool gp_graph_capture_is_over(const gpupool_graph_pool *graph, uint64_t capture) {
    return graph->last_capture != capture || (gp_captures_are_announced() && !gp_gate_is_closed());
}

/* A capture cannot wait for work outside it, so it uses a cache only if that work is done. */
static bool can_use(gp_cache *cache, const gp_stream *stream, uint64_t capture) {
    return (capture ? cache->capture == capture : cache->stream_key == stream->key) ||
           gp_marks_poll(cache);
}

/* It knows its stream only by the handle, which may have been a destroyed stream's. */
static void take_cache(gp_cache *cache, const gp_stream *stream, uint64_t capture, bool attached) {
    if (attached && !cache->attached)
        gp_cache_strand_buffers(cache);
    gp_stream_take_cache(stream, cache);
    gp_cache_set_attached(cache, attached);
    cache->capture = capture;
}

gpupool_status gp_graph_cache(gp_heap *heap, gpupool_graph_pool *graph, const gp_stream *stream,
                              uint64_t capture, gp_cache **cache) {
    bool attached = gp_stream_is_attached(stream);
    for (*cache = heap->caches; *cache; *cache = (*cache)->next) {
        if ((*cache)->graph != graph || !gp_stream_has_handle_of(stream, *cache))
            continue;
        gp_cache_lock(*cache);
        bool usable = can_use(*cache, stream, capture);
        if (usable)
            take_cache(*cache, stream, capture, attached);
        gp_cache_unlock(*cache);
        if (usable)
            return GPUPOOL_OK;
    }
    gp_heap_tidy(heap, false);
    GP_TRY(gp_heap_vacant_cache(heap, cache));
    gp_cache_lock(*cache);
    (*cache)->graph = gp_graph_keep(graph);
    take_cache(*cache, stream, capture, attached);
    gp_cache_unlock(*cache);
    return GPUPOOL_OK;
}

/* Frameworks, which make their own graph pools, read a graph's outputs on any stream and free them
 * on the one that captured it. So that memory returns behind all work in the context, as does any
 * other where this takes no wait. */
void gp_graph_leave_cache(gp_cache *cache) {
    if (cache->graph->shared || gp_captures_are_announced())
        gp_marks_cover_context(cache);
    else
        gp_marks_cover(cache, cache->attached);
    gp_cache_disown(cache);
}

gpupool_status gp_api_graph_pool_alloc(gpupool_graph_pool *graph_pool, void **ptr, size_t size,
                                       gpupool_stream stream) {
    gp_request request;
    GP_TRY(gp_request_init(&request, ptr, size, 0));
    GP_NEED(graph_pool);
    return size ? gp_stream_allocate(&request, ptr, NULL, graph_pool, gp_stream_handle(stream))
                : GPUPOOL_OK;
}

static gpupool_status claim_in(gp_cache *cache, gp_request *request, uintptr_t address) {
    size_t size = gp_size_quantized(request->requested);
    gp_cache_unpark(cache);
    for (int lane = 0; lane < GP_LANES; lane++) {
        GP_EACH_IDLE (range, &cache->lanes[lane].idle, size) {
            if (range->address > address || gp_range_end(range) < address + size ||
                (!cache->splits && range->address != address))
                continue;
            request->cache = cache;
            request->stream = cache->stream;
            request->size = size;
            request->flags = gp_request_watch_flags(request);
            return gp_request_serve_at(request, range, address);
        }
    }
    return GPUPOOL_OK;
}

static gpupool_status claim_on(gp_heap *heap, const gpupool_graph_pool *graph, gp_request *request,
                               uintptr_t address) {
    gpupool_status status = GPUPOOL_OK;
    gp_heap_lock(heap);
    gp_pending_retire_for_claim(heap, graph, address, request->requested);
    GP_EACH_CACHE (cache, heap) {
        if (cache->graph != graph || request->cache)
            continue;
        gp_cache_lock(cache);
        status = claim_in(cache, request, address);
        gp_cache_unlock(cache);
    }
    gp_heap_unlock(heap);
    return status;
}

gpupool_status gp_api_graph_pool_claim(gpupool_graph_pool *graph_pool, void *ptr, size_t size) {
    gp_request request;
    GP_NEED(graph_pool);
    GP_TRY(gp_runtime_start());
    GP_TRY(gp_request_init(&request, &(void *){NULL}, size, 0));
    GP_EACH_HEAP (heap)
        if (heap->commons && !request.cache && size && (uintptr_t)ptr % GP_QUANTUM == 0)
            GP_TRY(claim_on(heap, graph_pool, &request, (uintptr_t)ptr));
    if (!request.address)
        return gp_fail(GPUPOOL_ERROR_INVALID_POINTER,
                       "the %zu bytes at %p are not free memory of the graph pool", size, ptr);
    gp_request_finish(&request);
    return GPUPOOL_OK;
}
