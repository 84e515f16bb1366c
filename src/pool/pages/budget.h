/* The option `moves`: the share of a job's time that moving pages may take.
 *
 * Time for moves is earned as the job runs, and a little is given at the start. Growth is never
 * undone, so a short burst of moves must not cause it. All of this needs the heap's lock. */
#ifndef GP_PAGES_BUDGET_H
#define GP_PAGES_BUDGET_H

#include "core/base.h"

/* A zeroed one is new. */
typedef struct gp_move_budget {
    uint64_t updated_at; /* in nanoseconds, like the next */
    double balance;
} gp_move_budget;

bool gp_moves_are_affordable(gp_move_budget *budget);

/* For pages that took this long to map. */
void gp_moves_charge(gp_move_budget *budget, size_t pages, uint64_t nanoseconds);

#endif
