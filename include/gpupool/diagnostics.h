/* Where the memory went: the out-of-memory report, leaks and snapshots. */
#ifndef GPUPOOL_DIAGNOSTICS_H
#define GPUPOOL_DIAGNOSTICS_H

#include <gpupool/device.h>
#include <gpupool/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum gpupool_oom_cause {
    GPUPOOL_OOM_NONE,            /* the request fits now */
    GPUPOOL_OOM_IN_USE,          /* the program's buffers */
    GPUPOOL_OOM_LOCKED,          /* buffers under gpupool_lock, freed or not */
    GPUPOOL_OOM_GRAPHS,          /* freed memory that graphs hold */
    GPUPOOL_OOM_CACHED,          /* idle memory that the request could not use */
    GPUPOOL_OOM_LIMIT,           /* the device has room, but a limit has not */
    GPUPOOL_OOM_OTHER_PROCESSES, /* without NVML, all that is outside the pools */
    GPUPOOL_OOM_UNPOOLED,        /* this process's contexts, code and other allocators */
    GPUPOOL_OOM_TOO_LARGE        /* the request exceeds the whole device */
} gpupool_oom_cause;

#define GPUPOOL_OOM_LARGEST 8

typedef struct gpupool_oom_report {
    int device;
    gpupool_oom_cause cause; /* the main one */
    uint64_t request_bytes;
    uint64_t limit_bytes; /* or GPUPOOL_NO_LIMIT */
    uint64_t total_bytes; /* the sum of the next seven */
    uint64_t in_use_bytes, locked_bytes, graph_bytes, cached_bytes;
    uint64_t other_process_bytes, unpooled_bytes, free_bytes;
    uint64_t pending_bytes; /* the part of cached_bytes that waits for work on the device */
    int other_processes;    /* how many, or -1 where NVML cannot tell */
    int largest_count;
    gpupool_range largest[GPUPOOL_OOM_LARGEST]; /* buffers in use or locked, largest first */
    /* If the request was made to a pool from gpupool_pool_create, that pool's limit and all that it
     * holds; otherwise GPUPOOL_NO_LIMIT and 0. */
    uint64_t pool_limit_bytes, pool_bytes;
    uint64_t spare[6];
} gpupool_oom_report;

/* Explains why `size` bytes cannot be had on a device. Call it after an allocation has failed, or
 * from an out-of-memory handler. If this thread last ran out in a created pool, on that device and
 * with that size, that pool's limit counts too. It frees nothing, and is safe during a capture.
 * Errors: _INVALID_DEVICE; _OUT_OF_MEMORY if host memory has run out too. */
gpupool_status gpupool_get_oom_report(int device, size_t size, gpupool_oom_report *report);

/* Writes a report out. Errors: _INVALID_ARGUMENT if it is not one that gpupool made. */
gpupool_status gpupool_oom_report_string(const gpupool_oom_report *report, gpupool_format format,
                                         char **text);

/* The buffers allocated since the `leaks` option was turned on and not yet freed, grouped by call
 * stack, most bytes first. Reads names and lines from the loaded files, and makes no driver call.
 * Errors: _INVALID_OPTION while `leaks` is off. */
gpupool_status gpupool_leak_report(gpupool_format format, char **text);

/* Every region and buffer of every pool, as JSON that the caller passes to free(). Makes no driver
 * call. Errors: _OUT_OF_MEMORY. */
gpupool_status gpupool_snapshot(char **json);

#ifdef __cplusplus
}
#endif
#endif
