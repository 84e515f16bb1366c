/* Waiting for all the work in a context, without breaking a capture that nobody announced.
 *
 * cuMemFree waits as cudaFree must, for green contexts and peers too, and leaves captures as they
 * are. So where the gate is not open, a wait is the allocation and the free of a tiny block: the
 * probe. Beside a live small block that takes 3 us, and without one 70. */
#ifndef GP_ORDER_WAIT_H
#define GP_ORDER_WAIT_H

#include "pool/order/context.h"

enum { GP_PROBE_BYTES = 256 };

/* For the library's own ends. It is safe during any capture. Only cuMemFreeHost waits for every
 * context, so that probe is pinned, and takes 1 ms. */
gpupool_status gp_context_wait(gp_context *context);

/* Does just what the free of one of the context's blocks would, pinned or not: it also waits for
 * the current context, and fails where the caller's capture mode forbids it. Gives _OUT_OF_MEMORY
 * if there is no room for the probe. */
gpupool_status gp_context_wait_as_free(gp_context *context, bool pinned);

/* Those whose free has failed. May wait. */
gpupool_status gp_context_free_refused_probes(gp_context *context);

/* cuMemFree or cuMemFreeHost. No launch gets through while one waits, so these are counted. */
CUresult gp_free_in_driver(uintptr_t address, bool pinned);
void gp_driver_free_begin(void);
void gp_driver_free_end(void);

/* Queues a memset; or gives _NOT_READY if such a free, perhaps of another device, would block it.
 */
CUresult gp_clear_unless_held_up(uintptr_t address, size_t size, CUstream stream);

#endif
