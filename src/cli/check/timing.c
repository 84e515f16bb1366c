#include "cli/check/timing.h"

#include <stdlib.h>

enum { BATCHES = 5, BATCH_MICROSECONDS = 2000, LARGEST_BATCH = 2000 };

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, ascending);
    return values[count / 2];
}

static double time_batch(CUresult (*round)(void), int count) {
    CUresult result = CUDA_SUCCESS;
    double start = microseconds();
    for (int i = 0; i < count && !result; i++)
        result = round();
    double cost = (microseconds() - start) / count;
    expect_result(result, CUDA_SUCCESS, "a timed call");
    return cost;
}

double cost_of(CUresult (*round)(void)) {
    double costs[BATCHES];
    check_step("a timed call");
    time_batch(round, 1);
    double once = time_batch(round, 1);
    int count = once * LARGEST_BATCH < BATCH_MICROSECONDS ? LARGEST_BATCH
                                                          : (int)(BATCH_MICROSECONDS / once) + 1;
    for (int i = 0; i < BATCHES; i++)
        costs[i] = time_batch(round, count);
    return median(costs, BATCHES);
}
