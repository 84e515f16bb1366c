/* What `replay` and `compare` are given. Each function prints why it fails. */
#ifndef GP_CLI_LAB_INPUTS_H
#define GP_CLI_LAB_INPUTS_H

#include "cli/lab/measure.h"

typedef struct path_list {
    char **paths;
    size_t count;
} path_list;

/* Adds `name`, or if that is no file, the recordings that `--record NAME` made. */
bool inputs_find(const char *name, path_list *list);
void inputs_release(path_list *list);

/* Whether `--record NAME` has made any. Prints nothing. */
bool inputs_has_recordings(const char *name);

/* "-" is standard input. Notes on standard error whatever is left out of the trace. */
bool inputs_read(const char *path, trace *result);

/* The options that both commands take. */
/* clang-format off */
#define LAB_OPTIONS \
    {"capacity", required_argument, NULL, 'c'}, \
    {"lag", required_argument, NULL, 'l'}, \
    {"passes", required_argument, NULL, 'p'}, \
    {"gpu", no_argument, NULL, 'g'}, \
    {"sim", no_argument, NULL, 's'}
/* clang-format on */
#define LAB_OPTIONS_HELP                                                                 \
    "  --capacity SIZE   the memory free for an allocator (all of an 80 GB device)\n"    \
    "  --lag N           queue a kernel at every event, which finishes N events later\n" \
    "  --passes N        replay N times through the same allocator\n"                    \
    "  --gpu             use the first GPU instead of the simulated driver (--sim)\n"

/* Applies one of those, and ignores any other. */
bool inputs_option(int option, const char *value, lab_job *job);

#endif
