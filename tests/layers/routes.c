#include "pool/heap/routes.h"

#include "layers/toy.h"
#include "pool/order/stream.h"
#include <stdlib.h>

static uint64_t next_in_slot_of(uint64_t key) {
    uint64_t next = key + 1;
    while (gp_route_slot(next) != gp_route_slot(key))
        next++;
    return next;
}

TestSuite(routes, .init = start_toy, .timeout = 60);

Test(routes, lead_to_a_cache_only_while_it_has_the_key) {
    uint64_t key = cache_a->key;
    gp_routes_clear();
    cr_assert_null(gp_route_find(key));
    gp_route_add(key, cache_a);
    cr_assert_eq(gp_route_find(key), cache_a);
    GP_SCOPED_HEAP(heap);
    GP_SCOPED_SPIN(&cache_a->lock);
    gp_cache_disown(cache_a);
    cr_assert_null(gp_route_find(key));
}

Test(routes, keys_that_collide_never_lead_to_the_wrong_cache) {
    enum { CACHES = 20 };
    gp_cache *caches = calloc(CACHES, sizeof *caches);
    uint64_t key = 1;
    for (int i = 0; i < CACHES; i++) {
        caches[i].key = key = next_in_slot_of(key);
        caches[i].lazy_key = GP_NO_KEY;
        gp_route_add(key, &caches[i]);
        cr_assert_eq(gp_route_find(key), &caches[i]);
    }
    int found = 0;
    for (int i = 0; i < CACHES; i++) {
        gp_cache *cache = gp_route_find(caches[i].key);
        cr_assert(!cache || cache == &caches[i]);
        found += cache != NULL;
    }
    cr_assert_gt(found, 1);
    free(caches);
}

Test(routes, of_two_hints_this_threads_comes_first) {
    gp_hint_owner(GP_GIB, 2 * GP_MIB, cache_a);
    gp_hint_owner(GP_GIB, 1, cache_b);
    cr_assert_eq(gp_likely_owner(GP_GIB), cache_b);
    cr_assert_eq(gp_likely_owner(GP_GIB + GP_MIB), cache_a);
    cr_assert_null(gp_likely_owner(GP_GIB + 2 * GP_MIB));
    cache_a->last_thread = gp_thread_self();
    cr_assert_eq(gp_likely_owner(GP_GIB), cache_a);
}

Test(routes, wrong_hints_do_not_hide_a_buffer) {
    gp_buffer buffer;
    uintptr_t address = allocate(cache_a, BLOCK);
    gp_hint_owner(address, 1, cache_b);
    gp_hint_owner(address, 1, heap->commons);
    cr_assert(gp_buffer_find(address, &buffer));
    cr_assert(buffer.cache == cache_a && gp_likely_owner(address) == cache_a);
}
