/* Which devices CUDA shows this process, and in what order. */
#ifndef GP_DEVICE_LISTING_H
#define GP_DEVICE_LISTING_H

#include "device/claims.h"
#include <cuda.h>
#include <gpupool/device.h>
#include <gpupool/pool.h>
#include <stdbool.h>
#include <stdio.h>

typedef struct gp_listing {
    int count;
    gpupool_device_state states[GPUPOOL_MAX_DEVICES];
} gp_listing;

static inline gpupool_device_state *gp_listing_add(gp_listing *listing, int device) {
    gpupool_device_state *state = &listing->states[listing->count++];
    *state = (gpupool_device_state){.device = device, .processes = -1};
    return state;
}

#define GP_RULE_OUT(state, verdict, ...) \
    ((state)->availability = (verdict),  \
     snprintf((state)->reason, sizeof(state)->reason, __VA_ARGS__))

static inline bool gp_rule_out_claimed(gpupool_device_state *state) {
    gp_claim claim = gp_claim_find(state->uuid);
    state->claimed_by = claim.holder;
    if (claim.holder)
        GP_RULE_OUT(state, GPUPOOL_DEVICE_CLAIMED, "claimed by process %d", claim.holder);
    else if (claim.held)
        GP_RULE_OUT(state, GPUPOOL_DEVICE_CLAIMED, "claimed by another job");
    return claim.held;
}

/* Lists names and UUIDs from NVML, which must be started, and the environment. False, with nothing
 * listed, where only CUDA knows. */
bool gp_predict_listing(gp_listing *listing);

/* True once this process has called cuInit, which fixes its devices. Does not load the driver. */
bool gp_cuda_started(void);

/* A bit for each device. */
typedef uint64_t gp_device_set;
#define GP_ALL_DEVICES UINT64_MAX
_Static_assert(GPUPOOL_MAX_DEVICES <= 64, "a set has 64 bits");

/* Lists names and UUIDs from CUDA, and the memory of those to `measure`, by short-lived contexts.
 */
gpupool_status gp_cuda_listing(gp_listing *listing, gp_device_set measure);

CUresult gp_cuda_uuid(int device, char text[static 48]);

#endif
