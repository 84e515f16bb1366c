#include "core/range.h"

#include "core/random.h"
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <signal.h>

static size_t length(const gp_range *list) {
    size_t count = 0;
    for (; list; list = list->next)
        count++;
    return count;
}

Test(range, any_flag_or_lock_shows_in_the_status) {
    cr_assert_eq(((gp_range){.state = GP_IN_USE}).status, GP_IN_USE);
    cr_assert_neq(((gp_range){.state = GP_IN_USE, .flags = GP_TRACKED}).status, GP_IN_USE);
    cr_assert_neq(((gp_range){.state = GP_IN_USE, .locks = 1 << 15}).status, GP_IN_USE);
}

Test(range, shed_records_serve_other_lists) {
    gp_range *first = NULL, *second = NULL;
    cr_assert(gp_spares_reserve(&first, 1000));
    for (gp_range *record = first; record; record = record->next)
        record->size = 77;
    gp_spares_shed(&first, 0, SIZE_MAX);
    cr_assert(!first && gp_spares_reserve(&second, 500));
    for (gp_range *record = second; record; record = record->next)
        cr_assert_eq(record->size, 77);
}

Test(range, no_record_is_in_two_lists) {
    enum { LISTS = 4 };
    gp_range *lists[LISTS] = {NULL};
    srandom(2);
    for (int step = 0; step < 1000; step++) {
        gp_range **list = &lists[random_below(LISTS)];
        size_t count = random_size(9), most = random_size(9), before = length(*list);
        if (random_below(2)) {
            cr_assert(gp_spares_reserve(list, count));
            cr_assert(count <= before ? length(*list) == before : length(*list) >= count);
        } else {
            gp_spares_shed(list, count, most);
            cr_assert_eq(length(*list), before - gp_min(most, gp_excess(before, count)));
        }
        for (int i = 0; i < LISTS; i++)
            for (gp_range *record = lists[i]; record; record = record->next)
                record->lane = i;
        for (int i = 0; i < LISTS; i++)
            for (gp_range *record = lists[i]; record; record = record->next)
                cr_assert(record->lane == i && (uintptr_t)record % 64 == 0);
    }
}

Test(range, may_pass_through_a_slow_free) {
    gp_range range = {.state = GP_IDLE};
    gp_range_become(&range, GP_IN_USE);
    gp_range_become(&range, GP_IN_TRANSIT);
    gp_range_become(&range, GP_PENDING);
    range.flags = GP_HAS_HOLDS;
    gp_range_reset_to(&range, GP_IDLE);
    cr_assert_eq(range.status, GP_IDLE);
}

Test(range, handing_out_a_pending_one_aborts, .init = cr_redirect_stderr, .signal = SIGABRT) {
    gp_range_become(&(gp_range){.state = GP_PENDING}, GP_IN_USE);
}

Test(range, freeing_one_twice_aborts, .init = cr_redirect_stderr, .signal = SIGABRT) {
    gp_range_reset_to(&(gp_range){.state = GP_PARKED}, GP_PARKED);
}
