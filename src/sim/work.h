/* Pending work, as vector clocks.
 *
 * Each operation is a point: the next number on its stream's lane. A clock is a set of points, each
 * standing for all that came before on its lane, and it holds everything that those wait for.
 * Work completes only inside a call of the host's, so completed work precedes all later work and
 * clocks simply forget it. Only a lag keeps anything for each operation. */
#ifndef GP_SIM_WORK_H
#define GP_SIM_WORK_H

#include "sim/call.h"

/* Lanes are never freed and their numbers only rise, so an old point is always safe to check. */
typedef struct sim_lane {
    uint64_t issued, done;
    uint64_t held_from; /* the first number behind a closed gate, or 0 */
    SLIST_ENTRY(sim_lane) all;
    TAILQ_ENTRY(sim_lane) spare;
} sim_lane;

typedef struct sim_point {
    sim_lane *lane;
    uint64_t number;
} sim_point;

typedef struct sim_clock {
    sim_point *points; /* sorted by lane */
    size_t count, capacity;
} sim_clock;

/* A sequence of operations: a stream, or a branch of a graph. */
typedef struct sim_track {
    sim_lane *lane;  /* NULL before the first operation */
    sim_clock clock; /* what the next operation comes after */
} sim_track;

static inline bool sim_point_is_done(sim_point point) {
    return point.number <= point.lane->done;
}

bool sim_one_lane_is_busy(void);
bool sim_clock_covers(const sim_clock *clock, sim_point point);
void sim_clock_join(sim_clock *clock, const sim_clock *other);
void sim_clock_copy(sim_clock *clock, const sim_clock *other);
/* Forgets completed work, and says whether that was all. */
bool sim_clock_settle(sim_clock *clock);
void sim_clock_free(sim_clock *clock);

/* The flag of gpupool_sim_gate, which never stays set. */
#define PLAIN_GATES GPUPOOL_SIM_FLAGS

/* Each adds one operation to a track. */
sim_point sim_track_advance(sim_track *track);
void sim_track_add_gate(sim_track *track, size_t flag);
void sim_track_add_signal(sim_track *track, size_t flag);
void sim_track_add_host_function(sim_track *track, CUhostFn function, void *argument);
/* Its pending work stays pending. */
void sim_track_free(sim_track *track);

/* Opens every gate, and clears every flag. */
void sim_reset_gates(void);

/* Completes the work that the lag has made due. May drop the lock. */
void sim_keep_up(void);
/* Completes the work. May drop the lock, so anything that the caller looked up may be gone. */
void sim_finish(const sim_clock *work);
/* Sleeps until sim_unblock, counted by gpupool_sim_blocked_threads. */
void sim_block(void);
void sim_unblock(void);
/* Calls `action`, under the lock, once the work has completed. Takes the clock over. */
void sim_when_done(sim_clock work, void (*action)(void *), void *argument);

#endif
