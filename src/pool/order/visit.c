#include "pool/order/visit.h"

bool gp_context_try_visit(gp_context *context, uint64_t id) {
    context->visitors++;
    if (!context->changing && !gp_context_has_died(context, id))
        return true;
    gp_context_end_visit(context);
    return false;
}

bool gp_context_visit(gp_context *context, uint64_t id) {
    GP_ASSERT_MAY_WAIT();
    for (unsigned attempts = 0; !gp_context_try_visit(context, id); gp_back_off(&attempts))
        if (gp_context_has_died(context, id))
            return false;
    return true;
}

bool gp_context_has_ended(gp_context *context, uint64_t id) {
    bool lives = gp_context_visit(context, id);
    if (lives)
        gp_context_end_visit(context);
    return !lives;
}

gp_entry gp_context_enter(gp_context *context, bool (*visit)(gp_context *, uint64_t)) {
    CUcontext current = NULL;
    if (!context || (gp_cu.ctx_get_current(&current) == CUDA_SUCCESS && current == context->handle))
        return (gp_entry){NULL, GPUPOOL_OK};
    if (!visit(context, context->id))
        return (gp_entry){NULL, gp_fail_driver(CUDA_ERROR_CONTEXT_IS_DESTROYED, "enter a context")};
    CUresult result = gp_cu.ctx_push(context->handle);
    if (result != CUDA_SUCCESS)
        gp_context_end_visit(context);
    return (gp_entry){result ? NULL : context, gp_check(result, "enter a context")};
}

void gp_context_leave(gp_entry *entry) {
    if (!entry->pushed)
        return;
    gp_cu.ctx_pop(&(CUcontext){NULL});
    gp_context_end_visit(entry->pushed);
}

CUresult gp_context_own_stream(gp_context *context, unsigned flags, CUstream *stream) {
    if ((*stream = context->own_streams[flags]))
        return CUDA_SUCCESS;
    CUstream made, present = NULL;
    CUresult result = gp_cu.stream_create(&made, flags);
    if (result == CUDA_SUCCESS &&
        !atomic_compare_exchange_strong(&context->own_streams[flags], &present, made))
        gp_cu.stream_destroy(made);
    *stream = context->own_streams[flags];
    return result;
}
