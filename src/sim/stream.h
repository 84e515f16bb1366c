/* Streams and events, the operations queued on them, and their capture into graphs. */
#ifndef GP_SIM_STREAM_H
#define GP_SIM_STREAM_H

#include "sim/context.h"

typedef enum sim_operation_kind {
    KERNEL,
    COPY,
    FILL,
    GATE,
    SIGNAL,
    HOST_FUNCTION,
    /* In graphs only: */
    RECORD,
    WAIT,
    FREE
} sim_operation_kind;

typedef struct sim_span {
    uint64_t address;
    bool may_be_pageable;
    sim_context *context; /* whose access counts, if not the stream's */
} sim_span;

typedef struct sim_operation {
    sim_operation_kind kind;
    sim_span target, source;
    bool writes; /* whether a kernel uses the target or the source */
    uint64_t size;
    uint32_t pattern;
    CUhostFn function;
    void *argument;
    size_t branch; /* in a graph: which of the captured streams it is on */
    uint64_t link; /* a wait's record, by index; a freed region's id; a gate's or signal's flag */
} sim_operation;

/* What a graph does. Its executable graphs and their pending launches share it. */
typedef struct sim_program {
    sim_operation *operations;
    size_t count, capacity, branches;
    unsigned users;
} sim_program;

typedef struct sim_references {
    CUuserObject *objects; /* one item for each reference */
    size_t count, capacity;
} sim_references;

typedef struct CUgraph_st {
    sim_object object;
    sim_program *program;
    sim_references references;
    bool capturing;
} sim_graph;

typedef struct sim_capture {
    uint64_t id, thread;
    CUstreamCaptureMode mode;
    bool broken, owns_graph;
    sim_stream *origin;
    sim_graph *graph;
    LIST_ENTRY(sim_capture) link;
} sim_capture;

typedef enum sim_stream_kind { STREAM_CREATED, STREAM_LEGACY, STREAM_PER_THREAD } sim_stream_kind;

struct CUstream_st {
    sim_object object;
    sim_stream_kind kind;
    unsigned flags;
    int priority;
    uint64_t thread; /* of a per-thread stream */
    sim_track track;
    sim_capture *_Atomic capture;
    size_t branch; /* while capturing */
};

sim_stream *sim_stream_new(sim_context *context, sim_stream_kind kind, unsigned flags);
void sim_stream_destroy(void *handle);
/* Needs no lock. */
CUresult sim_stream_find(CUstream handle, sim_stream **stream);
/* First waits, without the lock, for any thread that is waiting in a free in that context. */
CUresult sim_stream_find_for_launch(CUstream handle, sim_stream **stream);
/* Declares `stream`, for the parameter hStream. */
#define FIND_STREAM()   \
    sim_stream *stream; \
    TRY(sim_stream_find(hStream, &stream))
/* Anything that changes a stream's clock goes between these two, which apply the legacy stream's
 * ordering and tell the context. */
CUresult sim_stream_begin(sim_stream *stream);
void sim_stream_commit(sim_stream *stream);

void sim_event_destroy(void *event);

/* Queues or captures an operation. May drop the lock. */
CUresult sim_submit(CUstream hStream, const sim_operation *operation);
/* Puts it on a track and applies its effects. A race if its memory cannot be reached. */
void sim_perform(const sim_operation *operation, const sim_stream *stream, sim_track *track);

/* Each fails, and breaks the captures that forbid the call, if there are any. */
CUresult sim_check_unsafe_call(void); /* needs no lock */
CUresult sim_check_legacy_use(const sim_stream *stream);
CUresult sim_break_captures_in(const sim_context *context);
CUresult sim_break_all_captures_if(bool condition); /* needs no lock */

/* The start of a memory-management call that a capture forbids. Declares `context`. */
#define ENTER_UNSAFE()                   \
    ENTER_MEMORY();                      \
    CURRENT(context);                    \
    context = sim_memory_owner(context); \
    TRY(sim_check_unsafe_call())

/* Marks the capture as broken, and returns `error`. */
CUresult sim_capture_break(sim_capture *capture, CUresult error);
/* NULL once it has ended. */
sim_capture *sim_capture_with_id(uint64_t id);
CUresult sim_capture_add(const sim_stream *stream, sim_operation operation);
void sim_capture_join(sim_capture *capture, sim_stream *stream);
/* For a stream that is being destroyed. */
void sim_capture_abandon(sim_stream *stream);

sim_graph *sim_graph_new(void);
void sim_graph_destroy(void *handle);
void sim_graph_exec_destroy(void *handle);

void sim_references_copy(sim_references *copy, const sim_references *original);
void sim_references_release(sim_references *references);

#endif
