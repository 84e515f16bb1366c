#include "cli/check/machine.h"

#include "cli/check/steps.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

static int compute_mode(int device) {
    return device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, device);
}

/* Taking a context on an exclusive device could lock its owner out. */
static int find_peer(int device, int count) {
    for (int other = 0; other < count; other++) {
        int reaches = 0;
        if (other != device && cu.cuDeviceCanAccessPeer(&reaches, other, device) == CUDA_SUCCESS &&
            reaches && compute_mode(other) == CU_COMPUTEMODE_DEFAULT)
            return other;
    }
    return -1;
}

/* cuInit takes longer with each card that it sees, so a check is shown only those that it uses. */
static void write_visible_name(char *text, size_t capacity, int device) {
    const char *item = getenv("CUDA_VISIBLE_DEVICES");
    for (int i = 0; item && i < device; i++)
        item = (item = strchr(item, ',')) ? item + 1 : NULL;
    if (item)
        snprintf(text, capacity, "%.*s", (int)strcspn(item, ","), item);
    else
        snprintf(text, capacity, "%d", device);
}

static void describe_system(check_machine *machine) {
    struct utsname names;
    uname(&names);
    snprintf(machine->system, sizeof machine->system, "Linux %s %s", names.release, names.machine);
    FILE *version = SIMULATED ? NULL : fopen("/sys/module/nvidia/version", "re");
    if (!version)
        return;
    if (fgets(machine->kernel_module, sizeof machine->kernel_module, version))
        machine->kernel_module[strcspn(machine->kernel_module, "\n")] = '\0';
    fclose(version);
}

const char *check_survey(check_machine *machine, int device) {
    static char why[128];
    *machine = (check_machine){.device = device};
    const char *obstacle = open_driver();
    if (obstacle)
        return obstacle;
    CUresult result = cu.cuInit(0);
    if (result || (result = cu.cuDeviceGetCount(&machine->device_count))) {
        snprintf(why, sizeof why, "the driver does not start: %s", result_name(result));
        return why;
    }
    if (device >= machine->device_count)
        return machine->device_count ? NULL : "the driver finds no device";
    machine->simulated = SIMULATED;
    machine->cuda_version = cu.version;
    cu.cuDeviceGetName(machine->card, sizeof machine->card, device);
    cu.cuDeviceTotalMem(&machine->total_bytes, device);
    machine->compute_major = device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    machine->compute_minor = device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
    machine->has_pages =
        device_attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, device);
    machine->is_exclusive = compute_mode(device) != CU_COMPUTEMODE_DEFAULT;
    machine->peer = find_peer(device, machine->device_count);
    describe_system(machine);
    write_visible_name(machine->alone, sizeof machine->alone, device);
    if (machine->peer >= 0) {
        char *rest = stpcpy(stpcpy(machine->with_peer, machine->alone), ",");
        write_visible_name(rest, sizeof machine->alone, machine->peer);
    }
    return NULL;
}
