/* Making calls while a graph is being captured. */
#ifndef GP_CLI_CHECK_CAPTURE_H
#define GP_CLI_CHECK_CAPTURE_H

#include "cli/check/steps.h"

typedef struct capture_setting {
    CUstreamCaptureMode mode;
    bool blocking_stream;
    bool other_thread, relaxed; /* of the thread that makes the calls */
} capture_setting;

/* The stream that capture_around captures. */
extern CUstream capturing_stream;

/* Calls `before`, which may be NULL, and then `during` inside a capture. Returns the result of
 * ending it, and if that is success sees that the graph works. */
CUresult capture_around(capture_setting setting, void (*before)(void), void (*during)(void));

/* The capture must stay intact in each mode, with the calls on its own thread and on another. */
void expect_captures_intact(bool relaxed, void (*before)(void), void (*during)(void));

/* Ends a capture that must be intact. */
CUgraphExec finish_graph(CUstream stream);

#endif
