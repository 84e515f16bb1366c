/* Telling that a context has died.
 *
 * The handle of a context that has been destroyed, or released for the last time, must not be
 * passed to the driver. A primary one's device says whether it is active. One that the program
 * created gets a witness: a byte of pinned memory, which dies with it and is safe to ask about. The
 * preload needs none, as it sees the destruction. */
#ifndef GP_POOL_LIFETIME_H
#define GP_POOL_LIFETIME_H

#include "pool/context.h"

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
