/* A lock that knows its holder. A signal handler may call exit() on a thread that holds it, and the
 * exit handlers that then run must not wait for their own thread. */
#ifndef GP_DIAG_OWNED_LOCK_H
#define GP_DIAG_OWNED_LOCK_H

#include "core/lock.h"

typedef _Atomic pthread_t gp_owned_lock;

typedef enum gp_holder { GP_TAKEN, GP_HELD_HERE, GP_HELD_ELSEWHERE } gp_holder;

/* Tries to take the lock until it has backed off `patience` times, mostly for 20 us or more. */
static inline gp_holder gp_owned_try(gp_owned_lock *lock, gp_rank rank, uint64_t patience) {
    pthread_t self = pthread_self();
    for (unsigned attempts = 0; patience--; gp_back_off(&attempts)) {
        pthread_t holder = 0;
        if (atomic_compare_exchange_strong(lock, &holder, self)) {
            gp_count_lock(rank, +1);
            return GP_TAKEN;
        }
        if (holder == self)
            return GP_HELD_HERE;
    }
    return GP_HELD_ELSEWHERE;
}

/* False if this thread holds it already. */
static inline bool gp_owned_take(gp_owned_lock *lock, gp_rank rank) {
    GP_ASSERT(*lock == pthread_self() || gp_may_lock(rank));
    return gp_owned_try(lock, rank, UINT64_MAX) == GP_TAKEN;
}

static inline void gp_owned_drop(gp_owned_lock *lock, gp_rank rank) {
    gp_count_lock(rank, -1);
    atomic_store_explicit(lock, 0, memory_order_release);
}

#endif
