#include "core/random.h"
#include "layers/toy.h"

enum { POOLS = 3, SLOTS = 16, STEPS = 4000 };

TestSuite(meter, .init = start_toy, .timeout = 60);

Test(meter, use_that_does_not_overlap_does_not_add_up) {
    release(allocate(cache_a, 2 * BLOCK));
    release(allocate(cache_b, BLOCK));
    cr_assert_eq(gp_meter_peak(pool, GP_METER_BYTES), 2 * BLOCK);
}

/* The model is a plain counter for each pool. The first is the others' parent, and covers them. */
Test(meter, peaks_equal_those_of_a_shared_counter) {
    gpupool_pool *pools[POOLS] = {pool};
    size_t used[POOLS] = {0}, peaks[POOLS] = {0}, sizes[SLOTS] = {0};
    uintptr_t addresses[SLOTS];
    for (int i = 1; i < POOLS; i++)
        OK(gp_pool_open_child(pool, &pools[i]));
    srandom(1);
    for (int step = 0; step < STEPS; step++) {
        size_t slot = random_below(SLOTS), owner = slot % POOLS, before = sizes[slot];
        sizes[slot] = before ? 0 : (1 + random_below(4)) * BLOCK;
        gp_cache *cache = cache_of(toy_heap(pools[owner]), random_below(2) ? stream_a : stream_b);
        if (before)
            release(addresses[slot]);
        else
            addresses[slot] = allocate(cache, sizes[slot]);
        bool resets = !random_below(50);
        if (resets)
            gp_meter_reset_peaks(pools[owner]);
        for (size_t i = 0; i < POOLS; i++) {
            used[i] += i == owner || i == 0 ? sizes[slot] - before : 0;
            peaks[i] = resets && i == owner ? used[i] : gp_max(peaks[i], used[i]);
            cr_assert_eq(gp_meter_peak(pools[i], GP_METER_REQUESTED), peaks[i], "step %d", step);
        }
    }
}
