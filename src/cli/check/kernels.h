/* Kernels and time. The simulated driver runs no kernel code, so there its controls stand in.
 * A stream that is given here must be of the current context. */
#ifndef GP_CLI_CHECK_KERNELS_H
#define GP_CLI_CHECK_KERNELS_H

#include "cli/check/driver.h"

#include <pthread.h>

/* The first launch in a context does this. It may wait for the device, and break a capture. */
void load_kernels(void);

/* Sizes and addresses are multiples of 4. */
void launch_fill(CUstream stream, CUdeviceptr to, size_t size, unsigned char byte);
void launch_copy(CUstream stream, CUdeviceptr to, CUdeviceptr from, size_t size);

/* How long a held kernel runs if it is not released, in milliseconds: briefly if a call should wait
 * for it, and long if none should. Even that is below a display's watchdog. A simulated one ends as
 * soon as a thread waits for it. */
typedef enum hold_time { BRIEFLY = 50, LONG = 1200 } hold_time;

/* Starts a kernel that keeps its stream busy. It releases the one before. */
void hold_stream(CUstream stream, hold_time time);

/* Whether it is still running, so that no call can have waited for it. */
bool is_held(void);

/* Makes no driver call. The stream must still be waited for. */
void release_held_kernel(void);

/* Gives the driver's own threads time to act. The simulated driver has none. */
void give_threads_time(void);

/* Starts a thread in the current context whose `call` will wait for the held kernel, and returns
 * once it has had time to. */
pthread_t start_waiting_thread(void (*call)(void));

/* On the simulated driver, the cost of the driver's calls alone. */
double microseconds(void);

#endif
