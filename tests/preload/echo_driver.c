/* A libcuda.so.1 with every function of the hook table, each of which only reports its call. */
#include "preload/echo.h"
#include "preload/table.h"

echo_function echo;

#define DEFINE(symbol, name, version)                                \
    GP_HOOK_AS(echo_##symbol, #symbol, EIGHT_WORDS) {                \
        return echo(#symbol, (uintptr_t[]){a, b, c, d, e, f, g, h}); \
    }
GP_PRELOAD_TABLE(DEFINE, DEFINE, DEFINE, DEFINE)
