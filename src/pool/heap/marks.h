/* Marks: how a stream's cache knows which of its idle memory its stream has finished with.
 *
 * A mark stands for the work on the stream at some moment, and marks are numbered. Each idle range
 * is stamped with the number of the first mark that comes after its free. So one finished mark
 * frees all that came before it, even on a stream that is never idle. The stream itself may reuse
 * any of its memory at once.
 *
 * An unattached stream may be destroyed at any time, so each free there makes a mark. An attached
 * one is marked only when someone else wants the memory. All of this needs the cache locked. */
#ifndef GP_HEAP_MARKS_H
#define GP_HEAP_MARKS_H

#include "pool/order/after.h"

enum { GP_MARKS_MAX = 4 };

typedef struct gp_mark {
    uint64_t number;
    gp_after work;
} gp_mark;

/* Stamp 0 is always finished. */
typedef struct gp_marks {
    uint64_t next;     /* the number of the next mark; starts at 1 */
    uint64_t latest;   /* the highest stamp that has been given */
    uint64_t finished; /* stamps up to this one are */
    size_t count;
    gp_mark pending[GP_MARKS_MAX]; /* the oldest first */
} gp_marks;

struct gp_cache;

/* The stamp for memory that the work now on the stream may touch. */
uint64_t gp_marks_stamp(struct gp_cache *cache);

/* The same in a call that was given the stream, and has found it not capturing. Makes the mark too,
 * unless that can be left for later: `freed` is the size of a buffer that is being freed, or 0. */
uint64_t gp_marks_note(struct gp_cache *cache, size_t freed);

/* Covers the stamps so far with a mark, from any thread. The stream itself is asked only if it is
 * `alive`. */
void gp_marks_cover(struct gp_cache *cache, bool alive);

/* Says that any work in the context may touch any of the idle memory. */
void gp_marks_cover_context(struct gp_cache *cache);

/* Covers them, and brings `finished` up to date. True if that is all of them. */
bool gp_marks_poll(struct gp_cache *cache);

/* After a poll: the work to be waited for before memory with this stamp is finished with. */
const gp_after *gp_marks_work(const struct gp_cache *cache, uint64_t stamp);

/* Counts them all as finished. */
void gp_marks_forget(struct gp_cache *cache);

#endif
