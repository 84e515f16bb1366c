#include "preload/table.h"

#include "driver/driver.h"
#include "preload/dlsym.h"
#include "preload/process.h"
#include <dlfcn.h>
#include <string.h>

#define DECLARE(symbol, name, version) void hook_##symbol(void) __asm__(#symbol);
GP_PRELOAD_TABLE(DECLARE, DECLARE, DECLARE, GP_ROW_SKIP)

#define HOOKED(symbol, name, version) {#symbol, #name, version, hook_##symbol},
#define UNHOOKED(symbol, name, version) {#symbol, #name, version, NULL},
static const struct {
    const char *symbol, *name;
    int version;
    void (*hook)(void);
} rows[] = {GP_PRELOAD_TABLE(HOOKED, HOOKED, HOOKED, UNHOOKED)};

static void *_Atomic driver_functions[GP_ROW_COUNT];

gp_row gp_row_of_symbol(const char *symbol) {
    for (gp_row row = 0; row < GP_ROW_COUNT; row++)
        if (rows[row].hook && strcmp(rows[row].symbol, symbol) == 0)
            return row;
    return GP_NO_ROW;
}

/* The rows of one name run from old to new, each per-thread form after its legacy one. */
gp_row gp_row_of_name(const char *name, int version, bool per_thread) {
    gp_row newest = GP_NO_ROW;
    for (gp_row row = 0; row < GP_ROW_COUNT; row++)
        if (rows[row].hook && rows[row].version <= version && strcmp(rows[row].name, name) == 0 &&
            (per_thread || !strstr(rows[row].symbol, "_ptsz")))
            newest = row;
    return newest;
}

int gp_row_version(gp_row row) {
    return rows[row].version;
}

void *gp_row_hook(gp_row row) {
    return (void *)rows[row].hook;
}

/* The driver is never closed, since its addresses are kept. The next dlsym is asked, so that a tool
 * which hooks it after us still sees the calls that we pass on. */
static void *look_up(gp_row row, int mode) {
    void *function = driver_functions[row];
    if (function)
        return function;
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | mode);
    function = driver ? gp_next_dlsym()(driver, rows[row].symbol) : NULL;
    if (function)
        driver_functions[row] = function;
    else
        dlerror();
    return function;
}

void *gp_row_in_driver(gp_row row) {
    return look_up(row, RTLD_NOLOAD);
}

static CUresult without_driver(void) {
    return CUDA_ERROR_NOT_INITIALIZED;
}

/* A hook that runs before the driver is loaded has displaced some library's stub, which would have
 * loaded it. */
void *gp_real(gp_row row) {
    gp_note_cuda_use();
    void *function = gp_row_in_driver(row);
    if (!function)
        function = gp_real_dlsym(RTLD_NEXT, rows[row].symbol);
    if (!function)
        function = look_up(row, RTLD_LOCAL);
    return function ? function : (void *)without_driver;
}
