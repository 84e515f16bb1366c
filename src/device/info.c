/* The description of the library and its devices. */
#include "api/entries.h"
#include "device/listing.h"
#include "driver/driver.h"
#include "pool/ops/start.h"
#include "pool/process/error.h"
#include "pool/process/runtime.h"
#include "text/display.h"
#include "text/text.h"

#include <inttypes.h>

typedef struct overview {
    char problem[256]; /* why there is no device */
    int driver_version, current;
    gp_listing listing;
} overview;

static gpupool_status read_overview(overview *view) {
    *view = (overview){.current = -1};
    gpupool_status status = gp_start();
    if (status == GPUPOOL_ERROR_NO_DRIVER) {
        snprintf(view->problem, sizeof view->problem, "%s", gp_api_last_error());
        return GPUPOOL_OK;
    }
    GP_TRY(status);
    gp_cu.driver_get_version(&view->driver_version);
    gp_api_get_device(&view->current);
    return gp_api_survey_devices(NULL, view->listing.states, GPUPOOL_MAX_DEVICES,
                                 &view->listing.count);
}

typedef struct version_text {
    char text[24];
} version_text;

static version_text dotted(int major, int minor) {
    version_text version;
    snprintf(version.text, sizeof version.text, "%d.%d", major, minor);
    return version;
}

static version_text cuda_version(int version) {
    return dotted(version / 1000, version % 1000 / 10);
}

static void write_device_text(FILE *out, const gpupool_device_state *state, bool current) {
    gpupool_device_info info;
    if (gp_api_get_device_info(state->device, &info) != GPUPOOL_OK) {
        fprintf(out, "-?- %s\n", *state->reason ? state->reason : gp_api_last_error());
        return;
    }
    fprintf(out, current ? "[%d] " : "-%d- ", state->device);
    fprintf(out, "%s, compute %d.%d, %s\n    ", info.name, info.compute_major, info.compute_minor,
            state->uuid);
    if (state->usable_bytes)
        fprintf(out, "%" PRIu64 " of %" PRIu64 " MiB free, ", state->free_bytes >> 20,
                state->usable_bytes >> 20);
    fprintf(out, "%s%s\n", *state->reason ? "not available: " : "available", state->reason);
}

static gpupool_status write_text(FILE *out, const void *unused) {
    overview view;
    (void)unused;
    GP_TRY(read_overview(&view));
    fprintf(out, "gpupool %s (%s)\n", gp_api_version(), gp_api_build());
    if (*view.problem)
        fprintf(out, "No devices: %s\n", view.problem);
    else
        fprintf(out, "CUDA toolkit %s, driver for CUDA %s\n", cuda_version(CUDA_VERSION).text,
                cuda_version(view.driver_version).text);
    for (int i = 0; i < view.listing.count; i++)
        write_device_text(out, &view.listing.states[i], i == view.current);
    return GPUPOOL_OK;
}

static void write_device_json(FILE *out, const gpupool_device_state *state) {
    gpupool_device_info info = {0};
    int has_double = 0;
    bool known = gp_api_get_device_info(state->device, &info) == GPUPOOL_OK;
    gp_api_double_support(state->device, &has_double);
    gp_json_number(out, "{\"device\":", state->device, -1);
    gp_json_string(out, ",\"name\":", state->name);
    gp_json_string(out, ",\"uuid\":", state->uuid);
    gp_json_string(
        out, ",\"compute\":", known ? dotted(info.compute_major, info.compute_minor).text : NULL);
    fprintf(out, ",\"double_support\":%s", has_double ? "true" : "false");
    gp_json_number(out, ",\"total_bytes\":", info.total_bytes, 0);
    gp_json_number(out, ",\"free_bytes\":", state->usable_bytes ? state->free_bytes : UINT64_MAX,
                   UINT64_MAX);
    fprintf(out, ",\"available\":%s", *state->reason ? "false" : "true");
    gp_json_string(out, ",\"reason\":", *state->reason ? state->reason : NULL);
    fputc('}', out);
}

static gpupool_status write_json(FILE *out, const void *unused) {
    overview view;
    (void)unused;
    GP_TRY(read_overview(&view));
    gp_json_string(out, "{\"version\":", gp_api_version());
    gp_json_string(out, ",\"build\":", gp_api_build());
    gp_json_string(out, ",\"backend\":\"CUDA\",\"toolkit\":", cuda_version(CUDA_VERSION).text);
    gp_json_string(out,
                   ",\"driver\":", *view.problem ? NULL : cuda_version(view.driver_version).text);
    gp_json_string(out, ",\"problem\":", *view.problem ? view.problem : NULL);
    gp_json_number(out, ",\"current_device\":", view.current, -1);
    fputs(",\"devices\":[", out);
    for (int i = 0; i < view.listing.count; i++) {
        fputs(gp_comma(i), out);
        write_device_json(out, &view.listing.states[i]);
    }
    fputs("]}", out);
    return GPUPOOL_OK;
}

gpupool_status gp_api_info_string(gpupool_format format, char **text) {
    return gp_text_build(format, write_text, write_json, NULL, text);
}
