/* What the speed benchmark asks of an allocator. Each program defines `speed_allocators`. */
#ifndef GP_SPEED_ALLOCATOR_H
#define GP_SPEED_ALLOCATOR_H

#include <cuda.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What the operation "gc" allocates and frees before it collects. */
enum { SPEED_GARBAGE_BYTES = 4 << 20 };

typedef struct speed_buffer {
    void *ptr;
    size_t size;
    CUstream stream;
} speed_buffer;

/* A call to time in place of a free and an allocation. It is given a live buffer. */
typedef struct speed_operation {
    const char *name;
    void (*run)(const speed_buffer *buffer);
} speed_operation;

typedef struct speed_allocator {
    const char *name;
    void *(*alloc)(size_t size, CUstream stream); /* NULL when out of memory */
    void (*free)(void *ptr, size_t size, CUstream stream);
    /* The rest may be NULL. */
    void (*start)(const CUstream *streams, unsigned count); /* device 0's context is current */
    uint64_t (*misses)(void);
    const speed_operation *operations; /* ends with an entry that has no name */
} speed_allocator;

/* Ends with an entry that has no name. */
extern const speed_allocator speed_allocators[];

/* Queues a kernel that ends only if it is waited for. Needs the simulated driver. */
void speed_occupy(CUstream stream);

/* Ends the process unless `status`, the result of `call`, is 0. */
void speed_check(int status, const char *call);
#define MUST(call) speed_check((call), #call)

#ifdef __cplusplus
}
#endif
#endif
