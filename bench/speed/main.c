/* Measures one allocator under one workload. scripts/bench.sh runs the whole set. */
#include "speed/measure.h"

#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "usage: PROGRAM ALLOCATOR WORKLOAD [OPTIONS]\n"
    "  replace            free a random live buffer and allocate another\n"
    "  operate OPERATION  call something else on a random live buffer\n"
    "  grow               allocate the live buffers, from an empty pool\n"
    "  handoff            one thread frees what another allocates\n"
    "  replay TRACE\n"
    "  --live N, --streams N (of each thread), --threads N, --smallest BYTES, --largest BYTES,\n"
    "  --steps N, --seconds S (of each phase), --full (the device, to 99%), --cold (no warm-up),\n"
    "  --busy (every stream, for good; simulated only), --litter N (buffers freed before `grow`)";

void speed_check(int status, const char *call) {
    if (status)
        errx(2, "%s gave error %d", call, status);
}

/* Searches a table whose entries start with their names. */
static const void *find(const char *name, const void *table, size_t entry_size) {
    char known[512] = "", *end = known;
    for (const char *entry = table; entry && *(const char *const *)entry; entry += entry_size) {
        if (strcmp(name, *(const char *const *)entry) == 0)
            return entry;
        end = stpcpy(stpcpy(end, " "), *(const char *const *)entry);
    }
    errx(2, "'%s' is none of:%s", name, known);
}
#define FIND(name, table) find(name, table, sizeof *(table))

static size_t positive(const char *text) {
    char *end;
    long long value = strtoll(text, &end, 10);
    if (*end || value < 1 || value > UINT32_MAX)
        errx(2, "'%s' is not a number from 1 to %u", text, UINT32_MAX);
    return value;
}

static void read_options(int argc, char **argv, speed_job *job) {
    static const struct option options[] = {
        {"live", required_argument, NULL, 0},      {"streams", required_argument, NULL, 0},
        {"threads", required_argument, NULL, 0},   {"smallest", required_argument, NULL, 0},
        {"largest", required_argument, NULL, 0},   {"steps", required_argument, NULL, 0},
        {"litter", required_argument, NULL, 0},    {"busy", no_argument, NULL, 'b'},
        {"seconds", required_argument, NULL, 's'}, {"full", no_argument, NULL, 'f'},
        {"cold", no_argument, NULL, 'c'},          {0}};
    size_t *numbers[] = {&job->live,    &job->streams, &job->threads, &job->smallest,
                         &job->largest, &job->steps,   &job->litter};
    for (int index, letter; (letter = getopt_long(argc, argv, "", options, &index)) != -1;) {
        if (letter == 0)
            *numbers[index] = positive(optarg);
        else if (letter == 's')
            job->seconds = atof(optarg);
        else if (letter == 'f')
            job->full = true;
        else if (letter == 'b')
            job->busy = true;
        else if (letter == 'c')
            job->cold = true;
        else
            errx(2, "%s", usage);
    }
    if (job->largest < job->smallest)
        job->largest = job->smallest;
}

int main(int argc, char **argv) {
    static speed_job job = {
        .live = 1, .streams = 1, .threads = 1, .smallest = 4096, .steps = 200000};
    read_options(argc, argv, &job);
    if (argc - optind < 2)
        errx(2, "%s", usage);
    const char *argument = argc - optind > 2 ? argv[optind + 2] : "";
    job.allocator = FIND(argv[optind], speed_allocators);
    job.workload = FIND(argv[optind + 1], speed_workloads);
    if (strcmp(job.workload->name, "operate") == 0)
        job.operation = FIND(argument, job.allocator->operations);
    job.trace = argument;
    speed_plan(&job);
    speed_measure(&job);
    return 0;
}
