/* What a context's blocks really take from the device.
 *
 * The driver packs small blocks into chunks of 2 MiB, and keeps a chunk while any of them lives. So
 * the chunks are counted, and charged against the option `limit`. */
#ifndef GP_POOL_CHUNKS_H
#define GP_POOL_CHUNKS_H

#include "pool/context.h"

/* cuMemAlloc, within the limit, in the context, which is current. */
gpupool_status gp_chunks_alloc(gp_context *context, size_t size, uintptr_t *address);

/* Once the driver has the block back. */
void gp_chunks_note_free(gp_context *context, size_t size, uintptr_t address);

/* The bytes in its chunks that hold no block. */
size_t gp_chunks_gaps(gp_context *context);

void gp_chunks_forget(gp_context *context);

#endif
