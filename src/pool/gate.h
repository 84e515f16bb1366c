/* The gate: the one door to calls that concern a whole context.
 *
 * cuCtxSynchronize and cuCtxRecordEvent break any capture that is open in the context, from any
 * thread. So the gate is open only if every capture is announced (by the preload, or under the
 * option `captures`), and none is open. An announcement closes it, and waits for those inside to
 * leave; so does a context's reset or destruction. Entering writes only the thread's own record, so
 * frees on different threads share no cache line.
 *
 * A thread inside may be waiting for a kernel that in turn waits for the announcing thread. The
 * driver objects to a capture only as a call begins, so such a thread is given time to get that
 * far, and is then left to wait. */
#ifndef GP_POOL_GATE_H
#define GP_POOL_GATE_H

#include "pool/thread.h"

/* What keeps calls off the fast paths. */
extern GP_HIDDEN atomic_uint gp_detours;
enum {
    GP_DETOUR_OPTIONS = 1,
    GP_DETOUR_FORKED = 2,
    GP_DETOUR_UNANNOUNCED = 4, /* a capture may begin unseen */
    GP_DETOUR_GATE = 8         /* added once by each that has closed the gate */
};

/* A thread's `in_gate`. A wait adds its device's number to the last. */
enum { GP_GATE_OUTSIDE, GP_GATE_BRIEFLY, GP_GATE_WAITS_FOR };

GP_INLINE bool gp_captures_are_announced(void) {
    return !(GP_PEEK(gp_detours) & GP_DETOUR_UNANNOUNCED);
}

/* Whether an announced capture is open, or a context is changing. */
GP_INLINE bool gp_gate_is_closed(void) {
    return gp_detours >= GP_DETOUR_GATE;
}

GP_INLINE void gp_gate_leave_as(gp_thread *thread) {
    atomic_store_explicit(&thread->in_gate, GP_GATE_OUTSIDE, memory_order_release);
}

GP_INLINE bool gp_gate_enter_as(gp_thread *thread, uint8_t doing) {
    atomic_exchange(&thread->in_gate, doing);
    if (GP_LIKELY(gp_detours < GP_DETOUR_UNANNOUNCED))
        return true;
    gp_gate_leave_as(thread);
    return false;
}

/* For calls that do not wait. Never blocks, so it may be tried under any lock. Unlike the two
 * above, these nest. */
bool gp_gate_enter(void);
void gp_gate_leave(void);

/* These count. Hold no lock when closing. The device may be GP_NO_DEVICE, if it is not known. */
void gp_gate_close(void);
void gp_gate_let_waits_begin(int device);
void gp_gate_open(void);

/* Sleeps briefly. False once `naps`, from 0, add up to ample time for a call to reach the driver.
 */
bool gp_nap_for_a_wait(int *naps);

#endif
