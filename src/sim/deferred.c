/* Kernels that run while no other stream has work can race with nothing that came before them, and
 * most finish before anything else could race with them. So their accesses wait here, at a cost
 * that does not depend on their size, and enter the histories only when those are needed. */
#include "sim/memory.h"

enum { CAPACITY = 4096 };

typedef struct deferred {
    uint64_t start, end, stream;
    sim_point point;
    bool writes;
} deferred;

/* The oldest is at `first`. Those that are pending share a lane, so they complete in order. */
static deferred ring[CAPACITY];
static size_t first, end;

static void enter_oldest(void) {
    deferred *oldest = &ring[first++ % CAPACITY];
    if (sim_point_is_done(oldest->point))
        return;
    sim_actor actor = {"kernel", &(sim_clock){&oldest->point, 1, 1}, oldest->point, oldest->stream};
    sim_touch(&actor, oldest->start, oldest->end - oldest->start, oldest->writes);
}

void sim_defer_touch(const sim_actor *actor, uint64_t address, uint64_t size, bool writes) {
    if (end - first == CAPACITY)
        enter_oldest();
    ring[end++ % CAPACITY] =
        (deferred){address, address + size, actor->stream, actor->point, writes};
}

void sim_enter_deferred(void) {
    while (first < end)
        enter_oldest();
}

void sim_enter_deferred_for(const sim_region *region) {
    for (size_t i = end; i-- > first && !sim_point_is_done(ring[i % CAPACITY].point);) {
        const deferred *access = &ring[i % CAPACITY];
        if (access->start < sim_range_end(&region->range) && region->range.start < access->end) {
            sim_enter_deferred();
            return;
        }
    }
}
