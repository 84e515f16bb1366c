/* Deciding which devices are really free. */
#include "api/entries.h"
#include "device/listing.h"
#include "driver/nvml.h"
#include "pool/process/error.h"
#include "pool/process/option_values.h"
#include "pool/process/options.h"
#include "text/display.h"

#include <stdlib.h>
#include <string.h>

typedef struct threshold {
    bool is_share;
    uint64_t amount; /* parts per million, or bytes */
} threshold;

static gpupool_status parse_threshold(const char *text, threshold *needed) {
    needed->is_share = gp_value_parse(&gp_form_percent, text + strspn(text, " "), &needed->amount);
    if (needed->is_share ? needed->amount <= GP_MILLION
                         : gp_api_parse_size(text, &needed->amount) == GPUPOOL_OK)
        return GPUPOOL_OK;
    return gp_fail(GPUPOOL_ERROR_INVALID_ARGUMENT,
                   "'%.40s' is neither a share from 0%% to 100%% nor a size such as 16GiB", text);
}

static bool has_room(const gpupool_device_state *state, const threshold *needed) {
    if (!needed->is_share)
        return state->free_bytes >= needed->amount;
    return state->free_bytes >= state->usable_bytes ||
           state->free_bytes * GP_MILLION > needed->amount * state->usable_bytes;
}

/* The devices whose memory NVML does not give, and those of them that use the host's. */
typedef struct gaps {
    gp_device_set unmeasured, host_memory;
} gaps;

static void read_from_nvml(gpupool_device_state *state, gaps *found) {
    gp_nvml_device device;
    gp_nvml_memory memory;
    int mode = 0;
    gp_nvml_result result = gp_nvml_find(state->uuid, &device);
    gp_nvml_result measured = result ? result : gp_nvml_read_memory(device, &memory);
    if (result != 0 || measured == GP_NVML_GPU_IS_LOST) {
        GP_RULE_OUT(state, GPUPOOL_DEVICE_FAILED, "NVML: %s", gp_nvml.error_string(measured));
        return;
    }
    if (measured == 0) {
        state->free_bytes = memory.free;
        state->usable_bytes = memory.total - memory.reserved;
    }
    state->processes = gp_nvml_read_usage(device, false).others;
    if (gp_nvml.get_compute_mode(device, &mode) == 0 && mode == GP_NVML_COMPUTE_PROHIBITED)
        GP_RULE_OUT(state, GPUPOOL_DEVICE_FAILED, "its compute mode is prohibited");
    else if (measured != 0 && state->processes <= 0) /* A busy card is spared the contexts. */
        found->unmeasured |= (gp_device_set)1 << state->device;
    found->host_memory |= (gp_device_set)(measured == GP_NVML_NOT_SUPPORTED) << state->device;
}

static gpupool_status measure_with_cuda(gp_listing *listing, gp_device_set devices) {
    gp_listing measured = {0};
    GP_TRY(gp_cuda_listing(&measured, devices));
    for (int i = 0; i < measured.count; i++) {
        if (!(devices >> i & 1))
            continue;
        measured.states[i].processes = listing->states[i].processes;
        listing->states[i] = measured.states[i];
    }
    return GPUPOOL_OK;
}

/* A card that has fallen off the bus is counted by NVML, and left out by CUDA. */
static void add_lost_devices(gp_listing *listing) {
    unsigned count = 0;
    if (getenv("CUDA_VISIBLE_DEVICES") || gp_nvml.get_count(&count) != 0)
        return;
    for (unsigned i = 0; i < count && listing->count < (int)count; i++) {
        gp_nvml_device device;
        gp_nvml_result result = gp_nvml.by_index(i, &device);
        if (result == 0 || listing->count == GPUPOOL_MAX_DEVICES)
            continue;
        gpupool_device_state *state = gp_listing_add(listing, -1);
        GP_RULE_OUT(state, GPUPOOL_DEVICE_FAILED, "NVML's device %u: %s", i,
                    gp_nvml.error_string(result));
    }
}

static gpupool_status list_with_nvml(gp_listing *listing, gaps *found) {
    if (gp_cuda_started() || !gp_predict_listing(listing))
        GP_TRY(gp_cuda_listing(listing, 0));
    for (int i = 0; i < listing->count; i++)
        if (listing->states[i].availability == GPUPOOL_DEVICE_AVAILABLE)
            read_from_nvml(&listing->states[i], found);
    if (found->unmeasured)
        GP_TRY(measure_with_cuda(listing, found->unmeasured));
    add_lost_devices(listing);
    return GPUPOOL_OK;
}

static void judge(gpupool_device_state *state, const threshold *needed) {
    if (state->availability != GPUPOOL_DEVICE_AVAILABLE || gp_rule_out_claimed(state))
        return;
    if (state->processes > 0)
        GP_RULE_OUT(state, GPUPOOL_DEVICE_BUSY, "%d other compute process%s", state->processes,
                    gp_plural(state->processes, "es"));
    else if (!has_room(state, needed))
        GP_RULE_OUT(state, GPUPOOL_DEVICE_LOW_MEMORY, "only %s free",
                    gp_size(state->free_bytes).text);
}

static gpupool_status survey(const char *min_free, gp_listing *listing) {
    threshold needed, none = {0};
    gaps found = {0};
    listing->count = 0;
    GP_TRY(parse_threshold(min_free ? min_free : "98%", &needed));
    if (gp_nvml_start()) {
        gpupool_status status = list_with_nvml(listing, &found);
        gp_nvml.shutdown();
        GP_TRY(status);
    } else {
        GP_TRY(gp_cuda_listing(listing, GP_ALL_DEVICES));
    }
    /* The host's memory is never 98% free. */
    for (int i = 0; i < listing->count; i++)
        judge(&listing->states[i], !min_free && found.host_memory >> i & 1 ? &none : &needed);
    return GPUPOOL_OK;
}

static gpupool_status check_outputs(const void *items, int capacity, const int *count) {
    if (capacity < 0)
        return gp_fail(GPUPOOL_ERROR_INVALID_ARGUMENT, "the capacity is negative");
    if (!items && capacity)
        return gp_fail_null("the array");
    return count ? GPUPOOL_OK : gp_fail_null("count");
}

gpupool_status gp_api_survey_devices(const char *min_free, gpupool_device_state *states,
                                     int capacity, int *count) {
    gp_listing listing;
    GP_TRY(check_outputs(states, capacity, count));
    GP_TRY(survey(min_free, &listing));
    for (int i = 0; i < listing.count && i < capacity; i++)
        states[i] = listing.states[i];
    *count = listing.count;
    return GPUPOOL_OK;
}

gpupool_status gp_api_available_devices(const char *min_free, int *devices, int capacity,
                                        int *count) {
    gp_listing listing;
    GP_TRY(check_outputs(devices, capacity, count));
    GP_TRY(survey(min_free, &listing));
    *count = 0;
    for (int i = 0; i < listing.count; i++)
        if (listing.states[i].availability == GPUPOOL_DEVICE_AVAILABLE && (*count)++ < capacity)
            devices[*count - 1] = listing.states[i].device;
    return GPUPOOL_OK;
}
