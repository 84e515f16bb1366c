/* Memory and sorting for the leak report, which cannot use malloc, nor qsort, which calls it: a
 * signal handler may have interrupted malloc and called exit(). */
#ifndef GP_DIAG_SCRATCH_H
#define GP_DIAG_SCRATCH_H

#include <stddef.h>

typedef struct gp_scratch {
    struct gp_scratch_chunk *newest;
} gp_scratch;

/* Zeroed memory that lasts until gp_scratch_free, or NULL. */
void *gp_scratch_alloc(gp_scratch *scratch, size_t size);
void gp_scratch_free(gp_scratch *scratch);

void gp_sort(void *items, size_t count, size_t size, int (*compare)(const void *, const void *));

#endif
