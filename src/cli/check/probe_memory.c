/* How the H100's driver treats memory, where gpupool works either way. */
#include "cli/check/steps.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static void expect_usual_errors(void) {
    CUdeviceptr block;
    FAILS(cuMemAlloc(&block, 0), INVALID_VALUE);
    FAILS(cuMemAlloc(&block, SIZE_MAX), OUT_OF_MEMORY);
    OK(cuMemFree(0));
    block = new_block(4096);
    FAILS(cuMemsetD8(block, 0, 4097), INVALID_VALUE);
    FAILS(cuMemFree(block + 512), INVALID_VALUE);
    OK(cuMemFree(block));
    FAILS(cuMemFree(block), INVALID_VALUE);
    block = new_block(4096);
    OK(cuMemFreeAsync(block, NULL));
    FAILS(cuMemFree(block), INVALID_VALUE);
}

static void expect_packing(size_t size, size_t count, size_t taken_mib, size_t stride) {
    CUdeviceptr blocks[64] = {0}, base;
    size_t before = free_bytes(), range;
    check_case("%zu blocks of %zu B", count, size);
    for (size_t i = 0; i < count; i++)
        blocks[i] = new_block(size);
    long long taken = (long long)(before - free_bytes());
    EXPECT(taken == (long long)(taken_mib * MIB), "they take %lld KiB, unless another job did",
           taken / 1024);
    EXPECT(!stride || blocks[2] - blocks[1] == stride, "they lie %lld B apart",
           (long long)(blocks[2] - blocks[1]));
    OK(cuMemGetAddressRange(&base, &range, blocks[1] + size - 1));
    EXPECT(base == blocks[1] && range == size, "the range of one is %zu B", range);
    for (size_t i = 0; i < count; i++)
        OK(cuMemFree(blocks[i]));
    EXPECT(free_bytes() == before, "their memory does not all come back");
}

static void expect_pitch(size_t width, size_t wanted) {
    CUdeviceptr block;
    size_t pitch;
    check_case("rows of %zu B", width);
    OK(cuMemAllocPitch(&block, &pitch, width, 8, 4));
    EXPECT(pitch == wanted, "the pitch is %zu", pitch);
}

static void rounding(void) {
    expect_packing(1, 64, 2, 512);
    expect_packing(513, 64, 2, 1024);
    expect_packing(100 * KIB, 64, 8, 100 * KIB);
    expect_packing(MIB, 64, 64, 0);
    expect_packing(MIB + 1, 64, 128, 2 * MIB);
    expect_packing(2 * MIB + 1, 64, 256, 4 * MIB);
    expect_packing(3 * MIB, 64, 256, 4 * MIB);
    expect_packing(20 * MIB + 1, 8, 176, 0);
    expect_pitch(1, 512);
    expect_pitch(25, 512);
    expect_pitch(577, 1024);
}

/* Mirrors random memsets and copies on the host. */
static void expect_bytes_to_be_kept(void) {
    enum { SIZE = 300000, HALF = SIZE / 2 };
    static unsigned char model[2][SIZE], seen[SIZE];
    const CUdeviceptr blocks[] = {new_block(SIZE), new_block(SIZE)};
    OK(cuMemsetD8(blocks[0], 0, SIZE));
    OK(cuMemsetD8(blocks[1], 0, SIZE));
    for (unsigned step = 0, random = 1; step < 300; step++) {
        size_t to = rand_r(&random) % HALF, from = rand_r(&random) % HALF;
        size_t size = rand_r(&random) % HALF, side = step / 3 % 2;
        unsigned word = rand_r(&random);
        if (step % 3 == 0) {
            OK(cuMemsetD32(blocks[side] + to / 4 * 4, word, size / 4));
            for (size_t i = 0; i < size / 4; i++)
                memcpy(&model[side][(to / 4 + i) * 4], &word, 4);
        } else {
            if (step % 3 == 1)
                OK(cuMemcpyDtoD(blocks[!side] + to, blocks[side] + from, size));
            else
                OK(cuMemcpyHtoD(blocks[!side] + to, model[side] + from, size));
            memcpy(model[!side] + to, model[side] + from, size);
        }
        OK(cuMemcpyDtoH(seen, blocks[step % 2], SIZE));
        EXPECT(!memcmp(seen, model[step % 2], SIZE), "step %u left other bytes", step);
    }
}

static void contents(void) {
    new_block(256);
    for (size_t size = 4 * KIB; size <= 512 * KIB; size *= 128) {
        CUdeviceptr block = new_block(size);
        OK(cuMemsetD8(block, 0xab, size));
        OK(cuMemFree(block));
        block = new_block(size);
        EXPECT(word_at(block) == 0xabababab, "a new block of %zu B lacks the old bytes", size);
        OK(cuMemFree(block));
    }
    expect_bytes_to_be_kept();
}

static void page_rules(void) {
    size_t page = 8 * MIB, size = page_size();
    CUdeviceptr at = new_addresses(GIB), base;
    CUmemGenericAllocationHandle first = new_page(page), second = new_page(page);
    CUipcMemHandle shared;
    OK(cuMemGetAllocationGranularity(&size, &ON_DEVICE, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    EXPECT(size == 2 * MIB, "the least page is %zu KiB", size / KIB);
    FAILS(cuMemMap(at, 2 * MIB, 0, first, 0), NOT_SUPPORTED);
    FAILS(cuMemMap(at, 2 * MIB, 2 * MIB, first, 0), NOT_SUPPORTED);
    map_page(at, page, first);
    map_page(at + page, page, second);
    FAILS(cuMemMap(at, page, 0, second, 0), INVALID_VALUE);
    OK(cuMemsetD8(at, 7, 2 * page));
    map_page(at + 4 * page, page, first);
    EXPECT(word_at(at + 4 * page) == 0x07070707, "a second address shows other bytes");
    OK(cuMemGetAddressRange(&base, &size, at + page + 512));
    EXPECT(base == at + page && size == page, "the range of a page is %zu B", size);
    FAILS(cuIpcGetMemHandle(&shared, at), INVALID_VALUE);
    FAILS(cuMemUnmap(at, 2 * MIB), INVALID_VALUE);
    OK(cuMemUnmap(at, 2 * page));
    check_case("a released page");
    size_t before = free_bytes();
    OK(cuMemRelease(first));
    EXPECT(word_at(at + 4 * page) == 0x07070707 && free_bytes() == before, "it is gone at once");
    OK(cuMemUnmap(at + 4 * page, page));
    EXPECT(free_bytes() >= before + page, "it outlives its last mapping");
    OK(cuMemAddressFree(at, GIB));
}

static void rdma_pages(void) {
    CUmemAllocationProp kind = rdma_page_kind();
    CUdeviceptr page;
    if (!kind.allocFlags.gpuDirectRDMACapable)
        check_skip("the device does not offer them");
    CUresult result = try_page(&kind, page_size(), &page);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        check_skip_if_crowded("cuMemCreate");
    EXPECT(!result, "mapping one gives %s, so gpupool uses pages that RDMA cannot send from",
           result_name(result));
}

static void host_memory(void) {
    unsigned *pinned, type;
    CUdeviceptr managed, block = new_block(4 * MIB);
    OK(cuMemAllocHost((void **)&pinned, 4));
    OK(cuMemAllocManaged(&managed, 4, CU_MEM_ATTACH_GLOBAL));
    *(unsigned *)managed = 41;
    OK(cuMemcpy((CUdeviceptr)pinned, managed, 4));
    OK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)pinned));
    EXPECT(*pinned == 41 && type == CU_MEMORYTYPE_HOST, "the host cannot use them");
    OK(cuMemFree(managed));
    OK(cuMemFreeHost(pinned));
    char *both = mmap(NULL, 4 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    OK(cuMemHostRegister(both, 2 * MIB, 0));
    OK(cuMemHostRegister(both + 2 * MIB, 2 * MIB, 0));
    FAILS(cuMemcpyHtoDAsync(block, both, 4 * MIB, NULL), INVALID_VALUE);
    OK(cuMemcpyHtoDAsync(block, both, 2 * MIB, NULL));
    OK(cuMemHostUnregister(both));
}

static void pointers(void) {
    expect_usual_errors();
    CUdeviceptr block = new_block(4096), base;
    CUcontext owner;
    unsigned on = 1, syncs = 0;
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                                   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR};
    void *values[] = {&owner, &syncs, &base};
    OK(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block));
    OK(cuPointerGetAttributes(COUNT(names), names, values, block + 100));
    EXPECT(owner == current_context() && syncs == 1 && base == block, "a block's are wrong");
    FAILS(cuPointerGetAttribute(&owner, names[0], (CUdeviceptr)&on), INVALID_VALUE);
    OK(cuPointerGetAttributes(1, names, values, (CUdeviceptr)&on));
    EXPECT(!owner, "an unknown address has a context");
    CUipcMemHandle whole = {0}, interior = {0};
    block = new_block(8 * MIB);
    OK(cuIpcGetMemHandle(&whole, block));
    OK(cuIpcGetMemHandle(&interior, block + MIB));
    EXPECT(!memcmp(whole.reserved, interior.reserved, sizeof whole.reserved),
           "an interior pointer has an IPC handle of its own");
}

static CUresult ask_device_pointer(CUdeviceptr block) {
    return TRY(
        cuPointerGetAttribute(&(CUdeviceptr){0}, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, block));
}

static void peer_pointers(void) {
    CUdeviceptr block = new_block(4 * MIB);
    CUcontext owner = current_context();
    use_device(1);
    CUresult without_access = ask_device_pointer(block);
    OK(cuCtxEnablePeerAccess(owner, 0));
    EXPECT(ask_device_pointer(block) != CUDA_ERROR_INVALID_VALUE,
           "it has none with access, so do not use the option captures:announced with peers");
    expect_result(without_access, CUDA_ERROR_INVALID_VALUE, "asking without access");
}

static const check CHECKS[] = {
    CHECK(rounding, RETRIED, RISK_NONE,
          "Blocks up to 1 MiB share 2 MiB chunks, and larger ones round up to 2 MiB"),
    CHECK(contents, 0, RISK_NONE, "Small blocks are not cleared, and copies move the right bytes"),
    CHECK(page_rules, NEEDS_PAGES | RETRIED, RISK_NONE,
          "A page is mapped whole, has no IPC handle, and lives until it is unmapped"),
    CHECK(rdma_pages, NEEDS_PAGES, RISK_NONE, "Pages for GPUDirect RDMA work if they are offered"),
    CHECK(host_memory, 0, RISK_NONE,
          "The host can use pinned and managed memory; no copy spans two registrations"),
    CHECK(pointers, 0, RISK_NONE,
          "Bad pointers give the usual errors, and interior ones their block"),
    CHECK(peer_pointers, NEEDS_PEER, RISK_NONE,
          "A peer has a device pointer to a block only once it has access"),
    {0}};

const check_group memory_probes = {"Probes of memory, which gpupool does not depend on", PROBE,
                                   CHECKS};
