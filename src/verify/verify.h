/* Validity checks for a heap and each structure in it. They abort on a fault. Only the builds with
 * assertions have them. */
#ifndef GP_VERIFY_VERIFY_H
#define GP_VERIFY_VERIFY_H

#include "pool/heap/heap.h"

/* What was found, for comparison with the pools' accounts and the driver's. */
typedef struct gp_tally {
    size_t records, pending_buffers, reserved;
    size_t in_transit;                       /* buffers whose free is under way */
    size_t handles, mappings, address_bytes; /* of pages */
} gp_tally;

/* These need the heap's lock, and take its caches'. */
gp_tally gp_verify_heap(gp_heap *heap);

/* Skips enough calls to keep the cost of each constant. */
void gp_verify_now_and_then(gp_heap *heap);

void gp_verify_page_map(const gp_heap *heap, gp_tally *total);

#endif
