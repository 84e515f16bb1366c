#include "cli/cli.h"
#include "cli/json.h"
#include "cli/lab/allocators.h"
#include "cli/lab/inputs.h"
#include "cli/lab/measure.h"

#include <inttypes.h>
#include <stdlib.h>

static void print_text(const char *path, const lab_job *job, const lab_result *result) {
    const trace *replayed = job->trace;
    printf("trace          %s\n", path);
    printf("allocator      %s%s\n", job->allocator->name,
           job->allocator->is_model ? " (model)" : "");
    printf("driver         %s, %s free\n", result->simulated ? "simulated" : "gpu",
           gp_size(result->capacity).text);
    printf("events         %zu\n", replayed->count);
    if (job->passes > 1)
        printf("passes         %u\n", job->passes);
    if (job->setup.lag)
        printf("lag            %u events\n", job->setup.lag);
    printf("peak live      %s\n", gp_size(replayed->peak_live_bytes).text);
    printf("peak reserved  %s\n", gp_size(result->peak_reserved_bytes).text);
    if (!result->out_of_memory)
        printf("waste          %.1f%%\n", lab_waste_percent(job, result));
    if (result->passes_begun > 1 && result->simulated) {
        printf("cold pass      %.1f ms in the driver\n", (double)result->cold_driver_ns / 1e6);
        printf("warm pass      %.1f ms in the driver, on average\n", lab_warm_driver_ms(result));
    }
    if (job->passes > 1)
        printf("last pass      number %u, of which:\n", result->passes_begun);
    printf("driver calls   %" PRIu64 "\n", result->driver_calls);
    if (result->simulated) {
        printf("driver time    %.1f ms\n", (double)result->driver_ns / 1e6);
        printf("device waits   %" PRIu64 "\n", result->device_waits);
    }
    printf("time per event %.0f ns%s\n", lab_ns_per_event(result),
           result->simulated ? " on this CPU, with the simulated driver's own" : "");
    if (job->setup.lag)
        printf("races          %" PRIu64 "\n", result->races);
    if (result->out_of_memory)
        printf("out of memory  at event %zu, which asks for %s\n", result->events_done + 1,
               gp_size(replayed->events[result->events_done].size).text);
}

static int replay_file(const char *path, lab_job job, bool json) {
    trace replayed;
    if (!inputs_read(path, &replayed))
        return CLI_BAD_INPUT;
    lab_result result;
    job.trace = &replayed;
    lab_measure(&job, &result);
    lab_hint_at_capacity(path, &job, &result);
    if (json)
        cli_print_json(lab_result_json(&job, &result));
    else
        print_text(path, &job, &result);
    trace_release(&replayed);
    return result.out_of_memory || result.races ? CLI_FAILED : CLI_OK;
}

static int replay_named(const char *name, lab_job job, bool json) {
    path_list found = {0};
    int status = CLI_BAD_INPUT;
    if (inputs_find(name, &found) && found.count == 1) {
        status = replay_file(found.paths[0], job, json);
    } else if (found.count) {
        cli_error("%s has %zu recordings; name one, or use `gpupool compare`:", name, found.count);
        for (size_t i = 0; i < found.count; i++)
            fprintf(stderr, "  %s\n", found.paths[i]);
    }
    inputs_release(&found);
    return status;
}

static int replay_main(int argc, char **argv) {
    static const struct option options[] = {{"allocator", required_argument, NULL, 'a'},
                                            LAB_OPTIONS,
                                            {"json", no_argument, NULL, 'j'},
                                            {0}};
    lab_job job = {.passes = 1};
    const char *allocator = lab_allocators[0]->name;
    bool json = false;
    for (int option; (option = cli_next_option(argc, argv, options)) != -1;) {
        if (option == 'a')
            allocator = optarg;
        if (!inputs_option(option, optarg, &job))
            return CLI_BAD_INPUT;
        json |= option == 'j';
    }
    if (argc - optind != 1)
        return cli_usage_error("name one trace");
    job.allocator = allocator_find(allocator, job.setup);
    return job.allocator ? replay_named(argv[optind], job, json) : CLI_BAD_INPUT;
}

const cli_command cli_replay_command = {
    .name = "replay",
    .summary = "Replay one trace through one allocator",
    .arguments = "TRACE [--allocator NAME] [--capacity SIZE] [--lag N] [--passes N] [--gpu] "
                 "[--json]",
    .help = "  TRACE             an RMM log or lifetimes, gzipped or not; - for standard input;\n"
            "                    or the name that was given to --record\n"
            "  --allocator NAME  gpupool's own: pages (the default), blocks\n"
            "                    real: cudamalloc, cudamallocasync (with --gpu), jemalloc\n"
            "                    models: pytorch, pytorch-expandable, rmm-pool, cupy, cub,\n"
            "                    arrayfire, mxnet\n"
            "                    or the path of a shared library of your own\n" LAB_OPTIONS_HELP
            "  --json            print one JSON object\n"
            "\nExits with 0, with 1 when out of memory or after a race, or with 2 on bad input.\n",
    .main = replay_main};
