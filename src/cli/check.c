/* gpupool check: becomes gpupool-check, which needs none of this program's libraries. */
#include "cli/cli.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

static int become_check(int argc, char **argv) {
    char path[PATH_MAX + 32];
    (void)argc;
    snprintf(path, sizeof path, "%s/gpupool-check", cli_bin_dir());
    argv[0] = path;
    execv(path, argv);
    return cli_error("cannot run %s: %s", path, strerror(errno));
}

const cli_command cli_check_command = {
    .name = "check", .summary = CLI_CHECK_SUMMARY, .main = become_check};
