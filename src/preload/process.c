#include "preload/process.h"

#include "api/hooks.h"
#include "diag/files.h"
#include <gpupool/gpupool.h>
#include <unistd.h>

_Atomic pid_t gp_cuda_user;

/* Not pthread_once: a thread that waited there might hold the dynamic linker's lock. */
void gp_wake(void) {
    pid_t nobody = 0;
    gp_join_first_copy();
    gp_hook_activate();
    if (!atomic_compare_exchange_strong(&gp_cuda_user, &nobody, getpid()))
        return;
    if (gpupool_configure("") != GPUPOOL_OK)
        gp_say(STDERR_FILENO, "gpupool: pooling is off: %s\n", gpupool_last_error());
}
