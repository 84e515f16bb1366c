/* The process's stock of records. They are made in slabs and never freed. */
#include "core/range.h"

#include <stdlib.h>

enum { SLAB_RECORDS = 256, BATCH = 32 };

gp_spinlock gp_stock_lock = {.rank = GP_RANK_RECORD_STOCK};
static gp_range *stock;
static gp_range *slabs; /* linked through their first records, so that leak checkers see them */

static bool add_slab(void) {
    gp_range *slab = aligned_alloc(sizeof *slab, SLAB_RECORDS * sizeof *slab);
    if (!slab)
        return false;
    gp_spare_push(&slabs, slab);
    for (size_t i = SLAB_RECORDS - 1; i > 0; i--)
        gp_spare_push(&stock, &slab[i]);
    return true;
}

bool gp_spares_reserve(gp_range **spares, size_t count) {
    for (const gp_range *spare = *spares; spare && count; spare = spare->next)
        count--;
    if (!count)
        return true;
    size_t added = 0;
    GP_SCOPED_SPIN(&gp_stock_lock);
    for (; added < count + BATCH && (stock || add_slab()); added++)
        gp_spare_push(spares, gp_spare_pop(&stock));
    return added >= count;
}

void gp_spares_shed(gp_range **spares, size_t keep, size_t most) {
    for (; *spares && keep; keep--)
        spares = &(*spares)->next;
    if (!*spares)
        return;
    GP_SCOPED_SPIN(&gp_stock_lock);
    for (; *spares && most; most--)
        gp_spare_push(&stock, gp_spare_pop(spares));
}
