/* The record of one stretch of memory. Records live on the host, one cache line each. */
#ifndef GP_CORE_RANGE_H
#define GP_CORE_RANGE_H

#include "core/lock.h"

typedef enum gp_range_state {
    GP_IDLE, /* in a bin */
    GP_IN_USE,
    GP_PARKED,       /* just freed: idle, but not yet merged or put in a bin */
    GP_IN_TRANSIT,   /* one thread is freeing or moving it, and may leave its cache unlocked */
    GP_FREED_LOCKED, /* freed, and kept by gpupool_lock */
    GP_PENDING,      /* freed, and waiting for its holds */
    GP_BORDER,       /* no memory: stands between the ranges of two lanes */
    GP_HOLE          /* addresses with no memory behind them */
} gp_range_state;

/* Every change of state. Each is made with the range's cache locked; those from or to GP_PENDING or
 * GP_HOLE with the heap locked too. */
static inline bool gp_range_may_become(gp_range_state from, gp_range_state to) {
    switch (from) {
    case GP_IDLE: /* handed out; or cut out, to be moved or handed out */
        return to == GP_IN_USE || to == GP_IN_TRANSIT;
    case GP_IN_USE: /* freed in one step; or a longer free begins; or its last unlock has failed */
        return to == GP_PARKED || to == GP_IDLE || to == GP_IN_TRANSIT || to == GP_FREED_LOCKED;
    case GP_PARKED:
        return to == GP_IN_USE || to == GP_IDLE;
    case GP_IN_TRANSIT: /* a free ends or is undone; a move ends */
        return to != GP_IN_TRANSIT && to != GP_BORDER;
    case GP_FREED_LOCKED: /* its last unlock */
    case GP_HOLE:         /* pages are mapped there */
        return to == GP_IN_TRANSIT;
    case GP_PENDING:
        return to == GP_IDLE;
    default:
        return false;
    }
}

/* Any flag keeps a range off the fast paths. */
enum {
    GP_HAS_HOLDS = 1 << 0, /* `holds` is valid */
    GP_UNCACHED = 1 << 1,  /* a block whose free goes to the driver */
    GP_ZEROED = 1 << 2,    /* a block that holds zeros, but for what its user may have written */
    GP_OFFSET = 1 << 3,    /* a block handed out past its `base`, for alignment */
    GP_STREAM_REPLACED = 1 << 4, /* its cache has gone to another stream since it was allocated */
    GP_RECORDED = 1 << 5,
    GP_TRACKED = 1 << 6, /* by the leak report */
    GP_EXPORTED = 1 << 7 /* uncached, because others know its address */
};

typedef struct gp_range gp_range;
struct gp_range {
    uintptr_t address;
    size_t size;
    union {
        struct { /* in a heap that splits: its neighbours */
            gp_range *before, *after;
        };
        struct {               /* a whole block */
            uint64_t freed_at; /* by its heap's count of misses */
            union {
                uint64_t block_stamp; /* while idle: as `stamp` */
                uintptr_t base;
            };
        };
    };
    union {
        struct { /* idle, or a hole */
            gp_range *bin_next, **bin_link;
        };
        struct { /* handed out */
            size_t requested;
            struct gp_hold *holds;
        };
        struct gp_lane *right; /* a border */
    };
    union {
        gp_range *next;       /* in a table's chain, or in a list of spare records */
        struct gp_lane *left; /* a border or a hole */
        /* Idle. In a stream's cache, the mark after which no work touches it. In a thread's, when
         * decay first saw it, in milliseconds, or 0. */
        uint64_t stamp;
    };
    union {
        struct {
            uint8_t state, flags;
            uint16_t locks;
        };
        uint32_t status; /* equals `state` when there is no flag or lock */
    };
    uint16_t bin;
    uint8_t lane;
    uint8_t shelf; /* a block's */
};

_Static_assert(sizeof(gp_range) == 64, "a record is one cache line");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "`status` overlays `state`");

GP_INLINE void gp_range_become(gp_range *range, gp_range_state state) {
    GP_ASSERT(gp_range_may_become(range->state, state));
    range->state = state;
}

/* The same, and clears its flags and locks. */
GP_INLINE void gp_range_reset_to(gp_range *range, gp_range_state state) {
    GP_ASSERT(gp_range_may_become(range->state, state));
    range->status = state;
}

static inline uintptr_t gp_range_end(const gp_range *range) {
    return range->address + range->size;
}

GP_INLINE gp_range *gp_spare_pop(gp_range **spares) {
    gp_range *range = *spares;
    *spares = range->next;
    return range;
}

GP_INLINE void gp_spare_push(gp_range **spares, gp_range *range) {
    range->next = *spares;
    *spares = range;
}

/* Makes the list at least `count` long; false if host memory has run out. */
bool gp_spares_reserve(gp_range **spares, size_t count);

/* Hands back up to `most` of the records that follow the first `keep`, for other lists to use. */
void gp_spares_shed(gp_range **spares, size_t keep, size_t most);

extern gp_spinlock gp_stock_lock;

#endif
