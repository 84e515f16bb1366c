/* One run of a program, in a process of its own. */
#ifndef GP_TESTS_DIFFERENTIAL_RUN_H
#define GP_TESTS_DIFFERENTIAL_RUN_H

#include "differential/program.h"

typedef enum difference {
    AGREES,
    INVALID, /* the plain driver rejects the program: a fault of this test */
    HANG,
    CRASH,
    ERROR,
    BROKEN_CAPTURE,
    OUT_OF_MEMORY,
    RACE,
    CONTENTS,
    EARLY_FREE,
    DIFFERENCES
} difference;

/* The differences that are accepted. */
typedef enum excuse {
    WAITED_FOR_MEMORY,
    WAITED_IN_A_MISS,
    NEARLY_FULL,
    FITTED_MORE,
    MET_A_DYING_CONTEXT,
    EXCUSES
} excuse;

typedef struct verdict {
    difference difference;
    int step;
    bool excuses[EXCUSES];
    char detail[512];
} verdict;

/* Shared with the process that runs it. */
typedef struct job {
    int mode;
    bool generates; /* the plain run makes the steps from the seed; otherwise it keeps the valid
                       ones */
    program script;
    verdict verdict;
} job;

void run_plain(job *given);
/* Follows the script of a plain run, and compares. */
void run_pooled(job *task);

/* Returns false, for the caller to pass on. */
__attribute__((format(printf, 3, 4))) bool differs(verdict *out, difference kind,
                                                   const char *format, ...);

#endif
