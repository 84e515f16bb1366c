/* A comparison as a table of text, and as JSON. */
#include "cli/cli.h"
#include "cli/json.h"
#include "cli/lab/comparison.h"

#include <inttypes.h>
#include <string.h>

const char *const table_headings[TABLE_COLUMNS] = {
    "allocator",   "peak reserved", "waste",     "smallest device", "driver calls",
    "driver time", "device waits",  "cold pass", "warm pass"};

int table_column_count(const lab_job *job) {
    return job->passes > 1 ? TABLE_COLUMNS : TABLE_COLUMNS - 2;
}

#define SET_CELL(column, ...) snprintf(row.cells[column], sizeof row.cells[column], __VA_ARGS__)

gp_size_text table_size(uint64_t bytes) {
    if (bytes < 10 << 20)
        return gp_size(bytes);
    gp_size_text size;
    snprintf(size.text, sizeof size.text, "%u MiB", (unsigned)(bytes >> 20));
    return size;
}

table_row table_row_of(const contest *entry) {
    const lab_result *result = &entry->result;
    table_row row = {{"", "-", "-", "-", "-", "-", "-", "-", "-"}};
    SET_CELL(0, "%.64s%s", entry->job.allocator->name,
             entry->job.allocator->is_model ? " (model)" : "");
    if (entry->failed || result->out_of_memory) {
        SET_CELL(1, "%s", entry->failed ? "failed" : "out of memory");
        return row;
    }
    SET_CELL(1, "%s", table_size(result->peak_reserved_bytes).text);
    SET_CELL(2, "%.1f%%", lab_waste_percent(&entry->job, result));
    SET_CELL(3, "%s", table_size(entry->smallest_device).text);
    SET_CELL(4, "%" PRIu64, result->driver_calls);
    if (result->simulated) {
        SET_CELL(5, "%.1f ms", (double)result->driver_ns / 1e6);
        SET_CELL(6, "%" PRIu64, result->device_waits);
        SET_CELL(7, "%.1f ms", (double)result->cold_driver_ns / 1e6);
        if (result->passes_begun > 1)
            SET_CELL(8, "%.1f ms", lab_warm_driver_ms(result));
    }
    return row;
}

static bool is_simulated(const comparison *all) {
    for (size_t i = 0; i < all->trace_count * all->allocator_count; i++)
        if (all->contests[i].measured)
            return all->contests[i].result.simulated;
    return !all->contests->job.setup.gpu;
}

const char *comparison_driver_note(const comparison *all) {
    return is_simulated(all) ? "Figures are from the simulated driver, not from a GPU."
                             : "Figures are from a GPU, which tells no driver time or waits.";
}

static void print_row(const char *const cells[TABLE_COLUMNS], int columns, int name_width) {
    static const int widths[TABLE_COLUMNS] = {0, 13, 8, 15, 12, 11, 12, 10, 10};
    printf("  %-*s", name_width, cells[0]);
    for (int column = 1; column < columns; column++)
        printf("  %*s", widths[column], cells[column]);
    putchar('\n');
}

void comparison_print_text(const comparison *all) {
    int name_width = (int)strlen(table_headings[0]);
    for (size_t a = 0; a < all->allocator_count; a++) {
        table_row row = table_row_of(&all->contests[a]);
        if ((int)strlen(row.cells[0]) > name_width)
            name_width = (int)strlen(row.cells[0]);
    }
    for (size_t t = 0; t < all->trace_count; t++) {
        printf("%s: %zu events, peak live %s\n", all->paths[t], all->traces[t].count,
               table_size(all->traces[t].peak_live_bytes).text);
        print_row(table_headings, table_column_count(&all->contests->job), name_width);
        for (size_t a = 0; a < all->allocator_count; a++) {
            table_row row = table_row_of(&contests_of(all, t)[a]);
            const char *cells[TABLE_COLUMNS];
            for (int column = 0; column < TABLE_COLUMNS; column++)
                cells[column] = row.cells[column];
            print_row(cells, table_column_count(&all->contests->job), name_width);
        }
        putchar('\n');
    }
    const lab_job *job = &all->contests->job;
    if (job->passes > 1)
        printf(
            "Of %u passes, the driver's calls, time and waits are the last one's. A cold pass is "
            "the\nfirst one's driver time, and a warm pass the mean of the others'.\n",
            job->passes);
    if (job->setup.lag)
        printf("Kernels finish %u events after they are queued.\n", job->setup.lag);
    puts(comparison_driver_note(all));
}

static json_t *contest_json(const contest *entry) {
    const gpupool_rival *allocator = entry->job.allocator;
    if (entry->failed)
        return json_pack("{so sb sb}", "allocator", cli_json_text(allocator->name), "model",
                         allocator->is_model, "failed", true);
    json_t *object = lab_result_json(&entry->job, &entry->result);
    json_object_set_new(object, "smallest_device_bytes",
                        entry->smallest_device ? json_integer((json_int_t)entry->smallest_device)
                                               : json_null());
    return object;
}

json_t *comparison_json(const comparison *all) {
    json_t *traces = json_array();
    for (size_t t = 0; t < all->trace_count; t++) {
        json_t *results = json_array();
        for (size_t a = 0; a < all->allocator_count; a++)
            json_array_append_new(results, contest_json(&contests_of(all, t)[a]));
        json_array_append_new(
            traces, json_pack("{so sI sI so}", "trace", cli_json_text(all->paths[t]), "events",
                              (json_int_t)all->traces[t].count, "peak_live_bytes",
                              (json_int_t)all->traces[t].peak_live_bytes, "results", results));
    }
    return json_pack("{ss so}", "driver", is_simulated(all) ? "simulated" : "gpu", "traces",
                     traces);
}
