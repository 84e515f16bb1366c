#include "diag/symbols.h"

#ifdef GP_HAVE_BACKTRACE
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* cmake/Symbols.cmake gives the private copy these names. */
#define backtrace_create_state gp_backtrace_create_state
#define backtrace_pcinfo gp_backtrace_pcinfo
#define backtrace_syminfo gp_backtrace_syminfo
#pragma GCC visibility push(hidden)
#include <backtrace.h>
/* The form of __cxa_demangle that does not call malloc. Returns 0 on success. */
int gp___gcclibcxx_demangle_callback(const char *name, void (*put)(const char *, size_t, void *),
                                     void *data);
#pragma GCC visibility pop

/* libbacktrace calls this in place of dl_iterate_phdr, which would take the loader's lock, read
 * every library and miss the unloaded ones. So each state reads its own file alone, as if at
 * address 0. */
int gp_only_the_named_file(int (*visit)(struct dl_phdr_info *, size_t, void *), void *data) {
    struct dl_phdr_info file = {.dlpi_name = ""};
    return visit(&file, sizeof file, data);
}

typedef struct lookup {
    gp_scratch *scratch;
    gp_symbol innermost, *outermost;
} lookup;

static bool is_mangled(const char *name) {
    return name && strncmp(name, "_Z", 2) == 0;
}

static const char *copy(gp_scratch *scratch, const char *text) {
    char *kept = text ? gp_scratch_alloc(scratch, strlen(text) + 1) : NULL;
    return kept ? memcpy(kept, text, strlen(text) + 1) : NULL;
}

#ifdef GP_HAVE_DEMANGLER
typedef struct pieces {
    char *text; /* NULL while measuring */
    size_t length;
} pieces;

static void add_piece(const char *piece, size_t length, void *data) {
    pieces *name = data;
    if (name->text)
        memcpy(name->text + name->length, piece, length);
    name->length += length;
}

static const char *demangle(gp_scratch *scratch, const char *mangled) {
    pieces name = {0};
    if (!is_mangled(mangled) || gp___gcclibcxx_demangle_callback(mangled, add_piece, &name) != 0)
        return mangled;
    name = (pieces){.text = gp_scratch_alloc(scratch, name.length + 1)};
    gp___gcclibcxx_demangle_callback(mangled, add_piece, &name);
    return name.text;
}
#else
#define demangle(scratch, mangled) (mangled)
#endif

static void ignore_error(void *data, const char *message, int error) {
    (void)data, (void)message, (void)error;
}

static int add_function(void *data, uintptr_t pc, const char *file, int line, const char *name) {
    lookup *found = data;
    gp_symbol *symbol =
        found->outermost ? gp_scratch_alloc(found->scratch, sizeof *symbol) : &found->innermost;
    (void)pc;
    if (!symbol)
        return 1;
    *symbol = (gp_symbol){NULL, copy(found->scratch, name),
                          line ? copy(found->scratch, file) : NULL, line};
    if (found->outermost)
        found->outermost->inlined_in = symbol;
    found->outermost = symbol;
    return 0;
}

/* Debug information has only the bare name of a static C++ function or a lambda. */
static void use_symbol_table(void *data, uintptr_t pc, const char *name, uintptr_t start,
                             uintptr_t size) {
    lookup *found = data;
    gp_symbol *symbol = found->outermost ? found->outermost : &found->innermost;
    (void)pc, (void)start, (void)size;
    if (!symbol->function || (is_mangled(name) && !is_mangled(symbol->function)))
        symbol->function = copy(found->scratch, name);
}

/* A state cannot be freed, so the module keeps it. Given a file that is gone, libbacktrace would
 * read the executable instead. */
static struct backtrace_state *state_of(gp_module *module) {
    if (!module->symbols && access(module->path, R_OK) == 0)
        module->symbols = backtrace_create_state(module->path, true, ignore_error, NULL);
    return module->symbols;
}

gp_symbol gp_frame_symbol(gp_scratch *scratch, gp_frame frame) {
    lookup found = {.scratch = scratch};
    struct backtrace_state *state = frame.module ? state_of(frame.module) : NULL;
    if (state) {
        backtrace_pcinfo(state, frame.offset, add_function, ignore_error, &found);
        backtrace_syminfo(state, frame.offset, use_symbol_table, ignore_error, &found);
    }
    for (gp_symbol *symbol = &found.innermost; symbol; symbol = symbol->inlined_in)
        symbol->function = demangle(scratch, symbol->function);
    return found.innermost;
}
#else
gp_symbol gp_frame_symbol(gp_scratch *scratch, gp_frame frame) {
    (void)scratch, (void)frame;
    return (gp_symbol){0};
}
#endif
