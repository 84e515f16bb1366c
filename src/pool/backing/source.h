/* Whole allocations, from wherever a heap gets them, charged to its pool. Hold no lock. */
#ifndef GP_BACKING_SOURCE_H
#define GP_BACKING_SOURCE_H

#include "pool/heap/heap.h"

/* Unless `bypass_cache`, these work while a capture is open, and leave it intact. */
gpupool_status gp_source_alloc(gp_heap *heap, size_t size, bool bypass_cache, uintptr_t *address);

/* Waits for the device. */
gpupool_status gp_source_free(gp_heap *heap, const gp_range *range, bool bypass_cache);

/* For a block that the driver has been given in some other way. */
void gp_source_note_free(gp_heap *heap, const gp_range *range);

/* Gives the context, if there is room, the small block that keeps probes quick (order/wait.h). */
bool gp_source_add_anchor(gp_context *context);

/* Waits for the device, if the context has one. */
gpupool_status gp_source_free_anchor(gp_context *context);

/* cuMemGetInfo in a context, or with NULL in the current one; SIZE_MAX if that fails. */
size_t gp_device_free_bytes(gp_context *context);

/* Whether the device could give so much now. Takes none of it, and never waits. */
bool gp_device_can_give(const gpupool_pool *pool, size_t bytes, size_t free_bytes);

/* chunks.c */

/* cuMemAlloc, within the limit, in the context, which is current. */
gpupool_status gp_chunks_alloc(gp_context *context, size_t size, uintptr_t *address);

/* Once the driver has the block back. */
void gp_chunks_note_free(gp_context *context, size_t size, uintptr_t address);

/* The bytes in its chunks that hold no block. */
size_t gp_chunks_gaps(gp_context *context);

void gp_chunks_forget(gp_context *context);

#endif
