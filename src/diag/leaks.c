/* Remembering where each live buffer was allocated. */
#include "diag/leaks.h"

#include "diag/files.h"
#include "diag/observers.h"
#include "diag/owned_lock.h"
#include <execinfo.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct call_site {
    gp_leak leak; /* but for the counts */
    _Atomic uint64_t bytes, buffers;
    void **addresses;
    struct call_site *next;
} call_site;

typedef struct buffer {
    const void *ptr;
    size_t size;
    call_site *site;
} buffer;

/* For writers. Nothing is locked under it but malloc. The report needs only the list of sites,
 * which grows at its head, and takes no lock. */
static gp_owned_lock lock;
static void *sites_by_stack, *buffers_by_ptr;
static call_site *_Atomic sites;
static _Atomic uint64_t allocations;

/* Found at the first allocation, since neither can be had safely at exit. */
static const gp_module *_Atomic own_module;
static FILE *exit_stream;

static int by_stack(const void *left, const void *right) {
    const call_site *a = left, *b = right;
    if (a->leak.depth != b->leak.depth)
        return a->leak.depth - b->leak.depth;
    int order = memcmp(a->addresses, b->addresses, a->leak.depth * sizeof(void *));
    return order ? order : a->leak.device - b->leak.device;
}

static int by_ptr(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)((const buffer *)left)->ptr,
              b = (uintptr_t)((const buffer *)right)->ptr;
    return (a > b) - (a < b);
}

static call_site *make_site(const call_site *key) {
    int depth = key->leak.depth;
    call_site *site = malloc(sizeof *site + depth * (sizeof(gp_frame) + sizeof(void *)));
    if (!site)
        return NULL;
    gp_frame *frames = (gp_frame *)(site + 1);
    *site = (call_site){.leak = key->leak, .addresses = (void **)(frames + depth)};
    site->leak.frames = frames;
    for (int i = 0; i < depth; i++) {
        site->addresses[i] = key->addresses[i];
        frames[i] = gp_frame_locate(key->addresses[i]);
    }
    return site;
}

/* Lets go of the lock while it looks a new stack up. */
static call_site *find_site(const call_site *key) {
    call_site **found = tfind(key, &sites_by_stack, by_stack);
    if (found)
        return *found;
    gp_owned_drop(&lock, GP_RANK_LEAKS);
    call_site *site = make_site(key);
    gp_owned_take(&lock, GP_RANK_LEAKS);
    found = site ? tsearch(site, &sites_by_stack, by_stack) : NULL;
    if (!found || *found != site) {
        free(site);
        return found ? *found : NULL;
    }
    site->next = sites;
    sites = site;
    return site;
}

static void forget(const void *ptr) {
    buffer **found = tfind(&(buffer){.ptr = ptr}, &buffers_by_ptr, by_ptr);
    if (!found)
        return;
    buffer *gone = *found;
    gone->site->bytes -= gone->size;
    gone->site->buffers--;
    tdelete(gone, &buffers_by_ptr, by_ptr);
    free(gone);
}

static void remember(call_site *site, const void *ptr, size_t size) {
    buffer *live = site ? malloc(sizeof *live) : NULL;
    if (!live)
        return;
    *live = (buffer){ptr, size, site};
    buffer **found = tsearch(live, &buffers_by_ptr, by_ptr);
    if (!found) {
        free(live);
        return;
    }
    if (*found != live) { /* The earlier one died with its context, and stays counted. */
        free(*found);
        *found = live;
    }
    site->bytes += size;
    site->buffers++;
    allocations++;
}

/* The lock is not taken before a fork, where its place among the pool's locks would depend on the
 * order of the handlers. So the child trusts none of the tables: the buffers are not its own. */
static void start_afresh(void) {
    static void *volatile abandoned[3]; /* for leak checkers to find */
    abandoned[0] = sites_by_stack;
    abandoned[1] = buffers_by_ptr;
    abandoned[2] = sites;
    (void)abandoned;
    lock = 0;
    sites_by_stack = buffers_by_ptr = NULL;
    sites = NULL;
    allocations = 0;
}

/* Not later: before glibc 2.36, this waits for any fork, which may be waiting for the caller. */
__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, start_afresh);
}

static ssize_t write_to_stderr(void *unused, const char *bytes, size_t size) {
    (void)unused;
    gp_write(STDERR_FILENO, bytes, size);
    return (ssize_t)size;
}

static void prepare_for_exit(void) {
    static char pending[1 << 16];
    own_module = gp_frame_locate(prepare_for_exit).module;
    exit_stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_to_stderr});
    if (exit_stream) {
        setvbuf(exit_stream, pending, _IOFBF, sizeof pending);
        __fsetlocking(exit_stream, FSETLOCKING_BYCALLER);
    }
}

void gp_leaks_note_alloc(int device, const void *ptr, size_t size) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_for_exit);
    void *addresses[GP_MAX_FRAMES];
    call_site key = {.leak = {.device = device, .depth = backtrace(addresses, GP_MAX_FRAMES)},
                     .addresses = addresses};
    if (!gp_owned_take(&lock, GP_RANK_LEAKS))
        return;
    remember(find_site(&key), ptr, size);
    gp_owned_drop(&lock, GP_RANK_LEAKS);
}

void gp_leaks_note_free(const void *ptr) {
    if (!gp_owned_take(&lock, GP_RANK_LEAKS))
        return;
    forget(ptr);
    gp_owned_drop(&lock, GP_RANK_LEAKS);
}

void gp_leaks_clear(void) {
    if (!gp_owned_take(&lock, GP_RANK_LEAKS))
        return;
    tdestroy(buffers_by_ptr, free);
    buffers_by_ptr = NULL;
    allocations = 0;
    for (call_site *site = sites; site; site = site->next)
        site->bytes = site->buffers = 0;
    gp_owned_drop(&lock, GP_RANK_LEAKS);
}

bool gp_leaks_list(gp_scratch *scratch, gp_leak_list *list) {
    const call_site *first = sites;
    size_t site_count = 0;
    for (const call_site *site = first; site; site = site->next)
        site_count++;
    *list = (gp_leak_list){.leaks = gp_scratch_alloc(scratch, site_count * sizeof(gp_leak)),
                           .own_module = own_module};
    for (const call_site *site = first; site && list->leaks; site = site->next) {
        gp_leak leak = site->leak;
        leak.buffers = site->buffers;
        leak.bytes = leak.buffers ? site->bytes : 0;
        if (leak.buffers)
            list->leaks[list->count++] = leak;
        list->bytes += leak.bytes;
        list->buffers += leak.buffers;
    }
    list->allocations = allocations;
    return list->leaks != NULL;
}

static void report(int exit_status, void *unused) {
    (void)exit_status;
    (void)unused;
    if (ftrylockfile(stdout) == 0) {
        fflush(stdout);
        funlockfile(stdout);
    }
    gp_leaks_print(exit_stream);
    fflush(exit_stream);
}

/* A handler added while destructors are running runs after them all, other libraries' too. */
__attribute__((destructor)) static void report_last(void) {
    if (allocations && exit_stream)
        on_exit(report, NULL);
}
