/* What the program knows that it holds, against what the library says. */
#include "stress/workload.h"

#include "pool/heap/pool.h"
#include "pool/order/captures.h"
#include <stdlib.h>

gpupool_pool *pool_of_account(int index) {
    gpupool_pool *pool = index == PINNED ? gpupool_pinned_pool() : gpupool_host_pool();
    if (index < DEVICES)
        OK(gpupool_device_pool(&pool, index));
    return pool;
}

/* Relaxed, so that the model orders no threads and hides no data race from TSan. */
void count_allocation(const buffer *added) {
    ledger *counted = &the.accounts[added->account];
    size_t now = atomic_fetch_add_explicit(&counted->requested, added->size, memory_order_relaxed) +
                 added->size;
    if (now > GP_PEEK(counted->peak))
        atomic_store_explicit(&counted->peak, now, memory_order_relaxed);
}

void count_free(const buffer *gone) {
    atomic_fetch_sub_explicit(&the.accounts[gone->account].requested, gone->size,
                              memory_order_relaxed);
}

void reset_peaks(void) {
    for (int i = 0; i < ACCOUNTS; i++) {
        OK(gpupool_pool_reset_peaks(pool_of_account(i)));
        the.accounts[i].peak = the.accounts[i].requested;
    }
}

typedef struct listing {
    int account;
    gpupool_range *ranges;
    size_t count, buffers, locked;
} listing;

static int against_range(const void *ptr, const void *range) {
    const char *start = ((const gpupool_range *)range)->ptr;
    return ((const char *)ptr > start) - ((const char *)ptr < start);
}

static void find_listed(listing *listed, const buffers *held) {
    for (const buffer *each = held->items; each < held->items + held->count; each++) {
        if (each->account != listed->account)
            continue;
        const gpupool_range *range =
            bsearch(each->ptr, listed->ranges, listed->count, sizeof *range, against_range);
        REQUIRE(range && range->requested == each->size && range->locks == each->locks);
        REQUIRE(range->state == (each->freed ? GPUPOOL_STATE_FREED_LOCKED : GPUPOOL_STATE_IN_USE));
        check_stamp(each);
        listed->buffers++;
        listed->locked += each->locks != 0;
    }
}

static void check_tiling(const listing *listed) {
    for (size_t i = 0; i < listed->count; i++) {
        const gpupool_range *range = &listed->ranges[i];
        const gpupool_range *next = i + 1 < listed->count ? range + 1 : NULL;
        const char *end = (char *)range->ptr + range->size;
        REQUIRE(!next || end <= (char *)next->ptr);
        REQUIRE(next && next->region == range->region
                    ? end == next->ptr
                    : end == (char *)range->region + range->region_size);
    }
}

static void check_account(int index) {
    listing listed = {.account = index};
    gpupool_stats stats;
    OK(gpupool_pool_list(pool_of_account(index), &listed.ranges, &listed.count));
    check_tiling(&listed);
    find_listed(&listed, &the.mailbox);
    find_listed(&listed, &the.garbage);
    for (const worker *each = the.workers; each < the.workers + the.worker_count; each++) {
        find_listed(&listed, &each->live);
        for (size_t i = 0; i < COUNT(each->families); i++)
            find_listed(&listed, &each->families[i].outputs);
    }
    free(listed.ranges);

    OK(gpupool_pool_get_stats(pool_of_account(index), &stats));
    REQUIRE_EQUAL(stats.lock_buffers, listed.buffers);
    REQUIRE_EQUAL(stats.user_lock_buffers, listed.locked);
    REQUIRE_EQUAL(stats.requested_bytes, the.accounts[index].requested);
    REQUIRE_EQUAL(stats.alloc_bytes, pool_of_account(index)->reserved);
    REQUIRE(stats.lock_bytes + stats.graph_bytes + stats.pending_bytes <= stats.alloc_bytes);
    REQUIRE(stats.peak_requested_bytes >= the.accounts[index].peak);
    if (the.worker_count == 1)
        REQUIRE_EQUAL(stats.peak_requested_bytes, the.accounts[index].peak);
}

void check_against_model(void) {
    gp_gate_close(); /* which keeps the decay thread out */
    for (int i = 0; i < ACCOUNTS; i++)
        check_account(i);
    gp_gate_open();
}
