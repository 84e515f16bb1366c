/* The bound on idle pinned memory, which counts against a job's host memory. */
#ifndef GP_POOL_PINNED_H
#define GP_POOL_PINNED_H

#include "pool/heap.h"

/* Releases what is over the bound or has decayed. Hold no lock. */
void gp_pinned_trim(gp_heap *heap, gp_urgency urgency);

#endif
