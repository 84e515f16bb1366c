#include "cli/cli.h"

#include <stdlib.h>

int cli_count(const char *text, int most) {
    char *end;
    long count = strtol(text, &end, 10);
    return !*end && count > 0 && count <= most ? (int)count : 0;
}

void *cli_checked(void *memory) {
    if (!memory)
        exit(cli_error("out of host memory"));
    return memory;
}
