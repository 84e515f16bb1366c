/* Checks operations, queues them, and applies their effects, which happens at once. */
#include "sim/memory.h"
#include "sim/stream.h"

#include <inttypes.h>

static const char *const NAMES[] = {[KERNEL] = "kernel", [COPY] = "copy", [FILL] = "memset"};

/* Only mappings may run on into their neighbours. Copies and memsets, unlike kernels, work on
 * another context's blocks without peer access. */
static bool is_reachable(const sim_operation *operation, const sim_span *span,
                         const sim_context *context) {
    uint64_t address = span->address, end = address + operation->size;
    const sim_region *region = sim_region_holding(address);
    if (end < address)
        return false;
    if (!region)
        return span->may_be_pageable && address && !sim_is_device_address(address);
    for (bool mapped = region->kind == MAPPING;;) {
        if ((mapped || operation->kind == KERNEL) &&
            !sim_region_allows(region, span->context ? span->context : context,
                               span == &operation->target))
            return false;
        if (end <= sim_range_end(&region->range))
            return true;
        region = region->next;
        if (!mapped || (operation->kind == COPY && UNTRUE(copies_cross_pages)) || !region ||
            region->kind != MAPPING)
            return false;
    }
}

static bool uses(const sim_operation *operation, const sim_span *span) {
    if (!operation->size)
        return false;
    if (operation->kind == KERNEL)
        return (span == &operation->target) == operation->writes;
    return span == &operation->target || operation->kind == COPY;
}

static const sim_span *unreachable_span(const sim_operation *operation,
                                        const sim_context *context) {
    const sim_span *spans[] = {&operation->source, &operation->target};
    for (size_t i = 0; i < COUNT(spans); i++)
        if (uses(operation, spans[i]) && !is_reachable(operation, spans[i], context))
            return spans[i];
    return NULL;
}

static void touch(const sim_actor *actor, const sim_operation *operation, const sim_span *span) {
    if (!uses(operation, span))
        return;
    bool writes = span == &operation->target;
    if (operation->kind == KERNEL && sim_one_lane_is_busy()) {
        sim_defer_touch(actor, span->address, operation->size, writes);
    } else {
        sim_enter_deferred();
        sim_touch(actor, span->address, operation->size, writes);
    }
}

static void fill(uint64_t address, uint32_t pattern, uint64_t size) {
    for (sim_region *region; size && (region = sim_ranges_find(&sim_regions, address));) {
        uint64_t part = MIN(size, sim_range_end(&region->range) - address);
        sim_fill(region, address, pattern, part);
        address += part;
        size -= part;
    }
}

/* Pageable memory gets a stand-in, so that every copy is between regions. */
static const sim_region *region_for(uint64_t address, sim_region *pageable) {
    const sim_region *region = sim_ranges_find(&sim_regions, address);
    if (region)
        return region;
    *pageable = (sim_region){.range.start = address, .host = (unsigned char *)address};
    return pageable;
}

static void copy_bytes(uint64_t to, uint64_t from, uint64_t size) {
    static unsigned char buffer[DATA_PAGE];
    for (uint64_t part; size; to += part, from += part, size -= part) {
        sim_region pageable[2];
        const sim_region *target = region_for(to, &pageable[0]);
        const sim_region *source = region_for(from, &pageable[1]);
        uint32_t pattern;
        part = sim_within_page(to, sim_within_page(from, size));
        if (sim_is_filled(source, from, &pattern) && (to - from) % sizeof pattern == 0) {
            sim_fill(target, to, pattern, part);
        } else {
            sim_read(source, from, buffer, part);
            sim_write(target, to, buffer, part);
        }
    }
}

static void perform_checked(const sim_operation *operation, const sim_stream *stream,
                            sim_track *track) {
    if (operation->kind == GATE) {
        sim_track_add_gate(track, operation->link);
    } else if (operation->kind == SIGNAL) {
        sim_track_add_signal(track, operation->link);
    } else if (operation->kind == HOST_FUNCTION) {
        sim_track_add_host_function(track, operation->function, operation->argument);
    } else {
        sim_actor actor = {NAMES[operation->kind], &track->clock, sim_track_advance(track),
                           stream->object.id};
        touch(&actor, operation, &operation->source);
        touch(&actor, operation, &operation->target);
        if (operation->kind == FILL)
            fill(operation->target.address, operation->pattern, operation->size);
        if (operation->kind == COPY)
            copy_bytes(operation->target.address, operation->source.address, operation->size);
    }
}

static CUresult report_unreachable(const sim_operation *operation, const sim_stream *stream,
                                   const sim_span *span) {
    sim_report_race("%s on stream %" PRIu64 " uses %" PRIu64 " bytes at 0x%" PRIx64
                    ", which are not all mapped for its context",
                    NAMES[operation->kind], stream->object.id, operation->size, span->address);
    return CUDA_ERROR_ILLEGAL_ADDRESS;
}

void sim_perform(const sim_operation *operation, const sim_stream *stream, sim_track *track) {
    const sim_span *bad = unreachable_span(operation, stream->object.context);
    if (bad)
        report_unreachable(operation, stream, bad);
    else
        perform_checked(operation, stream, track);
}

CUresult sim_submit(CUstream hStream, const sim_operation *operation) {
    sim_stream *stream;
    TRY(sim_stream_find_for_launch(hStream, &stream));
    REQUIRE(operation->kind != KERNEL || !UNTRUE(kernels_run), LAUNCH_FAILED);
    const sim_span *bad = unreachable_span(operation, stream->object.context);
    if (bad && operation->kind == KERNEL)
        return report_unreachable(operation, stream, bad);
    REQUIRE(!bad, INVALID_VALUE);
    if (stream->capture)
        return sim_capture_add(stream, *operation);
    TRY(sim_stream_begin(stream));
    perform_checked(operation, stream, &stream->track);
    sim_stream_commit(stream);
    sim_keep_up();
    return CUDA_SUCCESS;
}
