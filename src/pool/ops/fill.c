/* What a new buffer holds. */
#include "pool/ops/allocate.h"
#include "pool/order/wait.h"
#include <string.h>

enum { JUNK = 0xA5, ZERO_IF_AT_ONCE = -1 };

/* Works on a stream of the library's own, which waits for none of the program's. */
static gpupool_status fill_aside(gp_context *context, uintptr_t address, int byte, size_t size) {
    CUstream stream;
    GP_SCOPED_ENTER(context);
    GP_SCOPED_RELAX();
    CUresult result = gp_context_own_stream(context, CU_STREAM_NON_BLOCKING, &stream);
    if (result == CUDA_SUCCESS)
        result = byte == ZERO_IF_AT_ONCE ? gp_clear_unless_held_up(address, size, stream)
                                         : gp_cu.memset_async(address, byte, size, stream);
    if (result == CUDA_SUCCESS)
        result = gp_cu.stream_synchronize(stream);
    return gp_check(result, "fill a buffer");
}

gpupool_status gp_fill_new_buffer(const gp_request *request) {
    const gp_heap *heap = request->cache->heap;
    uint64_t mode = gp_option(GP_OPTION_FILL);
    int byte = mode == GP_FILL_JUNK ? JUNK : 0;
    size_t size = request->requested;
    if (mode <= GP_FILL_NONE)
        return GPUPOOL_OK;
    if (!gp_heap_is_on_device(heap)) {
        memset((void *)request->address, byte, size);
        return GPUPOOL_OK;
    }
    if (!request->ordered)
        return fill_aside(heap->context, request->address, byte, size);
    return gp_check(gp_cu.memset_async(request->address, byte, size, request->stream),
                    "fill a buffer");
}

bool gp_fill_clear_freed(const gp_buffer *buffer) {
    const gp_range *block = buffer->range;
    size_t written = gp_size_as_driver(block->requested);
    return fill_aside(buffer->context, block->address, ZERO_IF_AT_ONCE, written) == GPUPOOL_OK;
}
