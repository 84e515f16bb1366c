/* The CUDA contexts that the library has met.
 *
 * A context is known by its id: a reset keeps the handle and changes the id. When one dies, what
 * belonged to it is forgotten, and its record, with its heaps, serves the device's next context.
 *
 * The preload reports each call that may end a context. While one is under way the context is
 * "changing", and no other thread passes its handle or its events to the driver: those that have
 * begun to are counted as visitors, and are given time to finish, or to get inside the driver.
 *
 * A green context has no record. Its memory and its work are its primary context's, only one thread
 * may have it current, and nothing tells when its handle has been destroyed. */
#ifndef GP_POOL_CONTEXT_H
#define GP_POOL_CONTEXT_H

#include "core/spinlock.h"
#include "core/table.h"
#include "core/vector.h"
#include "pool/error.h"

#define GP_PEERS_KNOWN UINT64_MAX

typedef struct gp_context {
    _Atomic uint64_t id; /* 0 while the record is vacant */
    CUcontext _Atomic handle;
    int device;
    atomic_bool primary, retained; /* the latter by the library */
    atomic_uint changing, visitors;
    atomic_bool ended;                    /* by a change that is still under way */
    _Atomic uint64_t witness, witness_id; /* see lifetime.h */
    /* A bit for each device that could gain access to its blocks unseen; or GP_PEERS_KNOWN, if
     * there is another context already that a free must look at. */
    _Atomic uint64_t possible_peers;
    CUstream _Atomic own_streams[2]; /* by their flags */
    atomic_uint legacy_attachments;
    _Atomic uint64_t waits_begun, last_wait; /* by the library; the latter has finished */
    _Atomic uint64_t idle_at_launch;         /* gp_launches, when it was last seen to be idle */
    _Atomic uintptr_t anchor;                /* see source.h */
    _Atomic uintptr_t refused_probes[2]; /* on the device and pinned: for the next wait to use */

    gp_spinlock lock; /* a leaf; guards the rest */
    struct gp_event *spare_events;
    GP_VECTOR(struct gp_context *) peers; /* with access to its blocks, as the preload has seen */
    gp_table chunks;                      /* see chunks.h */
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

/* Whether each context's `peers` is complete. */
bool gp_peers_are_listed(void);

/* The current context has gained or lost access to the blocks of `owner`. False if that could not
 * be noted; otherwise gives the two devices. */
bool gp_context_note_peer(CUcontext owner, bool enabled, int *owner_device, int *peer_device);

/* A stream that is the library's own, with CU_STREAM_DEFAULT or _NON_BLOCKING. The context is
 * current. */
CUresult gp_context_own_stream(gp_context *context, unsigned flags, CUstream *stream);

/* Counts a visitor, unless the context is changing or has lost this id. Never blocks. */
bool gp_context_try_visit(gp_context *context, uint64_t id);

/* The same once any change is over: false if it has died. Hold no lock. */
bool gp_context_visit(gp_context *context, uint64_t id);

/* After a call on it has failed: whether a change was the cause. Waits for that to end. */
bool gp_context_has_ended(gp_context *context, uint64_t id);

static inline void gp_context_end_visit(gp_context *context) {
    context->visitors--;
}

static inline bool gp_context_has_died(const gp_context *context, uint64_t id) {
    return !id || context->ended || context->id != id;
}

/* Makes a context, which may be NULL, current until gp_context_leave. The first waits for a change
 * to end, so hold no lock; the second fails instead. */
typedef struct gp_visit {
    gp_context *pushed;
} gp_visit;

gpupool_status gp_context_enter(gp_context *context, gp_visit *visit);
gpupool_status gp_context_try_enter(gp_context *context, gp_visit *visit);
void gp_context_leave(gp_visit visit);

/* Lets this thread allocate, free and query events without breaking anyone's capture. */
static inline CUstreamCaptureMode gp_capture_mode_relax(void) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    gp_cu.exchange_capture_mode(&mode);
    return mode;
}

static inline void gp_capture_mode_restore(CUstreamCaptureMode mode) {
    gp_cu.exchange_capture_mode(&mode);
}

#endif
