/* Copies and memsets. Each comes in four forms: plain and Async, legacy and per-thread. */
#include "sim/memory.h"
#include "sim/stream.h"

#define LIST(...) __VA_ARGS__

/* `body` is called with the function's name, the stream, whether it is an Async form, and
 * `arguments`. */
#define FOUR_FORMS(name, suffix, async_suffix, version, body, arguments, parameters) \
    CUresult name##suffix parameters {                                               \
        return body(#name, CU_STREAM_LEGACY, false, LIST arguments);                 \
    }                                                                                \
    CUresult name##suffix##_ptds parameters {                                        \
        return body(#name, CU_STREAM_PER_THREAD, false, LIST arguments);             \
    }                                                                                \
    CUresult name##Async##async_suffix(LIST parameters, CUstream hStream) {          \
        return body(#name "Async", hStream, true, LIST arguments);                   \
    }                                                                                \
    CUresult name##Async##async_suffix##_ptsz(LIST parameters, CUstream hStream) {   \
        return body(#name "Async", hStream ? hStream : CU_STREAM_PER_THREAD, true,   \
                    LIST arguments);                                                 \
    }                                                                                \
    LIST_ENTRY_POINT(#name, name##suffix, version, name##suffix##_ptds);             \
    LIST_ENTRY_POINT(#name "Async", name##Async##async_suffix, version,              \
                     name##Async##async_suffix##_ptsz)

#define DEVICE(pointer) ((sim_span){.address = (pointer)})
#define PEER(pointer, owner) ((sim_span){.address = (pointer), .context = (owner)})
#define ANYWHERE(pointer) ((sim_span){.address = (uintptr_t)(pointer), .may_be_pageable = true})

static bool is_pageable(uint64_t address) {
    return !sim_ranges_find(&sim_regions, address);
}

static bool is_on_host(uint64_t address) {
    const sim_region *region = sim_ranges_find(&sim_regions, address);
    return !region || sim_region_is_host(region);
}

static CUresult submit(CUstream hStream, const sim_operation *operation, bool then_wait) {
    if (operation->size)
        TRY(sim_submit(hStream, operation));
    FIND_STREAM();
    if (then_wait && !stream->capture) {
        sim_count_wait();
        sim_finish(&stream->track.clock);
    }
    return CUDA_SUCCESS;
}

/* As on a real driver, the host waits only when its own memory is involved. */
static CUresult submit_copy(CUstream stream, bool async, const sim_operation *operation) {
    uint64_t target = operation->target.address, source = operation->source.address;
    return submit(stream, operation,
                  async ? is_pageable(target) : is_on_host(target) || is_on_host(source));
}

static CUresult copy(const char *name, CUstream stream, bool async, sim_span target,
                     sim_span source, size_t size) {
    TRY(sim_admit(name, MODEST));
    LOCK();
    return submit_copy(
        stream, async,
        &(sim_operation){.kind = COPY, .target = target, .source = source, .size = size});
}

/* One end of a copy of rows. */
typedef struct grid {
    CUmemorytype type;
    uint64_t host, device, x, y, z, pitch, height;
} grid;

#define GRID(shape, end, z, height)                                                        \
    ((grid){(shape)->end##MemoryType, (uintptr_t)(shape)->end##Host, (shape)->end##Device, \
            (shape)->end##XInBytes, (shape)->end##Y, z, (shape)->end##Pitch, height})

static sim_span row_of(const grid *end, size_t y, size_t z) {
    uint64_t start = end->type == CU_MEMORYTYPE_HOST ? end->host : end->device;
    start += ((end->z + z) * end->height + end->y + y) * end->pitch + end->x;
    return end->type == CU_MEMORYTYPE_DEVICE ? DEVICE(start) : ANYWHERE(start);
}

/* Each row is an operation of its own, so those before a bad one are copied. */
static CUresult copy_rows(CUstream stream, bool async, grid target, grid source, size_t width,
                          size_t height, size_t depth) {
    LOCK();
    REQUIRE(target.type != CU_MEMORYTYPE_ARRAY && source.type != CU_MEMORYTYPE_ARRAY,
            NOT_SUPPORTED);
    REQUIRE(height * depth <= 1 || width <= MIN(target.pitch, source.pitch), INVALID_VALUE);
    for (size_t row = 0, rows = height * depth; row < rows && width; row++) {
        sim_operation operation = {.kind = COPY,
                                   .target = row_of(&target, row % height, row / height),
                                   .source = row_of(&source, row % height, row / height),
                                   .size = width};
        TRY(row + 1 < rows ? sim_submit(stream, &operation)
                           : submit_copy(stream, async, &operation));
    }
    return CUDA_SUCCESS;
}

static CUresult copy_2d(const char *name, CUstream stream, bool async, const CUDA_MEMCPY2D *shape) {
    TRY(sim_admit(name, MODEST));
    REQUIRE(shape, INVALID_VALUE);
    return copy_rows(stream, async, GRID(shape, dst, 0, 0), GRID(shape, src, 0, 0),
                     shape->WidthInBytes, shape->Height, 1);
}

static CUresult copy_3d(const char *name, CUstream stream, bool async, const CUDA_MEMCPY3D *shape) {
    TRY(sim_admit(name, MODEST));
    REQUIRE(shape, INVALID_VALUE);
    return copy_rows(stream, async, GRID(shape, dst, shape->dstZ, shape->dstHeight),
                     GRID(shape, src, shape->srcZ, shape->srcHeight), shape->WidthInBytes,
                     shape->Height, shape->Depth);
}

static CUresult fill_rows(const char *name, CUstream stream, bool async, CUdeviceptr address,
                          uint32_t pattern, size_t count, size_t width, size_t pitch, size_t rows) {
    TRY(sim_admit(name, MODEST));
    LOCK();
    REQUIRE((address | pitch) % width == 0 && count <= (rows > 1 ? pitch : SIZE_MAX) / width,
            INVALID_VALUE);
    for (size_t row = 0; row < rows; row++) {
        sim_operation operation = {.kind = FILL,
                                   .target = DEVICE(address + row * pitch),
                                   .size = count * width,
                                   .pattern = pattern};
        TRY(submit(stream, &operation, row + 1 == rows && !async && is_on_host(address)));
    }
    return CUDA_SUCCESS;
}

/* clang-format off */
FOUR_FORMS(cuMemcpy, , , 4000, copy, (ANYWHERE(to), ANYWHERE(from), size),
           (CUdeviceptr to, CUdeviceptr from, size_t size));
FOUR_FORMS(cuMemcpyHtoD, _v2, _v2, 3020, copy, (DEVICE(to), ANYWHERE(from), size),
           (CUdeviceptr to, const void *from, size_t size));
FOUR_FORMS(cuMemcpyDtoH, _v2, _v2, 3020, copy, (ANYWHERE(to), DEVICE(from), size),
           (void *to, CUdeviceptr from, size_t size));
FOUR_FORMS(cuMemcpyDtoD, _v2, _v2, 3020, copy, (DEVICE(to), DEVICE(from), size),
           (CUdeviceptr to, CUdeviceptr from, size_t size));
FOUR_FORMS(cuMemcpyPeer, , , 4000, copy, (PEER(to, to_context), PEER(from, from_context), size),
           (CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
            size_t size));
FOUR_FORMS(cuMemsetD8, _v2, , 3020, fill_rows, (to, value * 0x01010101U, count, 1, 0, 1),
           (CUdeviceptr to, unsigned char value, size_t count));
FOUR_FORMS(cuMemsetD16, _v2, , 3020, fill_rows, (to, value * 0x00010001U, count, 2, 0, 1),
           (CUdeviceptr to, unsigned short value, size_t count));
FOUR_FORMS(cuMemsetD32, _v2, , 3020, fill_rows, (to, value, count, 4, 0, 1),
           (CUdeviceptr to, unsigned value, size_t count));
FOUR_FORMS(cuMemsetD2D8, _v2, , 3020, fill_rows, (to, value * 0x01010101U, count, 1, pitch, rows),
           (CUdeviceptr to, size_t pitch, unsigned char value, size_t count, size_t rows));
FOUR_FORMS(cuMemsetD2D16, _v2, , 3020, fill_rows, (to, value * 0x00010001U, count, 2, pitch, rows),
           (CUdeviceptr to, size_t pitch, unsigned short value, size_t count, size_t rows));
FOUR_FORMS(cuMemsetD2D32, _v2, , 3020, fill_rows, (to, value, count, 4, pitch, rows),
           (CUdeviceptr to, size_t pitch, unsigned value, size_t count, size_t rows));
FOUR_FORMS(cuMemcpy2D, _v2, _v2, 3020, copy_2d, (shape), (const CUDA_MEMCPY2D *shape));
FOUR_FORMS(cuMemcpy3D, _v2, _v2, 3020, copy_3d, (shape), (const CUDA_MEMCPY3D *shape));
/* clang-format on */

ENTRY(cuMemcpy2DUnaligned, _v2, 3020, const CUDA_MEMCPY2D *shape) {
    return copy_2d(__func__, CU_STREAM_LEGACY, false, shape);
}
