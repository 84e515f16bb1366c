/* What a public call does first. Hold no lock. */
#ifndef GP_OPS_START_H
#define GP_OPS_START_H

#include "core/base.h"
#include <gpupool/pool.h>

/* Reads GPUPOOL_CONF, once. If it is bad, every call fails. */
gpupool_status gp_start_options(void);

/* That, and opens the driver. */
gpupool_status gp_start(void);

/* That, and checks that the device exists. */
gpupool_status gp_start_for_device(int device);

/* For a handle from the user. Refuses a forked child all but the host pool. */
gpupool_status gp_pool_check(const gpupool_pool *pool);

#endif
