#include "pool/order/wait.h"

#include "pool/order/captures.h"
#include "pool/order/launches.h"
#include "pool/order/visit.h"

static atomic_uint frees_in_driver, frees_held_back;

void gp_driver_free_begin(void) {
    frees_in_driver++;
    for (unsigned attempts = 0; frees_held_back && !gp_runtime_forked();)
        gp_back_off(&attempts);
}

void gp_driver_free_end(void) {
    frees_in_driver--;
}

CUresult gp_free_in_driver(uintptr_t address, bool pinned) {
    GP_ASSERT_MAY_WAIT();
    gp_driver_free_begin();
    CUresult result = pinned ? gp_cu.mem_free_host((void *)address) : gp_cu.mem_free(address);
    gp_driver_free_end();
    return result;
}

CUresult gp_clear_unless_held_up(uintptr_t address, size_t size, CUstream stream) {
    frees_held_back++;
    CUresult result =
        frees_in_driver ? CUDA_ERROR_NOT_READY : gp_cu.memset_async(address, 0, size, stream);
    frees_held_back--;
    return result;
}

/* How far the program had got as a wait began. */
typedef struct beginning {
    uint64_t wait, launches;
} beginning;

static beginning begin_wait(gp_context *context) {
    GP_ASSERT_MAY_WAIT();
    return (beginning){++context->waits_begun, gp_launches};
}

static gpupool_status end_wait(gp_context *context, beginning began, CUresult result) {
    GP_TRY(gp_check(result, "wait for the device"));
    for (uint64_t last = context->last_wait;
         last < began.wait &&
         !atomic_compare_exchange_weak(&context->last_wait, &last, began.wait);)
        continue;
    context->idle_at_launch = began.launches;
    return GPUPOOL_OK;
}

/* With the context current. False if the gate is not open. */
static bool synchronize(const gp_context *context, CUresult *result) {
    gp_thread *thread = gp_thread_self();
    if (!thread || !gp_gate_enter_as(thread, GP_GATE_WAITS_FOR + context->device))
        return false;
    *result = gp_cu.ctx_synchronize();
    gp_gate_leave_as(thread);
    return true;
}

/* With the context current. */
static CUresult make_probe(gp_context *context, bool pinned, uintptr_t *probe) {
    if ((*probe = atomic_exchange(&context->refused_probes[pinned], 0)))
        return CUDA_SUCCESS;
    return pinned ? gp_cu.mem_host_alloc((void **)probe, 1, 0)
                  : gp_cu.mem_alloc((CUdeviceptr *)probe, GP_PROBE_BYTES);
}

static CUresult free_probe(gp_context *context, bool pinned, uintptr_t probe) {
    CUresult result = gp_free_in_driver(probe, pinned);
    if (result != CUDA_SUCCESS)
        context->refused_probes[pinned] = probe;
    return result;
}

/* A pinned probe also serves on a device that has no room at all. */
static CUresult probe_relaxed(gp_context *context, bool pinned) {
    uintptr_t probe;
    GP_SCOPED_RELAX();
    CUresult result = make_probe(context, pinned, &probe);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && !pinned)
        result = make_probe(context, pinned = true, &probe);
    return result ? result : free_probe(context, pinned, probe);
}

static gpupool_status wait_in(gp_context *entered, gp_context *awaited) {
    bool everywhere = awaited == &gp_every_context;
    CUresult result = CUDA_SUCCESS;
    GP_SCOPED_ENTER(entered);
    beginning began = begin_wait(awaited);
    if (everywhere || !synchronize(entered, &result))
        result = probe_relaxed(entered, everywhere);
    return end_wait(awaited, began, result);
}

/* A context that dies meanwhile has no work left. */
gpupool_status gp_context_wait(gp_context *context) {
    GP_EACH_CONTEXT (entered) {
        uint64_t id = entered->id;
        if (!id || (entered != context && context != &gp_every_context))
            continue;
        gpupool_status status = wait_in(entered, context);
        if (status == GPUPOOL_OK || !gp_context_has_ended(entered, id))
            return status;
    }
    return GPUPOOL_OK;
}

gpupool_status gp_context_wait_as_free(gp_context *context, bool pinned) {
    gp_context *awaited = pinned ? &gp_every_context : context;
    beginning began = begin_wait(awaited);
    uintptr_t probe;
    {
        GP_SCOPED_ENTER(context);
        GP_TRY(gp_check(make_probe(context, pinned, &probe), "wait for the device"));
    }
    return end_wait(awaited, began, free_probe(context, pinned, probe));
}

gpupool_status gp_context_free_refused_probes(gp_context *context) {
    for (int pinned = 0; pinned < 2; pinned++)
        if (context->refused_probes[pinned])
            GP_TRY(gp_check(probe_relaxed(context, pinned), "wait for the device"));
    return GPUPOOL_OK;
}
