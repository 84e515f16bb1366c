#include "text/text.h"

#include "pool/process/error.h"
#include "text/display.h"
#include <inttypes.h>
#include <stdbool.h>
#include <stdio_ext.h>
#include <stdlib.h>

gpupool_status gp_text_build(gpupool_format format, gp_writer write_text, gp_writer write_json,
                             const void *subject, char **text) {
    GP_NEED(text);
    *text = NULL;
    if (format != GPUPOOL_FORMAT_TEXT && format != GPUPOOL_FORMAT_JSON)
        return gp_fail(GPUPOOL_ERROR_INVALID_ARGUMENT, "there is no format %d", (int)format);
    size_t length;
    FILE *out = open_memstream(text, &length);
    if (!out)
        return gp_fail_host_memory();
    __fsetlocking(out, FSETLOCKING_BYCALLER);
    gpupool_status status = (format == GPUPOOL_FORMAT_JSON ? write_json : write_text)(out, subject);
    bool truncated = ferror(out);
    if ((fclose(out) != 0 || truncated || !*text) && status == GPUPOOL_OK)
        status = gp_fail_host_memory();
    if (status != GPUPOOL_OK) {
        free(*text);
        *text = NULL;
    }
    return status;
}

void gp_json_string(FILE *out, const char *before, const char *value) {
    fputs(before, out);
    if (!value) {
        fputs("null", out);
        return;
    }
    fputc('"', out);
    for (int length; *value; value += length ? length : 1) {
        length = gp_utf8_length(value);
        if (length == 0)
            fputc('?', out);
        else if ((unsigned char)*value < ' ' || *value == '"' || *value == '\\')
            fprintf(out, "\\u%04x", *value);
        else
            fwrite(value, 1, length, out);
    }
    fputc('"', out);
}

void gp_json_number(FILE *out, const char *before, uint64_t value, uint64_t absent) {
    if (value == absent)
        fprintf(out, "%snull", before);
    else
        fprintf(out, "%s%" PRIu64, before, value);
}
