/* Putting holds on a buffer that is being freed. Hold no lock. */
#ifndef GP_POOL_FREE_HOLDS_H
#define GP_POOL_FREE_HOLDS_H

#include "pool/pending.h"
#include "pool/stream.h"

/* Leaves the buffer in use, and gives `status`. */
gpupool_status gp_free_undone(const gp_buffer *buffer, gpupool_status status);

/* NULL if host memory has run out. */
gp_hold *gp_free_add_hold(gp_buffer *buffer);

/* Ties the buffer to the graph that the stream is capturing. The hold gets a `capture` only if the
 * memory is that capture's own: any other is an input, which each replay may read again. */
gpupool_status gp_hold_for_capture(gp_hold *hold, const gp_buffer *buffer, const gp_stream *stream);

/* Makes a hold stand for the work now on a stream, whose context is current if it is a default one.
 * Unless the caller `named` the stream, another thread may begin to capture it. */
gpupool_status gp_hold_for_stream(gp_hold *hold, const gp_buffer *buffer, const gp_stream *stream,
                                  bool named);

/* Fixes what the declared streams have queued, and ends the free. */
gpupool_status gp_free_finish(const gp_buffer *buffer);

#endif
