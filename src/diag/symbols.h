/* The functions, files and lines at a frame, from libbacktrace. */
#ifndef GP_DIAG_SYMBOLS_H
#define GP_DIAG_SYMBOLS_H

#include "diag/scratch.h"
#include "diag/stacks.h"

/* One function that was running at a frame. Names are NULL where unknown. */
typedef struct gp_symbol {
    struct gp_symbol *inlined_in;
    const char *function, *file;
    unsigned line;
} gp_symbol;

/* Returns the innermost function. Waits for no lock and does not call malloc. */
gp_symbol gp_frame_symbol(gp_scratch *scratch, gp_frame frame);

#endif
