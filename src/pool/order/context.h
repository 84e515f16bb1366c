/* The CUDA contexts that the library has met.
 *
 * A context is known by its id: a reset keeps the handle and changes the id. When one dies, what
 * belonged to it is forgotten, and its record, with its heaps, serves the device's next context.
 *
 * A green context has no record. Its memory and its work are its primary context's, only one thread
 * may have it current, and nothing tells when its handle has been destroyed. */
#ifndef GP_ORDER_CONTEXT_H
#define GP_ORDER_CONTEXT_H

#include "core/table.h"
#include "core/vector.h"
#include "pool/process/runtime.h"

#define GP_PEERS_KNOWN UINT64_MAX

typedef struct gp_context {
    _Atomic uint64_t id; /* 0 while the record is vacant */
    CUcontext _Atomic handle;
    int device;
    atomic_bool primary, retained;        /* the latter by the library */
    atomic_uint changing, visitors;       /* see visit.h */
    atomic_bool ended;                    /* by a change that is still under way */
    _Atomic uint64_t witness, witness_id; /* see lifetime.c */
    /* A bit for each device that could gain access to its blocks unseen; or GP_PEERS_KNOWN, if
     * there is another context already that a free must look at. */
    _Atomic uint64_t possible_peers;
    CUstream _Atomic own_streams[2]; /* by their flags */
    atomic_uint legacy_attachments;
    _Atomic uint64_t waits_begun, last_wait; /* by the library; the latter has finished */
    _Atomic uint64_t idle_at_launch;         /* gp_launches, when it was last seen to be idle */
    _Atomic uintptr_t anchor;                /* see backing/source.h */
    _Atomic uintptr_t refused_probes[2]; /* on the device and pinned: for the next wait to use */

    gp_spinlock lock; /* guards the rest */
    struct gp_event *spare_events;
    GP_VECTOR(struct gp_context *) peers; /* with access to its blocks, as the preload has seen */
    gp_table chunks;                      /* see backing/chunks.c */
    size_t small_bytes, large_bytes;      /* of its blocks, as the driver rounds them */

    struct gp_context *next;
} gp_context;

extern GP_HIDDEN gp_context *_Atomic gp_contexts;

/* Stands for every context, met or not, as pinned memory needs. It is changing while any is. */
extern GP_HIDDEN gp_context gp_every_context;

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define GP_EACH_CONTEXT(each) for (gp_context *each = gp_contexts; each; each = each->next)

/* The calls that find a context may clear away dead ones, so hold no lock. */

/* With no current context, binds the primary one of `fallback_device`. */
gpupool_status gp_context_current(int fallback_device, gp_context **context);
gpupool_status gp_context_primary(int device, gp_context **context);

/* NULL is the current one. */
gpupool_status gp_context_of(CUcontext handle, gp_context **context);

/* Creates none and retains none: if it is not active, *context is NULL. */
gpupool_status gp_context_primary_if_active(int device, gp_context **context);

/* The current context if it is on `device`, and otherwise the primary one. */
gpupool_status gp_context_on_device(int device, gp_context **context);

/* Forgets the contexts that have died unseen. Under the preload none does. */
void gp_contexts_sweep(void);

/* The program has just created the current context. */
void gp_context_note_created(void);

/* The layers above forget what a dead context owned, in this. Set once, before any is met. */
extern GP_HIDDEN void (*gp_context_on_death)(gp_context *context);

/* Around a call that may end the context with this handle, or failing that the device's primary
 * one. The first gives its record, or NULL. The second forgets it if it has `ended`. */
gp_context *gp_context_begin_change(CUcontext handle, int device);
void gp_context_end_change(gp_context *context);

/* The driver's ids may start at 0, which here means none. NULL is the current context. */
static inline CUresult gp_context_get_id(CUcontext handle, uint64_t *id) {
    unsigned long long driver_id = 0;
    CUresult result = gp_cu.ctx_get_id(handle, &driver_id);
    *id = driver_id + 1;
    return result;
}

/* For the current context's record, which has its handle and device, and is about to get its id.
 * Unless it is known to be `created`, this asks whether it is the primary one. */
gpupool_status gp_lifetime_watch(gp_context *context, bool created);

bool gp_lifetime_is_over(const gp_context *context);

/* Retains the device's primary context for the caller to release; or gives NULL, if that would
 * create it. */
gpupool_status gp_primary_retain_if_active(int device, CUcontext *handle);

#endif
