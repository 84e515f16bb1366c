#include "pool/pages/budget.h"

#include "pool/process/runtime.h"

/* The job's time that counts as earned at the start, and the most that can be saved up. */
#define HEAD_START 5e9
#define SAVED_MOST 60e9

/* Unmapping the old address comes later, and costs two thirds as much again. No driver is known to
 * do both faster than this, and the simulated one takes no real time. */
#define UNMAPPING_TOO (5.0 / 3)
#define PAGE_LEAST 45e3

bool gp_moves_are_affordable(gp_move_budget *budget) {
    double share = (double)gp_option(GP_OPTION_MOVES) / GP_MILLION;
    uint64_t now = gp_nanoseconds();
    double elapsed = budget->updated_at ? (double)(now - budget->updated_at) : HEAD_START;
    budget->updated_at = now;
    budget->balance += share * elapsed;
    if (budget->balance > share * SAVED_MOST)
        budget->balance = share * SAVED_MOST;
    return share >= 1 || budget->balance > 0;
}

void gp_moves_charge(gp_move_budget *budget, size_t pages, uint64_t nanoseconds) {
    double measured = (double)nanoseconds * UNMAPPING_TOO, least = (double)pages * PAGE_LEAST;
    budget->balance -= measured > least ? measured : least;
}
