/* A user's allocator: every buffer gets whole 4 MiB steps. RIVAL_FAULT makes it misbehave. */
#include <gpupool/rival.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const gpupool_rival_device *device;
static const char *fault;
static gpupool_rival_buffer kept; /* to be reused on any stream, with no wait */

static bool start(const gpupool_rival_device *given) {
    device = given;
    const char *asked = getenv("RIVAL_FAULT");
    fault = asked ? asked : "";
    if (strcmp(fault, "chatter") == 0)
        puts("starting");
    return strcmp(fault, "start") != 0;
}

static bool allocate(gpupool_rival_buffer *buffer, unsigned stream) {
    const uint64_t step = 4 << 20;
    if (strcmp(fault, "crash") == 0 || stream >= device->stream_count)
        raise(SIGKILL);
    if (kept.size == buffer->size) {
        *buffer = kept;
        kept.size = 0;
        return true;
    }
    buffer->address = device->alloc((buffer->size + step - 1) / step * step);
    buffer->user = (void *)buffer->address;
    if (strcmp(fault, "overlap") == 0)
        buffer->address = step;
    return buffer->user;
}

static void release(const gpupool_rival_buffer *buffer, unsigned stream) {
    (void)stream;
    if (strcmp(fault, "reuse") == 0)
        kept = *buffer;
    else
        device->free((uint64_t)buffer->user);
}

const gpupool_rival gpupool_rival_entry = {
    GPUPOOL_RIVAL_VERSION, "<i>mine</i>", false, start, allocate, release};
