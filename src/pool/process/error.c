#include "pool/process/error.h"

#include "pool/process/thread.h"
#include <stdarg.h>
#include <stdio.h>

void gp_describe_failure(CUresult cause, const char *format, ...) {
    gp_thread *thread = gp_thread_self();
    if (!thread)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(thread->failure.text, sizeof thread->failure.text, format, arguments);
    va_end(arguments);
    thread->failure.cause = cause;
}

CUresult gp_driver_result(gpupool_status status) {
    if (status == GPUPOOL_OK)
        return CUDA_SUCCESS;
    if (status == GPUPOOL_ERROR_OUT_OF_MEMORY)
        return CUDA_ERROR_OUT_OF_MEMORY;
    return gp_this_thread->failure.cause ? gp_this_thread->failure.cause : CUDA_ERROR_UNKNOWN;
}
