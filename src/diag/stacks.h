/* Call stacks: capturing them, and naming their frames later. */
#ifndef GP_DIAG_STACKS_H
#define GP_DIAG_STACKS_H

#include "diag/scratch.h"
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { GP_MAX_FRAMES = 64 };

/* A loaded file. It is remembered for good, since it may be unloaded before the report. */
typedef struct gp_module {
    struct gp_module *next;
    uintptr_t base;
    char *loaded_as; /* "" for the executable */
    char *path;
} gp_module;

typedef struct gp_frame {
    const gp_module *module; /* NULL in generated code */
    uintptr_t offset;        /* within the call instruction */
} gp_frame;

/* Looks a return address up. Takes the dynamic loader's lock. */
gp_frame gp_frame_locate(const void *return_address);

/* One function that was running at a frame. Names are NULL where unknown. */
typedef struct gp_symbol {
    struct gp_symbol *inlined_in;
    const char *function, *file;
    unsigned line;
} gp_symbol;

typedef struct gp_named_frame {
    gp_frame frame;
    gp_symbol *symbol; /* the innermost, or NULL */
} gp_named_frame;

typedef struct gp_names {
    gp_named_frame *frames;
    size_t count;
} gp_names;

/* Sorts the frames that the caller has put in `names`, drops repeats, and names the rest. Takes
 * no lock. */
void gp_names_resolve(gp_scratch *scratch, gp_names *names);

const gp_symbol *gp_names_find(const gp_names *names, gp_frame frame);

#endif
