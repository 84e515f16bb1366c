/* Options, and the descriptions of failures. */
#include "api/entries.h"
#include "pool/heap/routes.h"
#include "pool/ops/start.h"
#include "pool/process/option_values.h"

static gpupool_status apply(const char *name, const char *text) {
    GP_TRY(gp_start_options());
    uint64_t backing = gp_option(GP_OPTION_BACKING);
    GP_TRY(gp_options_apply(name, text));
    if (backing != gp_option(GP_OPTION_BACKING))
        gp_routes_clear();
    return GPUPOOL_OK;
}

gpupool_status gp_api_configure(const char *settings) {
    GP_NEED(settings);
    return apply(NULL, settings);
}

gpupool_status gp_api_set_option(const char *name, const char *value) {
    GP_NEED(name);
    GP_NEED(value);
    return apply(name, value);
}

gpupool_status gp_api_get_option(const char *name, char *value, size_t capacity) {
    GP_NEED(name);
    GP_NEED(value);
    GP_TRY(gp_start_options());
    return gp_options_print(name, value, capacity);
}

gpupool_status gp_api_parse_size(const char *text, size_t *bytes) {
    uint64_t value;
    GP_NEED(text);
    GP_NEED(bytes);
    if (!gp_value_parse(&gp_form_size, text, &value))
        return gp_fail(GPUPOOL_ERROR_INVALID_ARGUMENT, "\"%.40s\" is not %s", text,
                       gp_form_size.expected);
    *bytes = value;
    return GPUPOOL_OK;
}

const char *gp_api_last_error(void) {
    return gp_this_thread->failure.text;
}

int gp_api_last_driver_error(void) {
    return gp_this_thread->failure.cause;
}

const char *gp_api_status_string(gpupool_status status) {
    static const char *const NAMES[] = {
        [GPUPOOL_OK] = "success",
        [GPUPOOL_ERROR_OUT_OF_MEMORY] = "out of memory",
        [GPUPOOL_ERROR_INVALID_ARGUMENT] = "invalid argument",
        [GPUPOOL_ERROR_INVALID_POINTER] = "invalid pointer: freed, interior or not from gpupool",
        [GPUPOOL_ERROR_INVALID_DEVICE] = "no such device",
        [GPUPOOL_ERROR_INVALID_OPTION] = "invalid option",
        [GPUPOOL_ERROR_NOT_LOCKED] = "the buffer is not locked",
        [GPUPOOL_ERROR_NO_DRIVER] = "no CUDA driver or device",
        [GPUPOOL_ERROR_DRIVER] = "the CUDA driver reported an error",
        [GPUPOOL_ERROR_CAPTURE] = "not allowed during graph capture",
        [GPUPOOL_ERROR_NOT_SUPPORTED] = "not supported",
        [GPUPOOL_ERROR_FORKED] = "CUDA cannot be used in a forked child",
        [GPUPOOL_ERROR_BUSY] = "still in use",
        [GPUPOOL_ERROR_IO] = "input or output failed",
    };
    return (size_t)status < sizeof NAMES / sizeof *NAMES ? NAMES[status] : "unknown status";
}
