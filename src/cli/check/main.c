/* gpupool-check, which `gpupool check` becomes. */
#include "cli/check/attempt.h"
#include "cli/cli.h"

#include <gpupool/gpupool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define TIME_LIMIT_VARIABLE "GPUPOOL_CHECK_SECONDS"

enum { DEFAULT_TIME_LIMIT = 20, LONGEST_TIME_LIMIT = 86400 };

typedef struct check_request {
    bool sim, json;
    int device, time_limit;
    char **names; /* ends with NULL; empty for every check */
} check_request;

static int read_device(const char *text) {
    int device = cli_count(text, GPUPOOL_MAX_DEVICES - 1);
    if (!device && strcmp(text, "0") != 0)
        exit(cli_usage_error("--device takes a number from 0 to %d, not '%s'",
                             GPUPOOL_MAX_DEVICES - 1, text));
    return device;
}

static int read_time_limit(void) {
    const char *text = getenv(TIME_LIMIT_VARIABLE);
    int seconds = text ? cli_count(text, LONGEST_TIME_LIMIT) : DEFAULT_TIME_LIMIT;
    if (!seconds)
        exit(cli_error(TIME_LIMIT_VARIABLE " is a number from 1 to %d, not '%s'",
                       LONGEST_TIME_LIMIT, text));
    return seconds;
}

static check_request read_request(int argc, char **argv) {
    static const struct option options[] = {{"sim", no_argument, NULL, 's'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"device", required_argument, NULL, 'd'},
                                            {WORKER_OPTION, no_argument, NULL, 'w'},
                                            {0}};
    check_request request = {.time_limit = read_time_limit()};
    for (int option; (option = cli_next_option(argc, argv, options)) != -1;) {
        request.sim |= option == 's';
        request.json |= option == 'j';
        if (option == 'd')
            request.device = read_device(optarg);
        else if (option == 'w')
            exit(check_worker());
    }
    request.names = argv + optind;
    for (char **name = request.names; *name; name++)
        if (!check_named(*name))
            exit(cli_usage_error("there is no check '%s'", *name));
    return request;
}

static bool is_wanted(const check_request *request, const check *candidate) {
    char **name = request->names;
    while (*name && strcmp(*name, candidate->name) != 0)
        name++;
    return *name || !*request->names;
}

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void run_checks(const check_request *request, check_run *run) {
    double start = seconds_now();
    for (const check_group *const *group = check_groups; *group; group++)
        for (const check *each = (*group)->checks; each->name; each++) {
            if (!is_wanted(request, each))
                continue;
            run->outcomes =
                cli_checked(reallocarray(run->outcomes, ++run->count, sizeof *run->outcomes));
            run->outcomes[run->count - 1] =
                (check_outcome){.check = each, .group = *group, .risk = each->risk};
            check_attempt(run, request->time_limit);
            if (!request->json)
                check_print_latest(run);
        }
    run->seconds = seconds_now() - start;
}

/* That is a failure of the first check, which asks only for a working device. */
static int report_no_device(const check_request *request, const char *why) {
    check_outcome outcome = {.check = check_groups[0]->checks,
                             .group = check_groups[0],
                             .risk = RISK_UNTESTED,
                             .report.result = FAILED};
    snprintf(outcome.report.detail, sizeof outcome.report.detail, "%s", why);
    if (request->json)
        check_print_json(&(check_run){.outcomes = &outcome, .count = 1});
    cli_error("nothing can be checked: %s", why);
    return CLI_FAILED;
}

static int check_main(int argc, char **argv) {
    check_request request = read_request(argc, argv);
    /* The first export only sees that the installation is whole. */
    if (!cli_export_preload(true) || (request.sim && !(cli_load_sim() && cli_export_sim())))
        return CLI_BAD_INPUT;
    check_machine machine;
    const char *obstacle = check_survey(&machine, request.device);
    if (obstacle)
        return report_no_device(&request, obstacle);
    if (request.device >= machine.device_count)
        return cli_error("there is no device %d: CUDA finds %d", request.device,
                         machine.device_count);
    check_run run = {.machine = &machine, .partial = *request.names};
    if (!request.json)
        check_print_machine(&machine);
    run_checks(&request, &run);
    (request.json ? check_print_json : check_print_verdict)(&run);
    bool failed = check_count(&run, FAILED);
    free(run.outcomes);
    return failed ? CLI_FAILED : CLI_OK;
}

static const cli_command COMMAND = {
    .name = "check",
    .summary = CLI_CHECK_SUMMARY,
    .arguments = "[--sim] [--json] [--device N] [CHECK...]",
    .help = "  --device N  test this device (0)\n"
            "  --json      print one JSON object, fit for a bug report\n"
            "  --sim       use the simulated driver\n"
            "  CHECK...    run only the checks with these names\n",
    .main = check_main};

int main(int argc, char **argv) {
    return cli_flushed(cli_run(&COMMAND, argc, argv));
}
