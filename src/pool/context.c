#include "pool/context.h"

#include "api/entries.h"
#include "pool/after.h"
#include "pool/chunks.h"
#include "pool/gate.h"
#include "pool/heap.h"
#include "pool/lifetime.h"
#include "pool/runtime.h"
#include <stdlib.h>

gp_context *_Atomic gp_contexts;
static pthread_mutex_t contexts_mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool missed_a_peer;

bool gp_peers_are_listed(void) {
    return gp_runtime_preloaded() && !missed_a_peer;
}

static bool set_peer(gp_context *owner, gp_context *peer, bool enabled) {
    gp_spin_lock(&owner->lock);
    for (size_t i = 0; i < owner->peers.count; i++)
        if (owner->peers.items[i] == peer)
            owner->peers.items[i--] = owner->peers.items[--owner->peers.count];
    bool noted = !enabled || GP_PUSH(owner->peers, peer);
    if (enabled)
        owner->possible_peers = GP_PEERS_KNOWN;
    gp_spin_unlock(&owner->lock);
    return noted;
}

static void forget(gp_context *context) {
    context->id = 0;
    context->fill_stream = NULL;
    context->anchor = context->refused_probes[0] = context->refused_probes[1] = 0;
    context->legacy_attachments = 0;
    gp_heaps_forget(context);
    gp_events_forget(context);
    gp_chunks_forget(context);
    GP_EACH_CONTEXT (other) {
        set_peer(other, context, false);
        set_peer(context, other, false);
    }
}

static bool is_dead(const gp_context *context, CUcontext destroyed) {
    return context->id && (context->handle == destroyed || gp_lifetime_is_over(context));
}

static void forget_dead(CUcontext destroyed) {
    GP_EACH_CONTEXT (context)
        if (is_dead(context, destroyed))
            forget(context);
}

void gp_contexts_sweep(void) {
    if (gp_runtime_preloaded() || gp_runtime_forked())
        return;
    GP_EACH_CONTEXT (context) {
        if (gp_lifetime_is_over(context)) {
            pthread_mutex_lock(&contexts_mutex);
            forget_dead(NULL);
            pthread_mutex_unlock(&contexts_mutex);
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
        if (known->id && known->primary && known->device == device)
            return known;
    return NULL;
}

static gp_context *vacant_record(int device) {
    GP_EACH_CONTEXT (context)
        if (!context->id && context->device == device)
            return context;
    gp_context *context = calloc(1, sizeof *context);
    if (!context || !gp_table_init(&context->chunks)) {
        free(context);
        return NULL;
    }
    context->device = device;
    context->next = gp_contexts;
    return gp_contexts = context;
}

/* Tells the live contexts that another has come. Returns `possible_peers` for the new one. */
static uint64_t note_company(int device) {
    if (gp_peers_are_listed())
        return 0;
    uint64_t others = (UINT64_MAX >> (64 - gp_runtime_device_count())) ^ (uint64_t)1 << device;
    GP_EACH_CONTEXT (context) {
        context->possible_peers = GP_PEERS_KNOWN;
        others = context->id ? GP_PEERS_KNOWN : others;
    }
    return others;
}

/* With the context current. */
static gpupool_status add_context(int device, uint64_t id, bool created, gp_context **added) {
    CUcontext handle;
    GP_TRY(gp_check(gp_cu.ctx_get_current(&handle), "find the current context"));
    forget_dead(handle); /* the new one may reuse their handles and addresses */
    created |= known_primary(device) != NULL;
    gp_context *context = *added = vacant_record(device);
    if (!context)
        return gp_fail_host_memory();
    context->handle = handle;
    context->retained = false;
    GP_TRY(gp_lifetime_watch(context, created));
    context->possible_peers = note_company(device);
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
    GP_TRY(gp_runtime_check_device(device));
    if (current_is_green()) {
        gp_contexts_sweep();
        GP_TRY(gp_context_primary_if_active(device, context));
        return *context ? GPUPOOL_OK : gp_fail_driver(CUDA_ERROR_INVALID_CONTEXT, "use a context");
    }
    pthread_mutex_lock(&contexts_mutex);
    *context = known_context(id);
    gpupool_status status = *context ? GPUPOOL_OK : add_context(device, id, created, context);
    pthread_mutex_unlock(&contexts_mutex);
    return status;
}

static gpupool_status find_or_meet(CUcontext handle, uint64_t id, gp_context **context) {
    if ((*context = known_context(id)))
        return GPUPOOL_OK;
    if (handle)
        GP_TRY(gp_check(gp_cu.ctx_push(handle), "enter a context"));
    gpupool_status status = meet_current(id, false, context);
    gp_context_leave((gp_visit){handle != NULL});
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
    (*context)->retained = true;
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

gpupool_status gp_context_enter(const gp_context *context, gp_visit *visit) {
    CUcontext current = NULL, wanted = context ? context->handle : NULL;
    visit->pushed = false;
    if (!context || (gp_cu.ctx_get_current(&current) == CUDA_SUCCESS && current == wanted))
        return GPUPOOL_OK;
    GP_TRY(gp_check(gp_cu.ctx_push(wanted), "enter a context"));
    visit->pushed = true;
    return GPUPOOL_OK;
}

void gp_context_leave(gp_visit visit) {
    CUcontext popped;
    if (visit.pushed)
        gp_cu.ctx_pop(&popped);
}

void gp_api_hook_context_change_begin(void) {
    if (!gp_runtime_forked())
        gp_gate_close();
}

void gp_api_hook_context_change_end(CUcontext destroyed) {
    if (gp_runtime_forked())
        return;
    GP_EACH_CONTEXT (context) /* its work is over, so the frees that waited for it are ending */
        for (unsigned attempts = 0; is_dead(context, destroyed) && gp_heaps_are_freeing(context);)
            gp_back_off(&attempts);
    pthread_mutex_lock(&contexts_mutex);
    forget_dead(destroyed);
    pthread_mutex_unlock(&contexts_mutex);
    gp_gate_open();
}

void gp_api_hook_context_created(void) {
    uint64_t id;
    if (gp_runtime_start() == GPUPOOL_OK && gp_context_get_id(NULL, &id) == CUDA_SUCCESS)
        meet_current(id, true, &(gp_context *){NULL});
}

bool gp_context_note_peer(CUcontext owner, bool enabled, int *owner_device, int *peer_device) {
    gp_context *lender, *peer;
    if (gp_runtime_start() == GPUPOOL_OK && gp_context_of(owner, &lender) == GPUPOOL_OK &&
        gp_context_of(NULL, &peer) == GPUPOOL_OK && set_peer(lender, peer, enabled)) {
        *owner_device = lender->device;
        *peer_device = peer->device;
        return true;
    }
    missed_a_peer = true;
    GP_EACH_CONTEXT (context)
        context->possible_peers = GP_PEERS_KNOWN;
    return false;
}
