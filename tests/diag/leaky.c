/* Allocates 1,000 buffers and leaks three, from the lines marked LEAK. */
#include "must.h"

#include <cuda.h>
#include <dlfcn.h>
#include <gpupool/gpupool.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef UNMODIFIED
#define ALLOCATE(ptr, size) MUST(cuMemAlloc((CUdeviceptr *)(ptr), size) == 0)
#define FREE(ptr) MUST(cuMemFree((CUdeviceptr)(ptr)) == 0)
#else
#define ALLOCATE(ptr, size) MUST(gpupool_alloc(ptr, size) == 0)
#define FREE(ptr) MUST(gpupool_free(ptr) == 0)
#endif

static void *buffers[995], *leaked, *until_exit, *until_destructor;
static pid_t parent;

__attribute__((noinline)) static void load_weights(void) {
    ALLOCATE(&leaked, 3 << 20); /* LEAK */
}

__attribute__((noinline)) void make_workspace(void) {
    ALLOCATE(&leaked, 20000); /* LEAK */
}

__attribute__((always_inline)) static inline void make_counter(void) {
    ALLOCATE(&leaked, 4); /* LEAK */
}

static void free_at_exit(void) {
    if (getpid() == parent)
        FREE(until_exit);
}

__attribute__((destructor)) static void free_in_destructor(void) {
    if (getpid() == parent)
        FREE(until_destructor);
}

static void start_driver(void) {
#ifdef UNMODIFIED
    CUcontext context;
    MUST(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
#endif
}

static void act(const char *action, const char *plugin_path) {
    if (strcmp(action, "fork") == 0) {
        if (fork() == 0)
            exit(0);
        MUST(wait(NULL) > 0);
        return;
    }
#ifndef UNMODIFIED
    char *json;
    MUST(gpupool_leak_report(GPUPOOL_FORMAT_JSON, &json) == GPUPOOL_OK);
    puts(json);
    free(json);
    (void)plugin_path;
#else
    if (strcmp(action, "reset") == 0) {
        free_at_exit();
        free_in_destructor();
        parent = 0;
        MUST(cuDevicePrimaryCtxReset(0) == CUDA_SUCCESS);
        return;
    }
    void *plugin = dlopen(plugin_path, RTLD_NOW);
    MUST(plugin);
    ((void (*)(void))dlsym(plugin, action))();
    if (strcmp(action, "plugin_leak") == 0)
        MUST(dlclose(plugin) == 0 && chdir("/") == 0);
#endif
}

int main(int argc, char **argv) {
    parent = getpid();
    atexit(free_at_exit);
    start_driver();
    ALLOCATE(&until_exit, 100);
    ALLOCATE(&until_destructor, 100);
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
        ALLOCATE(&buffers[i], 1000 + 64 * i);
    make_counter();
    load_weights();
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
        FREE(buffers[i]);
    make_workspace();
    if (argc > 1)
        act(argv[1], argv[2]);
    if (argc > 3 && strcmp(argv[3], "remove") == 0)
        MUST(unlink(argv[2]) == 0);
    return 0;
}
