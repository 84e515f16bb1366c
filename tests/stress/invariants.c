#include "stress/invariants.h"

#include "pool/order/captures.h"
#include "verify/verify.h"

/* Returns the number of records in the pool's own heaps, and adds their bytes to *held. */
static size_t check_heaps_of(const gpupool_pool *pool, size_t *held,
                             gpupool_sim_counters *in_driver) {
    size_t records = 0;
    GP_EACH_HEAP (heap) {
        if (heap->pool != pool)
            continue;
        GP_SCOPED_LOCK(&heap->mutex);
        gp_tally total = gp_verify_heap(heap);
        REQUIRE(!total.in_transit && !heap->releasing);
        records += total.records;
        *held += total.reserved;
        in_driver->handles += total.handles;
        in_driver->mappings += total.mappings;
        in_driver->address_bytes += total.address_bytes;
    }
    return records;
}

static size_t check_family(const gpupool_pool *root, gpupool_sim_counters *in_driver) {
    size_t records = 0, family_held = 0, reserved = root->reserved;
    for (const gpupool_pool *pool = root; pool; pool = pool->next) {
        size_t held = 0;
        records += check_heaps_of(pool, &held, in_driver);
        family_held += held;
        REQUIRE(pool == root || (pool->reserved == held && (pool->open || !held)));
    }
    REQUIRE_EQUAL(reserved, family_held);
    check_meters(root);
    return records;
}

size_t check_invariants(void) {
    gpupool_sim_counters wanted = {0};
    gp_gate_close(); /* which keeps the decay thread out */
    size_t records = check_family(&gp_pinned_pool, &wanted) + check_family(&gp_host_pool, &wanted);
    for (int device = 0; device < gp_runtime_device_count(); device++)
        if (gp_pool_if_used(device))
            records += check_family(gp_pool_if_used(device), &wanted);
    gpupool_sim_counters driver = gpupool_sim_get_counters(0);
    REQUIRE_EQUAL(driver.handles, wanted.handles);
    REQUIRE_EQUAL(driver.mappings, wanted.mappings);
    REQUIRE_EQUAL(driver.address_bytes, wanted.address_bytes);
    gp_gate_open();
    return records;
}

static void check_collects_to_nothing(gpupool_pool *pool) {
    gpupool_stats stats;
    OK(gpupool_pool_gc(pool));
    OK(gpupool_pool_get_stats(pool, &stats));
    OK(stats.lock_buffers);
    OK(stats.graph_bytes);
    OK(stats.pending_bytes);
    OK(stats.alloc_bytes);
    OK(stats.alloc_buffers);
}

void check_all_given_back(void) {
    check_collects_to_nothing(gpupool_pinned_pool());
    check_collects_to_nothing(gpupool_host_pool());
    for (int device = 0; device < gp_runtime_device_count(); device++) {
        if (gp_pool_if_used(device))
            check_collects_to_nothing(gp_pool_if_used(device));
        OK(gpupool_sim_get_counters(device).used_bytes);
    }
    gpupool_sim_counters driver = gpupool_sim_get_counters(0);
    OK(driver.allocations + driver.handles + driver.mappings);
    OK(driver.address_bytes);
    OK(driver.pinned_bytes);
    OK(driver.races);
    check_invariants();
}
