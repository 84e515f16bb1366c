/* Two copies of this program, one of them preloaded, fork a fresh process for each run. */
#ifndef GP_TESTS_DIFFERENTIAL_SERVERS_H
#define GP_TESTS_DIFFERENTIAL_SERVERS_H

#include "differential/run.h"

/* In a server, this never returns. Call it first. */
void servers_start(char **arguments);

/* A plain run rewrites the script. */
verdict servers_run(int way, program *script, bool generates);

#endif
