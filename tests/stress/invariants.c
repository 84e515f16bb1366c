#include "stress/invariants.h"

#include "pool/gate.h"
#include "pool/graph.h"
#include "pool/page_map.h"
#include "pool/pending.h"
#include "pool/runtime.h"

typedef struct tally {
    size_t records, pending_buffers, held;
} tally;

static size_t length_of(const gp_range *list) {
    size_t length = 0;
    for (; list; list = list->next)
        length++;
    return length;
}

/* Returns the bytes in the bins. */
static size_t check_bins(const gp_bins *bins, gp_range_state state) {
    size_t count = 0, bytes = 0;
    for (size_t bin = 0; bin < GP_BIN_COUNT; bin++) {
        gp_range *const *link = &bins->heads[bin];
        REQUIRE((bins->filled[bin / 64] >> bin % 64 & 1) == (*link != NULL));
        for (const gp_range *range; (range = *link); link = &range->bin_next) {
            REQUIRE(range->bin_link == link && range->bin == bin);
            REQUIRE(range->size && gp_bin_of(range->size) == bin);
            REQUIRE(range->state == state && !range->locks && !(range->flags & ~GP_ZEROED));
            count++;
            bytes += range->size;
        }
    }
    REQUIRE_EQUAL(count, bins->count);
    return bytes;
}

static bool is_binned(const gp_bins *bins, const gp_range *range) {
    const gp_range *each = bins->heads[range->bin];
    while (each && each != range)
        each = each->bin_next;
    return each != NULL;
}

static bool is_parked(const gp_cache *cache, const gp_range *range) {
    const gp_range *each = cache->splits ? cache->parked : cache->shelves[range->shelf];
    while (each && each != range && !cache->splits)
        each = each->bin_next;
    return each == range;
}

static void check_shelves(const gp_cache *cache) {
    for (size_t shelf = 0; shelf < GP_SHELVES; shelf++) {
        for (const gp_range *block = cache->shelves[shelf]; block; block = block->bin_next) {
            REQUIRE(cache->filled_shelves >> shelf & 1 && block->shelf == shelf);
            REQUIRE(block->status == GP_PARKED && block->bin == gp_bin_of(block->size));
            REQUIRE(gp_table_find(&cache->table, block->address) == block);
        }
    }
}

static bool is_counted_in_use(const gp_range *range) {
    return range->state == GP_IN_USE || range->state == GP_FREED_LOCKED;
}

static void check_buffer(const gp_cache *cache, const gp_range *range) {
    REQUIRE(gp_table_find(&cache->table, range->address) == range);
    REQUIRE(range->address % GP_QUANTUM == 0);
    REQUIRE((range->state == GP_PARKED) == is_parked(cache, range));
    REQUIRE(!(range->flags & GP_HELD) || range->holds);
    if (range->state == GP_IDLE) {
        REQUIRE(!cache->splits && is_binned(&cache->lanes[GP_LANE_LARGE].idle, range));
    } else if (is_counted_in_use(range)) {
        size_t skipped = range->flags & GP_OFFSET ? range->address - range->base : 0;
        REQUIRE(range->requested && range->requested + skipped <= range->size);
        REQUIRE(range->state == GP_IN_USE || range->locks);
    } else {
        REQUIRE(!range->locks);
        REQUIRE(range->state == GP_PARKED ||
                (range->state == GP_PENDING && range->flags & GP_HELD));
    }
}

static void check_table(const gp_cache *cache, size_t idle_bytes, tally *total) {
    size_t count = 0, bytes = 0, live = 0, used = 0, requested = 0, locked = 0, locked_bytes = 0;
    for (const gp_range *range = NULL; (range = gp_table_next(&cache->table, range)); count++) {
        check_buffer(cache, range);
        bytes += range->state == GP_IDLE ? 0 : range->size;
        total->pending_buffers += range->state == GP_PENDING;
        if (!is_counted_in_use(range))
            continue;
        live++;
        used += range->size;
        requested += range->requested;
        locked += range->locks != 0;
        locked_bytes += range->locks ? range->size : 0;
    }
    REQUIRE_EQUAL(count, cache->table.count);
    REQUIRE_EQUAL(bytes + idle_bytes, cache->held);
    REQUIRE_EQUAL(live, cache->allocations - cache->frees);
    REQUIRE_EQUAL(used, cache->meters[GP_METER_BYTES].used);
    REQUIRE_EQUAL(requested, cache->meters[GP_METER_REQUESTED].used);
    REQUIRE_EQUAL(locked, cache->locked_buffers);
    REQUIRE_EQUAL(locked_bytes, cache->locked_bytes);
}

static void check_owner(const gp_cache *cache) {
    REQUIRE(!cache->lazy || cache->attached);
    REQUIRE(cache->owned || (!cache->attached && !cache->graph && cache->key == GP_NO_KEY));
    REQUIRE(cache->lazy || (cache->lazy_key == GP_NO_KEY && cache->lazy_stream == GP_NO_KEY));
    REQUIRE(!cache->graph || (!cache->lazy && cache->key == GP_NO_KEY));
    const gp_marks *marks = &cache->marks;
    REQUIRE(marks->finished < marks->next && marks->latest <= marks->next);
    REQUIRE(!marks->count || (cache->heap->commons && cache != cache->heap->commons));
    REQUIRE(marks->count ? marks->pending[marks->count - 1].number == marks->next - 1
                         : marks->finished == marks->next - 1);
}

/* Returns the number of its ranges. */
static size_t check_cache(const gp_cache *cache, tally *total) {
    size_t idle_bytes = 0, ranges = cache->table.count;
    for (int lane = 0; lane < GP_LANES; lane++) {
        idle_bytes += check_bins(&cache->lanes[lane].idle, GP_IDLE);
        ranges += cache->splits ? cache->lanes[lane].idle.count : 0;
    }
    check_owner(cache);
    check_shelves(cache);
    check_table(cache, idle_bytes, total);
    total->held += cache->held;
    total->records += ranges + length_of(cache->spares);
    return ranges;
}

/* A list names a range's lane only at the gap that follows it. */
static const gp_lane *check_gap(const gp_heap *heap, const gp_range *gap, const gp_lane *right) {
    const gp_range *before = gap->before, *after = gap->after;
    if (gap->state == GP_BORDER) {
        REQUIRE(!gp_span_is_gap(before) && !gp_span_is_gap(after));
        REQUIRE(gp_range_end(before) == after->address);
        REQUIRE(gap->right == right && gap->left != right);
    } else if (heap->pages) {
        REQUIRE(is_binned(&heap->pages->holes, gap));
        REQUIRE((gap->left == NULL) == gp_span_is_gap(before));
        REQUIRE(gp_span_is_gap(before) || gp_range_end(before) == gap->address);
        REQUIRE(gp_span_is_gap(after) || gp_range_end(gap) == after->address);
    }
    return gap->left;
}

static const gp_lane *lane_holding(const gp_heap *heap, const gp_range *range) {
    GP_EACH_CACHE (cache, heap) {
        const gp_lane *lane = &cache->lanes[range->lane];
        if (range->state == GP_IDLE ? is_binned(&lane->idle, range)
                                    : gp_table_find(&cache->table, range->address) == range)
            return lane;
    }
    FAIL("the range at %p is in no cache", (void *)range->address);
}

/* Walks the list backwards. Returns the number of its records, and counts those that are memory. */
static size_t check_spans(const gp_heap *heap, size_t *ranges) {
    const gp_lane *lane = NULL;
    size_t records = 0, holes = 0;
    for (const gp_range *at = heap->spans.before; at != &heap->spans; at = at->before, records++) {
        REQUIRE(at->after->before == at && at->before->after == at);
        holes += at->state == GP_HOLE;
        if (gp_span_is_gap(at)) {
            lane = check_gap(heap, at, lane);
            continue;
        }
        if (heap->kind == GP_HEAP_PINNED && at->after->state == GP_HOLE)
            lane = lane_holding(heap, at); /* a region's end names no lane */
        REQUIRE(lane == lane_holding(heap, at) && at->size);
        REQUIRE(gp_span_is_gap(at->after) || gp_range_end(at) == at->after->address);
        REQUIRE(at->state != GP_IDLE || at->after->state != GP_IDLE);
        ++*ranges;
    }
    if (heap->pages) {
        check_bins(&heap->pages->holes, GP_HOLE);
        REQUIRE_EQUAL(holes, heap->pages->holes.count);
    }
    return records;
}

static void check_pending(const gp_heap *heap, size_t buffers_in_tables) {
    size_t count = 0, bytes = 0;
    gp_hold *const *link = &heap->pending;
    for (const gp_hold *first; (first = *link); link = &first->next_pending, count++) {
        const gp_range *range = first->range;
        REQUIRE(first->cache->heap == heap && range->state == GP_PENDING && range->holds == first);
        REQUIRE(gp_table_find(&first->cache->table, range->address) == range);
        for (const gp_hold *hold = first; hold; hold = hold->next)
            REQUIRE(!hold->declared && (hold->work.context || !hold->work.event));
        bytes += range->size;
    }
    REQUIRE(link == heap->pending_end);
    REQUIRE_EQUAL(count, buffers_in_tables);
    REQUIRE_EQUAL(count, heap->pending_buffers);
    REQUIRE_EQUAL(bytes, heap->pending_bytes);
}

static tally check_heap(const gp_heap *heap, gpupool_sim_counters *in_driver) {
    tally total = {.records = length_of(heap->spares) + length_of(heap->doomed)};
    size_t in_caches = 0, in_list = 0;
    GP_EACH_CACHE (cache, heap) {
        REQUIRE(cache->heap == heap && cache->pool == heap->pool && !cache->lock);
        in_caches += check_cache(cache, &total);
    }
    total.records += check_spans(heap, &in_list) - in_list;
    REQUIRE_EQUAL(in_list, gp_heap_splits(heap) ? in_caches : 0);
    check_pending(heap, total.pending_buffers);
    REQUIRE(!heap->releasing);
    for (const gp_range *doomed = heap->doomed; doomed; doomed = doomed->next)
        total.held += doomed->size;
    if (heap->pages)
        total.held += check_page_map(heap, in_driver);
    return total;
}

/* Returns the number of records in the pool's own heaps, and adds their bytes to *held. */
static size_t check_heaps_of(const gpupool_pool *pool, size_t *held,
                             gpupool_sim_counters *in_driver) {
    size_t records = 0;
    GP_EACH_HEAP (heap) {
        if (heap->pool != pool)
            continue;
        OK(pthread_mutex_trylock(&heap->mutex));
        tally total = check_heap(heap, in_driver);
        gp_heap_unlock(heap);
        records += total.records;
        *held += total.held;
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
