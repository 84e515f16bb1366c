#include "core/lock.h"

#include <criterion/criterion.h>
#include <pthread.h>
#include <unistd.h>

enum { THREADS = 4, ROUNDS = 20000 };

static gp_spinlock lock = {.rank = GP_RANK_CACHE};
static volatile int total;

static void *count(void *unused) {
    for (int i = 0; i < ROUNDS; i++) {
        gp_spin_lock(&lock);
        total = total + 1;
        gp_spin_unlock(&lock);
    }
    return unused;
}

Test(spinlock, try_fails_only_while_it_is_held) {
    cr_assert(gp_spin_try(&lock));
    cr_assert_not(gp_spin_try(&lock));
    gp_spin_unlock(&lock);
    cr_assert(gp_spin_try(&lock));
}

Test(spinlock, admits_one_thread_at_a_time_even_after_a_long_wait) {
    pthread_t threads[THREADS];
    gp_spin_lock(&lock);
    for (int i = 0; i < THREADS; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, count, NULL), 0);
    usleep(50000);
    cr_assert_eq(total, 0);
    gp_spin_unlock(&lock);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    cr_assert_eq(total, THREADS * ROUNDS);
}
