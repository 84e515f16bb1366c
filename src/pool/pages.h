/* The paged heap. */
#ifndef GP_POOL_PAGES_H
#define GP_POOL_PAGES_H

#include "pool/heap.h"

/* Gives back the idle pages, waiting if it may for the work that uses them. Hold no lock. */
gpupool_status gp_pages_collect(gp_heap *heap, gp_urgency urgency);

#endif
