/* The options table, and the word that keeps calls off the fast paths. */
#ifndef GP_POOL_OPTIONS_H
#define GP_POOL_OPTIONS_H

#include "core/base.h"
#include <gpupool/status.h>

typedef enum gp_option_id {
    GP_OPTION_LIMIT, /* read it with gp_option_limit */
    GP_OPTION_SLACK, /* parts per million */
    GP_OPTION_STEP,
    GP_OPTION_CACHE,
    GP_OPTION_FILL,
    GP_OPTION_DECAY, /* milliseconds, or 0 for off */
    GP_OPTION_BACKING,
    GP_OPTION_PINNED_CACHE,
    GP_OPTION_RECORD, /* whether a path is set */
    GP_OPTION_LEAKS,
    GP_OPTION_STATS,
    GP_OPTION_PUBLISH,
    GP_OPTION_CAPTURES, /* whether they are all announced; ask gp_captures_are_announced */
    GP_OPTION_COUNT
} gp_option_id;

enum { GP_FILL_AUTO, GP_FILL_NONE, GP_FILL_ZERO, GP_FILL_JUNK };
enum { GP_BACKING_PAGES, GP_BACKING_BLOCKS };
enum { GP_MILLION = 1000000 };

extern GP_HIDDEN _Atomic uint64_t gp_option_values[GP_OPTION_COUNT];

static inline uint64_t gp_option(gp_option_id id) {
    return GP_PEEK(gp_option_values[id]);
}

size_t gp_option_limit(size_t device_bytes);

/* Reads GPUPOOL_CONF once. If it is bad, every call fails. */
gpupool_status gp_options_load(void);

/* Around fork. */
void gp_options_lock(void);
void gp_options_unlock(void);

#endif
