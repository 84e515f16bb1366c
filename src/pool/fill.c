#include "pool/fill.h"

#include "pool/context_wait.h"
#include "pool/free.h"
#include "pool/thread.h"
#include <string.h>

enum { JUNK = 0xA5, ZERO_IF_AT_ONCE = -1 };

/* Works on a stream of the library's own, which waits for none of the program's. */
static gpupool_status fill_aside(gp_context *context, uintptr_t address, int byte, size_t size) {
    gp_visit visit;
    CUstream stream;
    GP_TRY(gp_context_enter(context, &visit));
    CUstreamCaptureMode mode = gp_capture_mode_relax();
    CUresult result = gp_context_own_stream(context, CU_STREAM_NON_BLOCKING, &stream);
    if (result == CUDA_SUCCESS)
        result = byte == ZERO_IF_AT_ONCE ? gp_clear_unless_held_up(address, size, stream)
                                         : gp_cu.memset_async(address, byte, size, stream);
    if (result == CUDA_SUCCESS)
        result = gp_cu.stream_synchronize(stream);
    gp_capture_mode_restore(mode);
    gp_context_leave(visit);
    return gp_check(result, "fill a buffer");
}

static gpupool_status fill(const gp_request *request) {
    const gp_heap *heap = request->cache->heap;
    uint64_t mode = gp_option(GP_OPTION_FILL);
    int byte = mode == GP_FILL_JUNK ? JUNK : 0;
    size_t size = request->requested;
    if (mode <= GP_FILL_NONE)
        return GPUPOOL_OK;
    if (heap->pool->device == GP_NO_DEVICE) {
        memset((void *)request->address, byte, size);
        return GPUPOOL_OK;
    }
    if (!request->ordered)
        return fill_aside(heap->context, request->address, byte, size);
    return gp_check(gp_cu.memset_async(request->address, byte, size, request->stream),
                    "fill a buffer");
}

gpupool_status gp_fill_new_buffer(const gp_request *request) {
    gpupool_status status = fill(request);
    if (GP_LIKELY(status == GPUPOOL_OK))
        return GPUPOOL_OK;
    gp_failure failure = gp_this_thread->failure;
    gp_free_unused((void *)request->address);
    gp_describe_failure(failure.cause, "%s", failure.text);
    return status;
}

bool gp_fill_clear_freed(const gp_buffer *buffer) {
    const gp_range *block = buffer->range;
    size_t written = gp_size_as_driver(block->requested);
    return fill_aside(buffer->context, block->address, ZERO_IF_AT_ONCE, written) == GPUPOOL_OK;
}
