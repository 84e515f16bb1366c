/* The leak report, for people and as JSON. */
#include "api/entries.h"
#include "diag/leaks.h"
#include "diag/symbols.h"
#include "pool/ops/start.h"
#include "pool/process/error.h"
#include "pool/process/options.h"
#include "text/display.h"
#include "text/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool starts_with(const char *text, const char *start) {
    return text && strncmp(text, start, strlen(start)) == 0;
}

static bool in_own_library(gp_frame frame) {
    return frame.module && starts_with(basename(frame.module->path), "libgpupool");
}

/* For a program that links gpupool statically. */
static bool is_own_function(const gp_leak_list *list, gp_frame frame, const gp_symbol *symbol) {
    if (frame.module != list->own_module)
        return false;
    size_t source_folder = strlen(__FILE__) - strlen("diag/leak_report.c");
    if (symbol->file)
        return strncmp(symbol->file, __FILE__, source_folder) == 0;
    return starts_with(symbol->function, "gp_") || starts_with(symbol->function, "gpupool_");
}

/* Leaves out what was called on the way to the stack's capture, such as a sanitizer's wrapper. */
static int first_frame(const gp_leak_list *list, const gp_leak *leak, const gp_symbol *symbols) {
    for (int i = 0; i < leak->depth; i++)
        if (in_own_library(leak->frames[i]) || is_own_function(list, leak->frames[i], &symbols[i]))
            return i;
    return 0;
}

typedef void (*frame_writer)(FILE *out, int index, gp_frame frame, const gp_symbol *symbol);

static void write_stack(FILE *out, const gp_leak_list *list, const gp_leak *leak,
                        frame_writer write_frame) {
    gp_scratch scratch = {0};
    gp_symbol symbols[GP_MAX_FRAMES] = {0};
    for (int i = 0; i < leak->depth; i++)
        if (!in_own_library(leak->frames[i]))
            symbols[i] = gp_frame_symbol(&scratch, leak->frames[i]);
    bool past_main = false;
    for (int i = first_frame(list, leak, symbols), index = 0; i < leak->depth; i++) {
        gp_frame frame = leak->frames[i];
        if (in_own_library(frame))
            continue;
        for (const gp_symbol *symbol = &symbols[i]; symbol && !past_main;
             symbol = symbol->inlined_in) {
            if (!is_own_function(list, frame, symbol))
                write_frame(out, index++, frame, symbol);
            past_main = symbol->function && strcmp(symbol->function, "main") == 0;
        }
    }
    gp_scratch_free(&scratch);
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
    const gp_leak_list *list = subject;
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
        write_stack(out, list, leak, write_frame_text);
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
    const gp_leak_list *list = subject;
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
        write_stack(out, list, leak, write_frame_json);
        fputs("]}", out);
    }
    fputs("]}", out);
    return GPUPOOL_OK;
}

static int most_bytes_first(const void *left, const void *right) {
    const gp_leak *a = left, *b = right;
    return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

static bool find_leaks(gp_scratch *scratch, gp_leak_list *list) {
    if (!gp_leaks_list(scratch, list))
        return false;
    gp_sort(list->leaks, list->count, sizeof(gp_leak), most_bytes_first);
    return true;
}

void gp_leaks_print(FILE *out) {
    gp_scratch scratch = {0};
    gp_leak_list list;
    if (gp_option(GP_OPTION_LEAKS) && find_leaks(&scratch, &list))
        write_text(out, &list);
    gp_scratch_free(&scratch);
}

gpupool_status gp_api_leak_report(gpupool_format format, char **text) {
    gp_scratch scratch = {0};
    gp_leak_list list;
    GP_NEED(text);
    *text = NULL;
    GP_TRY(gp_start_options());
    if (!gp_option(GP_OPTION_LEAKS))
        return gp_fail(GPUPOOL_ERROR_INVALID_OPTION, "leaks are tracked only with leaks:on");
    gpupool_status status = find_leaks(&scratch, &list)
                                ? gp_text_build(format, write_text, write_json, &list, text)
                                : gp_fail_host_memory();
    gp_scratch_free(&scratch);
    return status;
}
