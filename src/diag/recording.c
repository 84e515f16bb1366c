#include "diag/recording.h"

#include "core/base.h"
#include "diag/files.h"
#include "diag/recording_name.h"
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux 5.14; older kernels refuse it */
#endif

#define HEADER "Thread,Time,Action,Pointer,Size,Stream\n"

enum {
    SMALL_WINDOW = 128 << 10, /* two pages at least, on any machine */
    LARGE_WINDOW = 2 << 20,   /* and aligned in the file, so that the kernel can use a huge page */
    LONGEST_SUFFIX = GP_RECORDING_PATH_MAX - PATH_MAX, /* host, rank, pid and device */
};

/* A program may close descriptors that it did not open, and reuse their numbers. */
static bool still_ours(const gp_recording *file) {
    struct stat status;
    return fstat(file->fd, &status) == 0 && status.st_ino == file->inode;
}

static off_t length_of(const gp_recording *file) {
    return file->window_offset + (file->cursor - file->window);
}

static void set_window(gp_recording *file, char *window, size_t size, off_t offset) {
    off_t length = length_of(file);
    if (file->mapped)
        munmap(file->window, file->end - file->window);
    file->mapped = window != file->line;
    file->window = window;
    file->cursor = window + (length - offset);
    file->end = window + size;
    file->window_offset = offset;
}

static void start_line(gp_recording *file) {
    set_window(file, file->line, sizeof file->line, length_of(file));
}

void gp_recording_close(gp_recording *file) {
    if (file->window && file->owner == getpid()) {
        if (file->mapped)
            start_line(file);
        if (still_ours(file)) {
            (void)!ftruncate(file->fd, file->window_offset);
            close(file->fd);
        }
    }
    *file = (gp_recording){0};
}

/* These need new room each time that a page is written again, whatever was claimed before. */
static bool copies_on_write(int fd) {
    static const uint32_t kinds[] = {0x9123683e /* Btrfs */, 0x2fc12fc1 /* ZFS */,
                                     0xca451a4e /* bcachefs */};
    struct statfs disk = {0};
    fstatfs(fd, &disk);
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if ((uint32_t)disk.f_type == kinds[i])
            return true;
    return false;
}

static bool map_next_window(gp_recording *file) {
    off_t length = length_of(file), offset = length - length % sysconf(_SC_PAGESIZE);
    bool large = length >= LARGE_WINDOW / 2;
    size_t size =
        large ? gp_round_up(length + GP_LONGEST_LINE, LARGE_WINDOW) - offset : SMALL_WINDOW;
    if (posix_fallocate(file->fd, offset, (off_t)size) != 0)
        return false;
    char *window = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, offset);
    if (window == MAP_FAILED)
        return false;
    if (large)
        madvise(window, size, MADV_HUGEPAGE);
    /* Cheaper than a fault for each page, and an error where a fault would be fatal. */
    if (madvise(window, size, MADV_POPULATE_WRITE) != 0 && errno == EFAULT) {
        munmap(window, size);
        return false;
    }
    set_window(file, window, size, offset);
    return true;
}

static int write_line(gp_recording *file) {
    lseek(file->fd, file->window_offset, SEEK_SET);
    int error = gp_write(file->fd, file->line, file->cursor - file->line);
    if (!error)
        start_line(file);
    return error;
}

int gp_recording_advance(gp_recording *file) {
    if (!still_ours(file))
        return EBADF;
    if (!file->mapped)
        return write_line(file);
    if (!map_next_window(file))
        start_line(file);
    return 0;
}

/* ".rank3" under torchrun, mpirun or srun; the innermost launcher comes first. */
static void describe_rank(char *text, size_t capacity) {
    static const char *const names[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                                        "SLURM_PROCID"};
    for (size_t i = 0; i < sizeof names / sizeof *names && !*text; i++) {
        const char *rank = getenv(names[i]);
        if (rank && *rank && !rank[strspn(rank, "0123456789")])
            snprintf(text, capacity, ".rank%.9s", rank);
    }
}

/* Never replaces a file: pids come round again, and a process may record twice. */
static int create_file(const char *start, int device, char *path, size_t capacity) {
    char host[HOST_NAME_MAX + 1] = "", rank[16] = "", copy[16] = "";
    gethostname(host, sizeof host - 1);
    host[strcspn(host, "./")] = '\0';
    describe_rank(rank, sizeof rank);
    for (int attempt = 2;; attempt++) {
        snprintf(path, capacity, "%s" GP_RECORDING_FORMAT, start, host, rank, getpid(), copy,
                 device);
        int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (fd >= 0 || errno != EEXIST)
            return fd;
        snprintf(copy, sizeof copy, "-%d", attempt);
    }
}

int gp_recording_open(gp_recording *file, const char *stem, int device,
                      char path[GP_RECORDING_PATH_MAX]) {
    struct stat status;
    file->fd = create_file(stem, device, path, GP_RECORDING_PATH_MAX);
    if (file->fd < 0 || fstat(file->fd, &status) != 0)
        return errno;
    file->inode = status.st_ino;
    file->owner = getpid();
    start_line(file);
    file->cursor = mempcpy(file->cursor, HEADER, strlen(HEADER));
    int error = write_line(file);
    if (error)
        unlink(path);
    else if (!copies_on_write(file->fd))
        map_next_window(file);
    return error;
}

int gp_recording_locate(const char *path, char stem[PATH_MAX]) {
    char folder[PATH_MAX] = "";
    struct stat status;
    bool exists = stat(path, &status) == 0, is_folder = exists && S_ISDIR(status.st_mode);
    if (exists && !is_folder && !S_ISREG(status.st_mode))
        return EINVAL;
    if (*path != '/' && !getcwd(folder, sizeof folder - LONGEST_SUFFIX))
        return errno;
    char *relative = *folder ? stpcpy(stpcpy(stem, folder), "/") : stem;
    gp_recording_stem(relative, stem + PATH_MAX - relative, path, is_folder);
    const char *name = strrchr(stem, '/') + 1;
    if (strlen(stem) >= PATH_MAX - LONGEST_SUFFIX || strlen(name) > NAME_MAX - LONGEST_SUFFIX)
        return ENAMETOOLONG;
    snprintf(folder, sizeof folder, "%.*s", (int)(name - stem), stem);
    return access(folder, W_OK | X_OK) == 0 ? 0 : errno;
}
