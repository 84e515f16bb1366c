/* An allocation that has left the fast path. */
#ifndef GP_HEAP_REQUEST_H
#define GP_HEAP_REQUEST_H

#include "pool/heap/cache.h"

typedef struct gp_request {
    size_t requested;
    size_t alignment; /* at least GP_QUANTUM */
    gp_cache *cache;
    CUstream stream;
    bool ordered;      /* by `stream`; otherwise the buffer must be ready for any */
    bool capturing;    /* so it may take only memory that no work can touch */
    bool bypass_cache; /* it goes to the driver in the caller's capture mode, for the driver's
                          answer */
    bool for_preload;

    /* Set by gp_allocate. */
    size_t size;    /* rounded, with room for the alignment */
    uint8_t flags;  /* for the new buffer */
    bool is_first;  /* its cache has served no other */
    bool after_oom; /* memory has run out: take no more than is needed, from wherever it is */
    bool may_wait;  /* that was not enough: its stream may be put behind other streams' work */

    /* Set when it is served. */
    uintptr_t address;
    size_t served_size;
    bool fresh, over_allowance;
} gp_request;

static inline gp_lane *gp_request_lane(const gp_request *request) {
    return gp_cache_lane_for(request->cache, request->size);
}

/* Clearing a block here would wait for room on the device, so only those cleared at their free do.
 */
static inline bool gp_request_accepts(const gp_request *request, const gp_range *idle) {
    return !(request->flags & GP_ZEROED) || idle->flags & GP_ZEROED;
}

/* Checks the arguments, and sets *ptr to NULL. A request for 0 bytes is then complete. */
gpupool_status gp_request_init(gp_request *request, void **ptr, size_t size, size_t alignment);

gpupool_status gp_request_refuse_no_pool(void **ptr);

/* Serves the request from an idle range of its own cache, which is locked. */
gpupool_status gp_request_serve(gp_request *request, gp_range *range);
gpupool_status gp_request_serve_at(gp_request *request, gp_range *range, uintptr_t address);

/* The same with a range that it chooses, if there is one. This takes the lock. */
void gp_request_try_own_cache(gp_request *request);

/* The flags that the recorder and the leak report want on a new buffer. */
uint8_t gp_request_watch_flags(const gp_request *request);

/* The last steps of a request that has been served, with no lock held. */
void gp_request_finish(gp_request *request);

#endif
