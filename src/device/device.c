/* The devices as CUDA sees them. */
#include "api/entries.h"
#include "device/listing.h"
#include "driver/driver.h"
#include "pool/ops/start.h"
#include "pool/process/error.h"
#include "pool/process/runtime.h"

#define STRING(x) #x
#define EXPANDED_STRING(x) STRING(x)

#ifdef __clang__
#define COMPILER "Clang " EXPANDED_STRING(__clang_major__)
#else
#define COMPILER "GCC " __VERSION__
#endif

#ifdef __aarch64__
#define MACHINE "aarch64"
#else
#define MACHINE "x86-64"
#endif

gpupool_status gp_api_init(void) {
    return gp_start();
}

const char *gp_api_version(void) {
    return GP_VERSION;
}

const char *gp_api_build(void) {
    return "Linux " MACHINE ", " COMPILER ", CUDA API " EXPANDED_STRING(CUDA_VERSION);
}

gpupool_status gp_api_device_count(int *count) {
    GP_NEED(count);
    gpupool_status status = gp_start();
    *count = status == GPUPOOL_OK ? gp_runtime_device_count() : 0;
    return status == GPUPOOL_ERROR_NO_DRIVER ? GPUPOOL_OK : status;
}

/* -1 with no context. */
static gpupool_status current_device(int *device) {
    CUcontext context = NULL;
    *device = -1;
    GP_TRY(gp_start());
    GP_TRY(gp_check(gp_cu.ctx_get_current(&context), "read the current context"));
    return context ? gp_check(gp_cu.ctx_get_device(device), "read the current device") : GPUPOOL_OK;
}

gpupool_status gp_api_get_device(int *device) {
    int current;
    GP_NEED(device);
    GP_TRY(current_device(&current));
    *device = current < 0 ? 0 : current;
    return GPUPOOL_OK;
}

gpupool_status gp_api_set_device(int device) {
    CUcontext context;
    GP_TRY(gp_start_for_device(device));
    GP_TRY(gp_runtime_primary_context(device, &context));
    return gp_check(gp_cu.ctx_set_current(context), "set the current context");
}

static gpupool_status sync_primary(int device) {
    unsigned flags;
    int active;
    CUcontext context;
    GP_TRY(gp_check(gp_cu.primary_get_state(device, &flags, &active), "query a context"));
    if (!active)
        return GPUPOOL_OK;
    GP_TRY(gp_check(gp_cu.primary_retain(&context, device), "retain a context"));
    CUresult result = gp_cu.ctx_push(context);
    if (result == CUDA_SUCCESS) {
        result = gp_cu.ctx_synchronize();
        gp_cu.ctx_pop(&context);
    }
    gp_cu.primary_release(device);
    return gp_check(result, "wait for the device");
}

gpupool_status gp_api_sync(int device) {
    int current;
    GP_TRY(current_device(&current));
    if (device == -1)
        device = current < 0 ? 0 : current;
    GP_TRY(gp_start_for_device(device));
    if (device != current)
        return sync_primary(device);
    return gp_check(gp_cu.ctx_synchronize(), "wait for the device");
}

static gpupool_status read_attribute(int device, CUdevice_attribute attribute, int *value) {
    return gp_check(gp_cu.device_get_attribute(value, attribute, device), "query the device");
}

gpupool_status gp_api_get_device_info(int device, gpupool_device_info *info) {
    gpupool_device_info read = {.backend = "CUDA", .toolkit_version = CUDA_VERSION};
    size_t total;
    GP_NEED(info);
    GP_TRY(gp_start_for_device(device));
    GP_TRY(gp_check(gp_cu.device_get_name(read.name, sizeof read.name, device), "name the device"));
    GP_TRY(gp_check(gp_cuda_uuid(device, read.uuid), "read the device's UUID"));
    GP_TRY(gp_check(gp_cu.driver_get_version(&read.driver_version), "read the driver's version"));
    GP_TRY(gp_check(gp_cu.device_total_mem(&total, device), "read the device's size"));
    GP_TRY(
        read_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &read.compute_major));
    GP_TRY(
        read_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &read.compute_minor));
    read.total_bytes = total;
    *info = read;
    return GPUPOOL_OK;
}

gpupool_status gp_api_double_support(int device, int *supported) {
    GP_NEED(supported);
    GP_TRY(gp_start_for_device(device));
    *supported = 1; /* It came with compute capability 1.3, and CUDA 12 needs 5.0. */
    return GPUPOOL_OK;
}
