/* Preloaded into `gpupool check`, it makes the first check's process go wrong as MISHAP says. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The C library passes a constructor the program's arguments. */
__attribute__((constructor)) static void go_wrong(int argc, char **argv) {
    const char *mishap = getenv("MISHAP");
    if (!mishap || strcmp(argv[argc - 1], "--worker") != 0 || mkdir("happened", 0700) != 0)
        return;
    if (strcmp(mishap, "crash") == 0)
        abort();
    if (strcmp(mishap, "crash at exit") == 0)
        atexit(abort);
    if (strcmp(mishap, "quit") == 0)
        _exit(0);
    if (strcmp(mishap, "hang") == 0)
        pause();
}
