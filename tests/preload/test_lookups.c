/* Every way of looking up a driver function, against the answer that the driver itself gives. */
#include "driver/driver.h"
#include "preload/suite.h"
#include "preload/table.h"
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

typedef CUresult (*resolver)(const char *, void **, int, cuuint64_t,
                             CUdriverProcAddressQueryResult *);

#define SYMBOL(symbol, name, version) #symbol,
static const char *const hooked[] = {GP_PRELOAD_TABLE(SYMBOL, SYMBOL, SYMBOL, GP_ROW_SKIP)};
enum { HOOK_COUNT = sizeof hooked / sizeof *hooked };

static void *driver, *preload, *real_functions[HOOK_COUNT];

static void open_libraries(void) {
    Dl_info info;
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    cr_assert(dladdr((void *)gpupool_configure, &info));
    cr_assert_not_null(strstr(info.dli_fname, "libgpupool_preload.so"));
    preload = dlopen(info.dli_fname, RTLD_NOW);
    for (int i = 0; i < HOOK_COUNT; i++)
        real_functions[i] = gp_real_dlsym(driver, hooked[i]);
}

TestSuite(lookups, .init = open_libraries);

/* What a program should be given in place of one of the driver's functions. */
static void *expected_for(void *real) {
    for (int i = 0; real && i < HOOK_COUNT; i++)
        if (real == real_functions[i])
            return gp_real_dlsym(preload, hooked[i]);
    return real;
}

static void compare(const char *name, int version, cuuint64_t flags) {
    resolver real = gp_real_dlsym(driver, "cuGetProcAddress_v2");
    resolver ours = dlsym(driver, "cuGetProcAddress_v2");
    CUresult (*ours_v1)(const char *, void **, int, cuuint64_t) = dlsym(driver, "cuGetProcAddress");
    void *real_answer = NULL, *answer = NULL;
    CUdriverProcAddressQueryResult real_status = 0, status = 0;
    CUresult result = real(name, &real_answer, version, flags, &real_status);
    REQUIRE(ours(name, &answer, version, flags, &status) == result && status == real_status);
    if (answer != expected_for(real_answer))
        cr_assert_fail("%s at version %d with flags %d", name, version, (int)flags);
    if (real_answer)
        REQUIRE(ours_v1(name, &answer, version, flags) == 0 && answer == expected_for(real_answer));
}

Test(lookups, all_that_cudart_asks_for) {
    NEEDS_SIM(); /* a real driver need not answer with its exported functions */
    const char *source = getenv("SOURCE");
    cr_assert_eq(chdir(source ? source : SOURCE_DIR), 0);
    FILE *list = fopen("tests/preload/cudart-13-lookups.txt", "r");
    char line[128];
    int count = 0;
    for (; fgets(line, sizeof line, list); count++) {
        char *space = strchr(line, ' ');
        *space = '\0';
        for (cuuint64_t flags = 0; flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM; flags++)
            compare(line, (int)strtol(space + 1, NULL, 10), flags);
    }
    fclose(list);
    cr_assert_eq(count, 399);
}

Test(lookups, every_hook_around_its_first_version_and_at_the_newest) {
    NEEDS_SIM();
#define ROW(symbol, name, version) {#name, version},
    const struct {
        const char *name;
        int version;
    } rows[] = {GP_PRELOAD_TABLE(ROW, ROW, ROW, ROW)};
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        const int versions[] = {rows[i].version - 10, rows[i].version, 13000, 99000};
        for (int attempt = 0; attempt < 12; attempt++)
            compare(rows[i].name, versions[attempt / 3], attempt % 3);
    }
}

Test(lookups, dlsym_gives_the_hook_and_no_error) {
    for (int i = 0; i < HOOK_COUNT; i++) {
        void *expected = real_functions[i] ? gp_real_dlsym(preload, hooked[i]) : NULL;
        cr_assert_eq(dlsym(driver, hooked[i]), expected, "%s", hooked[i]);
        cr_assert_eq(dlerror() == NULL, expected != NULL, "%s", hooked[i]);
        cr_assert_eq(dlsym(RTLD_DEFAULT, hooked[i]), expected, "%s", hooked[i]);
        cr_assert_eq(dlerror() == NULL, expected != NULL, "%s", hooked[i]);
    }
    cr_assert_eq(dlsym(driver, "cuInit"), gp_real_dlsym(driver, "cuInit"));
    cr_assert_eq(dlsym(driver, "cuCtxGetId"), gp_real_dlsym(driver, "cuCtxGetId"));
}

Test(lookups, all_three_ways_share_one_pool) {
    use_device(0);
    resolver first = dlsym(driver, "cuGetProcAddress_v2"), second;
    CUresult (*by_dlsym)(CUdeviceptr) = dlsym(driver, "cuMemFree_v2");
    CUresult (*by_cudart)(CUdeviceptr *, size_t);
    OK(first("cuGetProcAddress", (void **)&second, 12000, 0, NULL));
    OK(second("cuMemAlloc", (void **)&by_cudart, 3020, 0, NULL));
    CUdeviceptr linked = allocate(4 * KiB), again;
    OK(by_dlsym(linked));
    OK(by_cudart(&again, 4 * KiB));
    cr_assert_eq(again, linked);
    cr_assert_eq(pool_stats().hits, 1);
}
