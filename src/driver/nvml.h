/* NVML, opened on first use. It answers without a context, and without starting CUDA.
 *
 * Many CUDA installs lack nvml.h, so the few types that are needed are declared here. */
#ifndef GP_DRIVER_NVML_H
#define GP_DRIVER_NVML_H

#include <stdbool.h>
#include <stdint.h>

typedef int gp_nvml_result; /* 0 is success */
typedef struct nvmlDevice_st *gp_nvml_device;

enum { GP_NVML_NOT_SUPPORTED = 3, GP_NVML_INSUFFICIENT_SIZE = 7, GP_NVML_GPU_IS_LOST = 15 };
enum { GP_NVML_CLOCK_SM = 1, GP_NVML_COMPUTE_PROHIBITED = 2 };

typedef struct gp_nvml_pci_info {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
} gp_nvml_pci_info;

typedef struct gp_nvml_memory {
    unsigned version;
    unsigned long long total, reserved, free, used;
} gp_nvml_memory;

/* The start of a record, whose length depends on the driver. */
typedef struct gp_nvml_process {
    unsigned pid;
    unsigned long long used_bytes; /* all ones where unknown */
} gp_nvml_process;

/* clang-format off */
#define GP_NVML_FUNCTIONS(FUNCTION) \
    FUNCTION(init, nvmlInit_v2, void) \
    FUNCTION(shutdown, nvmlShutdown, void) \
    FUNCTION(get_count, nvmlDeviceGetCount_v2, unsigned *) \
    FUNCTION(by_index, nvmlDeviceGetHandleByIndex_v2, unsigned, gp_nvml_device *) \
    FUNCTION(by_uuid, nvmlDeviceGetHandleByUUID, const char *, gp_nvml_device *) \
    FUNCTION(get_uuid, nvmlDeviceGetUUID, gp_nvml_device, char *, unsigned) \
    FUNCTION(get_name, nvmlDeviceGetName, gp_nvml_device, char *, unsigned) \
    FUNCTION(get_pci_info, nvmlDeviceGetPciInfo_v3, gp_nvml_device, gp_nvml_pci_info *) \
    FUNCTION(get_max_clock, nvmlDeviceGetMaxClockInfo, gp_nvml_device, int, unsigned *) \
    FUNCTION(get_mig_mode, nvmlDeviceGetMigMode, gp_nvml_device, unsigned *, unsigned *) \
    FUNCTION(get_compute_mode, nvmlDeviceGetComputeMode, gp_nvml_device, int *) \
    FUNCTION(get_memory, nvmlDeviceGetMemoryInfo_v2, gp_nvml_device, gp_nvml_memory *) \
    FUNCTION(get_processes, nvmlDeviceGetComputeRunningProcesses_v3, gp_nvml_device, unsigned *, \
             void *) \
    FUNCTION(get_mps_clients, nvmlDeviceGetMPSComputeRunningProcesses_v3, gp_nvml_device, \
             unsigned *, void *) \
    FUNCTION(get_process_name, nvmlSystemGetProcessName, unsigned, char *, unsigned)
/* clang-format on */

#define GP_NVML_FIELD(field, symbol, ...) gp_nvml_result (*field)(__VA_ARGS__); /* NOLINT */
typedef struct gp_nvml_functions {
    GP_NVML_FUNCTIONS(GP_NVML_FIELD)
    const char *(*error_string)(gp_nvml_result);
} gp_nvml_functions;

/* Valid once gp_nvml_start has succeeded. */
extern __attribute__((visibility("hidden"))) gp_nvml_functions gp_nvml;

/* False if NVML is missing or broken. Starts count: undo each with gp_nvml.shutdown. */
bool gp_nvml_start(void);

/* Finds a device by the UUID that CUDA gives it, and corrects its prefix for a MIG instance. */
gp_nvml_result gp_nvml_find(char *uuid, gp_nvml_device *device);

gp_nvml_result gp_nvml_read_memory(gp_nvml_device device, gp_nvml_memory *memory);

typedef struct gp_nvml_usage {
    int others;         /* compute processes but for this one, or -1 if NVML will not say */
    uint64_t own_bytes; /* 0 where unknown */
} gp_nvml_usage;

/* In a container NVML gives the host's process ids, so a caller that `has_context` says so. */
gp_nvml_usage gp_nvml_read_usage(gp_nvml_device device, bool has_context);

#endif
