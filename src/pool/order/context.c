#include "pool/order/context.h"

#include "pool/order/captures.h"
#include "pool/order/peers.h"
#include <stdlib.h>

gp_context *_Atomic gp_contexts;
gp_context gp_every_context = {.id = UINT64_MAX, .device = GP_NO_DEVICE};
static gp_mutex contexts_mutex = GP_MUTEX(GP_RANK_CONTEXT_LIST);
void (*gp_context_on_death)(gp_context *context);

static void forget(gp_context *context) {
    context->id = 0;
    context->own_streams[0] = NULL;
    context->own_streams[1] = NULL;
    context->anchor = context->refused_probes[0] = context->refused_probes[1] = 0;
    context->legacy_attachments = 0;
    gp_context_on_death(context);
}

static void forget_dead(CUcontext reused) {
    GP_EACH_CONTEXT (context)
        if (context->id && !context->changing &&
            (context->handle == reused || gp_lifetime_is_over(context)))
            forget(context);
}

void gp_contexts_sweep(void) {
    GP_ASSERT_MAY_WAIT();
    if (gp_runtime_preloaded() || gp_runtime_forked())
        return;
    GP_EACH_CONTEXT (context) {
        if (gp_lifetime_is_over(context)) {
            GP_SCOPED_LOCK(&contexts_mutex);
            forget_dead(NULL);
        }
    }
}

static gp_context *known_context(uint64_t id) {
    GP_EACH_CONTEXT (context)
        if (context->id == id)
            return context;
    return NULL;
}

static gp_context *known_primary(int device) {
    GP_EACH_CONTEXT (known)
        if (known->id && !known->ended && known->primary && known->device == device)
            return known;
    return NULL;
}

static gp_context *vacant_record(int device) {
    GP_EACH_CONTEXT (context)
        if (!context->id && !context->changing && context->device == device)
            return context;
    gp_context *context = calloc(1, sizeof *context);
    if (!context || !gp_table_init(&context->chunks)) {
        free(context);
        return NULL;
    }
    context->lock.rank = GP_RANK_CONTEXT;
    context->device = device;
    context->next = gp_contexts;
    gp_contexts = context;
    return context;
}

/* With the context current. */
static gpupool_status add_context(int device, uint64_t id, bool created, gp_context **added) {
    CUcontext handle;
    GP_TRY(gp_check(gp_cu.ctx_get_current(&handle), "find the current context"));
    forget_dead(handle); /* the new one may reuse their handles and addresses */
    GP_EACH_CONTEXT (older)
        if (older->id && older->handle == handle) /* its change will end by forgetting it */
            older->ended = true;
    created |= known_primary(device) != NULL;
    gp_context *context = *added = vacant_record(device);
    if (!context)
        return gp_fail_host_memory();
    context->handle = handle;
    context->retained = context->ended = false;
    GP_TRY(gp_lifetime_watch(context, created));
    context->possible_peers = gp_peers_note_new_context(device);
    context->id = id;
    return GPUPOOL_OK;
}

static bool current_is_green(void) {
    void *green = NULL;
    return gp_cu.stream_get_green_ctx && gp_cu.stream_get_green_ctx(NULL, &green) == CUDA_SUCCESS &&
           green;
}

static gpupool_status meet_current(uint64_t id, bool created, gp_context **context) {
    CUdevice device;
    GP_TRY(gp_check(gp_cu.ctx_get_device(&device), "find a context's device"));
    if (device >= gp_runtime_device_count())
        return gp_fail(GPUPOOL_ERROR_INVALID_DEVICE, "there is no device %d", device);
    if (current_is_green()) {
        gp_contexts_sweep();
        GP_TRY(gp_context_primary_if_active(device, context));
        return *context ? GPUPOOL_OK : gp_fail_driver(CUDA_ERROR_INVALID_CONTEXT, "use a context");
    }
    GP_SCOPED_LOCK(&contexts_mutex);
    *context = known_context(id);
    return *context ? GPUPOOL_OK : add_context(device, id, created, context);
}

static gpupool_status find_or_meet(CUcontext handle, uint64_t id, gp_context **context) {
    if ((*context = known_context(id)))
        return GPUPOOL_OK;
    if (handle)
        GP_TRY(gp_check(gp_cu.ctx_push(handle), "enter a context"));
    gpupool_status status = meet_current(id, false, context);
    if (handle)
        gp_cu.ctx_pop(&handle);
    return status;
}

gpupool_status gp_context_of(CUcontext handle, gp_context **context) {
    uint64_t id;
    GP_TRY(gp_check(gp_context_get_id(handle, &id), "identify a context"));
    return find_or_meet(handle, id, context);
}

gpupool_status gp_context_primary(int device, gp_context **context) {
    CUcontext handle;
    if ((*context = known_primary(device)) && (*context)->retained &&
        !gp_lifetime_is_over(*context))
        return GPUPOOL_OK;
    GP_TRY(gp_runtime_primary_context(device, &handle));
    GP_TRY(gp_context_of(handle, context));
    (*context)->retained = true; /* NOLINT(clang-analyzer-core.NullDereference): set on success */
    return GPUPOOL_OK;
}

gpupool_status gp_context_primary_if_active(int device, gp_context **context) {
    CUcontext handle;
    if ((*context = known_primary(device)))
        return GPUPOOL_OK;
    GP_TRY(gp_primary_retain_if_active(device, &handle));
    if (!handle)
        return GPUPOOL_OK;
    gpupool_status status = gp_context_of(handle, context);
    gp_cu.primary_release(device);
    return status;
}

gpupool_status gp_context_current(int fallback_device, gp_context **context) {
    uint64_t id;
    CUresult result = gp_context_get_id(NULL, &id);
    if (GP_LIKELY(result == CUDA_SUCCESS))
        return find_or_meet(NULL, id, context);
    if (result != CUDA_ERROR_INVALID_CONTEXT && result != CUDA_ERROR_CONTEXT_IS_DESTROYED)
        return gp_fail_driver(result, "identify the current context");

    /* After a reset the thread still names its device, by a handle that is no longer alive. */
    CUcontext stale = NULL;
    gp_cu.ctx_get_current(&stale);
    GP_EACH_CONTEXT (known)
        if (stale && known->handle == stale)
            fallback_device = known->device;
    GP_TRY(gp_context_primary(fallback_device, context));
    return gp_check(gp_cu.ctx_set_current((*context)->handle), "bind the primary context");
}

gpupool_status gp_context_on_device(int device, gp_context **context) {
    GP_TRY(gp_context_current(device, context));
    return (*context)->device == device ? GPUPOOL_OK : gp_context_primary(device, context);
}

static gp_context *find_changing(CUcontext handle, int device) {
    GP_EACH_CONTEXT (context)
        if (context->id && !context->ended && context->handle == handle)
            return context;
    return known_primary(device);
}

static void let_visitors_finish(const gp_context *context) {
    for (int naps = 0; context->visitors && gp_nap_for_a_wait(&naps);)
        continue;
}

gp_context *gp_context_begin_change(CUcontext handle, int device) {
    gp_every_context.changing++;
    let_visitors_finish(&gp_every_context);
    gp_lock(&contexts_mutex);
    gp_context *context = find_changing(handle, device);
    if (context)
        context->changing++;
    gp_unlock(&contexts_mutex);
    if (context)
        let_visitors_finish(context);
    return context;
}

void gp_context_end_change(gp_context *context) {
    GP_SCOPED_LOCK(&contexts_mutex);
    if (context && context->ended && context->id)
        forget(context);
    if (context)
        context->changing--;
    gp_every_context.changing--;
}

void gp_context_note_created(void) {
    uint64_t id;
    if (gp_context_get_id(NULL, &id) == CUDA_SUCCESS)
        meet_current(id, true, &(gp_context *){NULL});
}
