#include "diag/addr2line.h"

#include "diag/files.h"
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* The environment holds only what addr2line may need to start: above all, no preload. posix_spawn
 * would call malloc to redirect the streams. */
static void run(const char *path, int input, int output) {
    char *arguments[] = {"addr2line", "-a", "-f", "-i", "-C", "-e", (char *)path, NULL};
    char *libraries = getenv("LD_LIBRARY_PATH");
    char *environment[] = {libraries ? libraries - strlen("LD_LIBRARY_PATH=") : NULL, NULL};
    gp_hush hush = gp_hush_begin(true); /* the program's handlers must not run in the child */
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    pid_t child = vfork();
    if (child == 0) {
        dup2(input, STDIN_FILENO);
        dup2(output, STDOUT_FILENO);
        dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
        execvpe(*arguments, arguments, environment);
        _exit(1);
    }
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    gp_hush_end(&hush);
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
}

/* `place` is "FILE:LINE", perhaps with " (discriminator N)". "??" and "?" stand for unknowns. */
static gp_symbol *parse_symbol(gp_scratch *scratch, const char *function, char *place) {
    gp_symbol *symbol = gp_scratch_alloc(scratch, sizeof *symbol);
    char *colon = strrchr(place, ':');
    if (symbol && *function != '?')
        symbol->function = function;
    if (symbol && colon && (symbol->line = strtoul(colon + 1, NULL, 10))) {
        *colon = '\0';
        symbol->file = place;
    }
    return symbol;
}

/* Each address is echoed, and followed by two lines for every function that is running there. */
static void parse(gp_scratch *scratch, int output, gp_named_frame *frames, size_t count) {
    off_t size = lseek(output, 0, SEEK_END);
    char *rest = size > 0 ? gp_scratch_alloc(scratch, size + 1) : NULL;
    if (!rest || pread(output, rest, size, 0) != size)
        return;
    gp_symbol **link = NULL;
    size_t next = 0;
    for (char *line, *place; (line = strsep(&rest, "\n"));) {
        if (strncmp(line, "0x", 2) == 0)
            link = next < count ? &frames[next++].symbol : NULL;
        else if ((place = strsep(&rest, "\n")) && rest && link &&
                 (*link = parse_symbol(scratch, line, place)))
            link = &(*link)->inlined_in;
    }
}

/* Files in place of pipes, so that nothing can block. */
void gp_addr2line(gp_scratch *scratch, const char *path, gp_named_frame *frames, size_t count) {
    if (!secure_getenv("PATH"))
        return; /* A privileged program must not run what its caller's PATH finds. */
    int input = gp_anonymous_file("gpupool-addresses");
    int output = gp_anonymous_file("gpupool-symbols");
    if (input >= 0 && output >= 0) {
        for (size_t i = 0; i < count; i++)
            gp_say(input, "%" PRIxPTR "\n", frames[i].frame.offset);
        lseek(input, 0, SEEK_SET);
        run(path, input, output);
        parse(scratch, output, frames, count);
    }
    if (input >= 0)
        close(input);
    if (output >= 0)
        close(output);
}
