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
gp_context gp_every_context = {.id = UINT64_MAX, .device = GP_NO_DEVICE};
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
    context->own_streams[0] = context->own_streams[1] = NULL;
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

static void forget_dead(CUcontext reused) {
    GP_EACH_CONTEXT (context)
        if (context->id && !context->changing &&
            (context->handle == reused || gp_lifetime_is_over(context)))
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

CUresult gp_context_own_stream(gp_context *context, unsigned flags, CUstream *stream) {
    if ((*stream = context->own_streams[flags]))
        return CUDA_SUCCESS;
    CUstream made, present = NULL;
    CUresult result = gp_cu.stream_create(&made, flags);
    if (result == CUDA_SUCCESS &&
        !atomic_compare_exchange_strong(&context->own_streams[flags], &present, made))
        gp_cu.stream_destroy(made);
    *stream = context->own_streams[flags];
    return result;
}

bool gp_context_try_visit(gp_context *context, uint64_t id) {
    context->visitors++;
    if (!context->changing && !gp_context_has_died(context, id))
        return true;
    gp_context_end_visit(context);
    return false;
}

bool gp_context_visit(gp_context *context, uint64_t id) {
    for (unsigned attempts = 0; !gp_context_try_visit(context, id); gp_back_off(&attempts))
        if (gp_context_has_died(context, id))
            return false;
    return true;
}

bool gp_context_has_ended(gp_context *context, uint64_t id) {
    bool lives = gp_context_visit(context, id);
    if (lives)
        gp_context_end_visit(context);
    return !lives;
}

static gpupool_status enter(gp_context *context, bool (*begin_visit)(gp_context *, uint64_t),
                            gp_visit *visit) {
    CUcontext current = NULL;
    visit->pushed = NULL;
    if (!context || (gp_cu.ctx_get_current(&current) == CUDA_SUCCESS && current == context->handle))
        return GPUPOOL_OK;
    if (!begin_visit(context, context->id))
        return gp_fail_driver(CUDA_ERROR_CONTEXT_IS_DESTROYED, "enter a context");
    CUresult result = gp_cu.ctx_push(context->handle);
    if (result == CUDA_SUCCESS)
        visit->pushed = context;
    else
        gp_context_end_visit(context);
    return gp_check(result, "enter a context");
}

gpupool_status gp_context_enter(gp_context *context, gp_visit *visit) {
    return enter(context, gp_context_visit, visit);
}

gpupool_status gp_context_try_enter(gp_context *context, gp_visit *visit) {
    return enter(context, gp_context_try_visit, visit);
}

void gp_context_leave(gp_visit visit) {
    if (!visit.pushed)
        return;
    gp_cu.ctx_pop(&(CUcontext){NULL});
    gp_context_end_visit(visit.pushed);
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

void *gp_api_hook_context_change_begin(CUcontext handle, int device) {
    if (gp_runtime_forked())
        return NULL;
    gp_gate_close(); /* first, so that nobody inside it waits for the change */
    gp_every_context.changing++;
    let_visitors_finish(&gp_every_context);
    pthread_mutex_lock(&contexts_mutex);
    gp_context *context = find_changing(handle, device);
    if (context)
        context->changing++;
    pthread_mutex_unlock(&contexts_mutex);
    if (context)
        let_visitors_finish(context);
    return context;
}

static void end_change(gp_context *context, bool ended) {
    if (ended)
        context->ended = true;
    /* Its work is over, so the frees that waited for it are ending. */
    for (unsigned attempts = 0; context->ended && gp_heaps_are_freeing(context);)
        gp_back_off(&attempts);
    pthread_mutex_lock(&contexts_mutex);
    if (context->ended && context->id)
        forget(context);
    context->changing--;
    pthread_mutex_unlock(&contexts_mutex);
}

void gp_api_hook_context_change_end(CUcontext destroyed, void *changing) {
    gp_context *context = changing;
    if (gp_runtime_forked())
        return;
    GP_EACH_CONTEXT (each) /* a green context's end may have been its primary context's */
        if (!context && gp_lifetime_is_over(each))
            (context = each)->changing++;
    if (context)
        end_change(context, context->handle == destroyed || gp_lifetime_is_over(context));
    gp_every_context.changing--;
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
