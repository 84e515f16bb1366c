/* Stream capture, and the calls that it forbids. */
#include "sim/stream.h"

#if CUDA_VERSION < 12030
typedef struct CUgraphEdgeData_st CUgraphEdgeData;
#endif

static LIST_HEAD(, sim_capture) captures;
static atomic_int capture_count;

CUresult sim_capture_break(sim_capture *capture, CUresult error) {
    capture->broken = true;
    return error;
}

sim_capture *sim_capture_with_id(uint64_t id) {
    sim_capture *capture = LIST_FIRST(&captures);
    while (capture && capture->id != id)
        capture = LIST_NEXT(capture, link);
    return capture;
}

static bool forbids_unsafe_calls(const sim_capture *capture, const sim_thread *thread) {
    if (capture->thread == thread->id)
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult sim_check_unsafe_call(void) {
    if (!capture_count || sim_self()->capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return CUDA_SUCCESS;
    LOCK();
    CUresult result = CUDA_SUCCESS;
    for (sim_capture *each = LIST_FIRST(&captures); each; each = LIST_NEXT(each, link))
        if (forbids_unsafe_calls(each, sim_self()))
            result = sim_capture_break(each, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return result;
}

CUresult sim_break_all_captures_if(bool condition) {
    if (!condition)
        return CUDA_SUCCESS;
    LOCK();
    for (sim_capture *each = LIST_FIRST(&captures); each; each = LIST_NEXT(each, link))
        each->broken = true;
    return capture_count ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

/* Whether one of the context's streams is capturing, those with `ignored_flags` aside. */
static bool find_captures(const sim_context *context, unsigned ignored_flags, bool break_them) {
    bool found = false;
    sim_object *each = context->capturing_streams ? LIST_FIRST(&sim.live[STREAM]) : NULL;
    for (; each; each = LIST_NEXT(each, link)) {
        const sim_stream *stream = (sim_stream *)each;
        if (each->context == context && stream->capture && !(stream->flags & ignored_flags)) {
            stream->capture->broken |= break_them;
            found = true;
        }
    }
    return found;
}

CUresult sim_break_captures_in(const sim_context *context) {
    REQUIRE(!find_captures(context, 0, true), STREAM_CAPTURE_UNSUPPORTED);
    return CUDA_SUCCESS;
}

static CUresult check_legacy(const sim_stream *stream, bool break_them) {
    REQUIRE(stream->kind != STREAM_LEGACY ||
                !find_captures(stream->object.context, CU_STREAM_NON_BLOCKING, break_them),
            STREAM_CAPTURE_IMPLICIT);
    return CUDA_SUCCESS;
}

CUresult sim_check_legacy_use(const sim_stream *stream) {
    return check_legacy(stream, true);
}

CUresult sim_capture_add(const sim_stream *stream, sim_operation operation) {
    REQUIRE(!stream->capture->broken, STREAM_CAPTURE_INVALIDATED);
    sim_program *program = stream->capture->graph->program;
    program->operations =
        sim_grow(program->operations, program->count, &program->capacity, sizeof operation);
    operation.branch = stream->branch;
    program->operations[program->count++] = operation;
    return CUDA_SUCCESS;
}

void sim_capture_join(sim_capture *capture, sim_stream *stream) {
    stream->branch = capture->graph->program->branches++;
    stream->capture = capture;
    stream->object.context->capturing_streams++;
}

static void leave(sim_stream *stream) {
    stream->capture = NULL;
    stream->object.context->capturing_streams--;
}

static void close_capture(sim_capture *capture) {
    for (sim_object *each = LIST_FIRST(&sim.live[STREAM]); each; each = LIST_NEXT(each, link))
        if (((sim_stream *)each)->capture == capture)
            leave((sim_stream *)each);
    capture->graph->capturing = false;
    if (capture->broken && capture->owns_graph)
        sim_graph_destroy(capture->graph);
    LIST_REMOVE(capture, link);
    capture_count--;
    free(capture);
}

void sim_capture_abandon(sim_stream *stream) {
    sim_capture *capture = stream->capture;
    leave(stream);
    if (capture->origin == stream) {
        capture->broken = true;
        close_capture(capture);
    }
}

/* Captures into `graph`, or a new one if that is NULL. */
static CUresult begin(CUstream hStream, sim_graph *graph, CUstreamCaptureMode mode) {
    FIND_STREAM();
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    REQUIRE(stream->kind != STREAM_LEGACY, STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    sim_capture *capture = sim_zeroed(sizeof *capture);
    *capture = (sim_capture){.id = ++sim.last_id,
                             .thread = sim_self()->id,
                             .mode = mode,
                             .owns_graph = !graph,
                             .origin = stream,
                             .graph = graph ? graph : sim_graph_new()};
    capture->graph->capturing = true;
    LIST_INSERT_HEAD(&captures, capture, link);
    capture_count++;
    sim_capture_join(capture, stream);
    return CUDA_SUCCESS;
}

STREAM_ENTRY(cuStreamBeginCapture, _v2, 10010, (hStream, mode), CUstream hStream,
             CUstreamCaptureMode mode) {
    ENTER(MODEST);
    return begin(hStream, NULL, mode);
}

STREAM_ENTRY(cuStreamBeginCapture, , 10000, (hStream), CUstream hStream) {
    return cuStreamBeginCapture_v2(hStream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

STREAM_ENTRY(cuStreamBeginCaptureToGraph, , 12030, (hStream, graph, nodes, edges, count, mode),
             CUstream hStream, CUgraph graph, const CUgraphNode *nodes,
             const CUgraphEdgeData *edges, size_t count, CUstreamCaptureMode mode) {
    (void)nodes;
    (void)edges;
    ENTER(MODEST);
    REQUIRE(sim_is(graph, GRAPH) && !graph->capturing && count == 0, INVALID_VALUE);
    REQUIRE(graph->program->users == 1, NOT_SUPPORTED);
    return begin(hStream, graph, mode);
}

/* Whether all the captured work leads to the origin's end. Follows the waits backwards. */
static bool is_joined(const sim_program *program, size_t origin) {
    bool *reached = sim_zeroed(program->branches + program->count);
    bool *awaited = reached + program->branches, joined = true;
    reached[origin] = true;
    for (size_t i = program->count; i-- > 0;) {
        const sim_operation *operation = &program->operations[i];
        if (operation->kind == RECORD)
            reached[operation->branch] |= awaited[i];
        else if (operation->kind == WAIT)
            awaited[operation->link] |= reached[operation->branch];
        else if (operation->branch >= origin) /* lower ones are from earlier captures */
            joined &= reached[operation->branch];
    }
    free(reached);
    return joined;
}

STREAM_ENTRY(cuStreamEndCapture, , 10000, (hStream, graph), CUstream hStream, CUgraph *graph) {
    ENTER(MODEST);
    FIND_STREAM();
    if (graph)
        *graph = NULL;
    sim_capture *capture = stream->capture;
    REQUIRE(capture, ILLEGAL_STATE);
    if (capture->origin != stream)
        return sim_capture_break(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    CUresult result = CUDA_SUCCESS;
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != sim_self()->id)
        result = CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    else if (capture->broken)
        result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    else if (!is_joined(capture->graph->program, stream->branch))
        result = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    else if (graph)
        *graph = capture->graph;
    capture->broken = result || !graph;
    close_capture(capture);
    return result;
}

/* The id and the graph are set only while the capture is active. */
static CUresult describe(CUstream hStream, CUstreamCaptureStatus *status, cuuint64_t *id,
                         CUgraph *graph) {
    FIND_STREAM();
    REQUIRE(status, INVALID_VALUE);
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream->kind == STREAM_LEGACY ? !stream->object.context->capturing_streams
                                      : !stream->capture)
        return CUDA_SUCCESS;
    LOCK();
    const sim_capture *capture = stream->capture;
    if (!capture)
        return check_legacy(stream, false);
    *status =
        capture->broken ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (id && !capture->broken)
        *id = capture->id;
    if (graph && !capture->broken)
        *graph = capture->graph;
    return CUDA_SUCCESS;
}

STREAM_ENTRY(cuStreamIsCapturing, , 10000, (hStream, status), CUstream hStream,
             CUstreamCaptureStatus *status) {
    ADMIT(17);
    return describe(hStream, status, NULL, NULL);
}

STREAM_ENTRY(cuStreamGetCaptureInfo, _v3, 12030, (hStream, status, id, graph, nodes, edges, count),
             CUstream hStream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
             const CUgraphNode **nodes, const CUgraphEdgeData **edges, size_t *count) {
    ADMIT(17);
    if (nodes)
        *nodes = NULL;
    if (edges)
        *edges = NULL;
    if (count)
        *count = 0;
    return describe(hStream, status, id, graph);
}

STREAM_ENTRY(cuStreamGetCaptureInfo, _v2, 11030, (hStream, status, id, graph, nodes, count),
             CUstream hStream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
             const CUgraphNode **nodes, size_t *count) {
    return cuStreamGetCaptureInfo_v3(hStream, status, id, graph, nodes, NULL, count);
}

STREAM_ENTRY(cuStreamGetCaptureInfo, , 10010, (hStream, status, id), CUstream hStream,
             CUstreamCaptureStatus *status, cuuint64_t *id) {
    return cuStreamGetCaptureInfo_v3(hStream, status, id, NULL, NULL, NULL, NULL);
}

ENTRY(cuThreadExchangeStreamCaptureMode, , 10010, CUstreamCaptureMode *mode) {
    ADMIT(CHEAP);
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    sim_thread *thread = sim_self();
    CUstreamCaptureMode previous = thread->capture_mode;
    thread->capture_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
