#include "driver/nvml.h"

#include "driver/driver.h"
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

/* A process's record is 24 bytes long, but 32 in the early R535 drivers. */
enum { MAX_PROCESSES = 128, USUAL_RECORD = 24, LONG_RECORD = 32 };

gp_nvml_functions gp_nvml;
static bool complete;

static void *needed_symbol(void *library, const char *symbol) {
    void *function = gp_real_dlsym(library, symbol);
    complete &= function != NULL;
    return function;
}

static void open_nvml(void) {
    void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
    if (!library)
        return;
    complete = true;
#define LOAD(field, symbol, ...) gp_nvml.field = needed_symbol(library, #symbol);
    GP_NVML_FUNCTIONS(LOAD)
    gp_nvml.error_string = needed_symbol(library, "nvmlErrorString");
}

bool gp_nvml_start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_nvml);
    return complete && gp_nvml.init() == 0;
}

gp_nvml_result gp_nvml_find(char *uuid, gp_nvml_device *device) {
    gp_nvml_result result = gp_nvml.by_uuid(uuid, device);
    if (result == 0)
        return 0;
    char instance[64] = "MIG";
    strncat(instance, uuid + 3, sizeof instance - 4);
    if (gp_nvml.by_uuid(instance, device) != 0)
        return result;
    memcpy(uuid, instance, strlen(instance) + 1);
    return 0;
}

gp_nvml_result gp_nvml_read_memory(gp_nvml_device device, gp_nvml_memory *memory) {
    *memory = (gp_nvml_memory){.version = sizeof *memory | 2U << 24};
    return gp_nvml.get_memory(device, memory);
}

static gp_nvml_process process_at(const char *records, size_t offset) {
    gp_nvml_process process;
    memcpy(&process, records + offset, sizeof process);
    return process;
}

/* The server of the Multi-Process Service outlives its clients, and is listed as a process. */
static bool is_idle_mps_server(gp_nvml_device device, unsigned pid) {
    char name[PATH_MAX] = "";
    unsigned clients = 0;
    return gp_nvml.get_process_name(pid, name, sizeof name - 1) == 0 &&
           strstr(name, "nvidia-cuda-mps-server") &&
           gp_nvml.get_mps_clients(device, &clients, NULL) == 0 && clients == 0;
}

gp_nvml_usage gp_nvml_read_usage(gp_nvml_device device, bool has_context) {
    _Alignas(gp_nvml_process) char records[MAX_PROCESSES * LONG_RECORD] = {0};
    unsigned count = MAX_PROCESSES;
    gp_nvml_result result = gp_nvml.get_processes(device, &count, records);
    if (result != 0)
        return (gp_nvml_usage){.others = result == GP_NVML_INSUFFICIENT_SIZE ? (int)count : -1};
    if (count == 1 && !has_context && is_idle_mps_server(device, process_at(records, 0).pid))
        return (gp_nvml_usage){0};
    /* Where the second process's id would be, a long record has its protected bytes: none. */
    size_t length = process_at(records, USUAL_RECORD).pid ? USUAL_RECORD : LONG_RECORD;
    for (unsigned i = 0; i < count; i++) {
        gp_nvml_process process = process_at(records, i * length);
        if (process.pid == (unsigned)getpid() || (has_context && count == 1))
            return (gp_nvml_usage){(int)count - 1,
                                   process.used_bytes == ULLONG_MAX ? 0 : process.used_bytes};
    }
    return (gp_nvml_usage){.others = (int)count - has_context};
}
