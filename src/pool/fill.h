/* What a new buffer holds. */
#ifndef GP_POOL_FILL_H
#define GP_POOL_FILL_H

#include "pool/buffer.h"
#include "pool/request.h"

/* Programs come to rely, unawares, on a large fresh allocation reading as zero. */
static inline bool gp_fill_zeroes(const gp_request *request) {
    return request->for_preload && request->requested > GP_SMALL_MAX &&
           gp_option(GP_OPTION_FILL) == GP_FILL_AUTO;
}

/* Fills the buffer that a request was served with. If that fails, frees it. */
gpupool_status gp_fill_new_buffer(const gp_request *request);

/* Zeroes a block that the device is done with, and waits for that. A free may wait, and the next
 * allocation must not: a kernel can keep a memset from starting. */
bool gp_fill_clear_freed(const gp_buffer *buffer);

#endif
