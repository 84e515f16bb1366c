/* What the pool's tests share. Each has a process of its own, and fails if it ends with a race
 * report or hangs.
 *
 *   TEST(suite, name)      runs once, on any driver, with device 0's primary context current
 *   EACH(KINDS, name)      runs once for each kind of pool in a list below, as KIND::name
 *   TEST_ON, EACH_ON       first take the settings of a simulated machine, and skip on a real one
 *   BARE_TEST              is TEST_ON with no cuInit and no context */
#ifndef GP_TESTS_POOL_FIXTURE_H
#define GP_TESTS_POOL_FIXTURE_H

#include "sim/fixture.h"

#include <gpupool/gpupool.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/param.h>

#define ANY_DRIVER NULL
#define SIM ""

/* clang-format off */
#define PAGE_KINDS(X, ...) X(pages, __VA_ARGS__) X(attached_pages, __VA_ARGS__)
#define STREAM_KINDS(X, ...) PAGE_KINDS(X, __VA_ARGS__) \
    X(stream_blocks, __VA_ARGS__) X(attached_blocks, __VA_ARGS__)
#define BLOCK_KINDS(X, ...) X(blocks, __VA_ARGS__) X(created_blocks, __VA_ARGS__)
#define DEVICE_KINDS(X, ...) BLOCK_KINDS(X, __VA_ARGS__) STREAM_KINDS(X, __VA_ARGS__) \
    X(created_pages, __VA_ARGS__) X(no_vmm, __VA_ARGS__) \
    X(legacy_stream, __VA_ARGS__) X(framework, __VA_ARGS__)
#define CUDA_KINDS(X, ...) DEVICE_KINDS(X, __VA_ARGS__) X(pinned, __VA_ARGS__)
#define ALL_KINDS(X, ...) CUDA_KINDS(X, __VA_ARGS__) X(host, __VA_ARGS__)
/* clang-format on */

#define BARE_TEST(machine, suite, name)    \
    static void suite##_##name(void);      \
    Test(suite, name) {                    \
        run_bare(machine, suite##_##name); \
    }                                      \
    static void suite##_##name(void)

#define TEST_ON(machine, suite, name)               \
    static void suite##_##name(void);               \
    Test(suite, name) {                             \
        run_kind(machine, "pages", suite##_##name); \
    }                                               \
    static void suite##_##name(void)
#define TEST(suite, name) TEST_ON(ANY_DRIVER, suite, name)

#define TEST_OF_KIND(kind, machine, name) \
    Test(kind, name) {                    \
        run_kind(machine, #kind, name);   \
    }
#define EACH_ON(machine, KINDS, name) \
    static void name(void);           \
    KINDS(TEST_OF_KIND, machine, name) static void name(void)
#define EACH(KINDS, name) EACH_ON(ANY_DRIVER, KINDS, name)

void run_bare(const char *machine, void (*body)(void));
void run_kind(const char *machine, const char *kind, void (*body)(void));

/* The pool under test, and the way to it. */
typedef struct subject {
    const char *name;
    gpupool_kind kind;
    bool ordered, attached, created;
    bool legacy;   /* the stream is NULL */
    bool deferred; /* frees name no stream */
    const char *machine, *options;
    gpupool_pool *pool;
    CUstream stream;
} subject;

extern subject the;

#define PASSES(call) expect_status(call, GPUPOOL_OK, #call, __FILE__, __LINE__)
#define REFUSES(call, error) expect_status(call, GPUPOOL_ERROR_##error, #call, __FILE__, __LINE__)
#define EQUAL(actual, wanted) expect_equal(actual, wanted, #actual, __FILE__, __LINE__)
#define AT_MOST(actual, most) expect_between(actual, 0, most, #actual, __FILE__, __LINE__)
#define AT_LEAST(actual, least) expect_between(actual, least, SIZE_MAX, #actual, __FILE__, __LINE__)
#define SAME(one, other) EQUAL((uintptr_t)(one), (uintptr_t)(other))
#define HOLDS(condition) expect_equal(!!(condition), true, #condition, __FILE__, __LINE__)

void expect_status(gpupool_status got, gpupool_status wanted, const char *call, const char *file,
                   int line);
void expect_between(size_t actual, size_t least, size_t most, const char *text, const char *file,
                    int line);

static inline void expect_equal(size_t actual, size_t wanted, const char *text, const char *file,
                                int line) {
    expect_between(actual, wanted, wanted, text, file, line);
}

/* These go through the kind's own calls; those with no status assert success. */
gpupool_status try_take_on(CUstream stream, void **ptr, size_t size);
gpupool_status try_take(void **ptr, size_t size);
gpupool_status try_give(void *ptr);
void *take_on(CUstream stream, size_t size);
void *take(size_t size);
void *take_aligned(size_t size, size_t alignment);
void give_on(CUstream stream, void *ptr);
void give(void *ptr);
void collect(void);
gpupool_stats stats(void);
gpupool_range range_of(const void *address);

/* Non-blocking, and attached if the kind's streams are. */
CUstream another_stream(void);
void end_stream(CUstream stream);

/* Queues work that writes a buffer. The simulated driver leaves it pending. */
void work_on(CUstream stream, void *ptr, size_t size);

/* Allocates on a stream and queues work there; `churn` then frees on it too. */
void *take_busy(CUstream stream, size_t size);
void *churn(CUstream stream, size_t size);

/* Allocates and frees on the kind's stream, with recorded work on another in between. */
void *churn_recorded(CUstream user, size_t size);

/* Write and check the first and last bytes of a buffer, after the kind's stream. */
void stamp(void *ptr, size_t size, int byte);
bool has_stamp(void *ptr, size_t size, int byte);

bool overlap(const void *one, const void *other, size_t size);

/* From now on the pool cannot grow, so a stream may be made to wait for another's memory. */
void forbid_growth(void);

/* Promises that every capture is announced, which lets the library ask about whole contexts. */
void promise_announcements(void);

/* Takes all of the device's free memory but `bytes`, behind the library's back. */
void leave_free(size_t bytes);

/* Skips the test on a machine with no second device that can reach the first. */
void needs_peer(void);

/* Makes a context on a device, and leaves it current. */
CUcontext new_context(int device);

/* A new thread has no current context. */
pthread_t spawn(void *(*run)(void *), void *argument);
void *join(pthread_t thread);

#define COUNTER(name) gpupool_sim_get_counters(0).name

/* Returns once a thread is waiting for a gated kernel. */
void await_blocked_thread(void);

/* Global captures, announced if the kind's streams are attached or `shared` is given. */
void begin_graph(CUstream stream, gpupool_graph_pool *shared);
CUgraphExec end_graph(CUstream stream);

/* Destroys a graph, and returns once the driver has let go of its memory. */
void destroy_graph(CUgraphExec graph);

#endif
