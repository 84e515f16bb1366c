/* The list of ranges against a model that knows the state and lane of each unit of memory. */
#include "core/spans.h"

#include "core/random.h"
#include <criterion/criterion.h>

enum { UNIT = 512, UNITS = 256, LANES = 3, MOST_RECORDS = 3 };

static struct {
    gp_range_state state;
    int lane;
} model[UNITS];

static gp_range head, *spares;
static gp_bins holes;
static gp_lane lanes[LANES];

static void note(uintptr_t address, size_t size, gp_range_state state, int lane) {
    for (size_t unit = address / UNIT; unit < (address + size) / UNIT; unit++) {
        model[unit].state = state;
        model[unit].lane = lane;
    }
}

static gp_range *range_at(uintptr_t address) {
    gp_range *range = head.after;
    while (range->state == GP_BORDER || gp_range_end(range) <= address)
        range = range->after;
    return range;
}

static gp_lane *lane_of(const gp_range *range) {
    return gp_span_is_gap(range) ? NULL : &lanes[range->lane];
}

/* Neighbours are merged, and a border stands just where the lane changes. */
static void check_links(const gp_range *range) {
    const gp_range *before = range->before;
    cr_assert_eq(before->after, range);
    if (range->state == GP_BORDER) {
        cr_assert(range->left && range->right && range->left != range->right);
        cr_assert(range->left == lane_of(before) && range->right == lane_of(range->after));
    } else if (range->state == GP_HOLE) {
        cr_assert(before == &head || (!gp_span_is_gap(before) && range->left == lane_of(before)));
    } else if (!gp_span_is_gap(before)) {
        cr_assert_eq(before->lane, range->lane);
        cr_assert(before->state != GP_IDLE || range->state != GP_IDLE);
    }
}

static void check_bins(const gp_bins *bins, gp_range_state state, const gp_lane *lane) {
    size_t listed = 0;
    for (const gp_range *range = head.after; range != &head; range = range->after)
        listed += range->state == state && lane_of(range) == lane;
    cr_assert_eq(bins->count, listed);
    GP_EACH_IDLE (range, bins, 0)
        cr_assert(range->state == state && lane_of(range) == lane &&
                  range->bin == gp_bin_of(range->size));
}

static void check(void) {
    size_t unit = 0;
    for (const gp_range *range = head.after; range != &head; range = range->after) {
        check_links(range);
        cr_assert(range->state == GP_BORDER || (range->address == unit * UNIT && range->size));
        for (size_t end = unit + range->size / UNIT; unit < end; unit++)
            cr_assert(range->state == model[unit].state &&
                      (range->state == GP_HOLE || range->lane == model[unit].lane));
    }
    cr_assert_eq(unit, UNITS);
    check_bins(&holes, GP_HOLE, NULL);
    for (int lane = 0; lane < LANES; lane++)
        check_bins(&lanes[lane].idle, GP_IDLE, &lanes[lane]);
}

/* Takes a random part of a hole or an idle range, but never a hole's first or last address. */
static void take_part(gp_range *range, gp_lane *new_lane) {
    bool is_hole = range->state == GP_HOLE;
    size_t first = gp_max(range->address / UNIT, 1), end = gp_range_end(range) / UNIT - is_hole;
    if (first >= end)
        return;
    first += random_below(2) * random_below(end - first);
    size_t address = first * UNIT, size = UNIT * gp_min(random_size(5), end - first);
    gp_lane *lane = is_hole ? new_lane : lane_of(range);
    range = is_hole ? gp_span_fill_hole(&holes, range, address, size, lane, &spares)
                    : gp_span_carve(lane, range, address, size, &spares);
    cr_assert(range->address == address && range->size == size);
    note(address, size, GP_IN_TRANSIT, lane->index);
}

static void let_go(gp_range *range, gp_lane *new_lane) {
    size_t address = range->address, size = range->size, choice = random_below(3);
    gp_lane *lane = lane_of(range);
    if (choice == 0) {
        gp_span_change_lane(range, lane, new_lane, &spares);
        note(address, size, GP_IN_TRANSIT, new_lane->index);
    } else if (choice == 1) {
        range = gp_span_give(lane, range, 0, &spares);
        cr_assert_eq(range, range_at(address));
        note(address, size, GP_IDLE, lane->index);
    } else {
        gp_span_punch_hole(&holes, range, lane, &spares);
        note(address, size, GP_HOLE, 0);
    }
}

Test(spans, follow_the_model_with_no_more_records_than_promised) {
    srandom(6);
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane].index = lane;
    gp_spans_init(&head);
    cr_assert(gp_spares_reserve(&spares, 1));
    gp_bins_insert(&holes, gp_spans_add_hole(&head, 0, UNITS * UNIT, &spares));
    note(0, UNITS * UNIT, GP_HOLE, 0);
    for (int step = 0; step < 10000; step++) {
        gp_range *range = range_at(random_below(UNITS) * UNIT);
        cr_assert(gp_spares_reserve(&spares, MOST_RECORDS));
        gp_spares_shed(&spares, range->state == GP_HOLE ? MOST_RECORDS : 2, SIZE_MAX);
        (range->state == GP_IN_TRANSIT ? let_go : take_part)(range, &lanes[random_below(LANES)]);
        check();
    }
}
