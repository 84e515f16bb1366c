/* Assertions. GP_CHECKS is 0 in the libraries that users get, 1 in the copies that the tests run,
 * and 2 in the sanitizer builds, which also verify whole structures (src/verify). */
#ifndef GP_CORE_CHECK_H
#define GP_CORE_CHECK_H

#include "core/base.h"

#ifndef GP_CHECKS
#define GP_CHECKS 0
#endif

_Noreturn void gp_check_failed(const char *condition, const char *file, int line);

#define GP_ASSERT(condition) \
    (GP_CHECKS && !(condition) ? gp_check_failed(#condition, __FILE__, __LINE__) : (void)0)

#endif
