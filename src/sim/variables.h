/* The variables that a module's PTX declares. They start as zero, whatever it says. */
#ifndef GP_SIM_VARIABLES_H
#define GP_SIM_VARIABLES_H

#include "sim/context.h"

typedef struct sim_variable sim_variable;

/* NULL for an image that is not PTX. */
sim_variable *sim_variables_parse(const void *image);
/* Gives the variable its memory at the first call. Either output may be NULL. */
CUresult sim_variable_find(sim_variable *variables, const char *name, sim_context *context,
                           CUdeviceptr *address, size_t *size);
void sim_variables_free(sim_variable *variables);

#endif
