/* All that the library knows of graph captures.
 *
 * The gate. cuCtxSynchronize and cuCtxRecordEvent break any capture that is open in the context,
 * from any thread. So they are called only inside the gate, which is open only if every capture is
 * announced (by the preload, or under the option `captures`), and none is open. An announcement
 * closes it, and waits for those inside to leave; so does a change of context. Entering writes only
 * the thread's own record, so frees on different threads share no cache line.
 *
 * A thread inside may be waiting for a kernel that in turn waits for the announcing thread. The
 * driver objects to a capture only as a call begins, so such a thread is given time to get that
 * far, and is then left to wait.
 *
 * Outside the gate, the library asks each stream whether it is being captured, and makes its other
 * calls in the relaxed capture mode. */
#ifndef GP_ORDER_CAPTURES_H
#define GP_ORDER_CAPTURES_H

#include "pool/process/runtime.h"
#include "pool/process/thread.h"

struct gpupool_graph_pool;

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

/* These count. The device may be GP_NO_DEVICE, if it is not known. */
void gp_gate_close(void);
void gp_gate_let_waits_begin(int device);
void gp_gate_open(void);

/* Sleeps briefly. False once `naps`, from 0, add up to ample time for a call to reach the driver.
 */
bool gp_nap_for_a_wait(int *naps);

/* The calling thread's announcements, each with the graph pool that it named, or NULL. Removing
 * gives false if no thread has one. */
bool gp_announcement_add(struct gpupool_graph_pool *shared);
bool gp_announcement_remove(struct gpupool_graph_pool **shared);
struct gpupool_graph_pool *gp_announced_graph_pool(void);

/* Whether this thread has named the pool, and no other capture has been announced. */
bool gp_is_only_announcement(const struct gpupool_graph_pool *shared);

/* A free may act on a stream that its caller did not name, and which another thread is about to
 * detach, or to stop capturing. Both wait for a free that has the streams pinned, so it must not
 * wait for the device meanwhile. Pins nest. */
gpupool_status gp_streams_pin(void);
void gp_streams_unpin(void);
void gp_streams_await_unpinned(void);

/* To the end of the enclosing block, this thread can allocate, free and query events without
 * breaking anyone's capture. */
#define GP_SCOPED_RELAX() GP_SCOPED_RELAX_IF(true)
#define GP_SCOPED_RELAX_IF(wanted)                           \
    CUstreamCaptureMode GP_AT_END(gp_capture_mode_restore) = \
        (wanted) ? gp_capture_mode_relax() : CU_STREAM_CAPTURE_MODE_RELAXED

static inline CUstreamCaptureMode gp_capture_mode_relax(void) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    gp_cu.exchange_capture_mode(&mode);
    return mode;
}

static inline void gp_capture_mode_restore(CUstreamCaptureMode *mode) {
    if (*mode != CU_STREAM_CAPTURE_MODE_RELAXED)
        gp_cu.exchange_capture_mode(mode);
}

#endif
