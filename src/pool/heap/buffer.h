/* A buffer that has been handed out: finding it, and the steps that every free shares. */
#ifndef GP_HEAP_BUFFER_H
#define GP_HEAP_BUFFER_H

#include "pool/heap/heap.h"

typedef struct gp_buffer {
    gp_cache *cache;
    gp_range *range;
    /* As they were when its free began. */
    gp_context *context;
    uint8_t flags;
    bool locked;
} gp_buffer;

/* Finds the record at an address, in whatever state. On success its cache is locked. */
bool gp_buffer_find(uintptr_t address, gp_buffer *buffer);

/* The same for a user's pointer, which must be in use or, if `or_locked`, kept by a lock. */
gpupool_status gp_buffer_find_live(const void *ptr, bool or_locked, gp_buffer *buffer);

/* The same for any address inside a buffer that is in use or locked. */
bool gp_buffer_find_around(uintptr_t address, gp_buffer *buffer);

/* Puts the buffer in transit, and unlocks its cache. The caller must end or undo the free. */
void gp_buffer_begin_free(gp_buffer *buffer);
void gp_buffer_undo_free(const gp_buffer *buffer);

/* Calls `act` for each context that cuMemFree would wait for: the buffer's, the current one, and
 * any that can reach it. The second leaves out the first two. Hold no lock. */
typedef gpupool_status (*gp_context_action)(gp_context *context, void *state);
gpupool_status gp_for_each_using_context(const gp_buffer *buffer, gp_context_action act,
                                         void *state);
gpupool_status gp_for_each_peer(const gp_heap *heap, const gp_context *owner, uintptr_t address,
                                gp_context_action act, void *state);

/* The rest need the cache locked. */

/* The buffer stops counting as in use. */
void gp_buffer_count_free(gp_cache *cache, gp_range *range);

/* Tells the recorder, once. */
void gp_buffer_record_free(const gp_cache *cache, gp_range *range);

/* The buffer is about to become reusable: drops its holds, and tells the recorder. */
void gp_buffer_clear(gp_cache *cache, gp_range *range);

/* Clears it and makes it idle. If it is uncached, the heap must be locked too. */
void gp_buffer_recycle(gp_cache *cache, gp_range *range, uint64_t stamp);

/* Clears a block and takes it out of its cache, to be given to the driver. */
void gp_buffer_detach(gp_cache *cache, gp_range *block);

#endif
