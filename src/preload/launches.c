/* The calls that can queue work which waits. The pool holds them back while it releases memory
 * unasked. A launch may also need memory of its own, for a kernel's stack or its code.
 *
 * As in retry.c one signature serves them all: on the stack too, each argument takes a word. */
#include "preload/retry.h"
#include "preload/table.h"

#define ELEVEN_WORDS SIX_WORDS, uintptr_t g, uintptr_t h, uintptr_t i, uintptr_t j, uintptr_t k

#define REPORTED(call)            \
    ({                            \
        gp_hook_launch_begin();   \
        CUresult queued = (call); \
        gp_hook_launch_end();     \
        queued;                   \
    })

__attribute__((noinline)) static CUresult launch(ELEVEN_WORDS, gp_row row) {
    CUresult (*real)(ELEVEN_WORDS) = gp_real(row);
    return GP_RETRIED(REPORTED(real(a, b, c, d, e, f, g, h, i, j, k)), gp_current_device());
}

#define DEFINE_LAUNCH(symbol, name, version)                         \
    GP_HOOK_AS(hook_##symbol, #symbol, ELEVEN_WORDS) {               \
        return launch(a, b, c, d, e, f, g, h, i, j, k, GP_##symbol); \
    }
GP_PRELOAD_TABLE(GP_ROW_SKIP, GP_ROW_SKIP, DEFINE_LAUNCH, GP_ROW_SKIP)
