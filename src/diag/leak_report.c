/* The leak report, for people and as JSON. */
#include "api/entries.h"
#include "diag/display.h"
#include "diag/leaks.h"
#include "diag/text.h"
#include "pool/error.h"
#include "pool/options.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct named_leaks {
    gp_leak_list list;
    gp_names names;
    gp_scratch scratch;
} named_leaks;

static bool starts_with(const char *text, const char *start) {
    return text && strncmp(text, start, strlen(start)) == 0;
}

static bool in_own_library(gp_frame frame) {
    return frame.module && starts_with(basename(frame.module->path), "libgpupool");
}

/* For a program that links gpupool statically. */
static bool is_own_function(const named_leaks *found, gp_frame frame, const gp_symbol *symbol) {
    if (frame.module != found->list.own_module)
        return false;
    size_t source_folder = strlen(__FILE__) - strlen("diag/leak_report.c");
    if (symbol->file)
        return strncmp(symbol->file, __FILE__, source_folder) == 0;
    return starts_with(symbol->function, "gp_") || starts_with(symbol->function, "gpupool_");
}

/* Leaves out what was called on the way to the stack's capture, such as a sanitizer's wrapper. */
static int first_frame(const named_leaks *found, const gp_leak *leak) {
    for (int i = 0; i < leak->depth; i++) {
        const gp_symbol *symbol = gp_names_find(&found->names, leak->frames[i]);
        if (in_own_library(leak->frames[i]) ||
            (symbol && is_own_function(found, leak->frames[i], symbol)))
            return i;
    }
    return 0;
}

typedef void (*frame_writer)(FILE *out, int index, gp_frame frame, const gp_symbol *symbol);

static void write_stack(FILE *out, const named_leaks *found, const gp_leak *leak,
                        frame_writer write_frame) {
    static const gp_symbol unknown;
    int index = 0;
    for (int i = first_frame(found, leak); i < leak->depth; i++) {
        gp_frame frame = leak->frames[i];
        const gp_symbol *symbol = gp_names_find(&found->names, frame);
        if (in_own_library(frame))
            continue;
        for (symbol = symbol ? symbol : &unknown; symbol; symbol = symbol->inlined_in) {
            if (!is_own_function(found, frame, symbol))
                write_frame(out, index++, frame, symbol);
            if (symbol->function && strcmp(symbol->function, "main") == 0)
                return;
        }
    }
}

static void write_frame_text(FILE *out, int index, gp_frame frame, const gp_symbol *symbol) {
    fprintf(out, "  #%-2d %s", index, symbol->function ? symbol->function : "?");
    if (symbol->file)
        fprintf(out, " at %s:%u\n", symbol->file, symbol->line);
    else
        fprintf(out, " in %s+%#" PRIxPTR "\n", frame.module ? frame.module->path : "",
                frame.offset);
}

static gpupool_status write_text(FILE *out, const void *subject) {
    const named_leaks *found = subject;
    const gp_leak_list *list = &found->list;
    fprintf(out, "gpupool: process %d has not freed %" PRIu64 " of its %" PRIu64 " buffer%s (%s)\n",
            getpid(), list->buffers, list->allocations, gp_plural(list->allocations, "s"),
            gp_size(list->bytes).text);
    for (const gp_leak *leak = list->leaks; leak < list->leaks + list->count; leak++) {
        fprintf(out, "\n%s in %" PRIu64 " buffer%s ", gp_size(leak->bytes).text, leak->buffers,
                gp_plural(leak->buffers, "s"));
        if (leak->device < 0)
            fputs("on the host, from\n", out);
        else
            fprintf(out, "on device %d, from\n", leak->device);
        write_stack(out, found, leak, write_frame_text);
    }
    return GPUPOOL_OK;
}

static void write_frame_json(FILE *out, int index, gp_frame frame, const gp_symbol *symbol) {
    fputs(gp_comma(index), out);
    gp_json_string(out, "{\"function\":", symbol->function);
    gp_json_string(out, ",\"file\":", symbol->file);
    gp_json_number(out, ",\"line\":", symbol->line, 0);
    gp_json_string(out, ",\"module\":", frame.module ? frame.module->path : NULL);
    fprintf(out, ",\"offset\":%" PRIuPTR "}", frame.offset);
}

static gpupool_status write_json(FILE *out, const void *subject) {
    const named_leaks *found = subject;
    const gp_leak_list *list = &found->list;
    fprintf(out,
            "{\"allocations\":%" PRIu64 ",\"buffers\":%" PRIu64 ",\"bytes\":%" PRIu64
            ",\"leaks\":[",
            list->allocations, list->buffers, list->bytes);
    for (size_t i = 0; i < list->count; i++) {
        const gp_leak *leak = &list->leaks[i];
        fprintf(out, "%s\n{\"buffers\":%" PRIu64 ",\"bytes\":%" PRIu64, gp_comma(i), leak->buffers,
                leak->bytes);
        gp_json_number(out, ",\"device\":", leak->device, -1);
        fputs(",\"frames\":[", out);
        write_stack(out, found, leak, write_frame_json);
        fputs("]}", out);
    }
    fputs("]}", out);
    return GPUPOOL_OK;
}

static int most_bytes_first(const void *left, const void *right) {
    const gp_leak *a = left, *b = right;
    return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

static bool find_leaks(named_leaks *found) {
    gp_leak_list *list = &found->list;
    gp_names *names = &found->names;
    if (!gp_leaks_list(&found->scratch, list))
        return false;
    gp_sort(list->leaks, list->count, sizeof(gp_leak), most_bytes_first);
    names->frames =
        gp_scratch_alloc(&found->scratch, list->count * GP_MAX_FRAMES * sizeof *names->frames);
    if (!names->frames)
        return false;
    for (const gp_leak *leak = list->leaks; leak < list->leaks + list->count; leak++)
        for (int i = 0; i < leak->depth; i++)
            if (!in_own_library(leak->frames[i]))
                names->frames[names->count++].frame = leak->frames[i];
    gp_names_resolve(&found->scratch, names);
    return true;
}

void gp_leaks_print(FILE *out) {
    named_leaks found = {0};
    if (gp_option(GP_OPTION_LEAKS) && find_leaks(&found))
        write_text(out, &found);
    gp_scratch_free(&found.scratch);
}

gpupool_status gp_api_leak_report(gpupool_format format, char **text) {
    named_leaks found = {0};
    GP_NEED(text);
    *text = NULL;
    GP_TRY(gp_options_load());
    if (!gp_option(GP_OPTION_LEAKS))
        return gp_fail(GPUPOOL_ERROR_INVALID_OPTION, "leaks are tracked only with leaks:on");
    gpupool_status status = find_leaks(&found)
                                ? gp_text_build(format, write_text, write_json, &found, text)
                                : gp_fail_host_memory();
    gp_scratch_free(&found.scratch);
    return status;
}
