/* Functions and errors by name. These calls work before cuInit, and are not counted. */
#include "sim/context.h"

#define PER_THREAD_SINCE 7000

extern __attribute__((visibility("hidden"))) const sim_entry __start_sim_entries[],
    __stop_sim_entries[];

static int driver_version(void) {
    LOCK();
    sim_load_machine();
    return (int)sim.machine.driver;
}

/* What a later driver might give for a call whose parameters have changed. */
static CUresult unknown_form(void) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

static bool has_unknown_form(const char *name) {
    return (UNTRUE(preload_sees_memory_calls) && !strcmp(name, "cuStreamBeginCapture")) ||
           (UNTRUE(preload_sees_launches) && !strcmp(name, "cuGraphLaunch"));
}

ENTRY(cuGetProcAddress, _v2, 12000, const char *name, void **function, int version,
      cuuint64_t flags, CUdriverProcAddressQueryResult *status) {
    int newest = driver_version();
    REQUIRE(name && function, INVALID_VALUE);
    *function = NULL;
    REQUIRE(version <= newest && flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
            INVALID_VALUE);
    CUdriverProcAddressQueryResult outcome = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    const sim_entry *best = NULL;
    for (const sim_entry *entry = __start_sim_entries; entry != __stop_sim_entries; entry++) {
        if (entry->version > newest || strcmp(entry->name, name) != 0)
            continue;
        outcome = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
        if (entry->version <= version && (!best || entry->version > best->version))
            best = entry;
    }
    bool per_thread =
        flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM && version >= PER_THREAD_SINCE;
    if (best)
        *function = per_thread && best->per_thread ? best->per_thread : best->function;
    if (version == newest && has_unknown_form(name))
        *function = unknown_form;
    if (status)
        *status = best ? CU_GET_PROC_ADDRESS_SUCCESS : outcome;
    return CUDA_SUCCESS;
}

ENTRY(cuGetProcAddress, , 11030, const char *name, void **function, int version, cuuint64_t flags) {
    TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

typedef struct error {
    CUresult result;
    const char *name, *text;
} error;

#define ERROR(name, text) \
    { CUDA_ERROR_##name, "CUDA_ERROR_" #name, text }
static const error ERRORS[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NOT_INITIALIZED, "the driver is not initialised"),
    ERROR(DEINITIALIZED, "the driver is shutting down"),
    ERROR(DEVICE_UNAVAILABLE, "the device is busy or unavailable"),
    ERROR(NO_DEVICE, "there is no device"),
    ERROR(INVALID_DEVICE, "invalid device"),
    ERROR(INVALID_CONTEXT, "invalid context"),
    ERROR(ECC_UNCORRECTABLE, "uncorrectable memory error"),
    ERROR(PEER_ACCESS_UNSUPPORTED, "these devices are not peers"),
    ERROR(UNSUPPORTED_EXEC_AFFINITY, "execution affinity is not supported"),
    ERROR(FILE_NOT_FOUND, "file not found"),
    ERROR(OPERATING_SYSTEM, "a system call failed"),
    ERROR(INVALID_HANDLE, "invalid handle"),
    ERROR(ILLEGAL_STATE, "not allowed in this state"),
    ERROR(NOT_FOUND, "not found"),
    ERROR(NOT_READY, "the work is still pending"),
    ERROR(ILLEGAL_ADDRESS, "a kernel used a bad address"),
    ERROR(PEER_ACCESS_ALREADY_ENABLED, "peer access is already on"),
    ERROR(PEER_ACCESS_NOT_ENABLED, "peer access is not on"),
    ERROR(CONTEXT_IS_DESTROYED, "the context is destroyed"),
    ERROR(ASSERT, "an assertion failed in a kernel"),
    ERROR(TOO_MANY_PEERS, "too many peers"),
    ERROR(HOST_MEMORY_ALREADY_REGISTERED, "the range is already pinned"),
    ERROR(HOST_MEMORY_NOT_REGISTERED, "the range is not registered"),
    ERROR(LAUNCH_FAILED, "a kernel failed"),
    ERROR(NOT_PERMITTED, "not permitted"),
    ERROR(NOT_SUPPORTED, "not supported"),
    ERROR(SYSTEM_DRIVER_MISMATCH, "the kernel module does not match the driver"),
    ERROR(STREAM_CAPTURE_UNSUPPORTED, "not allowed during a capture"),
    ERROR(STREAM_CAPTURE_INVALIDATED, "an earlier error broke the capture"),
    ERROR(STREAM_CAPTURE_MERGE, "two captures would merge"),
    ERROR(STREAM_CAPTURE_UNMATCHED, "the capture began on another stream"),
    ERROR(STREAM_CAPTURE_UNJOINED, "the capture has work that was not joined"),
    ERROR(STREAM_CAPTURE_ISOLATION, "a capture would wait for work outside it"),
    ERROR(STREAM_CAPTURE_IMPLICIT, "the legacy stream would wait for a capture"),
    ERROR(CAPTURED_EVENT, "the event was recorded in a capture"),
    ERROR(STREAM_CAPTURE_WRONG_THREAD, "the capture began in another thread"),
    ERROR(UNKNOWN, "unknown error"),
};

static CUresult describe(CUresult result, const char **out, bool by_name) {
    REQUIRE(out, INVALID_VALUE);
    *out = NULL;
    for (size_t i = 0; i < COUNT(ERRORS); i++)
        if (ERRORS[i].result == result)
            *out = by_name ? ERRORS[i].name : ERRORS[i].text;
    return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

ENTRY(cuGetErrorName, , 6000, CUresult result, const char **name) {
    return describe(result, name, true);
}

ENTRY(cuGetErrorString, , 6000, CUresult result, const char **text) {
    return describe(result, text, false);
}
