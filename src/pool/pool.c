#include "pool/pool.h"

#include "api/entries.h"
#include "pool/error.h"
#include "pool/options.h"
#include "pool/runtime.h"
#include "pool/stats.h"
#include <stdlib.h>

enum { CREATED_MAX = 1024, SALT_SHIFT = 48 };

#define POOL_ON(number) \
    { .device = (number), .limit = GPUPOOL_NO_LIMIT, .meter_mutex = PTHREAD_MUTEX_INITIALIZER }

gpupool_pool gp_pinned_pool = POOL_ON(GP_NO_DEVICE), gp_host_pool = POOL_ON(GP_NO_DEVICE);

static pthread_mutex_t pools_mutex = PTHREAD_MUTEX_INITIALIZER;
static gpupool_pool *_Atomic device_pools[GPUPOOL_MAX_DEVICES];
static gp_handler process_handler; /* handlers are under the options' lock, which survives fork */

gpupool_pool *gp_api_pinned_pool(void) {
    return &gp_pinned_pool;
}

gpupool_pool *gp_api_host_pool(void) {
    return &gp_host_pool;
}

gpupool_pool *gp_pool_if_used(int device) {
    return device_pools[device];
}

gpupool_status gp_pool_check(const gpupool_pool *pool) {
    GP_NEED(pool);
    if (pool != &gp_host_pool && gp_runtime_forked())
        return gp_runtime_start();
    if (pool->parent && !pool->open)
        return gp_fail(GPUPOOL_ERROR_INVALID_ARGUMENT, "the pool has been destroyed");
    return gp_options_load();
}

static gpupool_status new_pool(int device, gpupool_pool **made) {
    size_t device_bytes;
    int has_vmm;
    GP_TRY(gp_check(gp_cu.device_get_attribute(
                        &has_vmm, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, device),
                    "ask about the device"));
    GP_TRY(gp_check(gp_cu.device_total_mem(&device_bytes, device), "get the device's size"));
    if (!(*made = malloc(sizeof **made)))
        return gp_fail_host_memory();
    **made = (gpupool_pool)POOL_ON(device);
    (*made)->device_bytes = device_bytes;
    (*made)->has_vmm = has_vmm;
    return GPUPOOL_OK;
}

gpupool_status gp_api_device_pool(gpupool_pool **pool, int device) {
    GP_NEED(pool);
    GP_TRY(gp_runtime_check_device(device));
    if ((*pool = device_pools[device]))
        return GPUPOOL_OK;
    pthread_mutex_lock(&pools_mutex);
    *pool = device_pools[device];
    gpupool_status status = *pool ? GPUPOOL_OK : new_pool(device, pool);
    device_pools[device] = *pool;
    pthread_mutex_unlock(&pools_mutex);
    return status;
}

static gpupool_status vacant_child(gpupool_pool *parent, gpupool_pool **child) {
    uint64_t count = 0;
    for (*child = parent->next; *child; *child = (*child)->next, count++)
        if (!(*child)->open)
            return GPUPOOL_OK;
    if (count == CREATED_MAX)
        return gp_fail(GPUPOOL_ERROR_OUT_OF_MEMORY, "a device takes at most %d pools", CREATED_MAX);
    GP_TRY(new_pool(parent->device, child));
    (*child)->route_salt = (count + 1) << SALT_SHIFT;
    (*child)->parent = parent;
    (*child)->next = parent->next;
    parent->next = *child;
    return GPUPOOL_OK;
}

gpupool_status gp_api_pool_create(gpupool_pool **pool, int device) {
    gpupool_pool *parent;
    GP_NEED(pool);
    *pool = NULL;
    GP_TRY(gp_api_device_pool(&parent, device));
    pthread_mutex_lock(&pools_mutex);
    gpupool_status status = vacant_child(parent, pool);
    if (status == GPUPOOL_OK)
        (*pool)->open = true;
    pthread_mutex_unlock(&pools_mutex);
    return status;
}

gpupool_status gp_api_pool_destroy(gpupool_pool *pool) {
    GP_TRY(gp_pool_check(pool));
    if (!pool->parent)
        return gp_fail(GPUPOOL_ERROR_INVALID_ARGUMENT, "a built-in pool cannot be destroyed");
    GP_TRY(gp_api_pool_gc(pool));
    if (pool->reserved)
        return gp_fail(GPUPOOL_ERROR_BUSY, "buffers or graphs still hold %zu bytes of the pool",
                       (size_t)pool->reserved);
    gpupool_stats stats;
    gp_stats_collect(pool, &stats);
    pool->earlier_allocations += stats.hits + stats.misses;
    pool->earlier_total_bytes += stats.total_lock_bytes;
    for (int count = 0; count < GP_COUNTS; count++)
        pool->counts[count] = 0;
    pool->limit = GPUPOOL_NO_LIMIT;
    gp_api_pool_reset_peaks(pool);
    gp_api_pool_set_oom_handler(pool, NULL, NULL);
    pool->open = false;
    return GPUPOOL_OK;
}

void gp_pool_count(gpupool_pool *pool, gp_count count, uint64_t amount) {
    for (; pool; pool = pool->parent)
        pool->counts[count] += amount;
}

gpupool_status gp_api_pool_set_limit(gpupool_pool *pool, size_t bytes) {
    GP_TRY(gp_pool_check(pool));
    pool->limit = bytes;
    return GPUPOOL_OK;
}

size_t gp_pool_limit(const gpupool_pool *pool) {
    if (pool->parent || pool->device == GP_NO_DEVICE)
        return pool->limit;
    return gp_min(pool->limit, gp_option_limit(pool->device_bytes));
}

size_t gp_pool_room(const gpupool_pool *pool) {
    size_t room = gp_excess(pool->limit, pool->reserved);
    if (pool->parent)
        return gp_min(room, gp_pool_room(pool->parent));
    if (pool->device == GP_NO_DEVICE)
        return room;
    return gp_min(room, gp_excess(gp_option_limit(pool->device_bytes), pool->taken));
}

static gpupool_status charge(atomic_size_t *account, size_t limit, size_t bytes) {
    size_t held = *account;
    do {
        if (bytes > gp_excess(limit, held))
            return gp_fail(GPUPOOL_ERROR_OUT_OF_MEMORY,
                           "%zu more bytes would pass the limit of %zu, with %zu held", bytes,
                           limit, held);
    } while (!atomic_compare_exchange_weak(account, &held, held + bytes));
    return GPUPOOL_OK;
}

gpupool_status gp_pool_charge(gpupool_pool *pool, size_t bytes) {
    gpupool_pool *parent = pool->parent;
    GP_TRY(charge(&pool->reserved, pool->limit, bytes));
    gpupool_status status = parent ? charge(&parent->reserved, parent->limit, bytes) : GPUPOOL_OK;
    if (status != GPUPOOL_OK)
        pool->reserved -= bytes;
    return status;
}

void gp_pool_refund(gpupool_pool *pool, size_t bytes) {
    for (; pool; pool = pool->parent)
        pool->reserved -= bytes;
}

gpupool_status gp_pool_charge_device(gpupool_pool *pool, size_t bytes) {
    return charge(&gp_pool_root(pool)->taken, gp_option_limit(pool->device_bytes), bytes);
}

void gp_pool_refund_device(gpupool_pool *pool, size_t bytes) {
    gp_pool_root(pool)->taken -= bytes;
}

void gp_pool_note_peak(gpupool_pool *pool) {
    for (; pool; pool = pool->parent) {
        size_t reserved = pool->reserved, peak = pool->peak_reserved;
        while (reserved > peak &&
               !atomic_compare_exchange_weak(&pool->peak_reserved, &peak, reserved))
            continue;
    }
}

static gpupool_status set_handler(gp_handler *slot, gpupool_oom_handler function, void *user) {
    gp_options_lock();
    *slot = (gp_handler){function, user};
    gp_options_unlock();
    return GPUPOOL_OK;
}

gpupool_status gp_api_pool_set_oom_handler(gpupool_pool *pool, gpupool_oom_handler handler,
                                           void *user) {
    GP_TRY(gp_pool_check(pool));
    return set_handler(&pool->handler, handler, user);
}

gpupool_status gp_api_set_oom_handler(gpupool_oom_handler handler, void *user) {
    GP_TRY(gp_options_load());
    return set_handler(&process_handler, handler, user);
}

gp_handler gp_pool_handler(const gpupool_pool *pool) {
    gp_options_lock();
    gp_handler handler = pool->handler.function ? pool->handler : process_handler;
    gp_options_unlock();
    return handler;
}
