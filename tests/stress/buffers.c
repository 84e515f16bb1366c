/* The workload's buffers: making, stamping and ending them. */
#include "stress/workload.h"

#include "api/hooks.h"
#include "core/size.h"
#include <string.h>

size_t any_size(worker *self) {
    unsigned least = the.era.least_bits;
    size_t power = (size_t)1 << (least + below(self, the.era.size_bits - least));
    return one_in(self, 3) ? power : power + below(self, power); /* some repeat, for exact hits */
}

/* An allocation may fail only once there is nothing more to collect, or that would not be enough.
 */
static void check_nothing_would_help(const buffer *refused) {
    gpupool_pool *pool = pool_of_account(refused->account);
    gpupool_stats before, after, own;
    size_t device_free = SIZE_MAX;
    OK(gpupool_pool_get_stats(pool, &before));
    OK(gpupool_pool_get_stats(refused->pool ? refused->pool : pool, &own));
    OK(gpupool_pool_gc(pool));
    OK(gpupool_pool_get_stats(pool, &after));
    size_t held = after.lock_bytes, size = refused->size;
    if (refused->account < the.devices) {
        OK(gpupool_mem_info(refused->account, &device_free, NULL));
        held = gpupool_sim_get_counters(refused->account).used_bytes;
        size = gp_round_up(size, GP_CHUNK);
    }
    REQUIRE(after.alloc_bytes == before.alloc_bytes || size > device_free ||
            size + held > after.limit_bytes || refused->size + own.lock_bytes > own.limit_bytes);
}

bool was_served(gpupool_status status, const buffer *made) {
    if (status == GPUPOOL_ERROR_OUT_OF_MEMORY && the.era.scarce) {
        REQUIRE(!made->ptr);
        if (the.worker_count == 1)
            check_nothing_would_help(made);
        return false;
    }
    OK(status);
    REQUIRE(made->ptr && (uintptr_t)made->ptr % GP_QUANTUM == 0);
    return true;
}

buffer *add(buffers *list, buffer added) {
    REQUIRE(list->count < BUFFERS_MAX);
    list->items[list->count] = added;
    return &list->items[list->count++];
}

buffer take(buffers *list, buffer *taken) {
    buffer copy = *taken;
    *taken = list->items[--list->count];
    return copy;
}

static uintptr_t last_word(const buffer *stamped) {
    return (uintptr_t)stamped->ptr + (stamped->size & ~(size_t)3) - 4;
}

static void stamp_from_host(const buffer *written) {
    gpupool_sim_host_access(written->ptr, written->size, GPUPOOL_SIM_WRITE);
    memcpy(written->ptr, &written->stamp, 4);
    memcpy((void *)last_word(written), &written->stamp, 4);
}

void write_stamp(worker *self, buffer *written) {
    written->stamp = (uint32_t)next_random(&self->random) | 1;
    if (written->account == HOST) {
        stamp_from_host(written);
        return;
    }
    CUstream handle = enter(written->on);
    OK(gpupool_sim_kernel(handle, (uintptr_t)written->ptr, written->size, GPUPOOL_SIM_WRITE));
    OK(cuMemsetD32Async((uintptr_t)written->ptr, written->stamp, 1, handle));
    OK(cuMemsetD32Async(last_word(written), written->stamp, 1, handle));
}

static uint32_t word_at(const buffer *checked, uintptr_t address) {
    return checked->account == HOST ? *(const uint32_t *)address : gpupool_sim_peek(address);
}

void check_stamp(const buffer *checked) {
    REQUIRE_EQUAL(word_at(checked, (uintptr_t)checked->ptr), checked->stamp);
    REQUIRE_EQUAL(word_at(checked, last_word(checked)), checked->stamp);
}

void read_on(const buffer *read, const stream *reader) {
    if (read->account != HOST)
        OK(gpupool_sim_kernel(enter(reader), (uintptr_t)read->ptr, read->size, GPUPOOL_SIM_READ));
}

void move_to(worker *self, buffer *moved, stream *to) {
    order(self, to, moved->on);
    moved->on = to;
}

static bool is_full(const worker *self) {
    return self->live.count >= the.era.buffers_max;
}

static size_t any_alignment(worker *self) {
    return one_in(self, 4) ? (size_t)1 << below(self, 23) : 0;
}

/* NULL stands for the calls that name no pool. */
static gpupool_pool *any_pool(worker *self, int device) {
    if (self->pool && self->pool_device == device && one_in(self, 2))
        return self->pool;
    return one_in(self, 3) ? pool_of_account(device) : NULL;
}

static buffer plan_buffer(worker *self, stream *on, int account) {
    return (buffer){.size = any_size(self), .account = account, .device = on->device, .on = on};
}

static void keep(worker *self, const buffer *made, size_t alignment) {
    REQUIRE(!alignment || (uintptr_t)made->ptr % alignment == 0);
    count_allocation(made);
    if (made->account == PINNED)
        stamp_from_host(made);
    write_stamp(self, add(&self->live, *made));
}

void allocate_on_stream(worker *self) {
    if (is_full(self))
        return;
    stream *on = any_stream(self);
    buffer made = plan_buffer(self, on, on->device);
    made.origin = on->id;
    made.pool = any_pool(self, on->device);
    size_t alignment = made.pool ? any_alignment(self) : 0;
    gpupool_status status =
        made.pool ? gpupool_pool_alloc_async(made.pool, &made.ptr, made.size, alignment, enter(on))
                  : gpupool_alloc_async(&made.ptr, made.size, enter(on));
    if (was_served(status, &made))
        keep(self, &made, alignment);
}

static CUresult miss_by_hook(CUdeviceptr *address, size_t size) {
    return gp_hook_alloc(address, size);
}

static gpupool_status allocate_by_hook(buffer *made) {
    CUdeviceptr address = 0;
    made->hooked = true;
    int result = made->account == PINNED
                     ? gp_hook_host_alloc(&made->ptr, made->size, CU_MEMHOSTALLOC_PORTABLE)
                     : (int)gp_hook_alloc_hit(&address, made->size, miss_by_hook);
    if (address)
        made->ptr = (void *)address;
    REQUIRE(result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY);
    return result ? GPUPOOL_ERROR_OUT_OF_MEMORY : GPUPOOL_OK;
}

static void allocate_unordered(worker *self, buffer made,
                               gpupool_status (*allocate)(void **, size_t)) {
    size_t alignment = made.pool ? any_alignment(self) : 0;
    gpupool_status status;
    if (is_full(self))
        return;
    if (!made.pool || made.account == PINNED)
        OK(cuCtxSetCurrent(the.contexts[made.device]));
    if (made.pool)
        status = gpupool_pool_alloc(made.pool, &made.ptr, made.size, alignment);
    else if (the.preloaded && made.account != HOST && !one_in(self, 4))
        status = allocate_by_hook(&made);
    else
        status = allocate(&made.ptr, made.size);
    if (was_served(status, &made))
        keep(self, &made, alignment);
}

void allocate_block(worker *self) {
    stream *on = any_stream(self);
    buffer made = plan_buffer(self, on, on->device);
    made.pool = any_pool(self, on->device);
    allocate_unordered(self, made, gpupool_alloc);
}

/* Host memory is real, so it is kept small. */
static buffer plan_host_buffer(worker *self, int account, size_t most) {
    buffer made = plan_buffer(self, any_stream(self), account);
    made.size = made.size % most + 4;
    made.pool = one_in(self, 4) ? pool_of_account(account) : NULL;
    return made;
}

void allocate_pinned(worker *self) {
    allocate_unordered(self, plan_host_buffer(self, PINNED, 3 * GP_MIB), gpupool_alloc_pinned);
}

void allocate_host(worker *self) {
    allocate_unordered(self, plan_host_buffer(self, HOST, 5000), gpupool_alloc_host);
}

void release_all(worker *self) {
    while (self->live.count) {
        free_in_order(self);
        unlock_buffer(self);
    }
}
