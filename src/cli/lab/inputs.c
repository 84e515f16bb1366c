#include "cli/lab/inputs.h"

#include "cli/cli.h"
#include "diag/recording_name.h"
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <gpupool/options.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_LAG = 10000000 };

static void add_path(path_list *list, const char *path) {
    list->paths = cli_checked(reallocarray(list->paths, list->count + 1, sizeof *list->paths));
    list->paths[list->count++] = cli_checked(strdup(path));
}

static bool add_recordings(const char *name, bool is_folder, path_list *list) {
    char stem[PATH_MAX], pattern[2 * PATH_MAX + sizeof GP_RECORDING_PATTERN], *end = pattern;
    gp_recording_stem(stem, sizeof stem, name, is_folder);
    for (const char *c = stem; *c; *end++ = *c++)
        if (strchr("\\*?[", *c))
            *end++ = '\\';
    stpcpy(end, GP_RECORDING_PATTERN);
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0)
        return false;
    for (size_t i = 0; i < found.gl_pathc; i++)
        add_path(list, found.gl_pathv[i]);
    globfree(&found);
    return true;
}

bool inputs_has_recordings(const char *name) {
    path_list found = {0};
    bool any = add_recordings(name, false, &found);
    inputs_release(&found);
    return any;
}

bool inputs_find(const char *name, path_list *list) {
    struct stat status = {0};
    int error = strcmp(name, "-") == 0 || stat(name, &status) == 0 ? 0 : errno;
    if (!error && !S_ISDIR(status.st_mode)) {
        if (inputs_has_recordings(name))
            cli_error("%s: reading this file, not the recordings that were named after it", name);
        add_path(list, name);
        return true;
    }
    if (add_recordings(name, !error, list))
        return true;
    cli_error("%s: %s%s", name, error ? strerror(error) : "a folder with no recording in it",
              error == ENOENT ? " (a program that allocates nothing leaves no recording)" : "");
    return false;
}

void inputs_release(path_list *list) {
    while (list->count)
        free(list->paths[--list->count]);
    free(list->paths);
}

bool inputs_read(const char *path, trace *result) {
    int fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    trace_error error;
    if (fd < 0 || !trace_read(fd, result, &error)) {
        if (fd >= 0 && error.line)
            cli_error("%s, line %zu: %s", path, error.line, error.message);
        else
            cli_error("%s: %s", path, fd < 0 ? strerror(errno) : error.message);
        return false;
    }
    if (result->failed_allocations)
        cli_error("%s: left out failed allocations: %zu", path, result->failed_allocations);
    if (result->unknown_frees)
        cli_error("%s: left out frees of buffers that the log does not allocate: %zu", path,
                  result->unknown_frees);
    if (result->cut_short)
        cli_error("%s: left out the last line, which is cut short", path);
    return true;
}

static bool parse_capacity(const char *text, uint64_t *bytes) {
    size_t size;
    if (gpupool_parse_size(text, &size) != GPUPOOL_OK || !size || size > UINT64_C(1) << 40) {
        cli_error("--capacity takes a size from 1 byte to 1 TiB, such as 24GiB, not '%s'", text);
        return false;
    }
    *bytes = size;
    return true;
}

bool inputs_option(int option, const char *value, lab_job *job) {
    if (option == 'c' && !parse_capacity(value, &job->setup.capacity))
        return false;
    if (option == 'p' && !(job->passes = cli_count(value, MOST_PASSES)))
        return !cli_error("--passes takes a number from 1 to %d, not '%s'", MOST_PASSES, value);
    if (option == 'l' && !(job->setup.lag = cli_count(value, MOST_LAG)) && strcmp(value, "0") != 0)
        return !cli_error("--lag takes a number of events from 0 to %d, not '%s'", MOST_LAG, value);
    if (option == 'g' || option == 's')
        job->setup.gpu = option == 'g';
    return true;
}
