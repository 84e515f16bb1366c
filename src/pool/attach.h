/* What callers promise: streams that are attached, and captures that are announced. */
#ifndef GP_POOL_ATTACH_H
#define GP_POOL_ATTACH_H

#include "pool/stream.h"

bool gp_stream_is_attached(const gp_stream *stream);

/* A free may act on a stream that its caller did not name, and which another thread is about to
 * detach, or to stop capturing. Both wait for a free that is between these two calls, so it must
 * not wait for the device there. They nest. */
gpupool_status gp_unnamed_use_begin(void);
void gp_unnamed_use_end(void);

/* The graph pool that this thread's latest announcement named, or NULL. */
struct gpupool_graph_pool *gp_announced_graph_pool(void);

#endif
