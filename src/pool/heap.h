/* A heap: one kind of a pool's memory, divided among caches.
 *
 * Locks are taken in this order: the contexts', a heap's, then the graphs', the attachments' or a
 * pool's meter, then caches, then the leaves (a context's, the stock of records). Only the holder
 * of a heap's lock holds two of its caches. None is held across a wait for the device. */
#ifndef GP_POOL_HEAP_H
#define GP_POOL_HEAP_H

#include "pool/cache.h"
#include "pool/options.h"
#include "pool/pool.h"

typedef enum gp_heap_kind {
    GP_HEAP_BLOCKS,        /* whole cuMemAlloc blocks; a cache for each thread */
    GP_HEAP_STREAM_BLOCKS, /* the same, with a cache for each stream */
    GP_HEAP_PAGES,         /* mapped pages, split freely; a cache for each stream */
    GP_HEAP_PINNED,        /* cuMemHostAlloc regions, split; a cache for each thread */
    GP_HEAP_PINNED_BLOCKS, /* whole cuMemHostAlloc blocks; a cache for each thread */
    GP_HEAP_HOST           /* the process's allocator, never cached */
} gp_heap_kind;

/* How far giving memory back may go. */
typedef enum gp_urgency {
    GP_UNASKED,    /* it must not wait for the program's work, or hold that up */
    GP_MAY_WAIT,   /* the program's own call would have waited too */
    GP_LAST_RESORT /* memory has run out, so graph pools with no graph give theirs as well */
} gp_urgency;

typedef struct gp_heap_key {
    gp_heap_kind kind;
    unsigned pinned_flags;
    gpupool_pool *pool;
    gp_context *context; /* NULL for pages, which belong to the device, and for host memory */
} gp_heap_key;

/* Heaps and their caches are never freed, so both lists may be walked with no lock. */
typedef struct gp_heap {
    gp_heap_kind kind;
    unsigned pinned_flags;
    gpupool_pool *pool;
    gp_context *context;
    gp_cache *_Atomic caches;
    gp_cache *commons; /* holds memory that no work can touch; NULL if caches are per thread */
    struct gp_heap *next;
    atomic_uint releasing;       /* threads that are giving memory back, outside the lock */
    _Atomic uint64_t decayed_at; /* milliseconds */
    atomic_size_t small_bytes;   /* of its small blocks, in any state */

    pthread_mutex_t mutex; /* guards the rest */
    gp_range spans;
    gp_range *spares;
    gp_range *doomed; /* memory to give back as soon as a wait is allowed */
    struct gp_hold *pending, **pending_end;
    struct gp_hold **pending_cursor; /* where the next look past the front begins, or NULL */
    size_t pending_bytes, pending_buffers;
    size_t deferred_bytes, deferred_peak; /* freed since the last wait, that only a wait can free */
    gp_cache *last_lender, *last_borrower;
    uint64_t misses;
    size_t peak_used, peak_requested; /* as seen at misses */
    size_t device_free;               /* when last asked */
    bool trim_wanted, decay_wanted;   /* at the next synchronous free */
    struct gp_page_map *pages;
} gp_heap;

extern GP_HIDDEN gp_heap *_Atomic gp_heaps;

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define GP_EACH_HEAP(each) for (gp_heap *each = gp_heaps; each; each = each->next)
#define GP_EACH_CACHE(each, heap) for (gp_cache *each = (heap)->caches; each; each = each->next)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool gp_heap_serves_streams(const gp_heap *heap) {
    return heap->kind == GP_HEAP_PAGES || heap->kind == GP_HEAP_STREAM_BLOCKS;
}

static inline bool gp_heap_splits(const gp_heap *heap) {
    return heap->kind == GP_HEAP_PAGES || heap->kind == GP_HEAP_PINNED;
}

static inline void gp_heap_lock(gp_heap *heap) {
    pthread_mutex_lock(&heap->mutex);
}

static inline void gp_heap_unlock(gp_heap *heap) {
    pthread_mutex_unlock(&heap->mutex);
}

/* These four take their own locks. */
gpupool_status gp_heap_get(gp_heap_key key, gp_heap **heap);
gpupool_status gp_heap_thread_cache(gp_heap_key key, gp_cache **cache);
bool gp_heaps_are_freeing(const gp_context *context);
void gp_heaps_forget(gp_context *context);

/* Around fork. */
void gp_heaps_lock(void);
void gp_heaps_unlock(void);
void gp_host_heap_lock(void);
void gp_host_heap_unlock(void);

/* The rest need the heap's lock. */

/* A cache with no owner and no memory. */
gpupool_status gp_heap_vacant_cache(gp_heap *heap, gp_cache **cache);

/* Locks every cache and unparks its range; and the reverse. */
void gp_heap_freeze(gp_heap *heap);
void gp_heap_thaw(gp_heap *heap);

typedef struct gp_usage {
    size_t held, used, requested, loose, small_used, caches;
} gp_usage;

/* Also raises the heap's peaks, as if `extra` more bytes were in use. */
gp_usage gp_heap_usage(gp_heap *heap, size_t extra);

/* Makes sure that `spares` can serve this many carves and transfers. */
gpupool_status gp_heap_reserve_records(gp_heap *heap, size_t operations);

/* Moves a range from one locked cache to a lane of another. It is in no bin, and in no table unless
 * it is a block. */
void gp_heap_transfer(gp_cache *from, gp_range *range, gp_lane *to);

/* Moves the first `size` bytes of an idle range, which get this stamp, and returns the idle range
 * that then holds them. */
gp_range *gp_heap_move_idle(gp_cache *from, gp_range *range, size_t size, gp_lane *to,
                            uint64_t stamp);

/* Takes in what finished work and vanished graphs have let go of: all, or what a few looks at the
 * pending buffers find. */
void gp_heap_tidy(gp_heap *heap, bool thoroughly);

#endif
