/* Gives a check a process of its own, and a time limit. */
#include "cli/check/report.h"
#include "cli/cli.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* A process that is stuck in the kernel's driver may not die even of SIGKILL. */
enum { SECONDS_TO_DIE = 3 };

static _Noreturn void become_worker(int file, const check_report *report, const char *devices) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    /* The checks are of the default settings, and need launches that return at once. */
    unsetenv("GPUPOOL_CONF");
    unsetenv("CUDA_LAUNCH_BLOCKING");
    if (report->without_pages)
        setenv("GPUPOOL_CONF", "backing:blocks", 1);
    if (devices)
        setenv("CUDA_VISIBLE_DEVICES", devices, 1);
    /* Nothing that a driver prints may get into the JSON. */
    dup2(STDERR_FILENO, STDOUT_FILENO);
    if (dup2(file, REPORT_FILE) >= 0 && fcntl(REPORT_FILE, F_SETFD, 0) == 0 &&
        cli_export_preload(report->preloaded))
        execl("/proc/self/exe", "gpupool-check", "--" WORKER_OPTION, NULL);
    _exit(CLI_BAD_INPUT);
}

static bool ends_within(pid_t process, int seconds, int *status) {
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    while (waitpid(process, status, WNOHANG) == 0) {
        clock_gettime(CLOCK_MONOTONIC, &now);
        if (now.tv_sec - start.tv_sec - (now.tv_nsec < start.tv_nsec) >= seconds)
            return false;
        usleep(500);
    }
    return true;
}

static void describe_bad_end(check_report *report, int status) {
    char how[64];
    if (report->hung)
        snprintf(how, sizeof how, "did not end within %d s", report->time_limit);
    else if (WIFSIGNALED(status))
        snprintf(how, sizeof how, "crashed (%s)", strsignal(WTERMSIG(status)));
    else
        snprintf(how, sizeof how, "ended with status %d", WEXITSTATUS(status));
    snprintf(report->detail, sizeof report->detail, "%s; its last step was %s", how,
             *report->step ? report->step : "its start");
    report->result = FAILED;
}

void check_in_process(check_report *report, const char *devices) {
    int file = memfd_create("gpupool-check", MFD_CLOEXEC), status = 0;
    signal(SIGCHLD, SIG_DFL); /* if it is ignored, there is no status to wait for */
    pid_t process = file >= 0 && write(file, report, sizeof *report) > 0 ? fork() : -1;
    if (process < 0)
        exit(cli_error("cannot start a check: %s", strerror(errno)));
    if (process == 0)
        become_worker(file, report, devices);
    bool hung = !ends_within(process, report->time_limit, &status);
    if (hung) {
        kill(process, SIGKILL);
        ends_within(process, SECONDS_TO_DIE, &status);
    }
    bool answered = pread(file, report, sizeof *report, 0) > 0 && report->result != UNFINISHED;
    close(file);
    report->hung = hung;
    if (!answered || (report->result == PASSED && (hung || status)))
        describe_bad_end(report, status);
}
