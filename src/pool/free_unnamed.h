/* Frees that name no stream, for destructors. Hold no lock. */
#ifndef GP_POOL_FREE_UNNAMED_H
#define GP_POOL_FREE_UNNAMED_H

#include "pool/error.h"

/* As gpupool_free_on_own_stream if `vouched`, and otherwise as gpupool_free_deferred. */
gpupool_status gp_free_unnamed(void *ptr, bool vouched);

#endif
