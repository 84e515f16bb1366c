/* What an allocation does once memory has run out. */
#ifndef GP_POOL_RECOVER_H
#define GP_POOL_RECOVER_H

#include "pool/request.h"

/* Tries all that could serve the request, waiting only if nothing else does. Hold no lock. */
gpupool_status gp_recover(gp_request *request);

#endif
