/* Runs one check as its flags ask. */
#ifndef GP_CLI_CHECK_ATTEMPT_H
#define GP_CLI_CHECK_ATTEMPT_H

#include "cli/check/verdict.h"

/* Fills in the last of the run's outcomes, which has its check and its group. */
void check_attempt(check_run *run, int time_limit);

#endif
