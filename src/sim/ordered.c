/* The memory that stream-ordered frees keep taken until the work before them has finished. */
#include "sim/memory.h"
#include "sim/stream.h"

typedef struct held_memory {
    sim_device *device;
    uint64_t bytes;
    sim_clock work;
    TAILQ_ENTRY(held_memory) link;
} held_memory;

static TAILQ_HEAD(, held_memory) oldest_first = TAILQ_HEAD_INITIALIZER(oldest_first);

static void let_go(void *argument) {
    held_memory *memory = argument;
    sim_device_refund(memory->device, memory->bytes);
    TAILQ_REMOVE(&oldest_first, memory, link);
    sim_clock_free(&memory->work);
    free(memory);
}

void sim_free_in_order(sim_region *block, const sim_stream *stream) {
    sim_device *device = block->device;
    uint64_t bytes = block->memory->users == 1 ? block->memory->range.size : 0;
    sim_region_destroy(block);
    if (!bytes)
        return;
    sim_device_charge(device, bytes);
    held_memory *memory = sim_zeroed(sizeof *memory);
    *memory = (held_memory){.device = device, .bytes = bytes};
    TAILQ_INSERT_TAIL(&oldest_first, memory, link);
    sim_clock work = {0};
    sim_clock_copy(&work, &stream->track.clock);
    sim_clock_copy(&memory->work, &work);
    sim_when_done(work, let_go, memory);
}

static bool comes_after(const sim_stream *stream, const sim_clock *work) {
    for (size_t i = 0; i < work->count; i++)
        if (!sim_point_is_done(work->points[i]) &&
            !sim_clock_covers(&stream->track.clock, work->points[i]))
            return false;
    return true;
}

/* Makes up to `bytes` free. Without `waits`, only of what the stream already comes after. */
static void take(sim_device *device, sim_stream *stream, uint64_t bytes, bool waits) {
    for (held_memory *each = TAILQ_FIRST(&oldest_first); each && bytes;
         each = TAILQ_NEXT(each, link)) {
        if (each->device != device || !each->bytes || (!waits && !comes_after(stream, &each->work)))
            continue;
        uint64_t part = MIN(bytes, each->bytes);
        sim_clock_join(&stream->track.clock, &each->work);
        sim_device_refund(device, part);
        each->bytes -= part;
        bytes -= part;
    }
}

CUresult sim_reuse_in_order(sim_device *device, sim_stream *stream, uint64_t bytes) {
    uint64_t held_bytes = 0;
    for (held_memory *each = TAILQ_FIRST(&oldest_first); each; each = TAILQ_NEXT(each, link))
        held_bytes += each->device == device ? each->bytes : 0;
    REQUIRE(bytes <= sim_device_free_bytes(device) + held_bytes, OUT_OF_MEMORY);
    if (!held_bytes)
        return CUDA_SUCCESS;
    TRY(sim_stream_begin(stream));
    take(device, stream, bytes, false);
    take(device, stream, bytes - MIN(bytes, sim_device_free_bytes(device)), true);
    sim_stream_commit(stream);
    return CUDA_SUCCESS;
}
