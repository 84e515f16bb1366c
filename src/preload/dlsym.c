/* The dlsym hook, by which cudart and most other programs come to the driver.
 *
 * dlsym resolves RTLD_NEXT and RTLD_DEFAULT from its return address. So the hook asks
 * gp_choose_dlsym which function should answer, and jumps there with the stack as the caller left
 * it.
 *
 * Allocators and sanitizers call dlsym while they start, before any constructor. Unless the name is
 * CUDA's, this file therefore calls only the dynamic linker, and it is never instrumented. */
#include "preload/dlsym.h"

#include "driver/driver.h"
#include "preload/table.h"
#include "preload/trampoline.h"
#include <dlfcn.h>
#include <link.h>

GP_TRAMPOLINE(dlsym, gp_choose_dlsym);

gp_dlsym_function gp_next_dlsym(void) {
    static _Atomic gp_dlsym_function next;
    if (!next) {
        gp_dlsym_function own = (gp_dlsym_function)dlvsym(RTLD_NEXT, "dlsym", GP_FIRST_GLIBC);
        next = (gp_dlsym_function)own(RTLD_NEXT, "dlsym");
    }
    return next;
}

static void *answer_with_hook(void *handle, const char *symbol) {
    (void)handle;
    dlerror();
    return gp_row_hook(gp_row_of_symbol(symbol));
}

/* The failed search leaves a message for dlerror. */
static void *answer_not_found(void *handle, const char *symbol) {
    (void)handle;
    gp_real_dlsym(RTLD_NEXT, symbol);
    return NULL;
}

static bool in_main_program(const void *address) {
    Dl_info info;
    struct link_map *object;
    return dladdr1(address, &info, (void **)&object, RTLD_DL_LINKMAP) && !object->l_prev;
}

/* Whether a search of the global scope would fail if it were not for our own export. */
static bool only_we_define(gp_row row, const char *symbol) {
    return gp_real_dlsym(RTLD_DEFAULT, symbol) == gp_row_hook(row) &&
           !gp_real_dlsym(RTLD_NEXT, symbol);
}

__attribute__((used)) gp_dlsym_function gp_choose_dlsym(void *handle, const char *symbol,
                                                        const void *caller) {
    gp_dlsym_function next = gp_next_dlsym();
    gp_row row = symbol[0] == 'c' && symbol[1] == 'u' ? gp_row_of_symbol(symbol) : GP_NO_ROW;
    if (row == GP_NO_ROW)
        return next;
    if (handle == RTLD_DEFAULT || handle == RTLD_NEXT) {
        /* A library also searches what was loaded along with it, which may include the driver. */
        bool may_see_driver = !in_main_program(caller) && gp_row_in_driver(row);
        return !may_see_driver && only_we_define(row, symbol) ? answer_not_found : next;
    }
    void *found = next(handle, symbol);
    if (found == gp_row_hook(row)) /* the handle of the main program */
        return only_we_define(row, symbol) ? answer_not_found : next;
    return found && found == gp_row_in_driver(row) ? answer_with_hook : next;
}

/* AddressSanitizer refuses to start behind any preload, lest that replace malloc. We do not. */
__attribute__((visibility("default"))) const char *__asan_default_options(void) {
    return "verify_asan_link_order=0";
}
