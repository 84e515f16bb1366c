/* What the models are made of: blocks that split and merge within a driver allocation, and sets of
 * free ones ordered by size and then address. */
#ifndef GP_RIVALS_HEAP_H
#define GP_RIVALS_HEAP_H

#include "rivals/rivals.h"
#include <stddef.h>

typedef struct block_set {
    void *tree;
    struct block *any; /* the members again, as a list in no order */
} block_set;

typedef struct block {
    uint64_t address, size;
    struct block *before, *after;  /* neighbours in the same driver allocation */
    block_set *set;                /* NULL while in use */
    struct block *previous, *next; /* valid in a set */
    block_set *home;               /* valid in use: the set that a free returns it to */
    unsigned stream;               /* CUB's only: of its last allocation */
    struct CUevent_st *freed;      /* CUB's only: recorded on that stream at its last free */
} block;

extern const gpupool_rival_device *heap_device;
extern uint64_t heap_bytes, heap_allocations; /* held through heap_grow */

/* A rival's `start`. */
bool heap_start(const gpupool_rival_device *device);

/* `count` empty sets, for the life of the process. */
block_set *heap_sets(size_t count);

static inline bool is_in(const block *candidate, const block_set *set) {
    return candidate && candidate->set && candidate->set == set;
}

block *block_new(uint64_t address, uint64_t size);

/* Cuts a block that is in no set down to `size`, and returns the rest as another. */
block *block_split(block *whole, uint64_t size);

/* Adds a block, merged with those of its neighbours that are in the set. Returns the result. */
block *set_add(block_set *set, block *added);
void set_remove(block *member);

/* The first member not below (size, address), or NULL. Address 0 gives the best fit. */
block *set_find(const block_set *set, uint64_t size, uint64_t address);

/* A new driver allocation, added to `set`. NULL when out of memory. */
block *heap_grow(block_set *set, uint64_t size);

/* The same, but when out of memory empties the `count` sets at `all` and tries again. */
block *heap_grow_or_empty(block_set *set, uint64_t size, block_set *all, size_t count);

/* Gives back to the driver the allocations that are wholly free in these sets. */
void heap_empty(block_set *all, size_t count);

/* Serves a buffer from the first `size` bytes of a free block, or from all of it if less than
 * `least_rest` would remain. Returns false for a NULL block. */
bool heap_take(block *chosen, uint64_t size, uint64_t least_rest, gpupool_rival_buffer *buffer);

/* A rival's `free` that returns a block to the set that it came from. */
void heap_free(const gpupool_rival_buffer *buffer, unsigned stream);

#endif
