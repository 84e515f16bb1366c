/* How much a heap of whole blocks may keep. These take the heap's lock. */
#ifndef GP_POOL_BLOCKS_H
#define GP_POOL_BLOCKS_H

#include "pool/heap.h"

/* Gives back what is over its budgets. Unasked, it first looks at how full the device is. */
void gp_blocks_trim(gp_heap *heap, gp_urgency urgency);

/* Has the next synchronous free release what has decayed. */
void gp_blocks_want_decay(gp_heap *heap);

#endif
