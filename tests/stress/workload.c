/* Eras and rounds. */
#include "stress/workload.h"

#include "api/hooks.h"
#include "stress/invariants.h"
#include <time.h>

world the = {.mailbox_mutex = PTHREAD_MUTEX_INITIALIZER};
_Thread_local worker *this_worker;

enum {
    ALWAYS = 1,
    DIRECT = 2, /* during a capture it may go to the driver, and break a global one */
    WAITS = 4
};

static const struct operation {
    void (*run)(worker *);
    unsigned weight, traits;
} operations[] = {
    {allocate_on_stream, 400, ALWAYS},
    {allocate_block, 200, DIRECT},
    {allocate_pinned, 100, DIRECT},
    {allocate_host, 20, 0},
    {free_in_order, 300, ALWAYS},
    {free_elsewhere, 150, 0},
    {free_deferred, 200, 0},
    {abandon_buffer, 60, 0},
    {free_garbage, 60, ALWAYS},
    {free_and_wait, 150, DIRECT | WAITS},
    {use_buffer, 50, 0},
    {move_buffer, 50, 0},
    {record_stream, 60, 0},
    {send_buffer, 80, 0},
    {receive_buffer, 80, ALWAYS},
    {lock_buffer, 30, 0},
    {unlock_buffer, 60, ALWAYS},
    {find_buffer, 10, 0},
    {replace_stream, 10, 0},
    {toggle_attachment, 5, 0},
    {wait_for_stream, 20, 0},
    {switch_context, 20, 0},
    {capture_graph, 10, 0},
    {toggle_bystander, 4, 0},
    {replay_graphs, 10, 0},
    {free_output, 20, 0},
    {borrow_from_graph_pool, 10, 0},
    {destroy_graphs, 5, 0},
    {collect, 4, WAITS},
    {read_statistics, 4, 0},
    {list_pool, 1, 0},
    {replace_pool, 2, 0},
    {let_devices_catch_up, 5, WAITS},
    {change_options, 1, 0},
};
_Static_assert(COUNT(operations) <= OPERATIONS_MAX, "each has a weight");

/* SplitMix64. */
uint64_t next_random(uint64_t *state) {
    uint64_t value = *state += 0x9E3779B97F4A7C15U;
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9U;
    value = (value ^ value >> 27) * 0x94D049BB133111EBU;
    return value ^ value >> 31;
}

size_t below(worker *self, size_t bound) {
    return next_random(&self->random) % bound;
}

bool one_in(worker *self, size_t odds) {
    return below(self, odds) == 0;
}

/* Draws the eras, so that they are the same whatever the threads' timing. */
static worker director;

void maybe_nap(size_t odds) {
    if (this_worker && the.era.restless && one_in(this_worker, odds))
        nanosleep(&(struct timespec){.tv_nsec = 1}, NULL);
}

/* These let other threads in where the library acts on an answer that may since have changed. */

static CUresult is_capturing_slowly(CUstream asked, CUstreamCaptureStatus *status) {
    CUresult result = cuStreamIsCapturing(asked, status);
    maybe_nap(50);
    return result;
}

static CUresult get_context_id_slowly(CUcontext context, unsigned long long *id) {
    maybe_nap(200);
    return cuCtxGetId(context, id);
}

static CUresult map_slowly(CUdeviceptr address, size_t size, size_t offset,
                           CUmemGenericAllocationHandle page, unsigned long long flags) {
    maybe_nap(4);
    return cuMemMap(address, size, offset, page, flags);
}

void start_contexts(void) {
    for (int device = 0; device < the.devices; device++)
        OK(cuDevicePrimaryCtxRetain(&the.contexts[device], device));
    for (int device = 0; the.devices > 1 && device < the.devices; device++) {
        CUcontext other = the.contexts[1 - device];
        OK(cuCtxSetCurrent(the.contexts[device]));
        OK(cuCtxEnablePeerAccess(other, 0));
        if (the.preloaded)
            gp_hook_peer_access(other, true);
        OK(gpupool_enable_peer_access(device, 1 - device));
    }
}

void start_world(uint64_t seed, size_t workers, int devices, bool preloaded) {
    director.random = seed;
    the.worker_count = workers;
    the.devices = devices;
    the.preloaded = preloaded;
    REQUIRE(!gpupool_sim_configure("devices:2,free:64GiB,races:abort"));
    OK(cuInit(0));
    if (preloaded)
        gp_hook_activate();
    OK(gpupool_configure("publish:off"));
    OK(gpupool_set_oom_handler(free_for_handler, NULL));
    start_contexts();
    gp_cu.stream_is_capturing = is_capturing_slowly;
    gp_cu.ctx_get_id = get_context_id_slowly;
    gp_cu.mem_map = map_slowly;
}

static void draw_weights(era *drawn) {
    unsigned barred = (drawn->global_captures ? DIRECT : 0) | (one_in(&director, 2) ? WAITS : 0);
    unsigned total = 0;
    for (size_t i = 0; i < COUNT(operations); i++) {
        unsigned traits = operations[i].traits;
        if (!(traits & barred) && (traits & ALWAYS || one_in(&director, 2)))
            total += operations[i].weight * (1 + below(&director, 3));
        drawn->weights[i] = total;
    }
}

/* Either a limit or another process leaves about half of what the workers could hold. */
static void draw_scarcity(void) {
    size_t room = GP_MIB * 8 + (the.worker_count * the.era.buffers_max << the.era.size_bits) /
                                   (4 + below(&director, 12));
    bool by_limit = one_in(&director, 2);
    for (int device = 0; device < the.devices; device++) {
        size_t free_bytes;
        OK(gpupool_sim_set_busy(device, 0));
        OK(gpupool_mem_info(device, &free_bytes, NULL));
        OK(gpupool_pool_set_limit(pool_of_account(device),
                                  the.era.scarce && by_limit ? room : GPUPOOL_NO_LIMIT));
        if (the.era.scarce && !by_limit)
            OK(gpupool_sim_set_busy(device, gp_excess(free_bytes, room)));
    }
    OK(gpupool_pool_set_limit(gpupool_pinned_pool(), the.era.scarce ? room : GPUPOOL_NO_LIMIT));
}

static void draw_era(void) {
    era *drawn = &the.era;
    drawn->announced = the.preloaded || one_in(&director, 2);
    OK(gpupool_set_option("captures",
                          drawn->announced && !one_in(&director, 3) ? "announced" : "any"));
    drawn->global_captures = one_in(&director, 4);
    drawn->scarce = one_in(&director, 4);
    drawn->restless = one_in(&director, 2) && the.worker_count > 1;
    drawn->devices = one_in(&director, 3) ? the.devices : 1;
    drawn->roles = 1 + below(&director, (1 << STREAM_ROLES) - 1);
    drawn->size_bits = 12 + below(&director, 15);
    drawn->least_bits = one_in(&director, 2) ? 2 : drawn->size_bits - 1 - below(&director, 6);
    drawn->buffers_max = 4 + below(&director, BUFFERS_MAX - 4);
    draw_weights(drawn);
    draw_scarcity();
    for (int i = 0; i < 8; i++)
        change_options(&director);
}

static void open_drawn_stream(stream *opened, int device, int role) {
    open_stream(opened, device, role);
    set_attached(opened, role != PER_THREAD && one_in(&director, 2));
}

static void open_streams(void) {
    for (int device = 0; device < the.devices; device++) {
        for (int role = SHARED; role < STREAM_ROLES; role++)
            open_drawn_stream(&the.shared[device][role - SHARED], device, role);
        for (worker *each = the.workers; each < the.workers + the.worker_count; each++) {
            each->random = next_random(&director.random);
            for (int role = 0; role < SHARED; role++)
                open_drawn_stream(&each->own[device][role], device, role);
            OK(cuEventCreate(&each->events[device], CU_EVENT_DISABLE_TIMING));
        }
    }
}

void begin_era(void) {
    draw_era();
    open_streams();
    if (one_in(&director, 2))
        reset_peaks();
}

void begin_steady_era(unsigned size_bits) {
    the.era = (era){.announced = true,
                    .devices = DEVICES,
                    .roles = (1 << STREAM_ROLES) - 1,
                    .least_bits = size_bits - 6,
                    .size_bits = size_bits,
                    .buffers_max = BUFFERS_MAX / 2};
    for (size_t i = 0, total = 0; i < COUNT(operations); i++) {
        bool barred = operations[i].run == collect || operations[i].run == change_options;
        the.era.weights[i] = total += barred ? 0 : operations[i].weight;
    }
    open_streams();
}

static void leave_per_thread_streams(worker *self) {
    for (int device = 0; device < the.devices; device++) {
        leave_stream(self, &self->own[device][PER_THREAD]);
        open_stream(&self->own[device][PER_THREAD], device, PER_THREAD);
    }
}

static size_t round_length;

static void *work(void *argument) {
    worker *self = this_worker = argument;
    for (size_t done = 0; done < round_length; done++) {
        size_t drawn = below(self, the.era.weights[COUNT(operations) - 1]), i = 0;
        while (the.era.weights[i] <= drawn)
            i++;
        operations[i].run(self);
        maybe_nap(50);
    }
    if (self->bystander)
        toggle_bystander(self);
    leave_per_thread_streams(self);
    return NULL;
}

void run_round(size_t operations_each) {
    pthread_t threads[WORKERS_MAX];
    size_t count = the.worker_count;
    round_length = operations_each;
    for (size_t i = 0; i < count; i++)
        OK(pthread_create(&threads[i], NULL, work, &the.workers[i]));
    for (size_t i = 0; i < count; i++)
        OK(pthread_join(threads[i], NULL));
    check_invariants();
    check_against_model();
}

static void retire(worker *self) {
    for (size_t i = 0; i < COUNT(self->families); i++)
        end_family(self, &self->families[i]);
    do {
        receive_buffer(self);
        free_garbage(self);
        release_all(self);
    } while (the.mailbox.count || the.garbage.count);
    for (int device = 0; device < the.devices; device++) {
        for (int role = 0; role < SHARED; role++)
            close_stream(&self->own[device][role]);
        OK(cuEventDestroy(self->events[device]));
    }
}

void end_era(void) {
    for (size_t i = 0; i < the.worker_count; i++)
        retire(&the.workers[i]);
    for (int device = 0; device < the.devices; device++)
        for (size_t i = 0; i < COUNT(*the.shared); i++)
            close_stream(&the.shared[device][i]);
    gpupool_sim_complete();
    for (worker *each = the.workers; each < the.workers + the.worker_count; each++) {
        if (each->pool)
            OK(gpupool_pool_destroy(each->pool));
        each->pool = NULL;
    }
}
