#include "core/lock.h"

#include <sched.h>
#include <time.h>

enum { SPINS = 128, YIELDS = 64, SLEEP_NS = 20000 };

#if GP_CHECKS
unsigned *gp_locks_held(void) {
    static _Thread_local unsigned held[GP_RANKS] __attribute__((tls_model("initial-exec")));
    return held;
}

bool gp_holds_lock_from(gp_rank rank) {
    while (rank < GP_RANKS && !gp_locks_held()[rank])
        rank++;
    return rank < GP_RANKS;
}

bool gp_may_lock(gp_rank rank) {
    return !gp_holds_lock_from(rank + (rank == GP_RANK_CACHE && gp_locks_held()[GP_RANK_HEAP]));
}
#endif

void gp_back_off(unsigned *attempts) {
    if (*attempts >= SPINS + YIELDS) {
        nanosleep(&(struct timespec){0, SLEEP_NS}, NULL);
    } else if (++*attempts > SPINS) {
        sched_yield();
    } else {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#else
        __asm__ volatile("yield");
#endif
    }
}

void gp_spin_lock_contended(gp_spinlock *lock) {
    unsigned attempts = 0;
    while (GP_PEEK(lock->taken) || !gp_spin_try(lock))
        gp_back_off(&attempts);
}
