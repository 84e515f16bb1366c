/* The out-of-memory report, for people and as JSON. */
#include "api/entries.h"
#include "diag/ranges.h"
#include "pool/process/error.h"
#include "text/display.h"
#include "text/text.h"

#include <inttypes.h>

static const struct {
    const char *name, *explanation;
} causes[] = {
    [GPUPOOL_OOM_NONE] = {"none", "none; the request fits now"},
    [GPUPOOL_OOM_IN_USE] = {"in_use", "buffers in use. Free some, or look for leaks"},
    [GPUPOOL_OOM_LOCKED] = {"locked", "locked buffers, which stay until they are unlocked"},
    [GPUPOOL_OOM_GRAPHS] = {"graphs", "freed memory that graphs hold until they are destroyed"},
    [GPUPOOL_OOM_CACHED] = {"cached", "cached memory that this request could not use: it shares "
                                      "pages with live buffers, or awaits work or a capture"},
    [GPUPOOL_OOM_LIMIT] = {"limit", "the limit. The device itself has room"},
    [GPUPOOL_OOM_OTHER_PROCESSES] = {"other_processes", "other processes on the device"},
    [GPUPOOL_OOM_UNPOOLED] = {"unpooled", "memory that this process holds outside gpupool"},
    [GPUPOOL_OOM_TOO_LARGE] = {"too_large", "the request is larger than the device"},
};

static void write_row(FILE *out, uint64_t bytes, const char *label) {
    fprintf(out, "%12s  %s\n", gp_size(bytes).text, label);
}

static void write_shares(FILE *out, const gpupool_oom_report *report) {
    bool split = report->other_processes >= 0;
    write_row(out, report->in_use_bytes, "in use");
    write_row(out, report->locked_bytes, "locked");
    write_row(out, report->graph_bytes, "held by graphs");
    write_row(out, report->cached_bytes, "cached but unusable");
    if (report->pending_bytes)
        write_row(out, report->pending_bytes, "  of which awaits work on the device");
    if (split)
        write_row(out, report->unpooled_bytes, "this process, outside gpupool");
    write_row(out, report->other_process_bytes,
              split ? "other processes" : "other processes, and this one outside gpupool");
    write_row(out, report->free_bytes, "free");
    write_row(out, report->total_bytes, "in all");
    if (report->limit_bytes != GPUPOOL_NO_LIMIT)
        write_row(out, report->limit_bytes, "is the limit");
    if (report->pool_limit_bytes != GPUPOOL_NO_LIMIT) {
        write_row(out, report->pool_limit_bytes, "is the limit of the pool that was asked");
        write_row(out, report->pool_bytes, "  of which it holds");
    }
}

static gpupool_status write_text(FILE *out, const void *subject) {
    const gpupool_oom_report *report = subject;
    fprintf(out, "%s on device %d, for a request of %s.\nMain cause: %s.\n",
            report->cause == GPUPOOL_OOM_NONE ? "Memory" : "Out of memory", report->device,
            gp_size(report->request_bytes).text, causes[report->cause].explanation);
    write_shares(out, report);
    if (report->largest_count)
        fputs("Largest buffers:\n", out);
    for (int i = 0; i < report->largest_count; i++) {
        const gpupool_range *buffer = &report->largest[i];
        fprintf(out, "%12s  at %p%s%s%s\n", gp_size(buffer->size).text, buffer->ptr,
                buffer->locks ? ", locked" : "",
                buffer->state == GPUPOOL_STATE_FREED_LOCKED ? " and freed" : "",
                buffer->graph_pool ? ", in a graph" : "");
    }
    return GPUPOOL_OK;
}

#define WRITE_FIELD(name) fprintf(out, ",\"" #name "\":%" PRIu64, report->name)

static gpupool_status write_json(FILE *out, const void *subject) {
    const gpupool_oom_report *report = subject;
    fprintf(out, "{\"device\":%d,\"cause\":\"%s\"", report->device, causes[report->cause].name);
    WRITE_FIELD(request_bytes);
    gp_json_number(out, ",\"limit_bytes\":", report->limit_bytes, GPUPOOL_NO_LIMIT);
    gp_json_number(out, ",\"pool_limit_bytes\":", report->pool_limit_bytes, GPUPOOL_NO_LIMIT);
    WRITE_FIELD(pool_bytes);
    WRITE_FIELD(total_bytes);
    WRITE_FIELD(in_use_bytes);
    WRITE_FIELD(locked_bytes);
    WRITE_FIELD(graph_bytes);
    WRITE_FIELD(cached_bytes);
    WRITE_FIELD(pending_bytes);
    WRITE_FIELD(other_process_bytes);
    WRITE_FIELD(unpooled_bytes);
    WRITE_FIELD(free_bytes);
    gp_json_number(out, ",\"other_processes\":", report->other_processes, -1);
    fputs(",\"largest\":[", out);
    for (int i = 0; i < report->largest_count; i++) {
        fputs(gp_comma(i), out);
        gp_range_write_json(out, &report->largest[i]);
    }
    fputs("]}", out);
    return GPUPOOL_OK;
}

gpupool_status gp_api_oom_report_string(const gpupool_oom_report *report, gpupool_format format,
                                        char **text) {
    if (text)
        *text = NULL;
    GP_NEED(report);
    if ((unsigned)report->cause > GPUPOOL_OOM_TOO_LARGE ||
        (unsigned)report->largest_count > GPUPOOL_OOM_LARGEST)
        return gp_fail(GPUPOOL_ERROR_INVALID_ARGUMENT, "this is not a report that gpupool made");
    return gp_text_build(format, write_text, write_json, report, text);
}
