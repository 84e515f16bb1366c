/* The buffers that have not been freed, by call stack. */
#ifndef GP_DIAG_LEAKS_H
#define GP_DIAG_LEAKS_H

#include "diag/scratch.h"
#include "diag/stacks.h"
#include <stdbool.h>
#include <stdio.h>

typedef struct gp_leak {
    int device;
    int depth;
    const gp_frame *frames; /* innermost first; never freed */
    uint64_t bytes, buffers;
} gp_leak;

typedef struct gp_leak_list {
    gp_leak *leaks;
    size_t count;
    uint64_t bytes, buffers, allocations;
    const gp_module *own_module; /* the file that holds gpupool */
} gp_leak_list;

/* Takes no lock. False if memory ran out. */
bool gp_leaks_list(gp_scratch *scratch, gp_leak_list *list);

/* Prints the report with no lock and no malloc, if `out` needs neither. */
void gp_leaks_print(FILE *out);

#endif
