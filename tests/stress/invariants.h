/* What must hold of the library's records whenever no call is in progress. */
#ifndef GP_TESTS_STRESS_INVARIANTS_H
#define GP_TESTS_STRESS_INVARIANTS_H

#include "pool/heap/heap.h"
#include "stress/require.h"

/* Checks every heap and pool, with no driver call, and returns the number of range records that
 * they hold. No other thread may be in the library, apart from its own. */
size_t check_invariants(void);

/* Collects every pool, and checks that neither they nor the driver hold any memory. */
void check_all_given_back(void);

/* A part of check_invariants. */
void check_meters(const gpupool_pool *root);

#endif
