#include "sim/work.h"

#include "sim/context.h"

typedef struct task {
    sim_clock before;
    sim_point point; /* host functions and signals only */
    size_t flag;     /* signals only */
    bool running;
    void (*function)(void *);
    void *argument;
    TAILQ_ENTRY(task) link;
} task;

/* What the gates of one flag hold up. */
typedef struct barrier {
    sim_clock first_held; /* on each lane; empty if no gate is closed */
    bool set;
} barrier;

static SLIST_HEAD(, sim_lane) lanes;
static TAILQ_HEAD(, sim_lane) spare_lanes = TAILQ_HEAD_INITIALIZER(spare_lanes);
/* In the order of queueing, which respects every dependency. */
static TAILQ_HEAD(, task) host_functions = TAILQ_HEAD_INITIALIZER(host_functions);
static TAILQ_HEAD(, task) actions = TAILQ_HEAD_INITIALIZER(actions);
static TAILQ_HEAD(, task) held_signals = TAILQ_HEAD_INITIALIZER(held_signals);
static barrier barriers[PLAIN_GATES + 1];
static size_t busy_lanes;
static bool gates_closed;
static int blocked_threads, waking_threads; /* the latter are woken, and have yet to look round */
static uint64_t wakes;
/* With a lag: the operations that it has yet to complete are points[first] to points[count - 1]. */
static struct {
    sim_point *points;
    size_t first, count, capacity, length;
} trail;

bool sim_one_lane_is_busy(void) {
    return busy_lanes == 1;
}

static bool point_is_held(sim_point point) {
    return point.lane->held_from && point.number >= point.lane->held_from;
}

static bool clock_is_held(const sim_clock *clock) {
    for (size_t i = 0; gates_closed && i < clock->count; i++)
        if (point_is_held(clock->points[i]))
            return true;
    return false;
}

static size_t position(const sim_clock *clock, const sim_lane *lane) {
    size_t low = 0, high = clock->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if ((uintptr_t)clock->points[middle].lane < (uintptr_t)lane)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool has_lane_at(const sim_clock *clock, size_t i, const sim_lane *lane) {
    return i < clock->count && clock->points[i].lane == lane;
}

bool sim_clock_covers(const sim_clock *clock, sim_point point) {
    size_t i = position(clock, point.lane);
    return has_lane_at(clock, i, point.lane) && clock->points[i].number >= point.number;
}

/* `i` is a guess at the point's position. Returns a guess for the next lane's. */
static size_t clock_add(sim_clock *clock, sim_point point, size_t i) {
    if (sim_point_is_done(point))
        return i;
    if (!has_lane_at(clock, i, point.lane))
        i = position(clock, point.lane);
    if (has_lane_at(clock, i, point.lane)) {
        clock->points[i].number = MAX(clock->points[i].number, point.number);
    } else {
        clock->points = sim_grow(clock->points, clock->count, &clock->capacity, sizeof point);
        memmove(clock->points + i + 1, clock->points + i, (clock->count++ - i) * sizeof point);
        clock->points[i] = point;
    }
    return i + 1;
}

void sim_clock_join(sim_clock *clock, const sim_clock *other) {
    for (size_t i = 0, guess = 0; i < other->count; i++)
        guess = clock_add(clock, other->points[i], guess);
}

void sim_clock_copy(sim_clock *clock, const sim_clock *other) {
    clock->count = 0;
    for (size_t i = 0; i < other->count; i++) {
        if (sim_point_is_done(other->points[i]))
            continue;
        clock->points = sim_grow(clock->points, clock->count, &clock->capacity, sizeof(sim_point));
        clock->points[clock->count++] = other->points[i];
    }
}

bool sim_clock_settle(sim_clock *clock) {
    size_t kept = 0;
    for (size_t i = 0; i < clock->count; i++)
        if (!sim_point_is_done(clock->points[i]))
            clock->points[kept++] = clock->points[i];
    clock->count = kept;
    return kept == 0;
}

void sim_clock_free(sim_clock *clock) {
    free(clock->points);
    *clock = (sim_clock){0};
}

/* A lane with pending work would order that work before the new owner's, so it goes to the back. */
static sim_lane *idle_lane(void) {
    sim_lane *lane = TAILQ_FIRST(&spare_lanes);
    if (lane) {
        TAILQ_REMOVE(&spare_lanes, lane, spare);
        if (lane->done == lane->issued)
            return lane;
        TAILQ_INSERT_TAIL(&spare_lanes, lane, spare);
    }
    lane = sim_zeroed(sizeof *lane);
    SLIST_INSERT_HEAD(&lanes, lane, all);
    return lane;
}

static bool holds(const barrier *gates, sim_point point) {
    const sim_clock *first = &gates->first_held;
    size_t i = position(first, point.lane);
    return has_lane_at(first, i, point.lane) && first->points[i].number <= point.number;
}

static void hold_lane(sim_point point) {
    if (!point_is_held(point))
        point.lane->held_from = point.number;
    gates_closed = true;
}

static void hold(barrier *gates, sim_point point) {
    if (!holds(gates, point))
        clock_add(&gates->first_held, point, 0);
    hold_lane(point);
}

/* Puts `point` behind every gate that the work before it is behind. */
static void inherit_holds(const sim_clock *before, sim_point point) {
    for (barrier *gates = barriers; gates < barriers + COUNT(barriers); gates++)
        for (size_t i = 0; gates->first_held.count && i < before->count; i++)
            if (holds(gates, before->points[i]))
                hold(gates, point);
}

static void join_trail(sim_point point) {
    if (trail.count == trail.capacity) {
        trail.count -= trail.first;
        if (trail.first)
            memmove(trail.points, trail.points + trail.first, trail.count * sizeof point);
        if (trail.first <= trail.count) /* so that moving stays rare */
            trail.points = sim_grow(trail.points, trail.capacity, &trail.capacity, sizeof point);
        trail.first = 0;
    }
    trail.points[trail.count++] = point;
}

sim_point sim_track_advance(sim_track *track) {
    if (!track->lane)
        track->lane = idle_lane();
    busy_lanes += track->lane->done == track->lane->issued;
    sim_point point = {track->lane, ++track->lane->issued};
    if (clock_is_held(&track->clock))
        inherit_holds(&track->clock, point);
    clock_add(&track->clock, point, 0);
    if (trail.length)
        join_trail(point);
    return point;
}

static void task_free(task *finished) {
    sim_clock_free(&finished->before);
    free(finished);
}

static void set_flag(size_t flag) {
    barriers[flag].set = flag != PLAIN_GATES;
    if (!barriers[flag].first_held.count)
        return;
    sim_clock_free(&barriers[flag].first_held);
    gates_closed = false;
    for (sim_lane *lane = SLIST_FIRST(&lanes); lane; lane = SLIST_NEXT(lane, all))
        lane->held_from = 0;
    for (const barrier *gates = barriers; gates < barriers + COUNT(barriers); gates++)
        for (size_t i = 0; i < gates->first_held.count; i++)
            hold_lane(gates->first_held.points[i]);
    sim_unblock();
}

static void run_free_signals(void) {
    for (task *signal = TAILQ_FIRST(&held_signals); signal;) {
        if (point_is_held(signal->point)) {
            signal = TAILQ_NEXT(signal, link);
            continue;
        }
        TAILQ_REMOVE(&held_signals, signal, link);
        set_flag(signal->flag);
        task_free(signal);
        signal = TAILQ_FIRST(&held_signals);
    }
}

void sim_track_add_gate(sim_track *track, size_t flag) {
    sim_point point = sim_track_advance(track);
    if (!barriers[flag].set)
        hold(&barriers[flag], point);
}

void sim_track_add_signal(sim_track *track, size_t flag) {
    task *added = sim_zeroed(sizeof *added);
    *added = (task){.point = sim_track_advance(track), .flag = flag};
    TAILQ_INSERT_TAIL(&held_signals, added, link);
    run_free_signals();
}

void sim_track_add_host_function(sim_track *track, CUhostFn function, void *argument) {
    task *added = sim_zeroed(sizeof *added);
    *added = (task){.function = function, .argument = argument};
    sim_clock_copy(&added->before, &track->clock);
    added->point = sim_track_advance(track);
    TAILQ_INSERT_TAIL(&host_functions, added, link);
}

void sim_track_free(sim_track *track) {
    if (track->lane)
        TAILQ_INSERT_TAIL(&spare_lanes, track->lane, spare);
    track->lane = NULL;
    sim_clock_free(&track->clock);
}

static void run_due_actions(void) {
    for (task *action = TAILQ_FIRST(&actions), *next; action; action = next) {
        next = TAILQ_NEXT(action, link);
        if (sim_clock_settle(&action->before)) {
            TAILQ_REMOVE(&actions, action, link);
            action->function(action->argument);
            task_free(action);
        }
    }
}

void sim_when_done(sim_clock work, void (*action)(void *), void *argument) {
    if (sim_clock_settle(&work)) {
        sim_clock_free(&work);
        action(argument);
        return;
    }
    task *added = sim_zeroed(sizeof *added);
    *added = (task){.before = work, .function = action, .argument = argument};
    TAILQ_INSERT_TAIL(&actions, added, link);
}

static void mark_done(const sim_clock *work) {
    for (size_t i = 0; i < work->count; i++) {
        sim_lane *lane = work->points[i].lane;
        if (sim_point_is_done(work->points[i]))
            continue;
        lane->done = work->points[i].number;
        busy_lanes -= lane->done == lane->issued;
    }
}

static void run_host_function(task *due) {
    due->running = true;
    mark_done(&due->before);
    sim_call_back(due->function, due->argument);
    TAILQ_REMOVE(&host_functions, due, link);
    task_free(due);
    sim_unblock();
}

static task *next_host_function(const sim_clock *goal) {
    task *first = TAILQ_FIRST(&host_functions);
    while (first && (!sim_clock_covers(goal, first->point) || point_is_held(first->point)))
        first = TAILQ_NEXT(first, link);
    return first;
}

void sim_unblock(void) {
    wakes++;
    waking_threads = blocked_threads;
    sim_wake();
}

void sim_block(void) {
    blocked_threads++;
    for (uint64_t seen = wakes; seen == wakes;)
        sim_sleep();
    blocked_threads--;
    if (--waking_threads == 0)
        sim_wake();
}

/* Works on a copy, since the clock may change or die while the lock is dropped. */
static void finish_in_steps(const sim_clock *work) {
    sim_clock goal = {0};
    sim_clock_copy(&goal, work);
    for (task *due; (due = next_host_function(&goal)) || clock_is_held(&goal);) {
        if (due && !due->running)
            run_host_function(due);
        else
            sim_block();
    }
    mark_done(&goal);
    sim_clock_free(&goal);
}

void sim_finish(const sim_clock *work) {
    if (!work->count)
        return;
    if (gates_closed || !TAILQ_EMPTY(&host_functions))
        finish_in_steps(work);
    else
        mark_done(work);
    sim_settle_contexts();
    run_due_actions();
}

/* The order of queueing respects every dependency, so what a point waits for is complete by now. */
void sim_keep_up(void) {
    while (trail.count - trail.first > trail.length && !point_is_held(trail.points[trail.first])) {
        sim_point oldest = trail.points[trail.first++];
        sim_clock due = {&oldest, 1, 1};
        if (TAILQ_EMPTY(&host_functions) && TAILQ_EMPTY(&actions))
            mark_done(&due);
        else
            sim_finish(&due);
    }
}

void gpupool_sim_set_lag(unsigned operations) {
    LOCK();
    free(trail.points);
    trail = (__typeof__(trail)){.length = operations};
}

void gpupool_sim_complete(void) {
    LOCK();
    sim_clock all = {0};
    for (sim_lane *lane = SLIST_FIRST(&lanes); lane; lane = SLIST_NEXT(lane, all))
        clock_add(&all, (sim_point){lane, lane->held_from ? lane->held_from - 1 : lane->issued}, 0);
    sim_finish(&all);
    sim_clock_free(&all);
}

int gpupool_sim_set_flag(unsigned flag) {
    LOCK();
    REQUIRE(flag < GPUPOOL_SIM_FLAGS, INVALID_VALUE);
    set_flag(flag);
    run_free_signals();
    return CUDA_SUCCESS;
}

void gpupool_sim_open_gates(void) {
    LOCK();
    for (size_t flag = 0; flag < COUNT(barriers); flag++)
        if (barriers[flag].first_held.count)
            set_flag(flag);
    run_free_signals();
}

void sim_reset_gates(void) {
    gpupool_sim_open_gates();
    for (size_t flag = 0; flag < COUNT(barriers); flag++)
        barriers[flag].set = false;
}

int gpupool_sim_blocked_threads(void) {
    LOCK();
    while (waking_threads)
        sim_sleep();
    return blocked_threads;
}
