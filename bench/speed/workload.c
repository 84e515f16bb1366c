#include "speed/workload.h"

#include "trace/trace.h"
#include <err.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <sys/mman.h>

enum { LITTER_BYTES = 64 << 10 };

void *speed_resident(size_t count, size_t size) {
    void *memory = mmap(NULL, count * size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (memory == MAP_FAILED)
        err(2, "cannot hold %zu items", count);
    return memory;
}

static uint64_t next_random(speed_worker *worker) {
    worker->random ^= worker->random << 13;
    worker->random ^= worker->random >> 7;
    return worker->random ^= worker->random << 17;
}

/* Log-uniform, by interpolation: exp() would cost as much as a cache hit. */
static size_t random_size(speed_worker *worker) {
    uint64_t bits = next_random(worker);
    const size_t *low = &worker->job->sizes[bits % QUANTILES];
    return low[0] + ((low[1] - low[0]) * (bits >> 44) >> 20);
}

static speed_buffer *random_buffer(speed_worker *worker) {
    return &worker->buffers[(next_random(worker) >> 32) * worker->job->live >> 32];
}

static void take(speed_worker *worker, speed_buffer *buffer, size_t size) {
    buffer->size = size;
    buffer->ptr = worker->allocator.alloc(size, buffer->stream);
    worker->failures += !buffer->ptr;
}

static void give(speed_worker *worker, speed_buffer *buffer) {
    if (buffer->ptr)
        worker->allocator.free(buffer->ptr, buffer->size, buffer->stream);
    buffer->ptr = NULL;
}

static void take_next(speed_worker *worker) {
    speed_buffer *buffer = &worker->buffers[worker->next];
    buffer->stream = worker->streams[worker->next++ % worker->job->streams];
    take(worker, buffer, random_size(worker));
}

static void take_all(speed_worker *worker) {
    while (worker->next < worker->job->live)
        take_next(worker);
}

static void replace_one(speed_worker *worker) {
    speed_buffer *buffer = random_buffer(worker);
    give(worker, buffer);
    take(worker, buffer, random_size(worker));
}

static void operate_on_one(speed_worker *worker) {
    worker->job->operation->run(random_buffer(worker));
}

static void plan_growth(speed_job *job) {
    job->steps = job->live;
    job->cold = true;
}

static void leave_litter(speed_worker *worker) {
    size_t count = worker->job->litter;
    speed_buffer *litter = count ? speed_resident(count, sizeof *litter) : NULL;
    for (size_t i = 0; i < count; i++) {
        litter[i].stream = worker->streams[i % worker->job->streams];
        take(worker, &litter[i], LITTER_BYTES);
    }
    for (size_t i = 0; i < count; i++)
        give(worker, &litter[i]);
}

/* Thread 0 allocates one batch while thread 1 frees the one before: on the stream that allocated
 * it, or on its own if threads have more than one. */
static struct {
    pthread_barrier_t barrier;
    speed_buffer batches[2][BATCH];
    size_t turn[2];
} handoff;

static void plan_handoff(speed_job *job) {
    job->threads = 2;
    job->live = BATCH;
    MUST(pthread_barrier_init(&handoff.barrier, NULL, 2));
}

static void swap_batches(speed_worker *worker) {
    pthread_barrier_wait(&handoff.barrier);
    worker->buffers = handoff.batches[(handoff.turn[worker->index]++ + worker->index) % 2];
    worker->next = 0;
}

static void hand_over_one(speed_worker *worker) {
    if (worker->index == 0) {
        take_next(worker);
        return;
    }
    speed_buffer *buffer = &worker->buffers[worker->next++];
    if (worker->job->streams > 1)
        buffer->stream = worker->streams[0];
    give(worker, buffer);
}

static trace replayed;

static void plan_replay(speed_job *job) {
    trace_error error;
    int fd = open(job->trace, O_RDONLY);
    if (fd < 0)
        err(2, "%s", job->trace);
    if (!trace_read(fd, &replayed, &error))
        errx(2, "%s: %s", job->trace, error.message);
    job->threads = 1;
    job->live = replayed.slots;
    job->streams = replayed.streams;
    job->steps = replayed.count;
}

static void rewind_at_end(speed_worker *worker) {
    if (worker->next < replayed.count)
        return;
    for (size_t slot = 0; slot < replayed.slots; slot++)
        give(worker, &worker->buffers[slot]);
    worker->next = 0;
}

static void replay_one(speed_worker *worker) {
    const trace_event *event = &replayed.events[worker->next++];
    speed_buffer *buffer = &worker->buffers[event->slot];
    buffer->stream = worker->streams[event->stream];
    if (event->is_free)
        give(worker, buffer);
    else
        take(worker, buffer, event->size);
}

const speed_workload speed_workloads[] = {
    {"replace", replace_one, NULL, take_all, NULL, false},
    {"operate", operate_on_one, NULL, take_all, NULL, false},
    {"grow", take_next, plan_growth, leave_litter, NULL, true},
    {"handoff", hand_over_one, plan_handoff, NULL, swap_batches, true},
    {"replay", replay_one, plan_replay, NULL, rewind_at_end, true},
    {0}};

void speed_plan(speed_job *job) {
    double ratio = (double)job->largest / (double)job->smallest;
    for (int i = 0; i <= QUANTILES; i++)
        job->sizes[i] = (size_t)((double)job->smallest * pow(ratio, (double)i / QUANTILES));
    if (job->workload->plan)
        job->workload->plan(job);
}

size_t speed_live_bytes(const speed_job *job) {
    size_t sum = 0;
    for (int i = 0; i < QUANTILES; i++)
        sum += (job->sizes[i] + job->sizes[i + 1]) / 2;
    return sum / QUANTILES * job->live * job->threads;
}
