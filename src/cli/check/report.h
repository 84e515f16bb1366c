/* What a check's process tells the one that started it. They share it as memory, so that it
 * outlives a crash. */
#ifndef GP_CLI_CHECK_REPORT_H
#define GP_CLI_CHECK_REPORT_H

#include "cli/check/check.h"

typedef enum check_result { UNFINISHED, PASSED, FAILED, SKIPPED } check_result;

typedef struct check_measure {
    char name[80], unit[8];
    double value;
} check_measure;

typedef struct check_report {
    /* Given to the process: */
    char name[48];
    int time_limit; /* seconds */
    bool preloaded, without_pages, is_partner;
    _Alignas(8) unsigned char message[256];
    /* Its answer: */
    check_result result;
    bool hung, crowded_out;
    char detail[640], step[128], observations[2048];
    size_t figure_count;
    check_measure figures[24];
} check_report;

/* A process finds its report on this descriptor, and is started with this option. */
#define REPORT_FILE 3
#define WORKER_OPTION "worker"

/* Runs the check that the report names in a new process, and fills in the answer. `devices` is its
 * CUDA_VISIBLE_DEVICES, or NULL for this process's. */
void check_in_process(check_report *report, const char *devices);

/* That process's main function. */
int check_worker(void);

#endif
