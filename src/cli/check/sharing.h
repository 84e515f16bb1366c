/* Sharing buffers with a second process, by CUDA's IPC. */
#ifndef GP_CLI_CHECK_SHARING_H
#define GP_CLI_CHECK_SHARING_H

#include "cli/check/steps.h"

/* The whole of a check. It takes reused buffers from `allocate`, has the second process read their
 * patterns and write others, and reads those. Skips if the driver's own blocks cannot be shared. */
void share_reused_buffers(CUdeviceptr (*allocate)(size_t), void (*release)(CUdeviceptr));

#endif
