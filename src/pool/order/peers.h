/* Which other contexts and devices can reach some memory, so that its free must wait for them. */
#ifndef GP_ORDER_PEERS_H
#define GP_ORDER_PEERS_H

#include "pool/order/context.h"

/* Whether each context's `peers` is complete. */
bool gp_peers_are_listed(void);
void gp_peers_note_missed(void);

/* The current context has gained or lost access to the blocks of `owner`. False if that could not
 * be noted; otherwise gives the two devices. */
bool gp_context_note_peer(CUcontext owner, bool enabled, int *owner_device, int *peer_device);

/* Tells the live contexts that another has come. Returns `possible_peers` for the new one. */
uint64_t gp_peers_note_new_context(int device);
void gp_peers_forget(gp_context *context);

bool gp_context_reaches_block(gp_context *other, gp_context *owner, uintptr_t address);

/* Whether no other context can reach its blocks, so that cuCtxSynchronize waits for enough. Without
 * the preload, that means asking whether any other device has become active. */
bool gp_context_is_alone(const gp_context *context);

/* For each device, a bit for each other that has access to its pages. */
extern GP_HIDDEN _Atomic uint64_t gp_page_peers[GPUPOOL_MAX_DEVICES];

static inline bool gp_pages_are_open_to(int device, int other) {
    return other == device || gp_page_peers[device] >> other & 1;
}

#endif
