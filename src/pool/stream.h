/* From a stream's handle to its cache. */
#ifndef GP_POOL_STREAM_H
#define GP_POOL_STREAM_H

#include "pool/gate.h"
#include "pool/request.h"

typedef enum gp_capture_state {
    GP_NOT_CAPTURING,
    GP_CAPTURING,
    GP_CAPTURE_BROKEN
} gp_capture_state;

typedef struct gp_stream {
    CUstream handle; /* NULL for the legacy stream */
    gp_capture_state capture;
    /* A destroyed stream's handle is reused and its id is not, so the key comes from the id. The
     * driver does not give that during a capture. */
    uint64_t key;
    /* Set by gp_stream_find_context. */
    gp_context *context;
    uint64_t green_id; /* of the green context whose default stream it is, or 0 */
} gp_stream;

/* A default stream's handle means a different stream in each context. */
static inline bool gp_stream_is_default(CUstream handle) {
    return (uintptr_t)handle <= (uintptr_t)CU_STREAM_PER_THREAD;
}

static inline CUstream gp_stream_handle(gpupool_stream stream) {
    return stream == CU_STREAM_LEGACY ? NULL : stream;
}

/* This alone is safe on a stream that another thread may begin to capture. */
CUresult gp_stream_ask_capture(CUstream handle, gp_stream *stream);

/* Takes no lock, and describes no failure. A default stream is the current context's. */
CUresult gp_stream_identify(CUstream handle, gp_stream *stream);

gpupool_status gp_stream_find_context(gp_stream *stream);

/* Whether the cache was made for a stream with this handle, whether or not that one still lives. */
bool gp_stream_has_handle_of(const gp_stream *stream, const gp_cache *cache);

/* Finds or makes the cache of a stream that is not being captured. Needs the heap's lock. */
gpupool_status gp_stream_cache(gp_heap *heap, const gp_stream *stream, gp_cache **found);

/* For the locked cache of an attached stream. The legacy stream cannot be captured. */
GP_INLINE bool gp_stream_may_be_capturing(gp_cache *cache) {
    return GP_PEEK(gp_detours) >= GP_DETOUR_UNANNOUNCED && cache->stream &&
           (gp_cu.stream_is_capturing(cache->stream, &cache->own.capture) | cache->own.capture);
}

/* Gives a locked cache to a stream. Needs the heap's lock. */
void gp_stream_take_cache(const gp_stream *stream, gp_cache *cache);

/* The general stream-ordered allocation. `pool` and `graph` may be NULL. */
gpupool_status gp_stream_allocate(gp_request *request, void **ptr, gpupool_pool *pool,
                                  struct gpupool_graph_pool *graph, CUstream handle);

/* Whether stream-ordered calls on the pool are served by pages. */
bool gp_streams_use_pages(const gpupool_pool *pool);

#endif
