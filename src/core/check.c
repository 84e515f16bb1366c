#include "core/check.h"

#include <stdio.h>
#include <stdlib.h>

void gp_check_failed(const char *condition, const char *file, int line) {
    fprintf(stderr, "gpupool: %s:%d: assertion failed: %s\n", file, line, condition);
    abort();
}
