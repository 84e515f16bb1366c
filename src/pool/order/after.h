/* "After this work": what must finish before some memory may be touched by anyone else.
 *
 * An event stands for the work where one can be recorded. Where none can (the stream is being
 * captured, may be gone, or is not known), all that the context had queued stands in for it. That
 * is over once a later wait for the whole context is, or a later event on the whole context, if
 * captures are announced. So making one never fails, and never waits. */
#ifndef GP_ORDER_AFTER_H
#define GP_ORDER_AFTER_H

#include "pool/order/captures.h"
#include "pool/order/visit.h"

/* A zeroed one is done. */
typedef struct gp_after {
    gp_context *context;
    uint64_t context_id;  /* once this differs from the context's, the work is gone */
    uint64_t waits_begun; /* the context's count, when the work had been queued */
    struct gp_event *event;
} gp_after;

/* These three overwrite *after, which is valid or zeroed. */

/* All the work that is now queued in the context. */
void gp_after_context(gp_after *after, gp_context *context);

/* The work on a stream that the caller was given, and has found not to be capturing. A default
 * stream is the current context's. */
void gp_after_stream(gp_after *after, gp_context *context, CUstream stream);

/* The same for a live stream that another thread may be capturing, or begin to. It gets no
 * event that would make it wait for more than it does. */
void gp_after_shared_stream(gp_after *after, gp_context *context, CUstream stream);

void gp_after_drop(gp_after *after);
bool gp_after_is_done(gp_after *after);

/* Whether its event, just recorded, had nothing to wait for. Drops it. */
bool gp_after_is_done_at_once(gp_after *after);

/* Whether a stream can be made to wait for it. */
static inline bool gp_after_can_order(const gp_after *after) {
    return !after->context || after->event;
}

gpupool_status gp_after_order(const gp_after *after, CUstream stream);

/* Frees the spare events' records, once the context has died with the events. */
void gp_events_forget(gp_context *context);

/* Several. A zeroed list is empty. */
typedef GP_VECTOR(gp_after) gp_afters;

/* Adds a copy, unless it is known to be done or the list has it already. */
gpupool_status gp_afters_add(gp_afters *list, const gp_after *after);
gpupool_status gp_afters_add_all(gp_afters *list, const gp_afters *more);

/* Drops those that are done, and tells whether that was all. */
bool gp_afters_are_done(gp_afters *list);

/* Has this thread wait for them: hold no lock. */
gpupool_status gp_afters_wait(gp_afters *list);

void gp_afters_clear(gp_afters *list);

#endif
