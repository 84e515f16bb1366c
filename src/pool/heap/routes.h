/* Ways to a cache that take no lock: from a stream, and from an address. Both are only hints, to be
 * checked against the cache, which is never freed. */
#ifndef GP_HEAP_ROUTES_H
#define GP_HEAP_ROUTES_H

#include "pool/heap/cache.h"

enum { GP_ROUTE_BITS = 15, GP_HINT_COUNT = 1 << 17 };

extern GP_HIDDEN gp_cache *_Atomic gp_routes[1 << GP_ROUTE_BITS];

/* The last two caches seen to own a buffer in each MiB of addresses. */
extern GP_HIDDEN gp_cache *_Atomic gp_hints[2][GP_HINT_COUNT];

GP_INLINE size_t gp_route_slot(uint64_t key) {
    return gp_hash(key) >> (64 - GP_ROUTE_BITS);
}

GP_INLINE size_t gp_hint_slot(uintptr_t address) {
    return address / GP_MIB % GP_HINT_COUNT;
}

/* Of the two hints, this thread's own comes first: locking the other would disturb its hits. */
GP_INLINE gp_cache *gp_likely_owner(uintptr_t address) {
    size_t slot = gp_hint_slot(address);
    gp_cache *latest = atomic_load_explicit(&gp_hints[0][slot], memory_order_acquire);
    if (GP_LIKELY(!latest || GP_PEEK(latest->last_thread) == gp_this_thread))
        return latest;
    gp_cache *earlier = atomic_load_explicit(&gp_hints[1][slot], memory_order_acquire);
    return earlier && GP_PEEK(earlier->last_thread) == gp_this_thread ? earlier : latest;
}

/* The cache whose `key` or `lazy_key` this is, or NULL. */
gp_cache *gp_route_find(uint64_t key);
void gp_route_add(uint64_t key, gp_cache *cache);
void gp_routes_clear(void);

void gp_hint_owner(uintptr_t address, size_t size, gp_cache *cache);

#endif
