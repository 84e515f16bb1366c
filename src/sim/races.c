/* Two accesses race if they share a physical byte, one writes, and neither comes after the other.
 */
#include "sim/memory.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

static char last_race[256];

void sim_report_race(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_race, sizeof last_race, format, arguments);
    va_end(arguments);
    sim.counters.races++;
    if (sim.machine.races != RACES_QUIET)
        fprintf(stderr, "gpupool sim: race: %s\n", last_race);
    if (sim.machine.races == RACES_ABORT)
        abort();
}

void sim_check_not_destroyed(const void *handle, const char *what) {
    if (!sim_is(handle, DEAD))
        return;
    LOCK();
    sim_report_race("a destroyed %s is passed to the driver", what);
}

static void report_conflict(const sim_actor *actor, uint64_t address, const sim_access *pending) {
    char where[48] = "by the host";
    if (actor->after)
        snprintf(where, sizeof where, "on stream %" PRIu64, actor->stream);
    sim_report_race("%s %s at 0x%" PRIx64 " is not ordered after a %s on stream %" PRIu64
                    " that %s those bytes",
                    actor->what, where, address, pending->what, pending->stream,
                    pending->writes ? "writes" : "reads");
}

static sim_history *history_of(sim_region *region) {
    return region->kind == MAPPING ? &region->memory->history : &region->history;
}

static bool comes_after(const sim_actor *actor, const sim_access *access) {
    return sim_point_is_done(access->point) ||
           (actor->after && sim_clock_covers(actor->after, access->point));
}

/* Whatever would race with `older` would race with `newer` too. Both must go through one region,
 * or the unmapping of older's would go unnoticed. */
static bool stands_for(const sim_access *newer, const sim_access *older) {
    return newer->region == older->region && newer->writes >= older->writes &&
           newer->start <= older->start && newer->end >= older->end;
}

static void touch_region(const sim_actor *actor, sim_region *region, uint64_t address,
                         uint64_t size, bool writes) {
    sim_history *history = history_of(region);
    uint64_t start = address - region->range.start;
    sim_access access = {start,         start + size, actor->point, region->id,
                         actor->stream, actor->what,  writes};
    bool reported = false;
    for (size_t i = history->count; i-- > 0;) {
        sim_access *older = &history->accesses[i];
        bool needless = sim_point_is_done(older->point);
        if (!needless && older->start < access.end && access.start < older->end) {
            bool ordered = comes_after(actor, older);
            needless = ordered && stands_for(&access, older);
            if (!ordered && (writes || older->writes) && !reported) {
                report_conflict(actor, region->range.start + MAX(start, older->start), older);
                reported = true;
            }
        }
        if (needless)
            *older = history->accesses[--history->count];
    }
    if (!actor->after)
        return;
    history->accesses =
        sim_grow(history->accesses, history->count, &history->capacity, sizeof access);
    history->accesses[history->count++] = access;
}

void sim_touch(const sim_actor *actor, uint64_t address, uint64_t size, bool writes) {
    uint64_t end = address + size;
    sim_region *region = sim_ranges_from(&sim_regions, address);
    while (region && (address = MAX(address, region->range.start)) < end) {
        touch_region(actor, region, address, MIN(end, sim_range_end(&region->range)) - address,
                     writes);
        address = sim_range_end(&region->range);
        region =
            region->next || address >= end ? region->next : sim_ranges_from(&sim_regions, address);
    }
}

/* With a region, looks only at the accesses made through it. */
static void check_unused(const sim_actor *actor, const sim_history *history,
                         const sim_region *region) {
    for (size_t i = 0; i < history->count; i++) {
        const sim_access *access = &history->accesses[i];
        if ((!region || access->region == region->id) && !comes_after(actor, access)) {
            report_conflict(actor, (region ? region->range.start : 0) + access->start, access);
            return;
        }
    }
}

void sim_check_region_unused(const sim_actor *actor, sim_region *region) {
    sim_enter_deferred_for(region);
    check_unused(actor, history_of(region), region);
}

void sim_check_memory_unused(const sim_actor *actor, const sim_memory *memory) {
    check_unused(actor, &memory->history, NULL);
}

void gpupool_sim_host_access(const void *address, size_t size, gpupool_sim_access access) {
    LOCK();
    bool writes = access == GPUPOOL_SIM_WRITE;
    const sim_actor host = {.what = writes ? "a write" : "a read"};
    sim_enter_deferred();
    sim_touch(&host, (uintptr_t)address, size, writes);
}

uint64_t gpupool_sim_race_count(void) {
    LOCK();
    return sim.counters.races;
}

const char *gpupool_sim_last_race(void) {
    LOCK();
    return sim.counters.races ? last_race : "";
}
