/* Using a context that may not be this thread's, and may be about to end.
 *
 * The preload reports each call that may end a context. While one is under way the context is
 * "changing", and no other thread passes its handle or its events to the driver: those that have
 * begun to are counted as visitors, and are given time to finish, or to get inside the driver. */
#ifndef GP_ORDER_VISIT_H
#define GP_ORDER_VISIT_H

#include "pool/order/context.h"

/* Counts a visitor, unless the context is changing or has lost this id. Never blocks. */
bool gp_context_try_visit(gp_context *context, uint64_t id);

/* The same once any change is over: false if it has died. Hold no lock. */
bool gp_context_visit(gp_context *context, uint64_t id);

static inline void gp_context_end_visit(gp_context *context) {
    context->visitors--;
}

static inline bool gp_context_has_died(const gp_context *context, uint64_t id) {
    return !id || context->ended || context->id != id;
}

/* After a call on it has failed: whether a change was the cause. Waits for that to end. */
bool gp_context_has_ended(gp_context *context, uint64_t id);

typedef struct gp_entry {
    gp_context *pushed;
    gpupool_status status;
} gp_entry;

gp_entry gp_context_enter(gp_context *context, bool (*visit)(gp_context *, uint64_t));
void gp_context_leave(gp_entry *entry);

/* These make a context, which may be NULL, current to the end of the enclosing block. The first
 * waits for a change to end, and returns from the function if it fails. The second never waits. */
#define GP_SCOPED_ENTER(context)                                            \
    GP_DECLARE_ENTRY(entry_) = gp_context_enter(context, gp_context_visit); \
    GP_TRY(entry_.status)
#define GP_SCOPED_TRY_ENTER(entry, context) \
    GP_DECLARE_ENTRY(entry) = gp_context_enter(context, gp_context_try_visit)
#define GP_DECLARE_ENTRY(name) gp_entry name __attribute__((cleanup(gp_context_leave)))

/* A stream that is the library's own, with CU_STREAM_DEFAULT or _NON_BLOCKING. The context is
 * current. */
CUresult gp_context_own_stream(gp_context *context, unsigned flags, CUstream *stream);

#endif
