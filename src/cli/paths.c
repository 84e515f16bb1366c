/* Where the tool's libraries are, and how it and other programs are made to load them. */
#include "cli/cli.h"

#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SIM_FOLDER "gpupool/sim"

const char *cli_bin_dir(void) {
    static char found[PATH_MAX];
    if (!*found && readlink("/proc/self/exe", found, sizeof found - 1) > 0)
        *strrchr(found, '/') = '\0';
    return found;
}

const char *cli_lib_dir(void) {
    static char found[PATH_MAX];
    char candidate[PATH_MAX + 64];
    if (*found)
        return found;
    const char *bin = cli_bin_dir();
    /* An installed prefix has its own name for the folder; the build tree and wheels use lib. */
    snprintf(candidate, sizeof candidate, "%s/" GP_BIN_TO_LIB "/gpupool/..", bin);
    if (realpath(candidate, found))
        return found;
    snprintf(candidate, sizeof candidate, "%s/../lib", bin);
    if (!realpath(candidate, found))
        snprintf(found, sizeof found, "%.*s", PATH_MAX - 1, candidate);
    return found;
}

static bool load_simulated(const char *library) {
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/" SIM_FOLDER "/%s", cli_lib_dir(), library);
    if (dlopen(path, RTLD_NOW | RTLD_LOCAL))
        return true;
    cli_error("cannot load the simulated driver: %s", dlerror());
    return false;
}

/* A later dlopen of the bare name matches these by their sonames. */
bool cli_load_sim(void) {
    return load_simulated("libcuda.so.1") && load_simulated("libnvidia-ml.so.1");
}

bool cli_export_sim(void) {
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/" SIM_FOLDER "/libcuda.so.1", cli_lib_dir());
    if (access(path, R_OK) == 0)
        return cli_prepend_path("LD_LIBRARY_PATH", dirname(path));
    cli_error("cannot find the simulated driver: %s: %s", path, strerror(errno));
    return false;
}

bool cli_prepend_path(const char *variable, const char *entry) {
    const char *rest = getenv(variable);
    char *list;
    if (asprintf(&list, "%s%s%s", entry, rest && *rest ? ":" : "", rest ? rest : "") < 0)
        list = NULL;
    bool set = list && setenv(variable, list, 1) == 0;
    free(list);
    if (!set)
        cli_error("cannot set %s: %s", variable, strerror(errno));
    return set;
}

bool cli_export_stream(const char *variable, FILE *text, char **value) {
    bool set = text && fclose(text) == 0 && setenv(variable, *value, 1) == 0;
    if (!set)
        cli_error("cannot set %s: %s", variable, strerror(errno));
    free(*value);
    return set;
}

/* The user's own preloads stay first, as a sanitizer must be. Another copy of ours is left out. */
static void put_preloads(FILE *text, const char *ours) {
    const char *list = getenv("LD_PRELOAD");
    while (list && *(list += strspn(list, ": "))) {
        size_t length = strcspn(list, ": ");
        if (!memmem(list, length, CLI_PRELOAD_NAME, strlen(CLI_PRELOAD_NAME)))
            fprintf(text, "%.*s:", (int)length, list);
        list += length;
    }
    fputs(ours, text);
}

/* LD_PRELOAD is split at spaces and colons, LD_LIBRARY_PATH at colons and semicolons. */
bool cli_export_preload(bool wanted) {
    const char *folder = cli_lib_dir();
    char path[PATH_MAX + sizeof CLI_PRELOAD_NAME], *value = NULL;
    snprintf(path, sizeof path, "%s/" CLI_PRELOAD_NAME, folder);
    bool by_search = wanted && strpbrk(folder, ": ");
    if (by_search && strpbrk(folder, ":;"))
        return !cli_error("the dynamic linker cannot preload from a path with a colon: move %s",
                          folder);
    if (wanted && access(path, R_OK) != 0)
        return !cli_error("cannot find the preload: %s: %s", path, strerror(errno));
    if (by_search && !cli_prepend_path("LD_LIBRARY_PATH", folder))
        return false;
    size_t size;
    FILE *text = open_memstream(&value, &size);
    if (text)
        put_preloads(text, !wanted ? "" : by_search ? CLI_PRELOAD_NAME : path);
    return cli_export_stream("LD_PRELOAD", text, &value);
}
