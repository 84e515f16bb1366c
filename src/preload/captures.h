/* The list of open captures, for the context hooks: a capture dies with its context. */
#ifndef GP_PRELOAD_CAPTURES_H
#define GP_PRELOAD_CAPTURES_H

#include <cuda.h>
#include <stdint.h>

/* The number of the latest capture to have begun, or 0 if none is open. */
uint64_t gp_captures_latest(void);

/* Ends those, up to that number, that were in a context which has died. */
void gp_captures_end_in(CUcontext dead, uint64_t latest);

#endif
