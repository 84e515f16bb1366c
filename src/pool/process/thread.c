#include "pool/process/thread.h"

#include <stdlib.h>

/* The second is for a thread that could not be given a record of its own. */
static gp_thread blanks[2] = {[1].failure.text = "host memory has run out"};
_Thread_local gp_thread *gp_this_thread = blanks;

gp_mutex gp_threads_mutex = GP_MUTEX(GP_RANK_THREADS);
static gp_thread *_Atomic threads;
static pthread_key_t exit_key;
static bool has_exit_key;

gp_thread *gp_threads(void) {
    return threads;
}

static void retire(void *record) {
    gp_thread *thread = record;
    gp_this_thread = blanks;
    thread->failure = blanks->failure;
    GP_SCOPED_LOCK(&gp_threads_mutex);
    thread->running = false;
}

static gp_thread *vacant_record(void) {
    for (gp_thread *thread = threads; thread; thread = thread->next)
        if (!thread->running)
            return thread;
    gp_thread *thread = calloc(1, sizeof *thread);
    if (thread) {
        thread->next = threads;
        threads = thread;
    }
    return thread;
}

gp_thread *gp_thread_self(void) {
    if (GP_LIKELY(gp_this_thread != &blanks[0] && gp_this_thread != &blanks[1]))
        return gp_this_thread;
    GP_SCOPED_LOCK(&gp_threads_mutex);
    has_exit_key = has_exit_key || pthread_key_create(&exit_key, retire) == 0;
    gp_thread *thread = vacant_record();
    gp_this_thread = thread ? thread : &blanks[1];
    if (thread) {
        thread->running = true;
        if (has_exit_key)
            pthread_setspecific(exit_key, thread);
    }
    return thread;
}
