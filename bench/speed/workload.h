/* The patterns of use. Each is written once, as a step that a thread repeats. */
#ifndef GP_SPEED_WORKLOAD_H
#define GP_SPEED_WORKLOAD_H

#include "speed/allocator.h"

#include <stdbool.h>

enum { BATCH = 256, QUANTILES = 256 };

typedef struct speed_job {
    const speed_allocator *allocator;
    const struct speed_workload *workload;
    const speed_operation *operation;
    const char *trace;
    size_t live, streams; /* of each thread */
    size_t threads, smallest, largest;
    size_t litter;  /* small buffers that are allocated and freed before the pool grows */
    size_t steps;   /* in each phase */
    double seconds; /* ends a phase early, unless it is 0 */
    bool full;      /* leave only 1% of the device beside the live buffers */
    bool busy;      /* every stream has a kernel that does not end */
    bool cold;      /* one phase, with no warm-up */
    size_t sizes[QUANTILES + 1];
} speed_job;

typedef struct speed_worker {
    _Alignas(128) const speed_job *job;
    speed_allocator allocator;
    size_t index, next, failures;
    uint64_t random;
    speed_buffer *buffers;
    const CUstream *streams;
} speed_worker;

typedef struct speed_workload {
    const char *name;
    void (*step)(speed_worker *worker);
    /* The rest may be NULL, and are not timed. */
    void (*plan)(speed_job *job);
    void (*fill)(speed_worker *worker);
    void (*before_batch)(speed_worker *worker);
    bool whole; /* a phase cannot end early */
} speed_workload;

/* Ends with an entry that has no name. */
extern const speed_workload speed_workloads[];

/* Completes a job whose options are set. */
void speed_plan(speed_job *job);

/* The bytes that a job's live buffers take on average. */
size_t speed_live_bytes(const speed_job *job);

/* Memory that is resident at once, so that it does not count as the allocator's. */
void *speed_resident(size_t count, size_t size);

#endif
