/* The summary that `stats:on` prints at exit.
 *
 * A job's shells and other tools inherit the preload too, and must keep quiet. A process reports if
 * it used CUDA, or if it is the whole job: the outermost preloaded process, and one with no
 * children.
 *
 * A signal handler may have called exit(), so the summary takes no lock and does not call malloc.
 */
#include "preload/summary.h"

#include "api/hooks.h"
#include "diag/files.h"
#include "preload/process.h"
#include "preload/table.h"
#include "text/display.h"
#include <errno.h>
#include <fcntl.h>
#include <gpupool/gpupool.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* Above the numbers that shell scripts pick, below the usual limit of 1,024. */
enum { SPARE_DESCRIPTOR = 900 };

static struct {
    pid_t process;  /* 0 unless GPUPOOL_CONF may ask for the summary */
    bool outermost; /* by the exit, the parent may be gone */
    long children_faults;
    struct stat error_file;
    int error_copy; /* many programs close stderr in an exit handler */
} at_start = {.error_copy = -1};

/* Grows with each child that has been waited for. */
static long children_faults(void) {
    struct rusage usage = {0};
    getrusage(RUSAGE_CHILDREN, &usage);
    return usage.ru_minflt;
}

static bool is_first_stderr(int descriptor) {
    struct stat file;
    return fstat(descriptor, &file) == 0 && file.st_dev == at_start.error_file.st_dev &&
           file.st_ino == at_start.error_file.st_ino;
}

/* A daemon would otherwise hold its parent's pipe open. */
static void close_error_copy(void) {
    if (is_first_stderr(at_start.error_copy))
        close(at_start.error_copy);
    at_start.error_copy = -1;
}

static bool parent_is_preloaded(void) {
    static const char name[] = "/libgpupool_preload.so";
    char path[32], text[4096] = "";
    snprintf(path, sizeof path, "/proc/%d/maps", (int)getppid());
    int maps = open(path, O_RDONLY | O_CLOEXEC);
    if (maps < 0)
        return false;
    bool found = false;
    /* The end of each piece stays in front of the next. */
    for (ssize_t got;
         !found && (got = read(maps, text + sizeof name, sizeof text - sizeof name)) > 0;) {
        found = memmem(text, sizeof name + got, name, strlen(name));
        memmove(text, text + got, sizeof name);
    }
    close(maps);
    return found;
}

__attribute__((constructor)) static void prepare_summary(void) {
    int saved_errno = errno;
    const char *settings = getenv("GPUPOOL_CONF");
    fstat(STDERR_FILENO, &at_start.error_file);
    if (settings && strcasestr(settings, "stats")) {
        at_start.process = getpid();
        at_start.outermost = !parent_is_preloaded();
        at_start.children_faults = children_faults();
        at_start.error_copy = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, SPARE_DESCRIPTOR);
        pthread_atfork(NULL, NULL, close_error_copy);
    }
    errno = saved_errno;
}

static bool should_report(void) {
    if (gp_cuda_user)
        return gp_cuda_user == getpid();
    return at_start.process == getpid() && at_start.outermost &&
           at_start.children_faults == children_faults();
}

/* Where to print, or -1. Either descriptor may by now belong to one of the program's own files. */
static int stats_output(void) {
    if (is_first_stderr(STDERR_FILENO))
        return STDERR_FILENO;
    return is_first_stderr(at_start.error_copy) ? at_start.error_copy : -1;
}

void gp_explain_out_of_memory(size_t size) {
    static atomic_flag explained = ATOMIC_FLAG_INIT;
    int output = stats_output();
    char stats[8];
    CUdevice device;
    gpupool_oom_report report;
    char *text;
    if (output < 0 || gpupool_get_option("stats", stats, sizeof stats) != GPUPOOL_OK ||
        strcmp(stats, "on") != 0 || atomic_flag_test_and_set(&explained) ||
        GP_HELPER(cuCtxGetDevice)(&device) != CUDA_SUCCESS ||
        gpupool_get_oom_report(device, size, &report) != GPUPOOL_OK ||
        gpupool_oom_report_string(&report, GPUPOOL_FORMAT_TEXT, &text) != GPUPOOL_OK)
        return;
    gp_say(output, "gpupool: %s", text);
    free(text);
}

/* Returns whether the pool was used at all. */
static bool print_pool(int output, const char *prefix, const char *pool, const gpupool_stats *s) {
    uint64_t allocations = s->hits + s->misses;
    if (allocations + s->failures == 0)
        return false;
    gp_say(output,
           "%s %s: %" PRIu64 " allocations, %.1f%% from the cache, %" PRIu64 " driver calls, "
           "%" PRIu64 " out of memory\n"
           "%s %s: peak %s in use and %s held; %" PRIu64 " buffer%s not freed\n",
           prefix, pool, allocations,
           allocations ? 100.0 * (double)s->hits / (double)allocations : 0.0, s->driver_calls,
           s->failures, prefix, pool, gp_size(s->peak_lock_bytes).text,
           gp_size(s->peak_alloc_bytes).text, s->lock_buffers, gp_plural(s->lock_buffers, "s"));
    return true;
}

static void print_summary(int output) {
    char prefix[96], pool[24];
    gpupool_stats stats;
    bool caught = false;
    snprintf(prefix, sizeof prefix, "gpupool: %.64s[%d]:", program_invocation_short_name,
             (int)getpid());
    for (int device = 0; device < GPUPOOL_MAX_DEVICES; device++) {
        snprintf(pool, sizeof pool, "device %d", device);
        gp_hook_exit_stats(device, &stats);
        caught |= print_pool(output, prefix, pool, &stats);
    }
    gp_hook_exit_stats(-1, &stats);
    caught |= print_pool(output, prefix, "pinned", &stats);
    if (!caught)
        gp_say(output, "%s caught no allocation: %s\n", prefix,
               gp_cuda_user ? "the program used CUDA, but not cudaMalloc or cudaMallocHost"
                            : "the program was not seen to use CUDA");
}

__attribute__((destructor)) static void report_at_exit(void) {
    int output = should_report() ? stats_output() : -1;
    if (output >= 0 && gp_hook_claim_summary() == GPUPOOL_OK)
        print_summary(output);
}
