/* Giving back what has long been idle: the preload's blocks, since cudaFree gives memory back to
 * other processes, and pinned memory. */
#include "pool/backing/backing.h"
#include "pool/backing/release.h"
#include <stdlib.h>
#include <time.h>

/* Memory goes back after between 1 and 1.25 times the decay. */
enum { PASSES_PER_DECAY = 4, NAP_MAX_MS = 250, EXIT_WAIT_S = 2 };

static gp_mutex pass_mutex = GP_MUTEX(GP_RANK_DECAY);
static atomic_bool started, exiting;

static uint64_t now_ms(void) {
    return gp_nanoseconds() / 1000000;
}

/* Only the preload can keep a release from blocking behind the program's work (order/launches.h).
 */
static bool decays_unattended(const gp_heap *heap) {
    return gp_runtime_preloaded() &&
           (heap->backing == &gp_thread_blocks || gp_heap_is(heap, GPUPOOL_KIND_PINNED));
}

static bool is_due(gp_heap *heap, uint64_t now, uint64_t decay) {
    if (!decay || now < heap->decayed_at + decay / PASSES_PER_DECAY)
        return false;
    heap->decayed_at = now;
    return true;
}

void gp_decay_now(gp_heap *heap) {
    uint64_t decay = gp_option(GP_OPTION_DECAY);
    if (decay)
        gp_release_stale(heap, now_ms(), decay, GP_MAY_WAIT);
}

void gp_decay_if_due(gp_heap *heap) {
    if (is_due(heap, now_ms(), gp_option(GP_OPTION_DECAY)))
        gp_decay_now(heap);
}

/* What cannot go back now is left to the next synchronous free. */
static void decay_heap(gp_heap *heap, uint64_t now, uint64_t decay) {
    bool done = gp_release_stale(heap, now, decay, GP_UNASKED) == GPUPOOL_OK;
    if (heap->backing == &gp_thread_blocks)
        heap->backing->trim(heap, GP_UNASKED);
    if (!done && heap->backing == &gp_thread_blocks)
        gp_blocks_want_decay(heap);
    else if (!done)
        heap->decayed_at = 0;
}

static void pass(uint64_t decay) {
    GP_EACH_HEAP (heap) {
        if (!decays_unattended(heap) || !heap->pool->reserved || !gp_gate_enter())
            continue;
        uint64_t now = now_ms();
        if (heap->context->id && is_due(heap, now, decay))
            decay_heap(heap, now, decay);
        gp_gate_leave();
    }
}

static void *run(void *unused) {
    while (!exiting && !gp_runtime_retire_if_alone()) {
        uint64_t decay = gp_option(GP_OPTION_DECAY);
        long nap = (long)gp_min(decay ? decay / PASSES_PER_DECAY + 1 : NAP_MAX_MS, NAP_MAX_MS);
        nanosleep(&(struct timespec){0, nap * 1000000}, NULL);
        GP_SCOPED_LOCK(&pass_mutex);
        if (!exiting && decay)
            pass(decay);
    }
    return unused;
}

/* Registered after the driver's own handlers, so it runs before them. */
static void stop(void) {
    struct timespec deadline = {time(NULL) + EXIT_WAIT_S, 0};
    exiting = true;
    if (!gp_runtime_forked() && pthread_mutex_timedlock(&pass_mutex.mutex, &deadline) == 0)
        pthread_mutex_unlock(&pass_mutex.mutex);
}

void gp_decay_start(const gp_heap *heap) {
    if (started || !gp_option(GP_OPTION_DECAY) || !decays_unattended(heap) ||
        atomic_exchange(&started, true))
        return;
    if (atexit(stop) != 0 || !gp_runtime_spawn(run, "gpupool-decay"))
        started = false;
}
