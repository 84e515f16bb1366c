/* Puts an allocator of your own into `gpupool replay` and `gpupool compare`.
 *
 * Build a shared library that defines `gpupool_rival_entry`; it need not link anything. Every
 * replay runs on one thread of a process of its own, so state can be static and is never torn down.
 * Leave all use of CUDA to `start` and later: the library is loaded before that process forks. */
#ifndef GPUPOOL_RIVAL_H
#define GPUPOOL_RIVAL_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GPUPOOL_RIVAL_VERSION 1

struct CUevent_st;

/* The device of a replay, simulated or real. Its context is current, so an allocator may also call
 * libcuda.so.1 itself: memory is counted either way. The CPU cannot touch device addresses. */
typedef struct gpupool_rival_device {
    uint64_t capacity; /* the bytes that were free at the start */
    unsigned stream_count;
    struct CUstream_st *const *streams; /* one for each stream of the trace */

    uint64_t (*alloc)(uint64_t size); /* cuMemAlloc; 0 when out of memory */
    void (*free)(uint64_t address);   /* cuMemFree, which waits for the device */
    uint64_t (*free_bytes)(void);     /* cuMemGetInfo */
    void (*synchronize)(unsigned stream);

    /* Virtual memory. Sizes and addresses are multiples of 2 MiB. */
    uint64_t (*reserve)(uint64_t size); /* addresses only; 0 on failure */
    /* Backs a reserved range with new pages: all of it, or on false none. */
    bool (*map)(uint64_t address, uint64_t size, uint64_t page_size);
    /* Gives back the whole pages that make up a range. Does not wait. */
    void (*unmap)(uint64_t address, uint64_t size);

    /* With --lag, kernels may still use a buffer that is freed, until the work that was queued on
     * the stream of the free has finished. None of these blocks. */
    void (*follow)(unsigned stream, unsigned other); /* waits for the other's work so far */
    /* Records `*event`, which is made if it is NULL, behind the stream's work so far. */
    void (*record)(struct CUevent_st **event, unsigned stream);
    bool (*has_finished)(struct CUevent_st *event);
} gpupool_rival_device;

typedef struct gpupool_rival_buffer {
    uint64_t size;    /* as requested: from 1 byte to 64 TiB */
    uint64_t address; /* set by alloc */
    void *user;       /* whatever alloc wants free to see */
} gpupool_rival_buffer;

typedef struct gpupool_rival {
    unsigned version; /* GPUPOOL_RIVAL_VERSION */
    const char *name;
    bool is_model; /* it imitates another allocator, and every output says so */

    /* Called first. `device` stays valid. Returns false if the allocator cannot run. */
    bool (*start)(const gpupool_rival_device *device);
    /* Returns false when out of memory, which ends the replay. `stream` indexes `streams`. */
    bool (*alloc)(gpupool_rival_buffer *buffer, unsigned stream);
    void (*free)(const gpupool_rival_buffer *buffer, unsigned stream);
} gpupool_rival;

__attribute__((visibility("default"))) extern const gpupool_rival gpupool_rival_entry;

#ifdef __cplusplus
}
#endif
#endif
