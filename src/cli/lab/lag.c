#include "cli/lab/lag.h"

static const gpupool_rival_device *device;
static __typeof__(gpupool_sim_kernel) *kernel;
static uint64_t ordering_ns;

void lag_start(const gpupool_rival_device *given, unsigned events) {
    device = given;
    kernel = SIM_CONTROL(gpupool_sim_kernel);
    SIM_CONTROL(gpupool_sim_set_lag)(events);
}

/* A kernel fails only on memory that is not there, which the driver counts as a race. */
void lag_after_alloc(const gpupool_rival_buffer *buffer, unsigned stream) {
    kernel(device->streams[stream], buffer->address, buffer->size, GPUPOOL_SIM_WRITE);
}

void lag_before_free(const gpupool_rival_buffer *buffer, unsigned own, unsigned freeing) {
    lag_after_alloc(buffer, own);
    if (freeing == own)
        return;
    uint64_t before = device_counters().nanoseconds;
    device->follow(freeing, own);
    ordering_ns += device_counters().nanoseconds - before;
}

uint64_t lag_driver_ns(void) {
    return ordering_ns;
}

const char *lag_last_race(void) {
    return SIM_CONTROL(gpupool_sim_last_race)();
}
