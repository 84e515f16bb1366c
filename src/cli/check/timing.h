#ifndef GP_CLI_CHECK_TIMING_H
#define GP_CLI_CHECK_TIMING_H

#include "cli/check/steps.h"

/* Sorts the values. */
double median(double *values, size_t count);

/* The microseconds that one call of `round` takes: after a first call, the median of a few batches
 * of about 2 ms each. */
double cost_of(CUresult (*round)(void));

#endif
