#include "pool/order/peers.h"

#include "pool/order/visit.h"

_Atomic uint64_t gp_page_peers[GPUPOOL_MAX_DEVICES];
static atomic_bool missed_a_peer;

bool gp_peers_are_listed(void) {
    return gp_runtime_preloaded() && !missed_a_peer;
}

static bool set_peer(gp_context *owner, gp_context *peer, bool enabled) {
    GP_SCOPED_SPIN(&owner->lock);
    for (size_t i = 0; i < owner->peers.count; i++)
        if (owner->peers.items[i] == peer)
            owner->peers.items[i--] = owner->peers.items[--owner->peers.count];
    bool noted = !enabled || GP_PUSH(owner->peers, peer);
    if (enabled)
        owner->possible_peers = GP_PEERS_KNOWN;
    return noted;
}

void gp_peers_note_missed(void) {
    missed_a_peer = true;
    GP_EACH_CONTEXT (context)
        context->possible_peers = GP_PEERS_KNOWN;
}

bool gp_context_note_peer(CUcontext owner, bool enabled, int *owner_device, int *peer_device) {
    gp_context *lender, *peer;
    if (gp_context_of(owner, &lender) == GPUPOOL_OK && gp_context_of(NULL, &peer) == GPUPOOL_OK &&
        set_peer(lender, peer, enabled)) {
        *owner_device = lender->device;
        *peer_device = peer->device;
        return true;
    }
    gp_peers_note_missed();
    return false;
}

uint64_t gp_peers_note_new_context(int device) {
    if (gp_peers_are_listed())
        return 0;
    uint64_t others = (UINT64_MAX >> (64 - gp_runtime_device_count())) ^ (uint64_t)1 << device;
    GP_EACH_CONTEXT (context) {
        context->possible_peers = GP_PEERS_KNOWN;
        others = context->id ? GP_PEERS_KNOWN : others;
    }
    return others;
}

void gp_peers_forget(gp_context *context) {
    GP_EACH_CONTEXT (other) {
        set_peer(other, context, false);
        set_peer(context, other, false);
    }
}

static bool is_listed_peer(gp_context *owner, const gp_context *other) {
    bool listed = false;
    GP_SCOPED_SPIN(&owner->lock);
    for (size_t i = 0; i < owner->peers.count; i++)
        listed |= owner->peers.items[i] == other;
    return listed;
}

/* The driver gives a context a pointer only to memory that it can reach. In doubt, it can. */
bool gp_context_reaches_block(gp_context *other, gp_context *owner, uintptr_t address) {
    if (gp_peers_are_listed())
        return is_listed_peer(owner, other);
    GP_SCOPED_TRY_ENTER(entry, other);
    return entry.status != GPUPOOL_OK ||
           gp_cu.pointer_get_attribute(&(CUdeviceptr){0}, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                       address) != CUDA_ERROR_INVALID_VALUE;
}

bool gp_context_is_alone(const gp_context *context) {
    uint64_t devices = GP_PEEK(context->possible_peers);
    if (devices == GP_PEERS_KNOWN)
        return false;
    for (; devices; devices &= devices - 1) {
        unsigned flags;
        int active;
        if (gp_cu.primary_get_state(__builtin_ctzl(devices), &flags, &active) || active)
            return false;
    }
    return true;
}
