/* Garbage collection: giving back all that is cached. */
#ifndef GP_OPS_COLLECT_H
#define GP_OPS_COLLECT_H

#include "pool/heap/heap.h"

/* Collects every heap that the pool covers, and adds to *released. May wait: hold no lock. */
gpupool_status gp_collect(gpupool_pool *pool, gp_urgency urgency, size_t *released);

/* Collects only what needs no wait, and not the pages of `kept`. True if anything went back. */
bool gp_collect_finished(gpupool_pool *pool, const gp_heap *kept);

#endif
