#include "core/spans.h"

gp_range *gp_span_carve(gp_lane *lane, gp_range *range, uintptr_t address, size_t size,
                        gp_range **spares) {
    gp_span_take(lane, range, address + size - range->address, spares);
    if (address > range->address) {
        gp_range *head = range;
        range = gp_span_split(head, address - head->address, spares);
        gp_bins_insert(&lane->idle, head);
    }
    gp_range_reset_to(range, GP_IN_TRANSIT);
    return range;
}

static void add_border(gp_range *after, gp_lane *left, gp_lane *right, gp_range **spares) {
    gp_range *border = gp_spare_pop(spares);
    *border = (gp_range){.status = GP_BORDER, .left = left, .right = right};
    gp_span_link_after(after, border);
}

void gp_span_change_lane(gp_range *range, gp_lane *from, gp_lane *to, gp_range **spares) {
    if (from == to)
        return;
    gp_range *before = range->before, *after = range->after;
    range->lane = to->index;

    if (!gp_span_is_gap(before))
        add_border(before, from, to, spares);
    else if (before->state == GP_BORDER && before->left == to)
        gp_span_drop(before, spares);
    else if (before->state == GP_BORDER)
        before->right = to;

    if (!gp_span_is_gap(after))
        add_border(range, to, from, spares);
    else if (after->state == GP_BORDER && after->right == to)
        gp_span_drop(after, spares);
    else
        after->left = to;
}

void gp_spans_init(gp_range *head) {
    *head = (gp_range){.status = GP_HOLE, .before = head, .after = head};
}

gp_range *gp_spans_add_hole(gp_range *head, uintptr_t address, size_t size, gp_range **spares) {
    gp_range *hole = gp_spare_pop(spares);
    *hole = (gp_range){.address = address, .size = size, .status = GP_HOLE};
    gp_span_link_after(head, hole);
    return hole;
}

gp_range *gp_span_fill_hole(gp_bins *holes, gp_range *hole, uintptr_t address, size_t size,
                            gp_lane *lane, gp_range **spares) {
    gp_bins_remove(holes, hole);
    gp_range *range = hole;
    if (address > hole->address) {
        range = gp_span_split(hole, address - hole->address, spares);
        gp_bins_insert(holes, hole);
    } else if (hole->left != lane) {
        add_border(hole->before, hole->left, lane, spares);
    }
    gp_range *rest = gp_span_split(range, size, spares);
    rest->status = GP_HOLE;
    rest->left = lane;
    gp_bins_insert(holes, rest);
    gp_range_reset_to(range, GP_IN_TRANSIT);
    range->lane = lane->index;
    return range;
}

/* A hole swallows a border or another hole beside it. */
static void swallow(gp_bins *holes, gp_range *hole, gp_range *gap, gp_range **spares) {
    if (gap->state == GP_HOLE) {
        gp_bins_remove(holes, gap);
        hole->address = gp_min(hole->address, gap->address);
        hole->size += gap->size;
    }
    gp_span_drop(gap, spares);
}

void gp_span_punch_hole(gp_bins *holes, gp_range *range, gp_lane *lane, gp_range **spares) {
    gp_range_reset_to(range, GP_HOLE);
    range->left = lane;
    if (gp_span_is_gap(range->before)) {
        range->left = range->before->left;
        swallow(holes, range, range->before, spares);
    }
    if (gp_span_is_gap(range->after))
        swallow(holes, range, range->after, spares);
    gp_bins_insert(holes, range);
}
