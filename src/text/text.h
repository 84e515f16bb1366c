/* Building the text and JSON that the library returns. */
#ifndef GP_TEXT_TEXT_H
#define GP_TEXT_TEXT_H

#include <gpupool/device.h>
#include <stdio.h>

typedef gpupool_status (*gp_writer)(FILE *out, const void *subject);

/* Sets *text to what the format's writer prints, for the caller to free, or on failure to NULL. */
gpupool_status gp_text_build(gpupool_format format, gp_writer write_text, gp_writer write_json,
                             const void *subject, char **text);

/* Prints `before` as it is, and then `value` as a JSON string, or null. */
void gp_json_string(FILE *out, const char *before, const char *value);

/* Prints `before`, and then the value, or null if it is `absent`. */
void gp_json_number(FILE *out, const char *before, uint64_t value, uint64_t absent);

/* What goes before item `index` of a JSON list. */
static inline const char *gp_comma(size_t index) {
    return index ? "," : "";
}

#endif
