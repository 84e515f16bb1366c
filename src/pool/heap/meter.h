/* Exact peaks with no shared counter.
 *
 * A pool's peak is shared out among its caches as allowances. A hit compares its cache's use with
 * the allowance, and only when it is over does the cache settle: it takes unused allowance from the
 * caches that have listed themselves as having some, and what it still lacks is a new peak. */
#ifndef GP_HEAP_METER_H
#define GP_HEAP_METER_H

#include "core/base.h"

enum { GP_METER_BYTES, GP_METER_REQUESTED, GP_METERS };

struct gp_cache;
struct gpupool_pool;

typedef struct gp_meter {
    size_t used, allowed;
    struct gp_cache *next_listed;
} gp_meter;

typedef struct gp_pool_meter {
    struct gp_cache *_Atomic listed;
    size_t allowed, peak;               /* over its own caches */
    size_t family_allowed, family_peak; /* over its children's too, if it has no parent */
} gp_pool_meter;

/* With the cache locked, after its use has dropped. */
void gp_meter_list(struct gp_cache *cache);

/* With no cache locked. */
void gp_meter_settle(struct gp_cache *cache);
size_t gp_meter_peak(struct gpupool_pool *pool, int meter);
void gp_meter_reset_peaks(struct gpupool_pool *pool);

#endif
