/* Writing from inside someone else's program. Nothing here takes a lock or calls malloc, so it may
 * run in an exit that a signal handler began. */
#ifndef GP_DIAG_FILES_H
#define GP_DIAG_FILES_H

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct gp_hush {
    sigset_t mask, pending;
} gp_hush;

/* Between these, a closed pipe or a file size limit makes a call fail, and the program gets no
 * signal for it. With `all`, this thread's other signals wait until the end. */
gp_hush gp_hush_begin(bool all);
void gp_hush_end(const gp_hush *hush);

/* Writes everything, hushed. Returns 0 or an errno. */
int gp_write(int file, const void *bytes, size_t size);

/* The same for a few lines of text. Leaves errno alone. */
__attribute__((format(printf, 2, 3))) void gp_say(int file, const char *format, ...);

/* A file in memory, or -1. It never takes the place of a closed standard stream. */
int gp_anonymous_file(const char *name);

#endif
