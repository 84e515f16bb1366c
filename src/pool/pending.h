/* Holds: what must finish before a freed buffer can be reused, beyond its own cache's marks. A
 * buffer that is freed with holds waits in its heap's pending list. */
#ifndef GP_POOL_PENDING_H
#define GP_POOL_PENDING_H

#include "pool/buffer.h"
#include "pool/request.h"

/* A declared stream that the free will not be able to name: a green context's default one. Since
 * the legacy stream is always written as NULL, its other handle is spare. */
#define GP_UNREACHABLE_STREAM CU_STREAM_LEGACY

/* Each part that is set must be met. */
typedef struct gp_hold {
    /* Until the free: the stream that `work` is to be fixed on then. */
    bool declared, declared_in_capture;
    CUstream stream;
    const struct gp_thread *thread; /* whose per-thread stream that is */

    struct gpupool_graph_pool *graph; /* that its graphs are gone... */
    uint64_t capture;                 /* ...or, if this is not 0, that this capture is over */

    gp_after work;
    bool
        own_stream; /* that work is all on its cache's stream, so the cache's marks can take over */

    struct gp_hold *next;
    /* The buffer's first hold is also its place in the pending list. */
    struct gp_hold *next_pending;
    gp_cache *cache;
    gp_range *range;
} gp_hold;

/* Gives an empty hold to a range whose cache is locked. NULL if host memory has run out. */
gp_hold *gp_hold_add(gp_range *range);

/* Makes it stand for the work that a stream will have at the free. */
void gp_hold_declare(gp_hold *hold, gp_context *context, CUstream stream);

/* A synchronous free has waited for the streams that were declared. */
void gp_holds_note_wait(gp_range *range);

/* Whether any hold is more than the stand-in for a whole context's work. */
bool gp_holds_name_work(const gp_range *range);

/* With its cache locked. */
void gp_holds_drop(gp_range *range);

/* The rest need the heap's lock, and gp_pending_add the cache's too. */

void gp_pending_add(gp_cache *cache, gp_range *range);

/* Returns to their caches the buffers whose holds are met: all; those at the front; or those, and
 * the next few in turn, so that a miss costs the same however many are pending. */
void gp_pending_retire(gp_heap *heap);
void gp_pending_retire_oldest(gp_heap *heap);
void gp_pending_retire_some(gp_heap *heap);

/* Returns, whatever their holds, a graph pool's buffers that overlap an address range. */
void gp_pending_retire_for_claim(gp_heap *heap, const struct gpupool_graph_pool *graph,
                                 uintptr_t address, size_t size);

/* If the request may wait: takes pending buffers, behind their work, until it is served. */
gpupool_status gp_pending_borrow(gp_request *request, size_t most);

/* Adds to `graph_bytes` and `pending_bytes` what is pending outside the caches of live graphs. */
void gp_pending_tally(const gp_heap *heap, gpupool_stats *stats);

/* Waits for all holds but graphs', and retires what it can. This one takes the heap's lock itself.
 */
gpupool_status gp_pending_wait(gp_heap *heap);

#endif
