/* The jemalloc arena of `gpupool compare`, at its fastest: with a cache for each thread, and sized
 * frees. It knows nothing of streams, so it has less to do than any GPU allocator. */
#include "speed/allocator.h"

#include "cli/cli.h"
#include "cli/lab/device.h"
#include "rivals/rivals.h"
#include <err.h>
#include <jemalloc/jemalloc.h>
#include <stdarg.h>

/* The replay's device reports through this. */
int cli_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    verrx(CLI_BAD_INPUT, format, arguments);
}

static void start(const CUstream *streams, unsigned count) {
    (void)streams, (void)count;
    MUST(!rival_jemalloc.start(device_open((lab_setup){.gpu = true}, 1)));
}

static int flags(void) {
    static __thread int own;
    if (!own) {
        unsigned cache;
        size_t size = sizeof cache;
        MUST(mallctl("tcache.create", &cache, &size, NULL, 0));
        own = rival_jemalloc_flags() | MALLOCX_TCACHE(cache);
    }
    return own;
}

static void *allocate(size_t size, CUstream stream) {
    (void)stream;
    gpupool_rival_buffer buffer = {size, (uint64_t)mallocx(size, flags()), NULL};
    if (!buffer.address)
        rival_jemalloc.alloc(&buffer, 0); /* which purges */
    return (void *)buffer.address;
}

static void release(void *ptr, size_t size, CUstream stream) {
    (void)stream;
    sdallocx(ptr, size, flags());
}

const speed_allocator speed_allocators[] = {{"jemalloc", allocate, release, start, NULL, NULL},
                                            {0}};
