/* Each test damages one structure of a real heap that has just been found valid. */
#include "verify/verify.h"

#include "pool/heap/buffer.h"
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <gpupool/gpupool.h>
#include <signal.h>

static gp_heap *heap;
static gp_cache *cache;
static gp_range *in_use, *idle;

static void set_up(void) {
    void *ptr;
    gp_buffer buffer;
    cr_assert_eq(gpupool_alloc_pinned(&ptr, 4096), GPUPOOL_OK, "%s", gpupool_last_error());
    cr_assert(gp_buffer_find((uintptr_t)ptr, &buffer));
    gp_cache_unlock(cache = buffer.cache);
    in_use = buffer.range;
    idle = in_use->after;
    cr_assert_eq(idle->state, GP_IDLE);
    heap = gp_heap_lock(cache->heap);
    cr_assert_eq(gp_verify_heap(heap).reserved, in_use->size + idle->size);
    cr_redirect_stderr();
}

TestSuite(verify, .init = set_up);

Test(verify, counts_what_is_there) {
    gp_tally tally = gp_verify_heap(heap);
    cr_assert_eq(tally.reserved, gp_pinned_pool.reserved);
    cr_assert_eq(tally.pending_buffers + tally.in_transit, 0);
    gp_heap_unlock(heap);
}

Test(verify, aborts_on_a_range_in_the_wrong_bin, .signal = SIGABRT) {
    idle->bin--;
    gp_verify_heap(heap);
}

Test(verify, aborts_on_a_bin_that_is_not_marked_as_filled, .signal = SIGABRT) {
    cache->lanes[idle->lane].idle.filled[idle->bin / 64] = 0;
    gp_verify_heap(heap);
}

Test(verify, aborts_on_a_buffer_that_its_table_has_lost, .signal = SIGABRT) {
    gp_table_remove(&cache->table, in_use);
    gp_verify_heap(heap);
}

Test(verify, aborts_on_a_table_that_miscounts, .signal = SIGABRT) {
    cache->table.count++;
    gp_verify_heap(heap);
}

Test(verify, aborts_on_a_broken_link_in_the_span_list, .signal = SIGABRT) {
    in_use->after = idle->after;
    gp_verify_heap(heap);
}

Test(verify, aborts_on_spans_that_overlap, .signal = SIGABRT) {
    idle->address -= GP_QUANTUM;
    gp_verify_heap(heap);
}
