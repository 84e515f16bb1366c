/* A job has three phases: a warm-up, one timed in batches for the mean, and one timed step by step
 * for the percentiles. A cold job has only the last, and takes its mean from that. */
#include "speed/measure.h"

#define GPUPOOL_SIM_API __attribute__((weak))
#include <err.h>
#include <gpupool/sim.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef enum phase { WARM_UP, BATCHES, SINGLE_STEPS } phase;

typedef struct runner {
    speed_worker worker;
    pthread_t thread;
    uint64_t ns[3], steps[3]; /* by phase */
    uint32_t *samples;
} runner;

typedef struct reading {
    gpupool_sim_counters driver;
    uint64_t misses, resident_bytes;
} reading;

static CUcontext context;
static pthread_barrier_t barrier;
static reading empty, before, after;
static uint64_t clock_ns;

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static int ascending(const void *a, const void *b) {
    uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;
    return (left > right) - (left < right);
}

static uint64_t cost_of_clock(void) {
    uint32_t samples[1001];
    for (int i = 0; i < 1001; i++) {
        uint64_t start = now();
        samples[i] = now() - start;
    }
    qsort(samples, 1001, sizeof *samples, ascending);
    return samples[500];
}

/* Without the pages of files, which the first calls bring in. */
static uint64_t resident_bytes(void) {
    unsigned long resident, of_files;
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || fscanf(file, "%*u %lu %lu", &resident, &of_files) != 2)
        err(2, "/proc/self/statm");
    fclose(file);
    return (resident - of_files) * sysconf(_SC_PAGESIZE);
}

static void read_together(const speed_job *job, reading *result) {
    if (pthread_barrier_wait(&barrier)) {
        if (gpupool_sim_get_counters)
            result->driver = gpupool_sim_get_counters(0);
        result->misses = job->allocator->misses ? job->allocator->misses() : 0;
        result->resident_bytes = resident_bytes();
    }
    pthread_barrier_wait(&barrier);
}

static uint64_t time_steps(speed_worker *worker, size_t count) {
    void (*step)(speed_worker *) = worker->job->workload->step;
    uint64_t start = now();
    while (count--)
        step(worker);
    uint64_t ns = now() - start;
    return ns > clock_ns ? ns - clock_ns : 0;
}

static uint64_t time_each_step(speed_worker *worker, size_t count, uint32_t *samples) {
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += samples[i] = time_steps(worker, 1);
    return sum;
}

static void run_phase(runner *run, phase which) {
    const speed_job *job = run->worker.job;
    const speed_workload *workload = job->workload;
    uint64_t end = workload->whole || !job->seconds ? UINT64_MAX : now() + job->seconds * 1e9;
    /* Batches start small, so that the deadline also holds for slow steps. */
    size_t batch = workload->whole ? BATCH : 1;
    for (uint64_t *done = &run->steps[which]; *done < job->steps && now() < end;) {
        size_t count = job->steps - *done < batch ? job->steps - *done : batch;
        if (workload->before_batch)
            workload->before_batch(&run->worker);
        run->ns[which] += which == SINGLE_STEPS
                              ? time_each_step(&run->worker, count, run->samples + *done)
                              : time_steps(&run->worker, count);
        *done += count;
        batch += batch < BATCH;
    }
}

static phase counted_phase(const speed_job *job) {
    return job->cold ? SINGLE_STEPS : BATCHES;
}

/* callgrind is told to count inside this function, by its name. */
__attribute__((noinline)) void speed_counted(runner *run) {
    run_phase(run, counted_phase(run->worker.job));
    __asm__ volatile(""); /* no tail call */
}

static void *run_thread(void *argument) {
    runner *run = argument;
    const speed_job *job = run->worker.job;
    MUST(cuCtxSetCurrent(context));
    read_together(job, &empty);
    if (job->workload->fill)
        job->workload->fill(&run->worker);
    pthread_barrier_wait(&barrier);
    if (!job->cold)
        run_phase(run, WARM_UP);
    read_together(job, &before);
    speed_counted(run);
    read_together(job, &after);
    if (!job->cold)
        run_phase(run, SINGLE_STEPS);
    return NULL;
}

void speed_occupy(CUstream stream) {
    if (!gpupool_sim_kernel)
        errx(2, "a busy stream needs the simulated driver");
    MUST(gpupool_sim_kernel(stream, 0, 0, GPUPOOL_SIM_READ));
}

static void fill_device(const speed_job *job) {
    size_t free_bytes, total_bytes;
    CUdeviceptr ballast;
    MUST(cuMemGetInfo(&free_bytes, &total_bytes));
    MUST(cuMemAlloc(&ballast, free_bytes - speed_live_bytes(job) - total_bytes / 100));
}

static const CUstream *open_device(const speed_job *job) {
    size_t count = job->threads * job->streams;
    CUstream *streams = speed_resident(count, sizeof *streams);
    MUST(cuInit(0));
    MUST(cuDevicePrimaryCtxRetain(&context, 0));
    MUST(cuCtxSetCurrent(context));
    for (size_t i = 0; i < count; i++)
        MUST(cuStreamCreate(&streams[i], CU_STREAM_NON_BLOCKING));
    if (job->full)
        fill_device(job);
    if (job->allocator->start)
        job->allocator->start(streams, count);
    for (size_t i = 0; job->busy && i < count; i++)
        speed_occupy(streams[i]);
    return streams;
}

static void report(const speed_job *job, const runner *runners, uint32_t *samples) {
    size_t count = 0, failures = 0;
    double ns = 0, steps = 0, live = (double)(job->live * job->threads);
    for (const runner *run = runners; run < runners + job->threads; run++) {
        memmove(samples + count, run->samples, run->steps[SINGLE_STEPS] * sizeof *samples);
        count += run->steps[SINGLE_STEPS];
        ns += (double)run->ns[counted_phase(job)];
        steps += (double)run->steps[counted_phase(job)];
        failures += run->worker.failures;
    }
    qsort(samples, count, sizeof *samples, ascending);
    printf("{\"steps\": %.0f, \"mean_ns\": %.1f, \"median_ns\": %u, \"p999_ns\": %u, "
           "\"failures\": %zu",
           steps, ns / steps, samples[count / 2], samples[count * 999 / 1000], failures);
    if (job->workload->fill && !job->cold)
        printf(", \"host_bytes\": %.1f",
               ((double)after.resident_bytes - (double)empty.resident_bytes) / live);
    if (job->allocator->misses)
        printf(", \"misses\": %" PRIu64, after.misses - before.misses);
    if (gpupool_sim_get_counters)
        printf(", \"driver_calls\": %.4f, \"driver_ns\": %.1f",
               (double)(after.driver.calls - before.driver.calls) / steps,
               (double)(after.driver.nanoseconds - before.driver.nanoseconds) / steps);
    printf(", \"simulated\": %s}\n", gpupool_sim_get_counters ? "true" : "false");
}

void speed_measure(const speed_job *job) {
    const CUstream *streams = open_device(job);
    runner *runners = speed_resident(job->threads, sizeof *runners);
    uint32_t *samples = speed_resident(job->threads * job->steps, sizeof *samples);
    clock_ns = cost_of_clock();
    MUST(pthread_barrier_init(&barrier, NULL, job->threads));
    for (size_t i = 0; i < job->threads; i++) {
        runners[i].samples = samples + i * job->steps;
        runners[i].worker =
            (speed_worker){.job = job,
                           .allocator = *job->allocator,
                           .index = i,
                           .random = UINT64_C(0x9E3779B97F4A7C15) * (i + 1),
                           .buffers = speed_resident(job->live, sizeof(speed_buffer)),
                           .streams = streams + i * job->streams};
        MUST(pthread_create(&runners[i].thread, NULL, run_thread, &runners[i]));
    }
    for (size_t i = 0; i < job->threads; i++)
        MUST(pthread_join(runners[i].thread, NULL));
    report(job, runners, samples);
}
