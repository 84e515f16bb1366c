/* The contexts that may be using some memory. Hold no lock. */
#ifndef GP_POOL_WAIT_H
#define GP_POOL_WAIT_H

#include "pool/buffer.h"

/* Calls `act` for each context that cuMemFree would wait for: the buffer's, the current one, and
 * any that can reach it. */
typedef gpupool_status (*gp_user_action)(gp_context *user, void *state);
gpupool_status gp_for_each_user(const gp_buffer *buffer, gp_user_action act, void *state);

/* Holds back the launches if the driver would take back the heap's memory at once: it waits for the
 * heap's context and for its peers. False if it might not, or there is no safe way to tell. */
bool gp_hold_launches_if_idle(gp_heap *heap);

#endif
