/* The machine that is checked. */
#ifndef GP_CLI_CHECK_MACHINE_H
#define GP_CLI_CHECK_MACHINE_H

#include "cli/check/check.h"

typedef struct check_machine {
    bool simulated;
    int device_count, device;
    int peer; /* -1 if there is none */
    char card[128], kernel_module[160], system[160];
    int cuda_version, compute_major, compute_minor;
    size_t total_bytes;
    bool has_pages, is_exclusive;
    /* CUDA_VISIBLE_DEVICES for a check without the peer, and with it. */
    char alone[128], with_peer[256];
} check_machine;

/* Starts the driver, which keeps the card awake between checks, but makes no context. Returns
 * NULL, or why there is no device. If `device` is not one, sets only device_count. */
const char *check_survey(check_machine *machine, int device);

#endif
