/* The general ways to free a buffer. Each takes one that is in transit, with no lock held, and if
 * it fails leaves the buffer in use. */
#ifndef GP_POOL_FREE_H
#define GP_POOL_FREE_H

#include "pool/buffer.h"
#include "pool/stream.h"

/* Waits for the device. If `like_the_driver`, a block's free keeps cuMemFree's capture rules. */
gpupool_status gp_free_and_wait(gp_buffer *buffer, bool like_the_driver);

gpupool_status gp_free_on_stream(gp_buffer *buffer, CUstream handle);

/* The same on a stream that is being captured, and that the caller did not name. */
gpupool_status gp_free_in_capture(gp_buffer *buffer, const gp_stream *stream);

/* Holds the buffer behind all the work that a synchronous free would wait for. */
gpupool_status gp_free_behind_users(gp_buffer *buffer);

/* Gives a block to the driver: by `driver_free` on the stream, or if that is NULL, at once. */
gpupool_status gp_free_to_driver(gp_buffer *buffer, CUresult (*driver_free)(CUdeviceptr, CUstream),
                                 CUstream stream);

/* Takes back a buffer that could not be filled, though a fill may be under way. */
void gp_free_unused(void *ptr);

#endif
