/* The rules for captures and graphs. */
#include "differential/rules.h"

#include <cuda.h>

bool admit_begin_capture(move *next) {
    const step *call = next->call;
    graph_state *graph = &next->world->graphs[call->graph];
    NEED(graph->phase == ABSENT && next->capture == NONE && call->stream != LEGACY);
    NEED(!next->others.is_context_wide);
    NEED(!next->others.awaited_contexts || next->world->machine.slow_captures);
    *graph = (graph_state){.phase = CAPTURING,
                           .context = call->context,
                           .thread = call->thread,
                           .mode = call->capture_mode,
                           .origin = next->stream,
                           .streams = BIT(next->stream)};
    return true;
}

bool admit_fork_capture(move *next) {
    model *world = next->world;
    int fork = next->call->fork;
    NEED(next->capture != NONE && stream_is_usable(next, fork) && capture_of(world, fork) == NONE);
    NEED(world->stream_contexts[fork] == next->call->context);
    world->graphs[next->capture].streams |= BIT(fork);
    return true;
}

bool admit_end_capture(move *next) {
    model *world = next->world;
    NEED(next->capture != NONE);
    graph_state *graph = &world->graphs[next->capture];
    NEED(graph->origin == next->stream &&
         (graph->thread == next->call->thread || graph->mode == CU_STREAM_CAPTURE_MODE_RELAXED));
    next->call->graph = next->capture;
    next->how->streams = graph->streams & ~BIT(graph->origin);
    EACH_BIT (buffer, graph->uses) {
        world->buffers[buffer].capture = NONE;
        world->buffers[buffer].last_captured = 0;
    }
    graph->streams = 0;
    graph->phase = READY;
    return true;
}

bool admit_launch_graph(move *next) {
    model *world = next->world;
    const graph_state *graph = &world->graphs[next->call->graph];
    NEED(graph->phase == READY && graph->context == next->call->context && next->capture == NONE);
    NEED(may_launch(next, false) && !next->others.closing && !(graph->uses & next->others.buffers));
    EACH_BIT (index, graph->uses) {
        const buffer_state *buffer = &world->buffers[index];
        NEED(buffer->capture == NONE);
        NEED(buffer->kind == PINNED || buffer->device == next->device ||
             world->peers & BIT(next->owner));
    }
    uint64_t mark = leave_mark(next);
    next->how->waits = graph->after;
    EACH_BIT (index, graph->uses) {
        buffer_state *buffer = &world->buffers[index];
        next->how->waits |= buffer->last;
        buffer->last = mark;
        buffer->last_stream = next->stream;
        buffer->awaits_launch = false;
        buffer->written &= buffer->born_in != next->call->graph; /* each launch allocates it anew */
        buffer->written |= graph->writes >> index & 1;
    }
    return true;
}

/* What a graph allocates exists, and so can be freed, only after a launch. */
bool graph_can_go(const model *world, int graph) {
    for (const buffer_state *each = world->buffers; each < world->buffers + BUFFERS; each++)
        NEED(!each->awaits_launch || each->born_in != graph);
    return world->graphs[graph].phase != CAPTURING;
}

void forget_graph(model *world, int graph) {
    for (buffer_state *each = world->buffers; each < world->buffers + BUFFERS; each++)
        if (each->born_in == graph)
            each->born_in = NONE;
    world->graphs[graph] = (graph_state){0};
}

bool admit_destroy_graph(move *next) {
    int graph = next->call->graph;
    NEED(next->world->graphs[graph].phase != ABSENT && graph_can_go(next->world, graph));
    forget_graph(next->world, graph);
    return true;
}
