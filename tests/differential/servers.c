#include "differential/servers.h"

#include "differential/allocator.h"

#include <dlfcn.h>
#include <err.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define SERVER_FILES "DIFFERENTIAL_SERVER_FILES"

/* Last resorts, for a run that spins, and for one whose watching thread is stuck too. */
enum { CPU_SECONDS = 10, SECONDS = 120 };

static job *shared;
static int channels[2];

/* ThreadSanitizer would sleep for a second at the end of every run. */
const char *__tsan_default_options(void) {
    return "atexit_sleep_ms=0";
}

static void map_job(int file) {
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED)
        err(2, "cannot share memory");
}

static void run_in_child(void) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CPU, &(struct rlimit){CPU_SECONDS, CPU_SECONDS + 1});
        alarm(SECONDS);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        (shared->mode == PLAIN ? run_plain : run_pooled)(shared);
        _exit(0);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0)
        err(2, "cannot run a program");
    if (WIFSIGNALED(status))
        differs(&shared->verdict,
                WTERMSIG(status) == SIGXCPU || WTERMSIG(status) == SIGALRM ? HANG : CRASH, "%s",
                strsignal(WTERMSIG(status)));
    else if (status)
        differs(&shared->verdict, CRASH, "exit status %d", WEXITSTATUS(status));
}

static void serve(char *files) {
    map_job((int)strtol(files, &files, 10));
    int channel = (int)strtol(files, NULL, 10);
    for (char request; recv(channel, &request, 1, 0) > 0; send(channel, &request, 1, 0))
        run_in_child();
    exit(0);
}

static const char *library_with(const char *symbol) {
    Dl_info library;
    return dladdr(dlsym(RTLD_DEFAULT, symbol), &library) ? library.dli_fname : "";
}

/* The preload beside whichever libgpupool was loaded. A sanitizer's runtime must come before it. */
static void set_preload(void) {
    const char *linked = library_with("gpupool_alloc");
    char path[PATH_MAX], list[2 * PATH_MAX];
    snprintf(path, sizeof path, "%.*s/libgpupool_preload.so", (int)(strrchr(linked, '/') - linked),
             linked);
    if (access(path, R_OK) != 0)
        err(2, "%s", path);
    snprintf(list, sizeof list, "%s:%s", library_with("__sanitizer_print_stack_trace"), path);
    setenv("LD_PRELOAD", list, true);
}

static int start_server(char **arguments, int file, bool preloaded) {
    int ends[2];
    pid_t child = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) ? -1 : fork();
    if (child < 0)
        err(2, "cannot start a server");
    if (child) {
        close(ends[1]);
        return ends[0];
    }
    char files[32];
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    snprintf(files, sizeof files, "%d %d", file, dup(ends[1]));
    setenv(SERVER_FILES, files, true);
    setenv("LD_BIND_NOW", "1", true);      /* once, and not in every run */
    setenv("MALLOC_ARENA_MAX", "1", true); /* a new thread then maps no memory */
    unsetenv("GPUPOOL_CONF");
    unsetenv("GPUPOOL_SIM");
    if (preloaded)
        set_preload();
    execv("/proc/self/exe", arguments);
    err(2, "cannot start a server");
}

/* Only one thread runs at a time, and it wakes the next far sooner on its own core. */
static void stay_on_this_core(void) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(sched_getcpu(), &cores);
    sched_setaffinity(0, sizeof cores, &cores);
    prctl(PR_SET_TIMERSLACK, 1000);
}

void servers_start(char **arguments) {
    char *files = getenv(SERVER_FILES);
    if (files)
        serve(files);
    int file = memfd_create("job", 0);
    if (file < 0 || ftruncate(file, sizeof *shared) != 0)
        err(2, "cannot share memory");
    map_job(file);
    stay_on_this_core();
    for (int preloaded = 0; preloaded < 2; preloaded++)
        channels[preloaded] = start_server(arguments, file, preloaded);
}

verdict servers_run(int way, program *script, bool generates) {
    int channel = channels[MODES[way].preloaded];
    char request = 0;
    *shared = (job){.mode = way, .generates = generates, .script = *script};
    if (send(channel, &request, 1, MSG_NOSIGNAL) != 1 || recv(channel, &request, 1, 0) != 1)
        errx(2, "a server has gone");
    *script = shared->script;
    return shared->verdict;
}
