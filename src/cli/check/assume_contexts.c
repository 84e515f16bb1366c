/* What the library assumes of contexts, streams and devices: how to tell them apart, and alive. */
#include "cli/check/steps.h"

#include <string.h>

static CUresult ask_buffer_id(const void *address, unsigned long long *id) {
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_BUFFER_ID;
    *id = 0;
    return TRY(cuPointerGetAttributes(1, &attribute, (void *[]){id}, (CUdeviceptr)address));
}

typedef struct witness {
    void *byte;
    unsigned long long id;
} witness;

static witness new_witness(void) {
    witness made;
    OK(cuMemHostAlloc(&made.byte, 1, 0));
    expect_result(ask_buffer_id(made.byte, &made.id), CUDA_SUCCESS, "cuPointerGetAttributes");
    EXPECT(made.id, "it has no id");
    return made;
}

/* As in the library, an error counts as life. */
static bool seems_dead(witness asked) {
    unsigned long long id;
    return ask_buffer_id(asked.byte, &id) == CUDA_SUCCESS && id != asked.id;
}

static void pinned_byte_shows_life(void) {
    CUcontext primary = current_context();
    use_new_context();
    witness living = new_witness();
    OK(cuCtxSetCurrent(NULL));
    EXPECT(!seems_dead(living), "it loses its id in another context");
    OK(cuCtxSetCurrent(NULL));
    EXPECT(!seems_dead(living), "it loses its id when no context is current");
    OK(cuCtxSetCurrent(primary));
    OK(cuDevicePrimaryCtxReset(0));
    EXPECT(!seems_dead(living), "it loses its id when a destroyed context is current");
}

static void pinned_byte_shows_death(void) {
    CUcontext mortal = use_new_context();
    witness dead = new_witness();
    OK(cuCtxDestroy(mortal));
    EXPECT(seems_dead(dead), "nothing shows the death in another context");
    OK(cuCtxSetCurrent(NULL));
    OK(cuDevicePrimaryCtxRelease(0));
    EXPECT(seems_dead(dead), "nothing shows the death when no context is left");
    use_new_context();
    new_witness();
    EXPECT(seems_dead(dead), "its id is used again in a new context");
}

static bool primary_is_active(void) {
    unsigned flags;
    int active;
    OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
    return active;
}

static void primary_state_is_true(void) {
    OK(cuInit(0));
    EXPECT(!primary_is_active(), "it is active before it is retained");
    use_device(0);
    EXPECT(primary_is_active(), "it is not active while it is retained");
    OK(cuDevicePrimaryCtxRelease(0));
    EXPECT(!primary_is_active(), "it is active after its last release");
}

static void reset_changes_context_id(void) {
    CUcontext context = current_context();
    unsigned long long before, after;
    OK(cuCtxGetId(context, &before));
    OK(cuDevicePrimaryCtxReset(0));
    EXPECT(!primary_is_active() || TRY(cuCtxGetId(context, &after)) || after != before,
           "nothing shows the reset");
    OK(cuCtxGetId(use_device(0), &after));
    EXPECT(after != before, "the new context has the old one's id");
}

static void green_stream_names_primary(void) {
    if (cu.version < 12050)
        check_skip("cuStreamGetCtx_v2 came with CUDA 12.5");
    CUcontext primary = current_context(), named;
    void *green;
    OK(cuStreamGetCtx_v2(new_stream(), &named, &green));
    EXPECT(named == primary && !green, "an ordinary stream is taken for a green one");
    unsigned long long primary_id, green_id;
    OK(cuCtxGetId(NULL, &primary_id));
    use_green_context();
    OK(cuCtxGetId(NULL, &green_id));
    EXPECT(green_id != primary_id, "a green context has its primary one's id");
    OK(cuStreamGetGreenCtx(NULL, &green));
    EXPECT(green, "cuStreamGetGreenCtx does not know the current context as green");
    OK(cuStreamGetCtx_v2(new_stream(), &named, &green));
    EXPECT(named == primary, "it names another context");
}

static unsigned long long ids[64];
static size_t id_count;

static void expect_new_id(CUstream stream) {
    unsigned long long again;
    OK(cuStreamGetId(stream, &ids[id_count]));
    OK(cuStreamGetId(stream, &again));
    EXPECT(again == ids[id_count], "a stream's id changes");
    for (size_t i = 0; i < id_count; i++)
        EXPECT(ids[i] != again, "two streams have the id %llu", again);
    id_count++;
}

static void expect_own_default_stream(void) {
    expect_new_id(CU_STREAM_PER_THREAD);
}

static void stream_ids_are_unique(void) {
    expect_new_id(CU_STREAM_LEGACY);
    expect_own_default_stream();
    for (int i = 0; i < 8; i++) {
        CUstream stream = new_stream();
        expect_new_id(stream);
        OK(cuStreamDestroy(stream));
        pthread_join(start_thread(expect_own_default_stream, current_context()), NULL);
    }
}

static CUstream named_stream;
static CUevent named_event;
static CUdeviceptr idle_page;

static void call_with_no_context(void) {
    CUstreamCaptureStatus status;
    unsigned long long id;
    CUcontext context;
    OK(cuStreamIsCapturing(named_stream, &status));
    OK(cuStreamGetId(named_stream, &id));
    OK(cuStreamGetCtx(named_stream, &context));
    if (cu.cuStreamGetCtx_v2)
        OK(cuStreamGetCtx_v2(named_stream, &context, &(void *){NULL}));
    OK(cuStreamWaitEvent(named_stream, named_event, 0));
    OK(cuEventSynchronize(named_event));
    /* The library has another way if these fail. */
    if (TRY(cuEventRecord(named_event, named_stream)) ||
        TRY(cuEventQuery(named_event)) == CUDA_ERROR_INVALID_CONTEXT)
        check_note("recording or querying an event does need one");
    if (idle_page)
        OK(cuMemUnmap(idle_page, 2 * MIB));
}

static void handles_need_no_context(void) {
    named_stream = new_stream();
    named_event = event_on(named_stream);
    if (try_page(&ON_DEVICE, 2 * MIB, &idle_page))
        idle_page = 0;
    pthread_join(start_thread(call_with_no_context, NULL), NULL);
}

/* The library numbers the devices by NVML alone only while CUDA has not been started. */
static void devices_are_in_pci_order(void) {
    static gpupool_device_state states[GPUPOOL_MAX_DEVICES];
    int count;
    POOL(gpupool_survey_devices(NULL, states, GPUPOOL_MAX_DEVICES, &count));
    for (int i = 0; i < count; i++) {
        gpupool_device_info info;
        if (states[i].availability == GPUPOOL_DEVICE_FAILED)
            check_note("%s cannot be used: %s", states[i].uuid, states[i].reason);
        if (states[i].device < 0)
            continue;
        POOL(gpupool_get_device_info(states[i].device, &info));
        /* Past the prefix, which for a MIG instance only NVML knows. */
        EXPECT(!strcmp(info.uuid + 3, states[i].uuid + 3), "CUDA's device %d is %s, not %s",
               states[i].device, info.uuid, states[i].uuid);
    }
    EXPECT(count, "the library finds no device");
}

static const check CHECKS[] = {
    CHECK(pinned_byte_shows_life, 0, RISK_CONTEXTS,
          "A pinned byte keeps its buffer id while its context lives, whichever is current"),
    CHECK(pinned_byte_shows_death, 0, RISK_CONTEXTS, "That id is gone once the context is"),
    CHECK(primary_state_is_true, NOT_STARTED, RISK_CONTEXTS,
          "cuDevicePrimaryCtxGetState says whether a primary context lives"),
    CHECK(reset_changes_context_id, 0, RISK_CONTEXTS, "A reset gives the context a new id"),
    CHECK(green_stream_names_primary, 0, RISK_GREEN,
          "A green context can be told from its primary one, which cuStreamGetCtx_v2 gives"),
    CHECK(stream_ids_are_unique, 0, RISK_CACHE,
          "No two streams have one id, though they may have one handle"),
    CHECK(handles_need_no_context, 0, RISK_NO_CONTEXT,
          "Calls on a stream, an event or a page need no current context"),
    CHECK(devices_are_in_pci_order, NOT_STARTED | ALL_DEVICES, RISK_NUMBERING,
          "CUDA numbers the devices as the library foresees from NVML"),
    {0}};

const check_group context_assumptions = {"What gpupool assumes of contexts", ASSUMPTION, CHECKS};
