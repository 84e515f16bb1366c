/* Every region and buffer, as JSON. */
#include "api/entries.h"
#include "diag/ranges.h"
#include "pool/process/error.h"
#include "text/text.h"

#include <inttypes.h>
#include <stdlib.h>

static const char *const kinds[] = {"block", "pages", "pinned", "host"};
static const char *const states[] = {"in_use", "freed_locked", "pending", "cached"};

void gp_range_write_json(FILE *out, const gpupool_range *range) {
    fprintf(out,
            "{\"address\":%" PRIuPTR
            ",\"size\":%zu,\"requested\":%zu,\"state\":\"%s\",\"locks\":%u}",
            (uintptr_t)range->ptr, range->size, range->requested, states[range->state & 3],
            range->locks);
}

/* Returns the first range of the next region. */
static const gpupool_range *write_region(FILE *out, const gpupool_range *first,
                                         const gpupool_range *end) {
    gp_json_number(out, "{\"device\":", first->device, -1);
    fprintf(out, ",\"kind\":\"%s\",\"address\":%" PRIuPTR ",\"size\":%zu,\"stream\":%" PRIuPTR,
            kinds[first->kind], (uintptr_t)first->region, first->region_size,
            (uintptr_t)first->stream);
    gp_json_number(out, ",\"graph_pool\":", first->graph_pool, 0);
    fputs(",\"buffers\":[", out);
    const gpupool_range *range = first;
    for (; range < end && range->region == first->region; range++) {
        fputs(gp_comma(range - first), out);
        gp_range_write_json(out, range);
    }
    fputs("]}", out);
    return range;
}

static gpupool_status write_pool(FILE *out, gpupool_pool *pool, size_t *regions) {
    gpupool_range *ranges;
    size_t count;
    GP_TRY(gp_api_pool_list(pool, &ranges, &count));
    for (size_t next = 0; next < count;) {
        fprintf(out, "%s\n", gp_comma((*regions)++));
        next = write_region(out, ranges + next, ranges + count) - ranges;
    }
    free(ranges);
    return GPUPOOL_OK;
}

static gpupool_status write_snapshot(FILE *out, const void *unused) {
    size_t regions = 0;
    (void)unused;
    fputs("{\"regions\":[", out);
    for (int device = 0; device < GPUPOOL_MAX_DEVICES; device++) {
        gpupool_stats stats;
        gpupool_pool *pool;
        GP_TRY(gp_api_peek_stats(device, &stats));
        if (!stats.alloc_bytes)
            continue;
        GP_TRY(gp_api_device_pool(&pool, device));
        GP_TRY(write_pool(out, pool, &regions));
    }
    GP_TRY(write_pool(out, gp_api_pinned_pool(), &regions));
    GP_TRY(write_pool(out, gp_api_host_pool(), &regions));
    fputs("]}", out);
    return GPUPOOL_OK;
}

gpupool_status gp_api_snapshot(char **json) {
    return gp_text_build(GPUPOOL_FORMAT_JSON, NULL, write_snapshot, NULL, json);
}
