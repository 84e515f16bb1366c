/* The process that runs one check, and writes its report. */
#include "cli/check/kernels.h"
#include "cli/check/report.h"
#include "cli/check/steps.h"
#include "cli/cli.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* With this much free, no check runs out for want of memory. */
#define ROOM_FOR_ANY_CHECK GIB

static check_report *report;
static char current_case[128];
static pthread_mutex_t report_lock = PTHREAD_MUTEX_INITIALIZER;

static void append(char *text, size_t capacity, const char *separator, const char *format,
                   va_list arguments) {
    size_t length = strlen(text);
    snprintf(text + length, capacity - length, "%s", length ? separator : "");
    length = strlen(text);
    vsnprintf(text + length, capacity - length, format, arguments);
}

#define APPEND(text, separator)                                   \
    do {                                                          \
        va_list arguments;                                        \
        va_start(arguments, format);                              \
        append(text, sizeof(text), separator, format, arguments); \
        va_end(arguments);                                        \
    } while (0)

/* Other threads may be blocked in the driver, so no exit handler is run. */
static _Noreturn void end_early(check_result result) {
    report->result = result;
    _exit(0);
}

void check_fail(const char *format, ...) {
    pthread_mutex_lock(&report_lock);
    snprintf(report->detail, sizeof report->detail, "%s", current_case);
    APPEND(report->detail, ": ");
    end_early(FAILED);
}

void check_skip(const char *format, ...) {
    pthread_mutex_lock(&report_lock);
    *report->detail = '\0';
    APPEND(report->detail, "");
    end_early(SKIPPED);
}

void check_skip_if_crowded(const char *what) {
    size_t available = 0, total;
    cu.cuMemGetInfo(&available, &total);
    if (available >= ROOM_FOR_ANY_CHECK)
        return;
    report->crowded_out = true;
    check_skip("too little of the device is free for %s", what);
}

void check_note(const char *format, ...) {
    APPEND(report->detail, "; ");
}

void check_observe(const char *format, ...) {
    APPEND(report->observations, "\n");
}

void check_case(const char *format, ...) {
    *current_case = '\0';
    APPEND(current_case, "");
}

void check_step(const char *call) {
    pthread_mutex_lock(&report_lock);
    snprintf(report->step, sizeof report->step, "%s", call);
    pthread_mutex_unlock(&report_lock);
}

void check_figure(double value, const char *unit, const char *format, ...) {
    EXPECT(report->figure_count < COUNT(report->figures), "there are too many figures");
    check_measure *figure = &report->figures[report->figure_count++];
    figure->value = value;
    snprintf(figure->unit, sizeof figure->unit, "%s", unit);
    APPEND(figure->name, "");
}

bool check_is_preloaded(void) {
    return report->preloaded;
}

void check_run_partner(const void *message, size_t size) {
    check_report partner = {
        .time_limit = report->time_limit, .preloaded = report->preloaded, .is_partner = true};
    EXPECT(size <= sizeof partner.message, "the message is too long");
    memcpy(partner.name, report->name, sizeof partner.name);
    memcpy(partner.message, message, size);
    check_step("the second process");
    check_in_process(&partner, NULL);
    report->crowded_out = partner.crowded_out;
    if (partner.result != PASSED)
        (partner.result == SKIPPED ? check_skip : check_fail)("in a second process: %s",
                                                              partner.detail);
}

const void *check_message(void) {
    return report->is_partner ? report->message : NULL;
}

static check_report *map_report(void) {
    struct stat status;
    if (fstat(REPORT_FILE, &status) != 0 || status.st_size != sizeof *report)
        return NULL;
    void *shared = mmap(NULL, sizeof *report, PROT_READ | PROT_WRITE, MAP_SHARED, REPORT_FILE, 0);
    close(REPORT_FILE);
    return shared == MAP_FAILED ? NULL : shared;
}

int check_worker(void) {
    report = map_report();
    const check *chosen = report ? check_named(report->name) : NULL;
    if (!chosen)
        return cli_usage_error("--" WORKER_OPTION " is for the command's own use");
    const char *obstacle = open_driver();
    EXPECT(!obstacle, "%s", obstacle);
    if (!(chosen->flags & NOT_STARTED))
        use_device(0);
    chosen->run();
    *current_case = '\0';
    release_held_kernel();
    /* The simulated driver moves data at once, so work that is out of order shows only here. */
    if (SIMULATED && chosen->risk != RISK_NONE)
        EXPECT(!sim.gpupool_sim_race_count(), "%s", sim.gpupool_sim_last_race());
    check_step("its exit");
    report->result = PASSED;
    return CLI_OK;
}
