#include "diag/scratch.h"

#include "core/base.h"
#include <string.h>
#include <sys/mman.h>

enum { SMALLEST_CHUNK = 1 << 20 };

typedef struct gp_scratch_chunk {
    _Alignas(max_align_t) struct gp_scratch_chunk *older;
    size_t size, used;
} gp_scratch_chunk;

void *gp_scratch_alloc(gp_scratch *scratch, size_t size) {
    gp_scratch_chunk *chunk = scratch->newest;
    size = gp_round_up(size, _Alignof(max_align_t));
    if (!chunk || size > chunk->size - chunk->used) {
        size_t whole = gp_max(sizeof *chunk + size, SMALLEST_CHUNK);
        chunk = mmap(NULL, whole, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (chunk == MAP_FAILED)
            return NULL;
        *chunk = (gp_scratch_chunk){scratch->newest, whole, sizeof *chunk};
        scratch->newest = chunk;
    }
    chunk->used += size;
    return (char *)chunk + chunk->used - size;
}

void gp_scratch_free(gp_scratch *scratch) {
    for (gp_scratch_chunk *chunk; (chunk = scratch->newest);) {
        scratch->newest = chunk->older;
        munmap(chunk, chunk->size);
    }
}

/* Shell's method. */
void gp_sort(void *items, size_t count, size_t size, int (*compare)(const void *, const void *)) {
    char *first = items, held[size];
    for (size_t gap = count; gap > 1;) {
        gap = gap / 3 + 1;
        for (size_t next = gap; next < count; next++) {
            size_t place = next;
            for (; place >= gap; place -= gap) {
                char *earlier = first + (place - gap) * size, *later = first + place * size;
                if (compare(earlier, later) <= 0)
                    break;
                memcpy(held, earlier, size);
                memcpy(earlier, later, size);
                memcpy(later, held, size);
            }
        }
    }
}
