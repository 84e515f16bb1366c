#include "cli/top.h"

#include "text/display.h"
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_ATTEMPTS = 20 };

static void keep_valid_utf8(char *text) {
    for (int length; *text; text += length ? length : 1)
        if (!(length = gp_utf8_length(text)))
            *text = '?';
}

/* For comm and cmdline, whose last byte ends the text and whose other zeros part the words. */
static void read_words(int process, const char *name, char *text, size_t capacity) {
    int file = openat(process, name, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? 0 : read(file, text, capacity);
    if (file >= 0)
        close(file);
    for (ssize_t i = 0; i < length; i++)
        if (!text[i])
            text[i] = ' ';
    text[length > 0 ? length - 1 : 0] = '\0';
    keep_valid_utf8(text);
}

static bool read_record(int file, gp_published *record) {
    for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
        uint64_t before, after;
        if (pread(file, &before, sizeof before, 0) != sizeof before ||
            pread(file, record, sizeof *record, 0) != sizeof *record ||
            pread(file, &after, sizeof after, 0) != sizeof after)
            return false;
        if (before == after && before % 2 == 0)
            return record->count <= GPUPOOL_MAX_DEVICES;
        usleep(500);
    }
    return false;
}

static bool read_if_record(int files, const char *number, int pid, gp_published *record) {
    static const char wanted[] = "/memfd:" GP_PUBLISHED_NAME " (deleted)";
    char target[sizeof wanted];
    if (readlinkat(files, number, target, sizeof target) != sizeof wanted - 1 ||
        memcmp(target, wanted, sizeof wanted - 1) != 0)
        return false;
    int file = openat(files, number, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (file < 0)
        return false;
    struct flock lock = {.l_type = F_RDLCK};
    bool found = fcntl(file, F_GETLK, &lock) == 0 && lock.l_type == F_WRLCK && lock.l_pid == pid &&
                 read_record(file, record);
    close(file);
    return found;
}

static bool find_record(int process, int pid, gp_published *record) {
    int files = openat(process, "fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = files < 0 ? NULL : fdopendir(files);
    bool found = false;
    if (!folder)
        return false;
    for (struct dirent *entry; !found && (entry = readdir(folder));)
        found = read_if_record(files, entry->d_name, pid, record);
    closedir(folder);
    return found;
}

static bool add_rows(top_table *table, int process, int pid) {
    struct stat status;
    gp_published record;
    if (fstat(process, &status) != 0 || status.st_uid != geteuid() ||
        !find_record(process, pid, &record) || !record.count)
        return true;
    top_row *rows = reallocarray(table->rows, table->count + record.count, sizeof *rows);
    if (!rows)
        return false;
    table->rows = rows;
    top_row row = {.pid = pid};
    read_words(process, "comm", row.name, sizeof row.name);
    read_words(process, "cmdline", row.command, sizeof row.command);
    for (size_t i = 0; i < record.count; i++) {
        row.use = record.devices[i];
        row.use.uuid[sizeof row.use.uuid - 1] = '\0';
        keep_valid_utf8(row.use.uuid);
        rows[table->count++] = row;
    }
    return true;
}

bool top_scan(top_table *table) {
    DIR *processes = opendir("/proc");
    bool working = true;
    *table = (top_table){0};
    if (!processes)
        return false;
    for (struct dirent *entry; working && (entry = readdir(processes));) {
        int pid = (int)strtol(entry->d_name, NULL, 10);
        int process = pid ? openat(dirfd(processes), entry->d_name, O_PATH | O_CLOEXEC) : -1;
        if (process < 0)
            continue;
        working = add_rows(table, process, pid);
        close(process);
    }
    closedir(processes);
    return working;
}
