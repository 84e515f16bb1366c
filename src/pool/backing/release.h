/* Giving whole idle blocks and pinned regions back to the driver, which waits for the device. Hold
 * no lock. */
#ifndef GP_BACKING_RELEASE_H
#define GP_BACKING_RELEASE_H

#include "pool/heap/heap.h"

/* Releases the heap's `to_release`, and at least `bytes` if that much is idle: old and large ones
 * first. Unasked, this gives _BUSY, undescribed, unless the device is idle throughout. */
gpupool_status gp_release_bytes(gp_heap *heap, size_t bytes, gp_urgency urgency);

/* The same for all that is idle, and for every idle small block. */
gpupool_status gp_release_all(gp_heap *heap, gp_urgency urgency);
gpupool_status gp_release_small(gp_heap *heap, gp_urgency urgency);

/* Notes what is idle at `now`, and releases what has been for `age` milliseconds. */
gpupool_status gp_release_stale(gp_heap *heap, uint64_t now, uint64_t age, gp_urgency urgency);

#endif
