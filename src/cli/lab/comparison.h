/* Every trace through every allocator, and the search for the smallest device that each fits on. */
#ifndef GP_CLI_LAB_COMPARISON_H
#define GP_CLI_LAB_COMPARISON_H

#include "cli/lab/measure.h"
#include "text/display.h"
#include <stdio.h>

/* One trace through one allocator. */
typedef struct contest {
    lab_job job;
    lab_result result;
    uint64_t smallest_device; /* the least capacity seen to be enough; 0 if none was */
    uint64_t too_small;       /* the greatest one below it that is not */
    bool measured, failed;    /* failed: the allocator crashed or gave an error */
} contest;

typedef struct comparison {
    char **paths;
    trace *traces;
    size_t trace_count, allocator_count;
    contest *contests; /* by trace, then by allocator */
} comparison;

static inline contest *contests_of(const comparison *all, size_t trace_index) {
    return &all->contests[trace_index * all->allocator_count];
}

/* Runs each replay in a process of its own, with progress on standard error. */
void comparison_run(comparison *all, bool one_at_a_time);

/* The table's text, as the terminal and the page both show it. */
enum { TABLE_COLUMNS = 9 };
int table_column_count(const lab_job *job); /* the last two need several passes */
extern const char *const table_headings[TABLE_COLUMNS];
typedef struct table_row {
    char cells[TABLE_COLUMNS][80];
} table_row;
table_row table_row_of(const contest *entry);

/* In MiB, since a tenth of a GiB would hide the differences between the best. */
gp_size_text table_size(uint64_t bytes);

/* The sentence that says which driver gave the figures. */
const char *comparison_driver_note(const comparison *all);

void comparison_print_text(const comparison *all);
json_t *comparison_json(const comparison *all);
void comparison_write_html(const comparison *all, FILE *out);

#endif
