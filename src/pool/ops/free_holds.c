/* Putting holds on a buffer that is being freed, and ending its free. */
#include "pool/heap/owners.h"
#include "pool/heap/pending.h"
#include "pool/ops/free.h"

void gp_buffer_end_free(const gp_buffer *buffer) {
    gp_cache *cache = buffer->cache;
    gp_range *range = buffer->range;
    bool needs_heap = buffer->flags & (GP_HAS_HOLDS | GP_UNCACHED);
    if (needs_heap)
        gp_heap_lock(cache->heap);
    gp_cache_lock(cache);
    if (range->locks) {
        gp_range_become(range, GP_FREED_LOCKED);
    } else {
        gp_buffer_count_free(cache, range);
        range->flags &= buffer->flags | ~GP_ZEROED;
        /* The wait that ends a stand-in may come much later, and is no part of the program. */
        if (buffer->flags & GP_HAS_HOLDS && !gp_holds_name_work(range))
            gp_buffer_record_free(cache, range);
        if (buffer->flags & GP_HAS_HOLDS)
            gp_pending_add(cache, range);
        else
            gp_buffer_recycle(cache, range, 0);
    }
    gp_cache_unlock(cache);
    if (needs_heap) {
        gp_pending_retire_oldest(cache->heap);
        gp_heap_unlock(cache->heap);
    }
}

gp_hold *gp_free_add_hold(gp_buffer *buffer) {
    gp_cache_lock(buffer->cache);
    gp_hold *hold = gp_hold_add(buffer->range);
    gp_cache_unlock(buffer->cache);
    buffer->flags |= hold ? GP_HAS_HOLDS : 0;
    return hold;
}

/* The graph pool that owns the buffer, kept for the caller; or NULL. */
static gpupool_graph_pool *keep_owning_graph(const gp_buffer *buffer) {
    GP_SCOPED_SPIN(&buffer->cache->lock);
    gpupool_graph_pool *graph = buffer->cache->graph;
    return gp_graph_is_alive(graph) ? gp_graph_keep(graph) : NULL;
}

gpupool_status gp_hold_for_capture(gp_hold *hold, const gp_buffer *buffer,
                                   const gp_stream *stream) {
    gpupool_graph_pool *owner = keep_owning_graph(buffer);
    gpupool_graph_pool *graph = owner && owner->shared ? owner : NULL;
    uint64_t capture;
    gpupool_status status = gp_graph_join_capture(stream->handle, &graph, &capture);
    if (status == GPUPOOL_OK) {
        hold->graph = gp_graph_keep(graph);
        gp_cache_lock(buffer->cache); /* the pool's last owner may have gone just before the join */
        hold->capture = graph == buffer->cache->graph ? capture : 0;
        gp_cache_unlock(buffer->cache);
    }
    if (owner)
        gp_graph_drop(owner);
    return status;
}

gpupool_status gp_hold_for_stream(gp_hold *hold, const gp_buffer *buffer, const gp_stream *stream,
                                  bool named) {
    if (!stream->capture) {
        (named ? gp_after_stream : gp_after_shared_stream)(&hold->work, stream->context,
                                                           stream->handle);
        return GPUPOOL_OK;
    }
    /* Any other failure means that the capture has just ended. */
    if (stream->capture == GP_CAPTURING &&
        gp_hold_for_capture(hold, buffer, stream) == GPUPOOL_ERROR_OUT_OF_MEMORY)
        return GPUPOOL_ERROR_OUT_OF_MEMORY;
    if (hold->capture) {
        gp_after_drop(&hold->work);
        return GPUPOOL_OK;
    }
    gp_after_context(&hold->work, stream->context);
    GP_SCOPED_SPIN(&buffer->cache->lock);
    hold->own_stream = gp_stream_has_handle_of(stream, buffer->cache) && !buffer->cache->graph;
    return GPUPOOL_OK;
}

static gpupool_status fix_declared_hold(gp_hold *hold, const gp_buffer *buffer) {
    gp_context *context = hold->work.context;
    gp_stream stream;
    if (context->id != hold->work.context_id)
        return GPUPOOL_OK;
    if (hold->stream == GP_UNREACHABLE_STREAM || (hold->thread && hold->thread != gp_this_thread)) {
        gp_after_context(&hold->work, context);
        return GPUPOOL_OK;
    }
    GP_SCOPED_ENTER(gp_stream_is_default(hold->stream) ? context : NULL);
    gp_stream_ask_capture(hold->stream, &stream);
    stream.context = context;
    if (stream.capture && !hold->declared_in_capture) /* what was declared came before it */
        stream.capture = GP_CAPTURE_BROKEN;
    return gp_hold_for_stream(hold, buffer, &stream, false);
}

static gpupool_status fix_declared_holds(const gp_buffer *buffer) {
    gpupool_status status = GPUPOOL_OK;
    GP_TRY(gp_streams_pin());
    for (gp_hold *hold = buffer->range->holds; hold && status == GPUPOOL_OK; hold = hold->next)
        if (hold->declared && (status = fix_declared_hold(hold, buffer)) == GPUPOOL_OK)
            hold->declared = false;
    gp_streams_unpin();
    return status;
}

gpupool_status gp_free_finish(const gp_buffer *buffer, gpupool_status status) {
    if (status == GPUPOOL_OK && buffer->flags & GP_HAS_HOLDS)
        status = fix_declared_holds(buffer);
    (status == GPUPOOL_OK ? gp_buffer_end_free : gp_buffer_undo_free)(buffer);
    return status;
}
