#include "pool/attach.h"

#include "api/entries.h"
#include "pool/gate.h"
#include "pool/graph.h"
#include "pool/routes.h"
#include "pool/runtime.h"
#include <string.h>

typedef struct announcement {
    const gp_thread *thread;
    gpupool_graph_pool *shared;
} announcement;

static pthread_mutex_t promises_mutex = PTHREAD_MUTEX_INITIALIZER;
static GP_VECTOR(CUstream) attachments; /* but for legacy streams, which their contexts count */
static GP_VECTOR(announcement) announcements;

static CUstream *find_attachment(CUstream handle) {
    for (size_t i = 0; i < attachments.count; i++)
        if (attachments.items[i] == handle)
            return &attachments.items[i];
    return NULL;
}

bool gp_stream_is_attached(const gp_stream *stream) {
    if (gp_stream_is_default(stream->handle))
        return !stream->handle && !stream->green_id && stream->context->legacy_attachments;
    pthread_mutex_lock(&promises_mutex);
    bool attached = find_attachment(stream->handle);
    pthread_mutex_unlock(&promises_mutex);
    return attached;
}

gpupool_status gp_unnamed_use_begin(void) {
    gp_thread *thread = gp_thread_self();
    if (!thread)
        return gp_fail_host_memory();
    thread->unnamed_uses++;
    return GPUPOOL_OK;
}

void gp_unnamed_use_end(void) {
    gp_this_thread->unnamed_uses--;
}

static void wait_for_unnamed_uses(void) {
    for (gp_thread *thread = gp_threads(); thread; thread = thread->next)
        for (unsigned attempts = 0; thread->unnamed_uses;)
            gp_back_off(&attempts);
}

/* Marks its caches while the stream is still there. */
static void detach_caches(const gp_stream *stream) {
    gp_contexts_sweep();
    GP_EACH_HEAP (heap) {
        if (!heap->commons)
            continue;
        gp_heap_lock(heap);
        GP_EACH_CACHE (cache, heap) {
            if (!cache->attached || cache->stream != stream->handle ||
                (!stream->handle && cache->context != stream->context))
                continue;
            gp_cache_lock(cache);
            gp_marks_cover(cache, true);
            gp_cache_set_attached(cache, false);
            gp_cache_unlock(cache);
        }
        gp_heap_unlock(heap);
    }
}

static gpupool_status check_stream(gpupool_stream handle, gp_stream *stream) {
    GP_TRY(gp_runtime_start());
    *stream = (gp_stream){.handle = gp_stream_handle(handle)};
    if (handle == CU_STREAM_PER_THREAD)
        return gp_fail(GPUPOOL_ERROR_NOT_SUPPORTED, "the per-thread default stream cannot be "
                                                    "attached: no other thread can name it");
    return stream->handle ? GPUPOOL_OK : gp_context_current(0, &stream->context);
}

gpupool_status gp_api_stream_attach(gpupool_stream handle) {
    gp_stream stream;
    GP_TRY(check_stream(handle, &stream));
    pthread_mutex_lock(&promises_mutex);
    bool added =
        stream.handle ? GP_PUSH(attachments, handle) : ++stream.context->legacy_attachments;
    pthread_mutex_unlock(&promises_mutex);
    gp_routes_clear(); /* its caches learn of it when they are next looked for */
    return added ? GPUPOOL_OK : gp_fail_host_memory();
}

static bool remove_attachment(const gp_stream *stream) {
    if (!stream->handle)
        return stream->context->legacy_attachments && stream->context->legacy_attachments--;
    CUstream *attachment = find_attachment(stream->handle);
    if (attachment)
        *attachment = attachments.items[--attachments.count];
    return attachment != NULL;
}

gpupool_status gp_api_stream_detach(gpupool_stream handle) {
    gp_stream stream;
    GP_TRY(check_stream(handle, &stream));
    pthread_mutex_lock(&promises_mutex);
    bool removed = remove_attachment(&stream);
    pthread_mutex_unlock(&promises_mutex);
    if (!removed)
        return gp_fail(GPUPOOL_ERROR_INVALID_ARGUMENT, "stream %p is not attached", (void *)handle);
    if (gp_stream_is_attached(&stream))
        return GPUPOOL_OK;
    detach_caches(&stream);
    wait_for_unnamed_uses();
    return GPUPOOL_OK;
}

/* A capture can have only memory that is known to be finished with, and once it has begun neither
 * its stream nor its context can be marked. */
static void mark_before_capture(void) {
    gp_contexts_sweep();
    GP_EACH_HEAP (heap) {
        if (!heap->commons)
            continue;
        gp_heap_lock(heap);
        gp_heap_tidy(heap, true);
        GP_EACH_CACHE (cache, heap) {
            gp_cache_lock(cache);
            gp_marks_poll(cache);
            gp_cache_unlock(cache);
        }
        gp_heap_unlock(heap);
    }
}

static int device_of(CUcontext handle) {
    GP_EACH_CONTEXT (context)
        if (context->id && context->handle == handle)
            return context->device;
    return GP_NO_DEVICE;
}

void gp_api_hook_capture_begin(CUcontext context) {
    if (gp_runtime_forked())
        return;
    mark_before_capture();
    gp_gate_close();
    gp_gate_let_waits_begin(device_of(context));
}

void gp_api_hook_capture_end(void) {
    if (gp_runtime_forked())
        return;
    wait_for_unnamed_uses(); /* one may be tying a buffer to the graph */
    gp_gate_open();
}

gpupool_status gp_api_capture_begin(gpupool_graph_pool *shared) {
    GP_TRY(gp_runtime_start());
    announcement made = {gp_thread_self(), shared};
    pthread_mutex_lock(&promises_mutex);
    bool added = made.thread && GP_PUSH(announcements, made);
    pthread_mutex_unlock(&promises_mutex);
    if (!added)
        return gp_fail_host_memory();
    if (shared)
        gp_graph_own(shared);
    gp_api_hook_capture_begin(NULL);
    return GPUPOOL_OK;
}

static announcement *own_announcement(void) {
    for (size_t i = announcements.count; i--;)
        if (announcements.items[i].thread == gp_this_thread)
            return &announcements.items[i];
    return NULL;
}

gpupool_graph_pool *gp_announced_graph_pool(void) {
    pthread_mutex_lock(&promises_mutex);
    const announcement *own = own_announcement();
    gpupool_graph_pool *shared = own ? own->shared : NULL;
    pthread_mutex_unlock(&promises_mutex);
    return shared;
}

gpupool_status gp_api_capture_end(void) {
    GP_TRY(gp_runtime_start());
    announcement ended = {NULL, NULL};
    pthread_mutex_lock(&promises_mutex);
    if (announcements.count) {
        /* A relaxed capture may end on another thread. */
        announcement *own = own_announcement(), *last = &announcements.items[--announcements.count];
        ended = own ? *own : *last;
        if (own)
            memmove(own, own + 1, (last - own) * sizeof *own);
    }
    pthread_mutex_unlock(&promises_mutex);
    if (!ended.thread)
        return gp_fail(GPUPOOL_ERROR_INVALID_ARGUMENT, "no capture has been announced");
    gp_api_hook_capture_end();
    return ended.shared ? gp_api_graph_pool_release(ended.shared) : GPUPOOL_OK;
}
