#include "pool/order/captures.h"

#include "core/vector.h"
#include <string.h>
#include <time.h>

/* Counted, not timed, so that time in which the whole process is stopped does not count. */
enum { NAPS_FOR_A_WAIT = 2000, NAP_NS = 100000 };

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
    GP_ASSERT_MAY_WAIT();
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

typedef struct announcement {
    const gp_thread *thread;
    struct gpupool_graph_pool *shared;
} announcement;

static gp_mutex announcements_mutex = GP_MUTEX(GP_RANK_ANNOUNCEMENTS);
static GP_VECTOR(announcement) announcements;

bool gp_announcement_add(struct gpupool_graph_pool *shared) {
    announcement made = {gp_thread_self(), shared};
    GP_SCOPED_LOCK(&announcements_mutex);
    return made.thread && GP_PUSH(announcements, made);
}

static announcement *own_announcement(void) {
    for (size_t i = announcements.count; i--;)
        if (announcements.items[i].thread == gp_this_thread)
            return &announcements.items[i];
    return NULL;
}

struct gpupool_graph_pool *gp_announced_graph_pool(void) {
    GP_SCOPED_LOCK(&announcements_mutex);
    const announcement *own = own_announcement();
    return own ? own->shared : NULL;
}

bool gp_is_only_announcement(const struct gpupool_graph_pool *shared) {
    GP_SCOPED_LOCK(&announcements_mutex);
    return announcements.count == 1 && own_announcement() && announcements.items->shared == shared;
}

/* A relaxed capture may end on another thread. */
bool gp_announcement_remove(struct gpupool_graph_pool **shared) {
    GP_SCOPED_LOCK(&announcements_mutex);
    if (!announcements.count)
        return false;
    announcement *own = own_announcement(), *last = &announcements.items[--announcements.count];
    *shared = (own ? own : last)->shared;
    if (own)
        memmove(own, own + 1, (last - own) * sizeof *own);
    return true;
}

gpupool_status gp_streams_pin(void) {
    gp_thread *thread = gp_thread_self();
    if (!thread)
        return gp_fail_host_memory();
    thread->stream_pins++;
    return GPUPOOL_OK;
}

void gp_streams_unpin(void) {
    gp_this_thread->stream_pins--;
}

void gp_streams_await_unpinned(void) {
    for (gp_thread *thread = gp_threads(); thread; thread = thread->next)
        for (unsigned attempts = 0; thread->stream_pins;)
            gp_back_off(&attempts);
}
