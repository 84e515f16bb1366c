#include "pool/gate.h"

#include "core/spinlock.h"
#include "pool/pool.h"
#include <time.h>

/* Counted, not timed, so that time in which the whole process is stopped does not count. */
enum { NAPS_FOR_A_WAIT = 2000, NAP_NS = 100000 };

atomic_uint gp_detours = GP_DETOUR_OPTIONS | GP_DETOUR_UNANNOUNCED;

bool gp_gate_enter(void) {
    gp_thread *thread = gp_captures_are_announced() ? gp_thread_self() : NULL;
    bool entered = thread && (thread->gate_depth || gp_gate_enter_as(thread, GP_GATE_BRIEFLY));
    if (entered)
        thread->gate_depth++;
    return entered;
}

void gp_gate_leave(void) {
    if (--gp_this_thread->gate_depth == 0)
        gp_gate_leave_as(gp_this_thread);
}

void gp_gate_close(void) {
    gp_detours += GP_DETOUR_GATE;
    for (gp_thread *thread = gp_threads(); thread; thread = thread->next)
        for (unsigned attempts = 0; thread->in_gate == GP_GATE_BRIEFLY;)
            gp_back_off(&attempts);
}

bool gp_nap_for_a_wait(int *naps) {
    nanosleep(&(struct timespec){0, NAP_NS}, NULL);
    return ++*naps < NAPS_FOR_A_WAIT;
}

static void let_wait_begin(gp_thread *thread, int device) {
    uint8_t doing = thread->in_gate;
    if (doing < GP_GATE_WAITS_FOR ||
        (device != GP_NO_DEVICE && doing != GP_GATE_WAITS_FOR + device))
        return;
    for (int naps = 0; thread->in_gate == doing;)
        if (!gp_nap_for_a_wait(&naps)) /* so that the same wait holds nobody else up */
            atomic_compare_exchange_strong(&thread->in_gate, &(uint8_t){doing}, GP_GATE_OUTSIDE);
}

void gp_gate_let_waits_begin(int device) {
    for (gp_thread *thread = gp_threads(); thread; thread = thread->next)
        let_wait_begin(thread, device);
}

void gp_gate_open(void) {
    gp_detours -= GP_DETOUR_GATE;
}
