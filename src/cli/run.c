/* gpupool run: becomes the user's program, with the preload in its environment. */
#include "cli/claim.h"
#include "cli/cli.h"
#include "cli/preloadable.h"

#include <errno.h>
#include <gpupool/gpupool.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CANNOT_EXECUTE = 126, NOT_FOUND = 127 }; /* as in a shell */

typedef struct run_request {
    bool sim, stats, leaks, wait;
    const char *limit, *record, *gpus, *min_free;
} run_request;

static run_request read_flags(int argc, char **argv) {
    static const struct option options[] = {{"sim", no_argument, NULL, 's'},
                                            {"stats", no_argument, NULL, 't'},
                                            {"limit", required_argument, NULL, 'l'},
                                            {"record", required_argument, NULL, 'r'},
                                            {"leaks", no_argument, NULL, 'k'},
                                            {"gpus", required_argument, NULL, 'g'},
                                            {"min-free", required_argument, NULL, 'm'},
                                            {"wait", no_argument, NULL, 'w'},
                                            {0}};
    run_request request = {0};
    for (int option; (option = cli_next_option(argc, argv, options)) != -1;) {
        request.sim |= option == 's';
        request.stats |= option == 't';
        request.leaks |= option == 'k';
        request.wait |= option == 'w';
        if (option == 'l')
            request.limit = optarg;
        else if (option == 'r')
            request.record = optarg;
        else if (option == 'g')
            request.gpus = optarg;
        else if (option == 'm')
            request.min_free = optarg;
    }
    return request;
}

static int check_request(const run_request *request) {
    if (request->gpus && !cli_count(request->gpus, GPUPOOL_MAX_DEVICES))
        return cli_usage_error("--gpus takes a number from 1 to %d, not '%s'", GPUPOOL_MAX_DEVICES,
                               request->gpus);
    if (!request->gpus && (request->wait || request->min_free))
        return cli_usage_error("%s needs --gpus", request->wait ? "--wait" : "--min-free");
    if (request->record && !*request->record)
        return cli_usage_error("--record needs a file name");
    if (gpupool_configure("") != GPUPOOL_OK ||
        (request->limit && gpupool_set_option("limit", request->limit) != GPUPOOL_OK) ||
        (request->record && gpupool_set_option("record", request->record) != GPUPOOL_OK))
        return cli_error("%s", gpupool_last_error());
    return CLI_OK;
}

static void put_escaped(FILE *text, const char *value) {
    for (; *value; value++)
        fputs(*value == ',' ? ",," : (char[]){*value, '\0'}, text);
}

/* The flags follow the user's own settings, and so override them. */
static void put_settings(FILE *text, const run_request *request, const char *folder) {
    const char *own = getenv("GPUPOOL_CONF");
    size_t length = own ? strlen(own) : 0, commas = 0;
    while (commas < length && own[length - 1 - commas] == ',')
        commas++;
    /* A trailing separator would pair with ours as an escape. */
    fprintf(text, "%.*s", (int)(length - commas % 2), own ? own : "");
    const char *names[] = {"stats", "leaks", "limit", "record"};
    const char *values[] = {request->stats ? "on" : NULL, request->leaks ? "on" : NULL,
                            request->limit, request->record};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (!values[i])
            continue;
        fprintf(text, "%s%s:", ftell(text) ? "," : "", names[i]);
        if (values[i] == request->record)
            put_escaped(text, folder);
        put_escaped(text, values[i]);
    }
}

static bool export_settings(const run_request *request) {
    char folder[PATH_MAX + 1] = "", *value = NULL; /* children may start in another one */
    if (request->record && *request->record != '/' && getcwd(folder, PATH_MAX))
        strcat(folder, "/");
    size_t size;
    FILE *text = open_memstream(&value, &size);
    if (text)
        put_settings(text, request, folder);
    return cli_export_stream("GPUPOOL_CONF", text, &value);
}

/* Python reads sitecustomize.py from there, which switches the frameworks' adapters on. A caller
 * who has set GPUPOOL_PYTHON to 0 wants them left off. */
static bool export_python(void) {
    char folder[PATH_MAX + 32];
    snprintf(folder, sizeof folder, "%s/gpupool/python", cli_lib_dir());
    setenv("GPUPOOL_PYTHON", "1", 0);
    return cli_prepend_path("PYTHONPATH", folder);
}

static int claim(const run_request *request) {
    if (request->sim && !cli_load_sim())
        return CLI_BAD_INPUT;
    return claim_gpus(cli_count(request->gpus, GPUPOOL_MAX_DEVICES), request->min_free,
                      request->wait);
}

static int run(int argc, char **argv) {
    run_request request = read_flags(argc, argv);
    char **program = argv + optind;
    int status = *program ? check_request(&request) : cli_usage_error("no program to run");
    if (status == CLI_OK && request.gpus)
        status = claim(&request);
    if (status != CLI_OK)
        return status;
    if (!cli_export_preload(true) || !export_settings(&request) || !export_python() ||
        (request.sim && !cli_export_sim()))
        return CLI_BAD_INPUT;
    const char *obstacle = why_not_preloadable(*program);
    if (obstacle)
        cli_error("warning: %s %s, so it runs without the pool", *program, obstacle);
    execvp(*program, program);
    status = errno == ENOENT ? NOT_FOUND : CANNOT_EXECUTE;
    cli_error("cannot run %s: %s", *program, strerror(errno));
    return status;
}

const cli_command cli_run_command = {
    .name = "run",
    .summary = "Run a program with its cudaMalloc and cudaFree pooled",
    .arguments = "[OPTION...] -- PROGRAM [ARGUMENT...]",
    .help = "  --stats          print a summary at exit\n"
            "  --limit SIZE     hold at most SIZE (or N%) on each device\n"
            "  --record FILE    record a trace for `gpupool replay`\n"
            "  --leaks          report at exit what was never freed\n"
            "  --gpus N         claim N free GPUs, and show the program only those\n"
            "  --min-free SIZE  with --gpus: the free memory (or N%) that makes a GPU free\n"
            "  --wait           with --gpus: wait until enough are free\n"
            "  --sim            use the simulated driver, which runs no kernels\n",
    .runs_program = true,
    .main = run};
