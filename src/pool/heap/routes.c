#include "pool/heap/routes.h"

enum { ROUTE_COUNT = 1 << GP_ROUTE_BITS, PROBES = 8 };

gp_cache *_Atomic gp_routes[ROUTE_COUNT];
gp_cache *_Atomic gp_hints[2][GP_HINT_COUNT];

static gp_cache *_Atomic *probe(uint64_t key, size_t step) {
    return &gp_routes[(gp_route_slot(key) + step) % ROUTE_COUNT];
}

gp_cache *gp_route_find(uint64_t key) {
    gp_cache *cache;
    for (size_t step = 0; step < PROBES && (cache = *probe(key, step)); step++)
        if (GP_PEEK(cache->key) == key || GP_PEEK(cache->lazy_key) == key)
            return cache;
    return NULL;
}

static bool belongs_at(const gp_cache *cache, size_t slot) {
    return (slot - gp_route_slot(cache->key)) % ROUTE_COUNT < PROBES ||
           (slot - gp_route_slot(cache->lazy_key)) % ROUTE_COUNT < PROBES;
}

void gp_route_add(uint64_t key, gp_cache *cache) {
    for (size_t step = 0; step < PROBES; step++) {
        gp_cache *_Atomic *slot = probe(key, step);
        gp_cache *present = *slot;
        if (!present || present == cache || !belongs_at(present, slot - gp_routes)) {
            *slot = cache;
            return;
        }
    }
    *probe(key, 0) = cache;
}

void gp_routes_clear(void) {
    for (size_t slot = 0; slot < ROUTE_COUNT; slot++)
        if (GP_PEEK(gp_routes[slot]))
            gp_routes[slot] = NULL;
}

void gp_hint_owner(uintptr_t address, size_t size, gp_cache *cache) {
    for (uintptr_t at = address & -GP_MIB; at < address + size; at += GP_MIB) {
        size_t slot = gp_hint_slot(at);
        gp_cache *previous = atomic_load_explicit(&gp_hints[0][slot], memory_order_acquire);
        if (previous == cache)
            continue;
        if (previous)
            atomic_store_explicit(&gp_hints[1][slot], previous, memory_order_release);
        atomic_store_explicit(&gp_hints[0][slot], cache, memory_order_release);
    }
}
