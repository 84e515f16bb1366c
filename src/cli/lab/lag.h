/* The kernels of a replay with a lag: one for each event, which writes all of the event's buffer on
 * the stream that allocated it. Only the simulated driver can run them. */
#ifndef GP_CLI_LAB_LAG_H
#define GP_CLI_LAB_LAG_H

#include "cli/lab/device.h"

/* Call it after device_open. From then on a kernel finishes `events` kernels later. */
void lag_start(const gpupool_rival_device *given, unsigned events);

void lag_after_alloc(const gpupool_rival_buffer *buffer, unsigned stream);

/* A free on another stream than the buffer's own is first ordered after it, as a program must. */
void lag_before_free(const gpupool_rival_buffer *buffer, unsigned own, unsigned freeing);

/* The driver time of that ordering so far, which is not the allocator's. */
uint64_t lag_driver_ns(void);

/* What the driver said of the last race. */
const char *lag_last_race(void);

#endif
