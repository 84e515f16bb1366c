/* Devices: which exist, which is current, and which are really free.
 *
 * Devices are numbered as CUDA numbers them in this process. */
#ifndef GPUPOOL_DEVICE_H
#define GPUPOOL_DEVICE_H

#include <gpupool/status.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Functions that take a format set *text to a string that the caller passes to free(), or to NULL
 * when they fail. Errors: _OUT_OF_MEMORY; _INVALID_ARGUMENT for an unknown format. */
typedef enum gpupool_format { GPUPOOL_FORMAT_TEXT, GPUPOOL_FORMAT_JSON } gpupool_format;

/* Reads the options and starts the driver now, which other calls do when they first need it.
 * Makes no context, and may be called again. */
gpupool_status gpupool_init(void);

/* The library's version, such as "0.1.0", and a line on how it was built. The text is static. */
const char *gpupool_version(void);
const char *gpupool_build(void);

/* With no driver or no device, sets *count to 0 and succeeds. Makes no context. */
gpupool_status gpupool_device_count(int *count);

/* The device of this thread's context, or 0 if it has none. Makes no context. */
gpupool_status gpupool_get_device(int *device);

/* Like cudaSetDevice: makes the device's primary context current on this thread.
 * Errors: _INVALID_DEVICE. */
gpupool_status gpupool_set_device(int device);

/* Waits for all work on a device, or with -1 on the current one: in the current context if that is
 * the device's, and otherwise in its primary one. Makes no context, and leaves the current one as
 * it was. Errors: _INVALID_DEVICE; _CAPTURE, and as in CUDA the capture is then broken. */
gpupool_status gpupool_sync(int device);

typedef struct gpupool_device_info {
    char name[96];
    char uuid[48];       /* "GPU-...", as nvidia-smi and CUDA_VISIBLE_DEVICES write it */
    char backend[16];    /* "CUDA" */
    int toolkit_version; /* of the headers that gpupool was built with: 12040 is CUDA 12.4 */
    int driver_version;  /* the latest CUDA that the driver supports, in the same form */
    int compute_major, compute_minor;
    uint64_t total_bytes; /* as gpupool_mem_info gives it */
    uint64_t spare[8];
} gpupool_device_info;

/* Makes no context. Errors: _INVALID_DEVICE. */
gpupool_status gpupool_get_device_info(int device, gpupool_device_info *info);

/* Sets *supported to 1 if the device computes in double precision, or else to 0.
 * Errors: _INVALID_DEVICE. */
gpupool_status gpupool_double_support(int device, int *supported);

/* Describes the library and every device with its free memory, and marks the current device.
 * Succeeds with no driver, and notes a device that cannot be queried. Makes no context where NVML
 * is installed. */
gpupool_status gpupool_info_string(gpupool_format format, char **text);

/* Lists the devices that are really free: no other compute process, no claim by another
 * `gpupool run --gpus`, and enough free memory.
 *
 * `min_free` is a share of the usable memory that must be exceeded ("90%"), a size that must be
 * reached ("16GiB"), or NULL for "98%" unless the GPU uses the host's memory. Up to `capacity`
 * devices are written, and *count is how many there are: 0 with no driver, and never above
 * GPUPOOL_MAX_DEVICES.
 *
 * Leaves no context, and does not start CUDA in this process: the caller may still set
 * CUDA_VISIBLE_DEVICES, or fork. Where only CUDA can answer (NVML cannot, or the cards differ)
 * and the caller has not started it, a child process asks. Errors: _INVALID_ARGUMENT. */
gpupool_status gpupool_available_devices(const char *min_free, int *devices, int capacity,
                                         int *count);

typedef enum gpupool_availability {
    GPUPOOL_DEVICE_AVAILABLE,
    GPUPOOL_DEVICE_BUSY,       /* another process computes on it */
    GPUPOOL_DEVICE_LOW_MEMORY, /* too little is free */
    GPUPOOL_DEVICE_CLAIMED,    /* by another `gpupool run --gpus` */
    GPUPOOL_DEVICE_FAILED      /* it cannot be queried or used */
} gpupool_availability;

typedef struct gpupool_device_state {
    int device; /* -1 for a failed device that CUDA does not list */
    gpupool_availability availability;
    int processes;  /* other compute processes, or -1 where NVML cannot tell */
    int claimed_by; /* the claiming job's process id, or 0 */
    uint64_t free_bytes;
    uint64_t usable_bytes; /* the total, less the driver's reserve */
    char name[96];
    char uuid[48];
    char reason[128]; /* why it is not available, or "" */
    uint64_t spare[8];
} gpupool_device_state;

/* As gpupool_available_devices, but describes every visible device, available or not. */
gpupool_status gpupool_survey_devices(const char *min_free, gpupool_device_state *states,
                                      int capacity, int *count);

#ifdef __cplusplus
}
#endif
#endif
