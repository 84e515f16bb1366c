/* What the layers above would have set up: the driver, device 0's primary context, two streams. */
#ifndef GP_TESTS_LAYERS_FIXTURE_H
#define GP_TESTS_LAYERS_FIXTURE_H

#include "pool/order/after.h"
#include "support/sim.h"
#include <criterion/criterion.h>

#define OK(call) cr_assert_eq((int)(call), 0, "%s: %s", #call, gp_this_thread->failure.text)

extern gp_context *context;
extern CUstream stream_a, stream_b;

void start(void);

/* Promises that every capture will be. */
void announce_captures(void);

/* Queues work that runs until its flag is given to `finish`. */
void queue(CUstream stream, unsigned flag);
void finish(unsigned flag);

/* Ends the context and forgets it, as the preload does at a reset. */
void reset_context(void);

/* Runs `step` on another thread. */
typedef struct helper {
    pthread_t thread;
    void (*step)(void);
    atomic_bool returned;
} helper;

/* Gives the step time in which to return, and tells whether it has yet to. */
bool blocks(helper *running, void (*step)(void));
void join(helper *running);

#endif
