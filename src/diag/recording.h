/* The file of one device's recording.
 *
 * Lines go straight into a shared mapping of it, so an event costs no system call and the kernel
 * keeps every one of them if the process is killed. The file grows a window at a time and is
 * trimmed at the end; after a crash it ends in zero bytes, which the trace reader expects.
 *
 * A store to a mapping kills the process if the disk has no room for it. So where room cannot be
 * claimed ahead, the window is a buffer of one line, and each line is written. */
#ifndef GP_DIAG_RECORDING_H
#define GP_DIAG_RECORDING_H

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

enum { GP_LONGEST_LINE = 128, GP_RECORDING_PATH_MAX = PATH_MAX + 128 };

typedef struct gp_recording {
    char *window, *cursor, *end; /* NULL unless the file is open */
    off_t window_offset;
    int fd;
    ino_t inode;
    pid_t owner;
    bool mapped;
    char line[GP_LONGEST_LINE];
} gp_recording;

/* The next three return 0 or an errno. Call all but the first with signals hushed (files.h). */

/* Turns the `record` option into the start of its files' names: an absolute path, since the program
 * may change its folder. EINVAL if it names something that is neither a file nor a folder. */
int gp_recording_locate(const char *path, char stem[PATH_MAX]);

/* Makes the file, writes its header, and sets `path`. */
int gp_recording_open(gp_recording *file, const char *stem, int device,
                      char path[GP_RECORDING_PATH_MAX]);

/* Makes room for GP_LONGEST_LINE bytes or more at the cursor. Unless the file is mapped, call it
 * after each line. */
int gp_recording_advance(gp_recording *file);

/* Does nothing to a file that is not open, or that the parent process opened. */
void gp_recording_close(gp_recording *file);

#endif
