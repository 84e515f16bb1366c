/* Telling that a context has died.
 *
 * The handle of a context that has been destroyed, or released for the last time, must not be
 * passed to the driver. A primary one's device says whether it is active. One that the program
 * created gets a witness: a byte of pinned memory, which dies with it and is safe to ask about. The
 * preload needs none, as it sees the destruction. */
#include "pool/order/captures.h"
#include "pool/order/context.h"

gpupool_status gp_primary_retain_if_active(int device, CUcontext *handle) {
    unsigned flags;
    int active;
    *handle = NULL;
    GP_TRY(gp_check(gp_cu.primary_get_state(device, &flags, &active), "look for a context"));
    return active ? gp_check(gp_cu.primary_retain(handle, device), "look for a context")
                  : GPUPOOL_OK;
}

/* This form of the query gives 0, and no error, for memory that is gone. */
static CUresult get_buffer_id(uintptr_t address, unsigned long long *id) {
    *id = 0;
    return gp_cu.pointer_get_attributes(1, &(CUpointer_attribute){CU_POINTER_ATTRIBUTE_BUFFER_ID},
                                        (void *[]){id}, address);
}

static CUresult make_witness(gp_context *context) {
    void *witness = NULL;
    unsigned long long id = 0;
    GP_SCOPED_RELAX();
    CUresult result = gp_cu.mem_host_alloc(&witness, 1, 0);
    if (result == CUDA_SUCCESS)
        result = get_buffer_id((uintptr_t)witness, &id);
    context->witness_id = id;
    context->witness = (uintptr_t)witness;
    return result;
}

gpupool_status gp_lifetime_watch(gp_context *context, bool created) {
    CUcontext primary = NULL;
    context->witness = 0;
    if (!created)
        GP_TRY(gp_primary_retain_if_active(context->device, &primary));
    if (primary)
        gp_cu.primary_release(context->device);
    context->primary = context->handle == primary;
    if (context->primary || gp_runtime_preloaded())
        return GPUPOOL_OK;
    return gp_check(make_witness(context), "watch a context");
}

static bool primary_is_over(const gp_context *context, uint64_t known) {
    unsigned flags;
    int active;
    uint64_t id;
    if (gp_cu.primary_get_state(context->device, &flags, &active) != CUDA_SUCCESS)
        return false;
    CUresult result =
        active ? gp_context_get_id(context->handle, &id) : CUDA_ERROR_CONTEXT_IS_DESTROYED;
    if (result == CUDA_SUCCESS)
        return id != known;
    return result == CUDA_ERROR_CONTEXT_IS_DESTROYED || result == CUDA_ERROR_INVALID_CONTEXT;
}

bool gp_lifetime_is_over(const gp_context *context) {
    uint64_t known = context->id;
    unsigned long long id;
    if (!known)
        return false;
    if (context->primary)
        return primary_is_over(context, known);
    return context->witness && get_buffer_id(context->witness, &id) == CUDA_SUCCESS &&
           id != context->witness_id;
}
