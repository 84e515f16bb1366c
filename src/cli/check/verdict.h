/* The checks' outcomes, what they add up to, and the two ways to print that. */
#ifndef GP_CLI_CHECK_VERDICT_H
#define GP_CLI_CHECK_VERDICT_H

#include "cli/check/machine.h"
#include "cli/check/report.h"

typedef struct check_outcome {
    const check *check;
    const check_group *group;
    check_risk risk; /* the check's own, unless its failure has been traced to pages */
    bool differs;    /* a probe or measurement did not go as on the H100, and passes all the same */
    check_report report;
} check_outcome;

typedef struct check_run {
    const check_machine *machine; /* NULL if there is no device */
    check_outcome *outcomes;
    size_t count;
    bool partial; /* only the checks that were named */
    double seconds;
} check_run;

typedef struct check_remedy {
    const char *feature;
    const char *setting; /* for GPUPOOL_CONF, or NULL if none helps */
    const char *advice;  /* if none does */
} check_remedy;

extern const check_remedy check_remedies[RISK_COUNT];

size_t check_count(const check_run *run, check_result result);
bool check_risk_is_real(const check_run *run, check_risk risk);

typedef struct check_verdict {
    const char *word, *sentence;
} check_verdict;

check_verdict check_verdict_of(const check_run *run);

/* Text is printed as the checks end, and JSON at the end. */
void check_print_machine(const check_machine *machine);
void check_print_latest(const check_run *run);
void check_print_verdict(const check_run *run);
void check_print_json(const check_run *run);

#endif
