/* A library that is loaded with RTLD_DEEPBIND reaches the driver past every hook. From then on the
 * preload does not see all captures and launches, and the pool must not count on that.
 *
 * Like dlsym.c, this may run before any constructor, and is never instrumented. */
#include "preload/process.h"
#include "preload/trampoline.h"
#include <dlfcn.h>

GP_TRAMPOLINE(dlopen, gp_choose_dlopen);

__attribute__((used)) void *gp_choose_dlopen(const char *path, int mode) {
    static void *_Atomic next;
    if (!next) {
        void *(*find)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", GP_FIRST_GLIBC);
        next = find(RTLD_NEXT, "dlopen");
    }
    if (path && mode & RTLD_DEEPBIND)
        gp_lose_sight();
    return next;
}
