/* The frames of a call stack, as places in files. */
#ifndef GP_DIAG_STACKS_H
#define GP_DIAG_STACKS_H

#include <stdint.h>

enum { GP_MAX_FRAMES = 64 };

/* A loaded file. It is remembered for good, since it may be unloaded before the report. */
typedef struct gp_module {
    struct gp_module *next;
    uintptr_t base;
    char *loaded_as; /* "" for the executable */
    char *path;
    struct backtrace_state *_Atomic symbols; /* NULL until a report needs them */
} gp_module;

typedef struct gp_frame {
    gp_module *module; /* NULL in generated code */
    uintptr_t offset;  /* within the call instruction */
} gp_frame;

/* Looks a return address up. Takes the dynamic loader's lock. */
gp_frame gp_frame_locate(const void *return_address);

#endif
