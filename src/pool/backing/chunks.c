/* What a context's blocks really take from the device.
 *
 * The driver packs small blocks into chunks of 2 MiB, and keeps a chunk while any of them lives. So
 * the chunks are counted, and charged against the option `limit`. */
#include "pool/backing/source.h"
#include "pool/order/wait.h"
#include <stdlib.h>

enum { QUANTA = GP_CHUNK / GP_QUANTUM };

typedef struct chunk {
    gp_range record;            /* its size is that of the blocks in it */
    uint64_t used[QUANTA / 64]; /* a bit for each quantum */
} chunk;

static chunk *chunk_of(const gp_context *context, uintptr_t address) {
    return (chunk *)gp_table_find(&context->chunks, address & -GP_CHUNK);
}

static void flip_quanta(chunk *holder, uintptr_t address, size_t size) {
    size_t at = address % GP_CHUNK / GP_QUANTUM, end = gp_min(at + size / GP_QUANTUM, QUANTA);
    for (size_t count; at < end; at += count) {
        count = gp_min(end - at, 64 - at % 64);
        holder->used[at / 64] ^= UINT64_MAX >> (64 - count) << at % 64;
    }
}

static size_t taken_bytes(const gp_context *context) {
    return context->chunks.count * GP_CHUNK + context->large_bytes;
}

size_t gp_chunks_gaps(gp_context *context) {
    GP_SCOPED_SPIN(&context->lock);
    return gp_excess(context->chunks.count * GP_CHUNK, context->small_bytes);
}

/* Returns the bytes newly taken. Uses up *spare if the block is in a new chunk. */
static size_t note_block(gp_context *context, size_t size, uintptr_t address, chunk **spare) {
    GP_SCOPED_SPIN(&context->lock);
    size_t before = taken_bytes(context);
    if (size > GP_SMALL_MAX) {
        context->large_bytes += size;
    } else {
        chunk *holder = chunk_of(context, address);
        if (!holder) {
            holder = *spare;
            *spare = NULL;
            holder->record.address = address & -GP_CHUNK;
            gp_table_make_room(&context->chunks);
            gp_table_insert(&context->chunks, &holder->record);
        }
        flip_quanta(holder, address, size);
        holder->record.size += size;
        context->small_bytes += size;
    }
    return taken_bytes(context) - before;
}

/* Returns the bytes that the device has got back. */
static size_t strike_block(gp_context *context, size_t size, uintptr_t address) {
    GP_SCOPED_SPIN(&context->lock);
    size_t before = taken_bytes(context);
    chunk *holder = chunk_of(context, address);
    if (size > GP_SMALL_MAX) {
        context->large_bytes = gp_excess(context->large_bytes, size);
    } else if (holder) { /* none if the context has died */
        flip_quanta(holder, address, size);
        context->small_bytes -= size;
        if (!(holder->record.size -= size)) {
            gp_table_remove(&context->chunks, &holder->record);
            free(holder);
        }
    }
    return before - taken_bytes(context);
}

static bool fits_in(const chunk *holder, size_t size) {
    size_t run = 0;
    for (size_t at = 0; at < QUANTA && run < size; at++)
        run = holder->used[at / 64] >> at % 64 & 1 ? 0 : run + GP_QUANTUM;
    return run >= size;
}

static bool fits_a_gap(gp_context *context, size_t size) {
    GP_SCOPED_SPIN(&context->lock);
    const gp_range *record = NULL;
    while ((record = gp_table_next(&context->chunks, record)) &&
           (record->size + size > GP_CHUNK || !fits_in((const chunk *)record, size)))
        continue;
    return record != NULL;
}

/* Where the limit has no room for another chunk, a small block may still fit a gap. */
static gpupool_status alloc_charged(gp_context *context, size_t size, uintptr_t *address,
                                    chunk **spare) {
    gpupool_pool *pool = gp_pool_if_used(context->device);
    size_t rounded = gp_size_as_driver(size), charged = gp_max(rounded, GP_CHUNK);
    gpupool_status status = gp_pool_charge_device(pool, charged);
    if (status != GPUPOOL_OK && (size > GP_SMALL_MAX || !fits_a_gap(context, rounded)))
        return status;
    charged = status == GPUPOOL_OK ? charged : 0;
    CUdeviceptr block = 0;
    status = gp_check(gp_cu.mem_alloc(&block, size), "get memory from the driver");
    size_t taken = status == GPUPOOL_OK ? note_block(context, rounded, block, spare) : 0;
    gp_pool_refund_device(pool, gp_excess(charged, taken));
    if (taken > charged && (status = gp_pool_charge_device(pool, taken)) != GPUPOOL_OK) {
        strike_block(context, rounded, block);
        gp_free_in_driver(block, false);
    }
    *address = block;
    return status;
}

gpupool_status gp_chunks_alloc(gp_context *context, size_t size, uintptr_t *address) {
    chunk *spare = calloc(1, sizeof *spare);
    if (!spare)
        return gp_fail_host_memory();
    gpupool_status status = alloc_charged(context, size, address, &spare);
    free(spare);
    return status;
}

void gp_chunks_note_free(gp_context *context, size_t size, uintptr_t address) {
    size_t returned = strike_block(context, gp_size_as_driver(size), address);
    gp_pool_refund_device(gp_pool_if_used(context->device), returned);
}

void gp_chunks_forget(gp_context *context) {
    gp_spin_lock(&context->lock);
    size_t taken = taken_bytes(context);
    for (gp_range *next = gp_table_next(&context->chunks, NULL), *record; (record = next);) {
        next = gp_table_next(&context->chunks, record);
        gp_table_remove(&context->chunks, record);
        free(record);
    }
    context->small_bytes = context->large_bytes = 0;
    gp_spin_unlock(&context->lock);
    if (taken)
        gp_pool_refund_device(gp_pool_if_used(context->device), taken);
}
