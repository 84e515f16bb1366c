/* The general ways to free a buffer. Each takes one that is in transit, with no lock held, and if
 * it fails leaves the buffer in use. */
#ifndef GP_OPS_FREE_H
#define GP_OPS_FREE_H

#include "pool/heap/buffer.h"
#include "pool/heap/holds.h"
#include "pool/order/stream.h"

/* Waits for the device. With `as_cu_mem_free`, a block's free keeps cuMemFree's capture rules. */
gpupool_status gp_free_and_wait(gp_buffer *buffer, bool as_cu_mem_free);

gpupool_status gp_free_on_stream(gp_buffer *buffer, CUstream handle);

/* The same on a stream that is being captured, and that the caller did not name. */
gpupool_status gp_free_in_capture(gp_buffer *buffer, const gp_stream *stream);

/* Holds the buffer behind all the work that a synchronous free would wait for. */
gpupool_status gp_free_behind_contexts(gp_buffer *buffer);

/* Gives a block to the driver: by `driver_free` on the stream, or if that is NULL, at once. */
gpupool_status gp_free_to_driver(gp_buffer *buffer, CUresult (*driver_free)(CUdeviceptr, CUstream),
                                 CUstream stream);

/* Takes back a buffer that could not be filled, though a fill may be under way. */
void gp_free_unused(void *ptr);

/* As gpupool_free_on_own_stream if `vouched`, and otherwise as gpupool_free_deferred. */
gpupool_status gp_free_unnamed(void *ptr, bool vouched);

/* Finds a user's pointer, and frees it in the order of a stream. */
gpupool_status gp_free_ordered(void *ptr, CUstream handle);

/* free_holds.c: the steps that they share. */

/* NULL if host memory has run out. */
gp_hold *gp_free_add_hold(gp_buffer *buffer);

/* Ties the buffer to the graph that the stream is capturing. The hold gets a `capture` only if the
 * memory is that capture's own: any other is an input, which each replay may read again. */
gpupool_status gp_hold_for_capture(gp_hold *hold, const gp_buffer *buffer, const gp_stream *stream);

/* Makes a hold stand for the work now on a stream, whose context is current if it is a default one.
 * Unless the caller `named` the stream, another thread may begin to capture it. */
gpupool_status gp_hold_for_stream(gp_hold *hold, const gp_buffer *buffer, const gp_stream *stream,
                                  bool named);

/* Fixes what the declared streams have queued, and ends the free; or if `status` is a failure,
 * leaves the buffer in use. */
gpupool_status gp_free_finish(const gp_buffer *buffer, gpupool_status status);

/* Leaves the buffer to its locks, to its holds or, as finished with, to its cache. */
void gp_buffer_end_free(const gp_buffer *buffer);

#endif
