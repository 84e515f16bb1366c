/* A random program that keeps all of the library's rules, so that any race, wrong byte or error is
 * the library's fault.
 *
 * It runs in eras. Each draws its own options and mix of operations, and leaves most operations
 * out: on the simulated driver one wait completes all work, and would hide every race. An era is
 * made of rounds. Each round has new threads, and between rounds the records are checked. */
#ifndef GP_TESTS_STRESS_WORKLOAD_H
#define GP_TESTS_STRESS_WORKLOAD_H

#include "core/base.h"
#include "stress/require.h"
#include <pthread.h>

enum { DEVICES = 2, WORKERS_MAX = 16, BUFFERS_MAX = 48, OPERATIONS_MAX = 40 };

/* A worker's streams, on each device. Those from SHARED on are everyone's. */
enum { FIRST_OWN, SECOND_OWN, BLOCKING_OWN, PER_THREAD, SHARED, LEGACY, STREAM_ROLES };

typedef struct stream {
    CUstream handle;
    uint64_t id; /* never reused */
    int device, role;
    bool attached;
} stream;

/* The accounts of requested bytes: one for each device, and then these. */
enum { PINNED = DEVICES, HOST, ACCOUNTS };

typedef struct buffer {
    void *ptr;
    size_t size;
    uint32_t stamp; /* in its first and last words */
    int account;
    int device;       /* of the context that it was allocated in */
    stream *on;       /* all use of it is ordered before the end of this stream... */
    stream *recorded; /* ...or was declared to be on this one */
    uint64_t origin;  /* the id of the stream that it was allocated on, while that lives; or 0 */
    gpupool_pool *pool;
    unsigned locks;
    bool freed;  /* and kept by its locks */
    bool hooked; /* from one of the preload's hooks */
} buffer;

typedef struct buffers {
    buffer items[BUFFERS_MAX];
    size_t count;
} buffers;

/* Graphs that share a graph pool, or one graph with its own. */
typedef struct family {
    gpupool_graph_pool *pool;
    CUgraphExec graphs[3];
    size_t count;
    stream *on;      /* as for a buffer; NULL if there is no family */
    buffers outputs; /* allocated in a capture, and not yet freed */
    buffers inputs;  /* allocated before a capture, and freed in it */
} family;

typedef struct worker {
    uint64_t random;
    stream own[DEVICES][SHARED];
    CUevent events[DEVICES];
    buffers live;
    family families[2];
    gpupool_pool *pool; /* created, on `pool_device` */
    int pool_device;
    bool capturing;
    CUstream bystander; /* captured from time to time, with no work, while other calls go on */
} worker;

typedef struct era {
    bool announced;       /* its captures are, whether or not it promises so */
    bool global_captures; /* these rule out the calls that go to the driver during a capture */
    bool scarce;          /* memory may run out */
    bool restless;        /* threads nap, and on waking cut in on each other */
    int devices;
    unsigned roles;                   /* a bit for each kind of stream in use */
    unsigned least_bits, size_bits;   /* sizes are between these powers of two */
    unsigned weights[OPERATIONS_MAX]; /* running totals */
    size_t buffers_max;
} era;

typedef struct ledger {
    atomic_size_t requested, peak; /* never more than the library's */
} ledger;

typedef struct world {
    era era;
    bool preloaded;
    int devices; /* with one, no peer is there to keep a free off its fast path */
    size_t worker_count;
    worker workers[WORKERS_MAX];
    CUcontext contexts[DEVICES];
    stream shared[DEVICES][STREAM_ROLES - SHARED];
    ledger accounts[ACCOUNTS];
    pthread_mutex_t mailbox_mutex;
    buffers mailbox; /* on their way to another thread */
    buffers garbage; /* for any thread to free, whatever has become of their streams */
} world;

extern world the;

/* workload.c */
uint64_t next_random(uint64_t *state);
size_t below(worker *self, size_t bound);
bool one_in(worker *self, size_t odds);
void maybe_nap(size_t odds);
void start_world(uint64_t seed, size_t workers, int devices, bool preloaded);
void start_contexts(void);
void begin_era(void);
/* An era with the default options and every operation but those that empty the caches. */
void begin_steady_era(unsigned size_bits);
void run_round(size_t operations_each);
/* Frees and destroys all that the program has. */
void end_era(void);

/* model.c */
gpupool_pool *pool_of_account(int index);
void count_allocation(const buffer *added);
void count_free(const buffer *gone);
void reset_peaks(void);
/* Compares the statistics and the lists with what the program holds. */
void check_against_model(void);

/* streams.c */
void open_stream(stream *opened, int device, int role);
void close_stream(stream *closed);
void set_attached(stream *changed, bool attached);
stream *stream_on(worker *self, int device);
stream *any_stream(worker *self);
/* Its handle, with its context made current if the handle needs that. */
CUstream enter(const stream *entered);
void order(worker *self, const stream *later, const stream *earlier);
/* Leaves nothing depending on a stream that is about to end. */
void leave_stream(worker *self, const stream *left);
void replace_stream(worker *self);
void toggle_attachment(worker *self);
void wait_for_stream(worker *self);
void switch_context(worker *self);

/* buffers.c */
size_t any_size(worker *self);
/* False if memory has run out, which must be an era's own doing. */
bool was_served(gpupool_status status, const buffer *made);
buffer *add(buffers *list, buffer added);
buffer take(buffers *list, buffer *taken);
void write_stamp(worker *self, buffer *written);
void check_stamp(const buffer *checked);
void read_on(const buffer *read, const stream *reader);
void move_to(worker *self, buffer *moved, stream *to);
void free_on_its_stream(worker *self, buffer *freed);
void release_all(worker *self);
int free_for_handler(int device, size_t size, void *user);
void allocate_on_stream(worker *self);
void allocate_block(worker *self);
void allocate_pinned(worker *self);
void allocate_host(worker *self);

/* uses.c */
void use_buffer(worker *self);
void move_buffer(worker *self);
void record_stream(worker *self);
void send_buffer(worker *self);
void receive_buffer(worker *self);
void free_in_order(worker *self);
void free_elsewhere(worker *self);
void free_deferred(worker *self);
void abandon_buffer(worker *self);
void free_garbage(worker *self);
void free_and_wait(worker *self);
void lock_buffer(worker *self);
void unlock_buffer(worker *self);
void find_buffer(worker *self);

/* graphs.c */
void capture_graph(worker *self);
void toggle_bystander(worker *self);
void replay_graphs(worker *self);
void free_output(worker *self);
void borrow_from_graph_pool(worker *self);
void destroy_graphs(worker *self);
void end_family(worker *self, family *ended);

/* controls.c */
void collect(worker *self);
void read_statistics(worker *self);
void list_pool(worker *self);
void replace_pool(worker *self);
void let_devices_catch_up(worker *self);
void change_options(worker *self);

/* The worker of this thread, for the out-of-memory handler. */
extern _Thread_local worker *this_worker;

#endif
