#include "pool/runtime.h"

#include "api/entries.h"
#include "pool/error.h"
#include "pool/gate.h"
#include "pool/heap.h"
#include "pool/thread.h"
#include <errno.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

static pthread_mutex_t runtime_mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool touched_driver, preloaded;
static atomic_int device_count; /* 0 until started */
static atomic_uint spawned_threads;

void gp_api_hook_activate(void) {
    preloaded = true;
    gp_detours &= ~GP_DETOUR_UNANNOUNCED;
}

void gp_api_hook_lose_sight(void) {
    preloaded = false;
    if (!gp_option(GP_OPTION_CAPTURES))
        gp_detours |= GP_DETOUR_UNANNOUNCED;
}

bool gp_runtime_preloaded(void) {
    return preloaded;
}

bool gp_runtime_forked(void) {
    return GP_PEEK(gp_detours) & GP_DETOUR_FORKED;
}

int gp_runtime_device_count(void) {
    return device_count;
}

gpupool_status gp_runtime_start(void) {
    if (gp_runtime_forked())
        return gp_fail(GPUPOOL_ERROR_FORKED,
                       "CUDA cannot be used in a forked child of a process that has used it");
    if (GP_LIKELY(device_count))
        return GPUPOOL_OK;
    GP_TRY(gp_options_load());
    const char *failure = gp_driver_open();
    if (failure)
        return gp_fail(GPUPOOL_ERROR_NO_DRIVER, "%s", failure);
    int count = 0;
    touched_driver = true;
    CUresult result = gp_cu.init(0);
    if (result == CUDA_SUCCESS)
        result = gp_cu.device_get_count(&count);
    if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY ||
        (result == CUDA_SUCCESS && !count))
        return gp_fail(GPUPOOL_ERROR_NO_DRIVER, "the CUDA driver sees no device");
    GP_TRY(gp_check(result, "start the driver"));
    device_count = (int)gp_min(count, GPUPOOL_MAX_DEVICES);
    return GPUPOOL_OK;
}

gpupool_status gp_runtime_check_device(int device) {
    GP_TRY(gp_runtime_start());
    if (device < 0 || device >= device_count)
        return gp_fail(GPUPOOL_ERROR_INVALID_DEVICE, "there is no device %d; the last is %d",
                       device, device_count - 1);
    return GPUPOOL_OK;
}

gpupool_status gp_runtime_primary_context(int device, CUcontext *context) {
    static CUcontext retained[GPUPOOL_MAX_DEVICES];
    unsigned long long id;
    CUresult result = CUDA_SUCCESS;
    pthread_mutex_lock(&runtime_mutex);
    /* After a reset the handle is the same, but it works only once it is retained again. */
    if (!retained[device] || gp_cu.ctx_get_id(retained[device], &id) != CUDA_SUCCESS)
        result = gp_cu.primary_retain(&retained[device], device);
    *context = retained[device];
    pthread_mutex_unlock(&runtime_mutex);
    return gp_check(result, "get the device's primary context");
}

/* A child may still use options and host memory, so their locks must be free in it. It is refused
 * everything else before it reaches a lock. */
static void before_fork(void) {
    gp_options_lock();
    gp_heaps_lock();
    gp_host_heap_lock();
    gp_threads_lock();
    gp_spares_lock();
}

static void after_fork(void) {
    gp_spares_unlock();
    gp_threads_unlock();
    gp_host_heap_unlock();
    gp_heaps_unlock();
    gp_options_unlock();
}

static void after_fork_in_child(void) {
    after_fork();
    if (!touched_driver)
        return;
    gp_detours |= GP_DETOUR_FORKED;
    gp_this_thread->blocks = NULL;
}

void gp_runtime_watch_forks(void) {
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

bool gp_runtime_spawn(void *(*run)(void *), const char *name) {
    sigset_t all, previous;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    bool started = pthread_create(&thread, NULL, run, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (started) {
        spawned_threads++;
        pthread_setname_np(thread, name);
        pthread_detach(thread);
    }
    return started;
}

/* /proc/self/exe goes with the main thread. The folder of threads has a link for each, the ended
 * main one included, and two of its own. */
bool gp_runtime_retire_if_alone(void) {
    struct stat threads;
    unsigned own = spawned_threads;
    char first;
    if (readlink("/proc/self/exe", &first, 1) > 0 || errno != ENOENT ||
        stat("/proc/self/task", &threads) != 0 || threads.st_nlink != own + 3)
        return false;
    spawned_threads--;
    return true;
}
