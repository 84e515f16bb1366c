/* A second process, which reads what the program exports. */
#ifndef GP_TESTS_DIFFERENTIAL_IMPORTER_H
#define GP_TESTS_DIFFERENTIAL_IMPORTER_H

#include <cuda.h>
#include <stdint.h>

/* Call before CUDA is used. The process ends with this one. */
void importer_start(void);
/* Reads the first word behind the handle. Returns a CUresult. */
int importer_read(const CUipcMemHandle *handle, uint32_t *word);

#endif
