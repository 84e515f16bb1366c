/* cuMemAlloc and its kin. Up to 1 MiB, multiples of 512 bytes are packed into a context's 2 MiB
 * chunks; a larger block takes whole granules of its own. */
#include "sim/memory.h"
#include "sim/stream.h"

#define SMALL_STEP 512
#define LARGEST_SMALL MIB
#define PACKING_COST 1532 /* of an allocation or a free that leaves the chunks as they are */

static const sim_cost ALLOC_COSTS[] = {
    {2 * MIB, 35000}, {20 * MIB, 36000}, {256 * MIB, 45400}, {GIB, 118600}, {8 * GIB, 639400}};
static const sim_cost FREE_COSTS[] = {
    {2 * MIB, 31100}, {20 * MIB, 40100}, {256 * MIB, 103100}, {GIB, 345500}, {8 * GIB, 2697600}};

static sim_ranges chunks;

static CUresult placed_memory(sim_device *device, sim_stream *reuser, uint64_t size,
                              sim_memory **memory) {
    if (reuser)
        TRY(sim_reuse_in_order(device, reuser, size));
    TRY(sim_memory_new(device, size, memory));
    /* Addresses can run out only if reservations have taken them. */
    (*memory)->range.start = sim_addresses_take(size, GRANULE);
    if (!(*memory)->range.start) {
        (*memory)->users = 1;
        sim_memory_release(*memory);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    SPEND(ALLOC_COSTS, size);
    return CUDA_SUCCESS;
}

static CUresult place_small(sim_device *device, sim_stream *reuser, sim_ranges *holes,
                            uint64_t size, uint64_t *address, sim_memory **chunk) {
    *address = sim_holes_take(holes, size);
    if (*address) {
        *chunk = sim_ranges_find(&chunks, *address);
    } else {
        TRY(placed_memory(device, reuser, GRANULE, chunk));
        *address = (*chunk)->range.start;
        (*chunk)->holes = holes;
        sim_ranges_insert(&chunks, &(*chunk)->range);
        sim_holes_give(holes, *address + size, GRANULE - size, GRANULE);
    }
    sim_spend(PACKING_COST);
    return CUDA_SUCCESS;
}

/* With no context, the block is a stream-ordered one. `reuser`, if any, is its stream. */
static CUresult allocate(sim_device *device, sim_context *context, sim_stream *reuser, size_t size,
                         CUdeviceptr *pointer) {
    REQUIRE(pointer && size, INVALID_VALUE);
    REQUIRE(size <= device->card->capacity, OUT_OF_MEMORY);
    sim_memory *memory;
    uint64_t address;
    if (size <= LARGEST_SMALL) {
        sim_ranges *holes = context ? &context->small_holes : &device->small_holes;
        TRY(place_small(device, reuser, holes, sim_round_up(size, SMALL_STEP), &address, &memory));
    } else {
        TRY(placed_memory(device, reuser, sim_round_up(size, GRANULE), &memory));
        address = memory->range.start;
    }
    memory->users++;
    sim_region_new(context ? BLOCK : ORDERED_BLOCK, address, size, context, device)->memory =
        memory;
    *pointer = address;
    return CUDA_SUCCESS;
}

void sim_block_release(const sim_region *block) {
    sim_memory *memory = block->memory;
    if (memory->holes) {
        sim_holes_give(memory->holes, block->range.start,
                       sim_round_up(block->range.size, SMALL_STEP), GRANULE);
        sim_spend(PACKING_COST);
    }
    if (memory->users > 1)
        return;
    if (memory->holes) {
        sim_holes_drop(memory->holes, memory->range.start);
        sim_ranges_remove(&chunks, &memory->range);
    }
    sim_addresses_give(memory->range.start, memory->range.size);
    SPEND(FREE_COSTS, memory->range.size);
}

ENTRY(cuMemAlloc, _v2, 3020, CUdeviceptr *pointer, size_t size) {
    ENTER_UNSAFE();
    CUresult result = allocate(context->device, context, NULL, size, pointer);
    if (!result && size > LARGEST_SMALL && UNTRUE(large_blocks_start_zero))
        sim_fill(sim_region_at(*pointer), *pointer, 0xabababab, size);
    /* As has been reported of WSL. */
    REQUIRE(result != CUDA_ERROR_OUT_OF_MEMORY || !UNTRUE(oversized_block_fails), NOT_READY);
    return result;
}

ENTRY(cuMemAllocPitch, _v2, 3020, CUdeviceptr *pointer, size_t *pitch, size_t width, size_t height,
      unsigned element_size) {
    ENTER_UNSAFE();
    REQUIRE(pitch && (element_size == 4 || element_size == 8 || element_size == 16), INVALID_VALUE);
    size_t row = sim_round_up(width, SMALL_STEP), size;
    REQUIRE(row >= width && !__builtin_mul_overflow(row, height, &size), OUT_OF_MEMORY);
    TRY(allocate(context->device, context, NULL, size, pointer));
    *pitch = row;
    return CUDA_SUCCESS;
}

/* The host can use it, and it takes device memory at once, as if it had been prefetched. */
ENTRY(cuMemAllocManaged, , 6000, CUdeviceptr *pointer, size_t size, unsigned flags) {
    ENTER_UNSAFE();
    REQUIRE(pointer && size && (flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST),
            INVALID_VALUE);
    REQUIRE(size <= context->device->card->capacity, OUT_OF_MEMORY);
    sim_region *region;
    TRY(sim_host_region_new(MANAGED, size, context, &region));
    CUresult result = sim_memory_new(context->device, sim_round_up(size, GRANULE), &region->memory);
    if (result) {
        sim_region_destroy(region);
        return result;
    }
    region->memory->users = 1;
    SPEND(ALLOC_COSTS, size);
    *pointer = region->range.start;
    return CUDA_SUCCESS;
}

static sim_region *block_at(CUdeviceptr pointer) {
    sim_region *region = sim_region_at(pointer);
    bool freeable = region && (region->kind == BLOCK || region->kind == ORDERED_BLOCK ||
                               region->kind == MANAGED);
    return freeable ? region : NULL;
}

ENTRY(cuMemFree, _v2, 3020, CUdeviceptr pointer) {
    ENTER_MEMORY();
    TRY(sim_check_unsafe_call());
    TRY(sim_break_all_captures_if(UNTRUE(capture_allows_relaxed_frees)));
    return pointer ? sim_region_free(block_at(pointer), "cuMemFree") : CUDA_SUCCESS;
}

ENTRY(cuMemGetInfo, _v2, 3020, size_t *free_bytes, size_t *total_bytes) {
    ENTER(5435);
    CURRENT(context);
    if (free_bytes)
        *free_bytes = sim_device_free_bytes(context->device);
    if (total_bytes)
        *total_bytes = context->device->card->capacity - DRIVER_RESERVE;
    return CUDA_SUCCESS;
}

/* Stream-ordered allocation keeps nothing once a free has finished: a device's one pool is the
 * device itself. */
static sim_device *device_of_pool(CUmemoryPool pool) {
    sim_device *device;
    for (int i = 0; (device = sim_device_at(i)) && device != (sim_device *)pool; i++)
        continue;
    return device;
}

static CUresult allocate_in_order(sim_device *device, CUdeviceptr *pointer, size_t size,
                                  CUstream hStream) {
    FIND_STREAM();
    TRY(sim_check_legacy_use(stream));
    if (pointer && !size) {
        *pointer = 0;
        return CUDA_SUCCESS;
    }
    /* A graph's memory is its own, since the graph may be launched on any stream. */
    return allocate(device ? device : stream->object.context->device, NULL,
                    stream->capture ? NULL : stream, size, pointer);
}

STREAM_ENTRY(cuMemAllocAsync, , 11020, (pointer, size, hStream), CUdeviceptr *pointer, size_t size,
             CUstream hStream) {
    ENTER_MEMORY();
    return allocate_in_order(NULL, pointer, size, hStream);
}

STREAM_ENTRY(cuMemAllocFromPoolAsync, , 11020, (pointer, size, pool, hStream), CUdeviceptr *pointer,
             size_t size, CUmemoryPool pool, CUstream hStream) {
    ENTER_MEMORY();
    REQUIRE(device_of_pool(pool), INVALID_VALUE);
    return allocate_in_order(device_of_pool(pool), pointer, size, hStream);
}

STREAM_ENTRY(cuMemFreeAsync, , 11020, (pointer, hStream), CUdeviceptr pointer, CUstream hStream) {
    ENTER_MEMORY();
    FIND_STREAM();
    if (!pointer)
        return CUDA_SUCCESS;
    sim_region *block = block_at(pointer);
    REQUIRE(block && (block->kind == ORDERED_BLOCK || !stream->capture), INVALID_VALUE);
    if (stream->capture)
        return sim_capture_add(
            stream, (sim_operation){.kind = FREE, .target.address = pointer, .link = block->id});
    TRY(sim_stream_begin(stream));
    sim_actor actor = {
        .what = "cuMemFreeAsync", .after = &stream->track.clock, .stream = stream->object.id};
    sim_check_region_unused(&actor, block);
    sim_free_in_order(block, stream);
    return CUDA_SUCCESS;
}

ENTRY(cuDeviceGetDefaultMemPool, , 11020, CUmemoryPool *pool, CUdevice ordinal) {
    ADMIT(CHEAP);
    REQUIRE(pool, INVALID_VALUE);
    REQUIRE(sim_device_at(ordinal), INVALID_DEVICE);
    *pool = (CUmemoryPool)sim_device_at(ordinal);
    return CUDA_SUCCESS;
}

ENTRY(cuDeviceGetMemPool, , 11020, CUmemoryPool *pool, CUdevice ordinal) {
    return cuDeviceGetDefaultMemPool(pool, ordinal);
}

ENTRY(cuMemPoolSetAttribute, , 11020, CUmemoryPool pool, CUmemPool_attribute attribute,
      void *value) {
    (void)attribute;
    ADMIT(CHEAP);
    return device_of_pool(pool) && value ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* The pool has no cache and keeps no settings. */
ENTRY(cuMemPoolGetAttribute, , 11020, CUmemoryPool pool, CUmemPool_attribute attribute,
      void *value) {
    ADMIT(CHEAP);
    REQUIRE(device_of_pool(pool) && value, INVALID_VALUE);
    REQUIRE(attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, NOT_SUPPORTED);
    *(cuuint64_t *)value = 0;
    return CUDA_SUCCESS;
}

ENTRY(cuMemPoolTrimTo, , 11020, CUmemoryPool pool, size_t bytes_to_keep) {
    (void)bytes_to_keep;
    ADMIT(CHEAP);
    return device_of_pool(pool) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
