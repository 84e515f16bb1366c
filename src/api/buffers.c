/* What a user can say about a buffer in use: its locks, and the other streams that use it. */
#include "api/entries.h"
#include "pool/ops/free.h"
#include "pool/ops/start.h"

gpupool_status gp_api_lock(void *ptr) {
    gp_buffer buffer;
    GP_TRY(gp_buffer_find_live(ptr, false, &buffer));
    bool full = buffer.range->locks == UINT16_MAX;
    if (!full && buffer.range->locks++ == 0) {
        buffer.cache->locked_bytes += buffer.range->size;
        buffer.cache->locked_buffers++;
    }
    gp_cache_unlock(buffer.cache);
    if (full)
        return gp_fail(GPUPOOL_ERROR_INVALID_ARGUMENT, "a buffer takes at most %d locks",
                       UINT16_MAX);
    return GPUPOOL_OK;
}

/* A free that has failed leaves the buffer as it found it: freed, and kept by one lock. */
static void relock(const gp_buffer *buffer) {
    GP_SCOPED_SPIN(&buffer->cache->lock);
    gp_range_become(buffer->range, GP_FREED_LOCKED);
    buffer->range->locks = 1;
    buffer->cache->locked_bytes += buffer->range->size;
    buffer->cache->locked_buffers++;
}

/* A free in flight began its wait before the lock's holder had queued all its work. So the last
 * unlock lets that free end, and then waits itself. */
static gpupool_status find_to_unlock(const void *ptr, gp_buffer *buffer) {
    for (unsigned attempts = 0;; gp_back_off(&attempts)) {
        GP_TRY(gp_buffer_find_live(ptr, true, buffer));
        if (buffer->range->state != GP_IN_TRANSIT || buffer->range->locks > 1)
            return GPUPOOL_OK;
        gp_cache_unlock(buffer->cache);
    }
}

gpupool_status gp_api_unlock(void *ptr) {
    gp_buffer buffer;
    GP_TRY(find_to_unlock(ptr, &buffer));
    gp_range *range = buffer.range;
    if (!range->locks) {
        gp_cache_unlock(buffer.cache);
        return gp_fail(GPUPOOL_ERROR_NOT_LOCKED, "%p is not locked", ptr);
    }
    if (--range->locks == 0) {
        buffer.cache->locked_bytes -= range->size;
        buffer.cache->locked_buffers--;
    }
    if (range->locks || range->state != GP_FREED_LOCKED) {
        gp_cache_unlock(buffer.cache);
        return GPUPOOL_OK;
    }
    /* Whoever held the lock may have queued work on any stream. */
    gp_buffer_begin_free(&buffer);
    gpupool_status status = gp_free_and_wait(&buffer, false);
    if (status != GPUPOOL_OK)
        relock(&buffer);
    return status;
}

gpupool_status gp_api_is_locked(const void *ptr, int *locked) {
    gp_buffer buffer;
    GP_NEED(locked);
    GP_TRY(gp_buffer_find_live(ptr, true, &buffer));
    *locked = buffer.range->locks != 0;
    gp_cache_unlock(buffer.cache);
    return GPUPOOL_OK;
}

static gp_hold *find_hold(const gp_range *range, const gp_stream *stream) {
    for (gp_hold *hold = range->flags & GP_HAS_HOLDS ? range->holds : NULL; hold; hold = hold->next)
        if (hold->declared && hold->stream == stream->handle &&
            hold->work.context == stream->context && hold->work.context_id == stream->context->id &&
            (!hold->thread || hold->thread == gp_this_thread))
            return hold;
    return NULL;
}

gpupool_status gp_api_record_stream(void *ptr, gpupool_stream handle) {
    gp_stream stream = {.handle = gp_stream_handle(handle)};
    gp_buffer buffer;
    GP_TRY(gp_start());
    if (gp_stream_is_default(handle))
        GP_TRY(gp_context_current(0, &stream.context));
    GP_TRY(gp_stream_find_context(&stream));
    if (stream.green_id)
        stream.handle = GP_UNREACHABLE_STREAM;
    gp_stream asked;
    gp_stream_ask_capture(handle, &asked);
    GP_TRY(gp_buffer_find_live(ptr, false, &buffer));
    bool needed = !gp_heap_is(buffer.cache->heap, GPUPOOL_KIND_HOST);
    gp_hold *hold = find_hold(buffer.range, &stream);
    if (!hold && needed && (hold = gp_hold_add(buffer.range)))
        gp_hold_declare(hold, stream.context, stream.handle);
    if (hold)
        hold->declared_in_capture |= asked.capture == GP_CAPTURING;
    gp_cache_unlock(buffer.cache);
    return hold || !needed ? GPUPOOL_OK : gp_fail_host_memory();
}
