#include "pool/stream.h"

#include "api/entries.h"
#include "pool/attach.h"
#include "pool/graph.h"
#include "pool/lifetime.h"
#include "pool/routes.h"
#include "pool/runtime.h"
#include "pool/thread.h"

/* Keeps these keys apart from handles, and leaves room for a pool's salt. */
#define KEY_BY_ID ((uint64_t)1 << 63)

CUresult gp_stream_ask_capture(CUstream handle, gp_stream *stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    CUresult result = gp_cu.stream_is_capturing(handle, &status);
    *stream = (gp_stream){.handle = handle, .capture = GP_CAPTURE_BROKEN, .key = GP_NO_KEY};
    if (result == CUDA_SUCCESS && status != CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        stream->capture = status ? GP_CAPTURING : GP_NOT_CAPTURING;
    return result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ? CUDA_SUCCESS : result;
}

CUresult gp_stream_identify(CUstream handle, gp_stream *stream) {
    unsigned long long id = 0;
    CUresult result = gp_stream_ask_capture(handle, stream);
    if (stream->capture)
        return result;
    result = handle ? gp_cu.stream_get_id(handle, &id) : gp_cu.ctx_get_id(NULL, &id);
    stream->key = KEY_BY_ID | id << 1 | !handle;
    return result;
}

/* The newer form gives a green context's primary one, so that the green one need not be entered. */
static CUresult ask_for_context(CUstream handle, CUcontext *context) {
    if (gp_cu.stream_get_primary_ctx)
        return gp_cu.stream_get_primary_ctx(handle, context, &(void *){NULL});
    return gp_cu.stream_get_ctx(handle, context);
}

gpupool_status gp_stream_find_context(gp_stream *stream) {
    CUcontext handle;
    uint64_t id;
    if (!gp_stream_is_default(stream->handle)) {
        GP_TRY(gp_check(ask_for_context(stream->handle, &handle), "find a stream's context"));
        return gp_context_of(handle, &stream->context);
    }
    GP_TRY(gp_context_of(NULL, &stream->context));
    GP_TRY(gp_check(gp_context_get_id(NULL, &id), "identify a context"));
    stream->green_id = id == stream->context->id ? 0 : id;
    return GPUPOOL_OK;
}

static gp_thread *thread_of(const gp_stream *stream) {
    return stream->handle == CU_STREAM_PER_THREAD ? gp_thread_self() : NULL;
}

bool gp_stream_has_handle_of(const gp_stream *stream, const gp_cache *cache) {
    return cache->owned && cache != cache->heap->commons && cache->stream == stream->handle &&
           cache->context == stream->context && cache->green_id == stream->green_id &&
           cache->thread == thread_of(stream);
}

void gp_stream_take_cache(const gp_stream *stream, gp_cache *cache) {
    cache->owned = true;
    cache->stream = stream->handle;
    cache->context = stream->context;
    cache->green_id = stream->green_id;
    cache->thread = thread_of(stream);
    cache->stream_key = stream->key;
    cache->key = cache->graph ? GP_NO_KEY : stream->key + cache->pool->route_salt;
}

/* With its handle reused, the cache's stream is gone. The new one must not wait for its work, so
 * it takes over only once that is done. */
static void inherit(gp_cache *cache, const gp_stream *stream) {
    gp_cache_disown(cache);
    if (gp_marks_poll(cache))
        gp_stream_take_cache(stream, cache);
}

static gpupool_status find_cache(gp_heap *heap, const gp_stream *stream, gp_cache **found) {
    GP_EACH_CACHE (cache, heap) {
        if (cache->graph || !gp_stream_has_handle_of(stream, cache))
            continue;
        gp_cache_lock(cache);
        if (cache->stream_key != stream->key)
            inherit(cache, stream);
        gp_cache_unlock(cache);
        *found = cache;
        if (cache->owned)
            return GPUPOOL_OK;
    }
    GP_TRY(gp_heap_vacant_cache(heap, found));
    gp_cache_lock(*found);
    gp_stream_take_cache(stream, *found);
    gp_cache_unlock(*found);
    return GPUPOOL_OK;
}

gpupool_status gp_stream_cache(gp_heap *heap, const gp_stream *stream, gp_cache **found) {
    uint64_t key = stream->key + heap->pool->route_salt;
    gp_cache *cache = *found = gp_route_find(key);
    if (cache && cache->heap == heap)
        return GPUPOOL_OK;
    GP_TRY(find_cache(heap, stream, found));
    cache = *found;
    if (gp_stream_is_attached(stream)) {
        gp_cache_lock(cache);
        gp_cache_set_attached(cache, true);
        gp_cache_unlock(cache);
    }
    if ((heap->kind == GP_HEAP_PAGES) != gp_streams_use_pages(heap->pool))
        return GPUPOOL_OK; /* a free from before `backing` changed */
    if (cache->lazy_key != GP_NO_KEY)
        gp_route_add(cache->lazy_key, cache);
    gp_route_add(key, cache);
    return GPUPOOL_OK;
}

bool gp_streams_use_pages(const gpupool_pool *pool) {
    return pool->has_vmm && gp_option(GP_OPTION_BACKING) == GP_BACKING_PAGES;
}

static gpupool_status route_slowly(gp_request *request, gpupool_pool *pool,
                                   gpupool_graph_pool *graph, gp_stream *stream) {
    GP_TRY(gp_stream_find_context(stream));
    gp_context *context = stream->context;
    if (!pool)
        GP_TRY(gp_api_device_pool(&pool, context->device));
    if (pool->device != context->device)
        return gp_fail(GPUPOOL_ERROR_INVALID_ARGUMENT,
                       "the stream is on device %d, and the pool on device %d", context->device,
                       pool->device);
    uint64_t capture = 0;
    if (request->capturing)
        GP_TRY(gp_graph_join_capture(stream->handle, &graph, &capture));
    if (!graph && !gp_option(GP_OPTION_CACHE)) {
        request->ordered = false;
        return gp_heap_thread_cache((gp_heap_key){GP_HEAP_BLOCKS, 0, pool, context},
                                    &request->cache);
    }

    if (graph)
        gp_contexts_sweep(); /* a new cache for it tidies the heap, which asks about events */
    gp_heap *heap;
    bool pages = gp_streams_use_pages(pool);
    GP_TRY(gp_heap_get((gp_heap_key){pages ? GP_HEAP_PAGES : GP_HEAP_STREAM_BLOCKS, 0, pool,
                                     pages ? NULL : context},
                       &heap));
    gp_heap_lock(heap);
    gpupool_status status = graph ? gp_graph_cache(heap, graph, stream, capture, &request->cache)
                                  : gp_stream_cache(heap, stream, &request->cache);
    gp_heap_unlock(heap);
    return status;
}

static gp_cache *known_route(const gpupool_pool *pool, uint64_t key) {
    gp_cache *cache = gp_option(GP_OPTION_CACHE) ? gp_route_find(key) : NULL;
    return cache && (!pool || cache->pool == pool) ? cache : NULL;
}

static gp_cache *attached_route(const gpupool_pool *pool, CUstream handle) {
    if (handle == CU_STREAM_PER_THREAD || (!handle && !pool))
        return NULL;
    gp_cache *cache =
        known_route(pool, pool ? gp_route_by_handle(pool, handle) : (uintptr_t)handle);
    if (!cache)
        return NULL;
    gp_cache_lock(cache);
    bool capturing = gp_stream_may_be_capturing(cache);
    gp_cache_unlock(cache);
    return capturing ? NULL : cache;
}

static gpupool_status identify_and_allocate(gp_request *request, void **ptr, gpupool_pool *pool,
                                            gpupool_graph_pool *graph) {
    gp_stream stream;
    if (!graph && (request->cache = attached_route(pool, request->stream)))
        return gp_allocate(request, ptr);
    GP_TRY(gp_check(gp_stream_identify(request->stream, &stream), "identify the stream"));
    if (stream.capture == GP_CAPTURE_BROKEN)
        return gp_fail(GPUPOOL_ERROR_CAPTURE, "the stream's capture is broken, or another stream's "
                                              "capture forbids using the legacy stream");
    request->capturing = stream.capture;
    if (!graph && !request->capturing)
        request->cache = known_route(pool, stream.key + (pool ? pool->route_salt : 0));
    if (!request->cache)
        GP_TRY(route_slowly(request, pool, graph, &stream));
    return gp_allocate(request, ptr);
}

/* The context to enter for a default stream, or NULL if the current one is meant. */
static gpupool_status context_of_default_stream(const gpupool_pool *pool, CUstream handle,
                                                gp_context **context) {
    gp_context *current;
    GP_TRY(gp_context_current(pool ? pool->device : 0, &current));
    bool is_current = !pool || (handle && current->device == pool->device);
    return is_current ? GPUPOOL_OK : gp_context_primary(pool->device, context);
}

gpupool_status gp_stream_allocate(gp_request *request, void **ptr, gpupool_pool *pool,
                                  gpupool_graph_pool *graph, CUstream handle) {
    GP_TRY(gp_runtime_start());
    request->stream = handle;
    request->ordered = true;
    gp_context *context = NULL;
    if (gp_stream_is_default(handle))
        GP_TRY(context_of_default_stream(pool, handle, &context));
    gp_visit visit;
    GP_TRY(gp_context_enter(context, &visit));
    gpupool_status status = identify_and_allocate(request, ptr, pool, graph);
    gp_context_leave(visit);
    return status;
}
