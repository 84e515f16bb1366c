#include "pool/fixture.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { HANG_SECONDS = 60, STAMP_BYTES = 64 };

#define PAGES GPUPOOL_KIND_PAGES, .ordered = true
#define STREAM_BLOCKS GPUPOOL_KIND_BLOCK, .ordered = true

static const subject KINDS[] = {
    {"blocks", .kind = GPUPOOL_KIND_BLOCK},
    {"created_blocks", GPUPOOL_KIND_BLOCK, .created = true},
    {"pages", PAGES},
    {"attached_pages", PAGES, .attached = true},
    {"created_pages", PAGES, .created = true},
    {"legacy_stream", PAGES, .legacy = true},
    /* As the framework adapters call it. */
    {"framework", PAGES, .attached = true, .legacy = true, .deferred = true},
    {"stream_blocks", STREAM_BLOCKS, .options = "backing:blocks"},
    {"attached_blocks", STREAM_BLOCKS, .attached = true, .options = "backing:blocks"},
    {"no_vmm", STREAM_BLOCKS, .machine = "vmm:0"},
    {"pinned", .kind = GPUPOOL_KIND_PINNED},
    {"host", .kind = GPUPOOL_KIND_HOST},
};

subject the;
static bool announced;

static void set_up_machine(const char *machine) {
    if (!machine)
        return;
    NEEDS_SIM();
    cr_assert_null(gpupool_sim_configure(machine));
}

void run_bare(const char *machine, void (*body)(void)) {
    alarm(HANG_SECONDS);
    setenv("GPUPOOL_CONF", "publish:off", true);
    set_up_machine(machine);
    body();
    if (ON_SIM)
        cr_assert_eq(gpupool_sim_race_count(), 0, "%s", gpupool_sim_last_race());
}

static void (*kind_body)(void);

static void start_kind(void) {
    set_up_machine(the.machine);
    use_device(0);
    PASSES(gpupool_configure(the.options ? the.options : ""));
    if (the.kind == GPUPOOL_KIND_PINNED || the.kind == GPUPOOL_KIND_HOST)
        the.pool = the.kind == GPUPOOL_KIND_HOST ? gpupool_host_pool() : gpupool_pinned_pool();
    else
        PASSES((the.created ? gpupool_pool_create : gpupool_device_pool)(&the.pool, 0));
    if (!the.legacy)
        the.stream = another_stream();
    else if (the.attached)
        PASSES(gpupool_stream_attach(NULL));
    kind_body();
}

void run_kind(const char *machine, const char *kind, void (*body)(void)) {
    for (size_t i = 0; i < COUNT(KINDS); i++)
        if (strcmp(KINDS[i].name, kind) == 0)
            the = KINDS[i];
    kind_body = body;
    run_bare(machine, start_kind);
}

void expect_status(gpupool_status got, gpupool_status wanted, const char *call, const char *file,
                   int line) {
    if (got != wanted)
        cr_assert_fail("%s:%d: %s gave \"%s\" (%s), not \"%s\"", file, line, call,
                       gpupool_status_string(got), gpupool_last_error(),
                       gpupool_status_string(wanted));
    if (got != GPUPOOL_OK && !*gpupool_last_error())
        cr_assert_fail("%s:%d: %s failed with no description", file, line, call);
}

void expect_between(size_t actual, size_t least, size_t most, const char *text, const char *file,
                    int line) {
    if (actual < least || actual > most)
        cr_assert_fail("%s:%d: %s is %zu, not from %zu to %zu", file, line, text, actual, least,
                       most);
}

gpupool_status try_take_on(CUstream stream, void **ptr, size_t size) {
    if (the.created || the.deferred)
        return the.ordered ? gpupool_pool_alloc_async(the.pool, ptr, size, 0, stream)
                           : gpupool_pool_alloc(the.pool, ptr, size, 0);
    if (the.ordered)
        return gpupool_alloc_async(ptr, size, stream);
    if (the.kind == GPUPOOL_KIND_BLOCK)
        return gpupool_alloc(ptr, size);
    return (the.kind == GPUPOOL_KIND_HOST ? gpupool_alloc_host : gpupool_alloc_pinned)(ptr, size);
}

static gpupool_status try_give_on(CUstream stream, void *ptr) {
    if (the.ordered)
        return the.deferred ? gpupool_free_deferred(ptr) : gpupool_free_async(ptr, stream);
    if (the.kind == GPUPOOL_KIND_BLOCK)
        return gpupool_free(ptr);
    return (the.kind == GPUPOOL_KIND_HOST ? gpupool_free_host : gpupool_free_pinned)(ptr);
}

gpupool_status try_take(void **ptr, size_t size) {
    return try_take_on(the.stream, ptr, size);
}

gpupool_status try_give(void *ptr) {
    return try_give_on(the.stream, ptr);
}

void *take_on(CUstream stream, size_t size) {
    void *ptr;
    PASSES(try_take_on(stream, &ptr, size));
    HOLDS(ptr && (uintptr_t)ptr % 512 == 0);
    return ptr;
}

void *take(size_t size) {
    return take_on(the.stream, size);
}

void *take_aligned(size_t size, size_t alignment) {
    void *ptr;
    PASSES(the.ordered ? gpupool_pool_alloc_async(the.pool, &ptr, size, alignment, the.stream)
                       : gpupool_pool_alloc(the.pool, &ptr, size, alignment));
    return ptr;
}

void give_on(CUstream stream, void *ptr) {
    PASSES(try_give_on(stream, ptr));
}

void give(void *ptr) {
    give_on(the.stream, ptr);
}

void collect(void) {
    PASSES(gpupool_pool_gc(the.pool));
}

gpupool_stats stats(void) {
    gpupool_stats now;
    PASSES(gpupool_pool_get_stats(the.pool, &now));
    return now;
}

gpupool_range range_of(const void *address) {
    gpupool_range range;
    PASSES(gpupool_find(address, &range));
    return range;
}

CUstream another_stream(void) {
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    if (the.attached)
        PASSES(gpupool_stream_attach(stream));
    return stream;
}

void end_stream(CUstream stream) {
    if (the.attached)
        PASSES(gpupool_stream_detach(stream));
    OK(cuStreamDestroy(stream));
}

void work_on(CUstream stream, void *ptr, size_t size) {
    OK(ON_SIM ? gpupool_sim_kernel(stream, (uintptr_t)ptr, size, GPUPOOL_SIM_WRITE)
              : (int)cuMemsetD8Async((uintptr_t)ptr, 0xEE, size, stream));
}

void *take_busy(CUstream stream, size_t size) {
    void *ptr = take_on(stream, size);
    work_on(stream, ptr, size);
    return ptr;
}

void *churn(CUstream stream, size_t size) {
    void *ptr = take_busy(stream, size);
    give_on(stream, ptr);
    return ptr;
}

void *churn_recorded(CUstream user, size_t size) {
    void *ptr = take(size);
    order_after(user, the.stream);
    work_on(user, ptr, size);
    PASSES(gpupool_record_stream(ptr, user));
    give(ptr);
    return ptr;
}

static bool is_on_host(void) {
    return the.kind == GPUPOOL_KIND_PINNED || the.kind == GPUPOOL_KIND_HOST;
}

void stamp(void *ptr, size_t size, int byte) {
    size_t length = size < STAMP_BYTES ? size : STAMP_BYTES;
    char *ends[] = {ptr, (char *)ptr + size - length};
    for (size_t i = 0; i < COUNT(ends); i++) {
        if (is_on_host())
            memset(ends[i], byte, length);
        else
            OK(cuMemsetD8Async((uintptr_t)ends[i], byte, length, the.stream));
    }
}

bool has_stamp(void *ptr, size_t size, int byte) {
    size_t length = size < STAMP_BYTES ? size : STAMP_BYTES;
    char *ends[] = {ptr, (char *)ptr + size - length}, seen[STAMP_BYTES], wanted[STAMP_BYTES];
    memset(wanted, byte, length);
    OK(cuStreamSynchronize(the.stream));
    for (size_t i = 0; i < COUNT(ends); i++) {
        if (!is_on_host())
            OK(cuMemcpyDtoH(seen, (uintptr_t)ends[i], length));
        if (memcmp(is_on_host() ? ends[i] : seen, wanted, length) != 0)
            return false;
    }
    return true;
}

bool overlap(const void *one, const void *other, size_t size) {
    return (uintptr_t)one < (uintptr_t)other + size && (uintptr_t)other < (uintptr_t)one + size;
}

void forbid_growth(void) {
    PASSES(gpupool_pool_set_limit(the.pool, stats().alloc_bytes));
}

void promise_announcements(void) {
    PASSES(gpupool_configure("captures:announced"));
}

void leave_free(size_t bytes) {
    new_block((free_bytes() - bytes) & -(2 * MIB));
}

void needs_peer(void) {
    int count, possible = 0;
    OK(cuDeviceGetCount(&count));
    if (count > 1)
        OK(cuDeviceCanAccessPeer(&possible, 1, 0));
    if (!possible)
        cr_skip_test("needs two devices with peer access");
}

CUcontext new_context(int device) {
    CUresult (*create)(CUcontext *, unsigned, CUdevice) = dlsym(RTLD_DEFAULT, "cuCtxCreate_v2");
    CUcontext context;
    OK(create(&context, 0, device));
    return context;
}

pthread_t spawn(void *(*run)(void *), void *argument) {
    pthread_t thread;
    EQUAL(pthread_create(&thread, NULL, run, argument), 0);
    return thread;
}

void *join(pthread_t thread) {
    void *result;
    EQUAL(pthread_join(thread, &result), 0);
    return result;
}

void await_blocked_thread(void) {
    while (!gpupool_sim_blocked_threads())
        usleep(100);
}

void begin_graph(CUstream stream, gpupool_graph_pool *shared) {
    announced = the.attached || shared;
    if (announced)
        PASSES(gpupool_capture_begin(shared));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

CUgraphExec end_graph(CUstream stream) {
    CUgraph graph = end_capture(stream);
    if (announced)
        PASSES(gpupool_capture_end());
    CUgraphExec exec = instantiate(graph);
    OK(cuGraphDestroy(graph));
    return exec;
}

void destroy_graph(CUgraphExec graph) {
    OK(cuGraphExecDestroy(graph));
    OK(cuCtxSynchronize());
    if (!ON_SIM) /* where user objects end on a thread of the driver's */
        usleep(100000);
}
