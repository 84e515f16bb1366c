#include "stress/host_memory.h"

#include "pool/heap/routes.h"
#include "stress/invariants.h"
#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_aligned_alloc(size_t alignment, size_t size);
void *__real_reallocarray(void *old, size_t count, size_t size);
int __real_posix_memalign(void **memory, size_t alignment, size_t size);
void __real_free(void *memory);
void *__real_tsearch(const void *key, void **root, int (*compare)(const void *, const void *));
FILE *__real_open_memstream(char **text, size_t *length);

typedef struct block {
    uintptr_t start;
    size_t size;
    bool reached;
} block;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *blocks; /* a tree, whose nodes are not among them */
static size_t bytes, slab_records;
static _Atomic uint64_t allocations;
static uint64_t countdown;
static bool lasting;

size_t host_bytes(void) {
    pthread_mutex_lock(&mutex);
    size_t now = bytes;
    pthread_mutex_unlock(&mutex);
    return now;
}

void fail_host_allocation(uint64_t nth, bool from_then_on) {
    countdown = nth;
    lasting = from_then_on;
}

uint64_t host_allocations(void) {
    return allocations;
}

static bool must_fail(void) {
    allocations++;
    if (!countdown || --countdown)
        return false;
    countdown = lasting;
    errno = ENOMEM;
    return true;
}

/* Blocks that overlap are equal, so an address inside one finds it. */
static int by_place(const void *left, const void *right) {
    const block *a = left, *b = right;
    return a->start < b->start ? -(b->start - a->start >= a->size) : a->start - b->start >= b->size;
}

static block *block_at(const void *address) {
    block **found = tfind(&(block){.start = (uintptr_t)address, .size = 1}, &blocks, by_place);
    return found ? *found : NULL;
}

static void *noted(void *memory, size_t size) {
    block *added = __real_malloc(sizeof *added);
    REQUIRE(memory && added);
    *added = (block){.start = (uintptr_t)memory, .size = gp_max(size, 1)};
    pthread_mutex_lock(&mutex);
    REQUIRE(__real_tsearch(added, &blocks, by_place));
    bytes += added->size;
    pthread_mutex_unlock(&mutex);
    return memory;
}

static void *forgotten(void *memory) {
    pthread_mutex_lock(&mutex);
    block *gone = block_at(memory);
    if (gone) {
        bytes -= gone->size;
        tdelete(gone, &blocks, by_place);
        __real_free(gone);
    }
    pthread_mutex_unlock(&mutex);
    return memory;
}

void *__wrap_malloc(size_t size) {
    return must_fail() ? NULL : noted(__real_malloc(size), size);
}

void *__wrap_calloc(size_t count, size_t size) {
    return must_fail() ? NULL : noted(__real_calloc(count, size), count * size);
}

void *__wrap_aligned_alloc(size_t alignment, size_t size) {
    if (must_fail())
        return NULL;
    if (alignment == sizeof(gp_range)) /* a slab's first record links it to the others */
        slab_records += size / sizeof(gp_range) - 1;
    return noted(__real_aligned_alloc(alignment, size), size);
}

void *__wrap_reallocarray(void *old, size_t count, size_t size) {
    return must_fail() ? NULL
                       : noted(__real_reallocarray(forgotten(old), count, size), count * size);
}

int __wrap_posix_memalign(void **memory, size_t alignment, size_t size) {
    if (must_fail())
        return ENOMEM;
    OK(__real_posix_memalign(memory, alignment, size));
    noted(*memory, size);
    return 0;
}

void __wrap_free(void *memory) {
    __real_free(forgotten(memory));
}

/* These two allocate inside the C library. */

void *__wrap_tsearch(const void *key, void **root, int (*compare)(const void *, const void *)) {
    return !tfind(key, root, compare) && must_fail() ? NULL : __real_tsearch(key, root, compare);
}

FILE *__wrap_open_memstream(char **text, size_t *length) {
    return must_fail() ? NULL : __real_open_memstream(text, length);
}

/* Reads the padding between variables too. */
__attribute__((no_sanitize("address"))) static void reach_from(const char *start, const char *end) {
    for (void *const *word = (void *const *)start; (const char *)(word + 1) <= end; word++) {
        block *found = *word ? block_at(*word) : NULL;
        if (found && !found->reached) {
            found->reached = true;
            reach_from((const char *)found->start, (const char *)found->start + found->size);
        }
    }
}

static void require_reached(const void *node, VISIT visit, int depth) {
    block *each = *(block *const *)node;
    (void)depth;
    if (visit != postorder && visit != leaf)
        return;
    if (!each->reached)
        FAIL("%zu bytes of host memory have leaked", each->size);
    each->reached = false;
}

static size_t records_in_stock(void) {
    gp_range *all = NULL;
    size_t count = 0;
    fail_host_allocation(1, true);
    gp_spares_reserve(&all, slab_records + 1);
    fail_host_allocation(0, false);
    for (const gp_range *each = all; each; each = each->next)
        count++;
    gp_spares_shed(&all, 0, SIZE_MAX);
    return count;
}

void check_no_host_leak(void) {
    extern char __data_start[], _end[];
    REQUIRE_EQUAL(check_invariants() + records_in_stock(), slab_records);
    reach_from(__data_start, (const char *)gp_hints); /* which are large, and own nothing */
    reach_from((const char *)gp_hints + sizeof gp_hints, _end);
    twalk(blocks, require_reached);
}
