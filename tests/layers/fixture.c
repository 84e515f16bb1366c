#include "layers/fixture.h"

#include <unistd.h>

gp_context *context;
CUstream stream_a, stream_b;

void start(void) {
    NEEDS_SIM();
    gp_context_on_death = gp_events_forget;
    OK(gp_options_reset());
    OK(gp_runtime_open());
    OK(gp_context_current(0, &context));
    OK(cuStreamCreate(&stream_a, CU_STREAM_NON_BLOCKING));
    OK(cuStreamCreate(&stream_b, CU_STREAM_NON_BLOCKING));
}

void announce_captures(void) {
    OK(gp_options_apply("captures", "announced"));
}

void queue(CUstream stream, unsigned flag) {
    OK(gpupool_sim_await(stream, flag));
}

void finish(unsigned flag) {
    OK(gpupool_sim_set_flag(flag));
    gpupool_sim_complete();
}

void reset_context(void) {
    cr_assert_eq(gp_context_begin_change(NULL, 0), context);
    gpupool_sim_open_gates();
    OK(cuDevicePrimaryCtxReset(0));
    context->ended = true;
    gp_context_end_change(context);
}

static void *run(void *argument) {
    helper *running = argument;
    running->step();
    running->returned = true;
    return NULL;
}

bool blocks(helper *running, void (*step)(void)) {
    *running = (helper){.step = step};
    OK(pthread_create(&running->thread, NULL, run, running));
    usleep(20000);
    return !running->returned;
}

void join(helper *running) {
    OK(pthread_join(running->thread, NULL));
}
