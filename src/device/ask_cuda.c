/* Asking CUDA itself for its devices. cuInit cannot be undone: it fixes CUDA_VISIBLE_DEVICES, and
 * makes CUDA useless after a fork. So a process that has not called it sends a child to ask. */
#include "device/listing.h"
#include "driver/driver.h"
#include "pool/process/error.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* A larger drop in free memory is another process's doing. */
#define LARGEST_CONTEXT ((size_t)1 << 30)

typedef struct answer {
    bool complete;
    CUresult result;
    gp_listing listing;
} answer;

CUresult gp_cuda_uuid(int device, char text[static 48]) {
    CUuuid uuid;
    CUresult result = gp_cu.device_get_uuid(&uuid, device);
    if (result != CUDA_SUCCESS)
        return result;
    text = stpcpy(text, "GPU");
    for (int i = 0; i < 16; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        text += sprintf(text, "%s%02x", starts_group ? "-" : "", (unsigned char)uuid.bytes[i]);
    }
    return CUDA_SUCCESS;
}

bool gp_cuda_started(void) {
    int count;
    void *loaded = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    bool started = loaded && !gp_driver_open() && gp_cu.device_get_count(&count) == CUDA_SUCCESS;
    if (loaded)
        dlclose(loaded);
    return started;
}

/* What a context takes depends on the card and the driver, so make one more and see. */
static size_t context_size(int device, size_t free_before) {
    CUcontext context;
    size_t free_after = free_before, total;
    if (gp_cu.ctx_create(&context, 0, device) != CUDA_SUCCESS)
        return 0;
    gp_cu.mem_get_info(&free_after, &total);
    gp_cu.ctx_destroy(context);
    return free_before - free_after <= LARGEST_CONTEXT ? free_before - free_after : 0;
}

static CUresult measure_memory(gpupool_device_state *state) {
    CUcontext context;
    size_t free_bytes, total;
    CUresult result = gp_cu.ctx_create(&context, 0, state->device);
    if (result != CUDA_SUCCESS)
        return result;
    result = gp_cu.mem_get_info(&free_bytes, &total);
    if (result == CUDA_SUCCESS) {
        free_bytes += context_size(state->device, free_bytes);
        state->free_bytes = free_bytes < total ? free_bytes : total;
        state->usable_bytes = total;
    }
    gp_cu.ctx_destroy(context);
    return result;
}

static void describe(gpupool_device_state *state, bool measure) {
    CUresult result = gp_cuda_uuid(state->device, state->uuid);
    if (result == CUDA_SUCCESS)
        result = gp_cu.device_get_name(state->name, sizeof state->name, state->device);
    /* The contexts could take memory that a claiming job is about to need. */
    if (result == CUDA_SUCCESS && measure && !gp_rule_out_claimed(state))
        result = measure_memory(state);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        GP_RULE_OUT(state, GPUPOOL_DEVICE_LOW_MEMORY, "no room for a context");
    else if (result != CUDA_SUCCESS)
        GP_RULE_OUT(state, GPUPOOL_DEVICE_FAILED, "%s", gp_driver_error_name(result));
}

static CUresult list(gp_listing *listing, gp_device_set measure) {
    int count = 0;
    CUresult result = gp_cu.init(0);
    if (result == CUDA_SUCCESS)
        result = gp_cu.device_get_count(&count);
    for (int device = 0; device < count && device < GPUPOOL_MAX_DEVICES; device++)
        describe(gp_listing_add(listing, device), measure >> device & 1);
    return result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY ? CUDA_SUCCESS
                                                                               : result;
}

static gpupool_status list_in_child(answer *shared, gp_device_set measure) {
    pid_t child = fork();
    if (child < 0)
        return gp_fail(GPUPOOL_ERROR_IO, "cannot start a process to list the devices: %m");
    if (child == 0) {
        shared->result = list(&shared->listing, measure);
        shared->complete = true;
        _exit(0);
    }
    /* If the program reaps children itself this fails, but only once the child has ended. */
    while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
    if (!shared->complete)
        return gp_fail(GPUPOOL_ERROR_DRIVER, "the process that was listing the devices died");
    return gp_check(shared->result, "list the devices");
}

gpupool_status gp_cuda_listing(gp_listing *listing, gp_device_set measure) {
    if (gp_driver_open())
        return GPUPOOL_OK; /* No driver, so no device. */
    if (gp_cuda_started())
        return gp_check(list(listing, measure), "list the devices");
    answer *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return gp_fail_host_memory();
    gpupool_status status = list_in_child(shared, measure);
    *listing = shared->listing;
    munmap(shared, sizeof *shared);
    return status;
}
