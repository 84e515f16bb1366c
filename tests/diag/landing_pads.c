/* An indirect call must land on endbr64 or bti where the processor checks. */
#include "api/entries.h"
#include "must.h"

#include <string.h>

#ifdef __x86_64__
#define PAD "\xf3\x0f\x1e\xfa"
#else
#define PAD "\x5f\x24\x03\xd5"
#endif
#define CHECK_PUBLIC(name) MUST(memcmp((const char *)gpupool_##name, PAD, 4) == 0);
#define CHECK_HOOK(name) MUST(memcmp((const char *)gp_hook_##name, PAD, 4) == 0);

int main(void) {
    GP_ENTRIES(CHECK_PUBLIC, CHECK_HOOK)
    return 0;
}
