/* Failures, and their descriptions for gpupool_last_error. */
#ifndef GP_PROCESS_ERROR_H
#define GP_PROCESS_ERROR_H

#include "core/base.h"
#include "driver/driver.h"
#include <gpupool/status.h>

__attribute__((cold, format(printf, 2, 3))) void gp_describe_failure(CUresult cause,
                                                                     const char *format, ...);

/* Notes the description for this thread, and gives `status`. */
#define gp_fail(status, ...) (gp_describe_failure(CUDA_SUCCESS, __VA_ARGS__), (status))

/* The same for a driver's error, met while trying to do `action`. */
static inline gpupool_status gp_fail_driver(CUresult result, const char *action) {
    gp_describe_failure(result, "cannot %s: %s", action, gp_driver_error_name(result));
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return GPUPOOL_ERROR_OUT_OF_MEMORY;
    if (result >= CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED &&
        result <= CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD)
        return GPUPOOL_ERROR_CAPTURE;
    return GPUPOOL_ERROR_DRIVER;
}

static inline gpupool_status gp_check(CUresult result, const char *action) {
    return result == CUDA_SUCCESS ? GPUPOOL_OK : gp_fail_driver(result, action);
}

static inline gpupool_status gp_fail_host_memory(void) {
    return gp_fail(GPUPOOL_ERROR_OUT_OF_MEMORY, "host memory has run out");
}

static inline gpupool_status gp_fail_null(const char *argument) {
    return gp_fail(GPUPOOL_ERROR_INVALID_ARGUMENT, "%s is NULL", argument);
}

static inline gpupool_status gp_fail_pointer(const void *ptr) {
    return gp_fail(GPUPOOL_ERROR_INVALID_POINTER,
                   "%p is not a buffer in use: it was freed already, points inside a buffer, or "
                   "did not come from gpupool",
                   ptr);
}

/* What the driver would have returned in place of this thread's last status. */
CUresult gp_driver_result(gpupool_status status);

#define GP_TRY(call)                    \
    do {                                \
        gpupool_status tried_ = (call); \
        if (tried_ != GPUPOOL_OK)       \
            return tried_;              \
    } while (0)

#define GP_NEED(argument)                   \
    do {                                    \
        if (!(argument))                    \
            return gp_fail_null(#argument); \
    } while (0)

#endif
