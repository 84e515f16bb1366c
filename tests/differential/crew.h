/* The program's threads. One step at a time is handed out, but a step may stay blocked. */
#ifndef GP_TESTS_DIFFERENTIAL_CREW_H
#define GP_TESTS_DIFFERENTIAL_CREW_H

#include "differential/program.h"

typedef struct report {
    int result;
    char failure[400];
} report;

/* The step's thread must be idle. */
void crew_begin(const program *script, int index);

/* Waits until the steps in `owed` have returned, and the others have returned or are blocked. It
 * gives up on `owed` only when no thread can go on. With `patient`, that allows for a timed
 * wait of a second or two. Returns the steps that have not returned. */
uint64_t crew_settle(uint64_t owed, bool patient);

/* Of a step that has returned, until its thread begins another. */
const report *crew_report(const step *call);

#endif
