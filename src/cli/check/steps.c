#include "cli/check/steps.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* From cuda.h of CUDA 12.4, whose CUdevResource has 144 bytes. */
enum { RESOURCE_TYPE_SM = 1, GREEN_CTX_DEFAULT_STREAM = 1, RESOURCE_BYTES = 1024 };

const CUmemAllocationProp ON_DEVICE = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};

CUcontext use_device(int device) {
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxSetCurrent(context));
    return context;
}

CUcontext use_new_context(void) {
    CUcontext context;
    OK(cuCtxCreate_v2(&context, 0, 0));
    return context;
}

CUcontext try_green_context(void) {
    _Alignas(16) unsigned char whole_device[RESOURCE_BYTES] = {0};
    void *share, *green;
    CUcontext context;
    if (cu.version < 12040 || !cu.cuDeviceGetDevResource ||
        TRY(cuDeviceGetDevResource(0, whole_device, RESOURCE_TYPE_SM)) ||
        TRY(cuDevResourceGenerateDesc(&share, whole_device, 1)) ||
        TRY(cuGreenCtxCreate(&green, share, 0, GREEN_CTX_DEFAULT_STREAM)))
        return NULL;
    OK(cuCtxFromGreenCtx(&context, green));
    OK(cuCtxSetCurrent(context));
    return context;
}

CUcontext use_green_context(void) {
    CUcontext context = try_green_context();
    if (!context)
        check_skip("this driver or card makes no green context");
    return context;
}

CUcontext use_peer(void) {
    CUcontext owner = current_context(), peer;
    CUresult result = TRY(cuDevicePrimaryCtxRetain(&peer, 1));
    if (result)
        check_skip("the peer gives no context: %s", result_name(result));
    OK(cuCtxSetCurrent(peer));
    OK(cuCtxEnablePeerAccess(owner, 0));
    return peer;
}

CUcontext current_context(void) {
    CUcontext context;
    OK(cuCtxGetCurrent(&context));
    return context;
}

/* An attribute that is newer than the driver counts as 0. */
int device_attribute(CUdevice_attribute attribute, int device) {
    int value;
    return cu.cuDeviceGetAttribute(&value, attribute, device) == CUDA_SUCCESS ? value : 0;
}

size_t free_bytes(void) {
    size_t available, total;
    OK(cuMemGetInfo(&available, &total));
    return available;
}

size_t impossible_size(void) {
    size_t total;
    OK(cuDeviceTotalMem(&total, 0));
    bool under_wsl = access("/dev/dxg", F_OK) == 0;
    bool spills = under_wsl || device_attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED, 0);
    return (total / GIB + 1) * GIB * (spills ? 1024 : 1);
}

typedef struct thread_start {
    void (*body)(void);
    CUcontext context;
} thread_start;

static void *run_thread(void *argument) {
    thread_start start = *(thread_start *)argument;
    free(argument);
    if (start.context)
        OK(cuCtxSetCurrent(start.context));
    start.body();
    return NULL;
}

pthread_t start_thread(void (*body)(void), CUcontext context) {
    pthread_t thread;
    thread_start *start = malloc(sizeof *start);
    EXPECT(start, "out of host memory");
    *start = (thread_start){body, context};
    EXPECT(!pthread_create(&thread, NULL, run_thread, start), "cannot start a thread");
    return thread;
}

CUdeviceptr new_block(size_t size) {
    CUdeviceptr block;
    OK(cuMemAlloc(&block, size));
    return block;
}

void free_block(CUdeviceptr block) {
    OK(cuMemFree(block));
}

CUstream new_stream(void) {
    CUstream stream;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUevent event_on(CUstream stream) {
    CUevent event;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    OK(cuEventRecord(event, stream));
    return event;
}

void order_after(CUstream later, CUstream earlier) {
    OK(cuStreamWaitEvent(later, event_on(earlier), 0));
}

size_t page_size(void) {
    size_t least;
    OK(cuMemGetAllocationGranularity(&least, &ON_DEVICE, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    return (2 * MIB + least - 1) / least * least;
}

CUdeviceptr new_addresses(size_t size) {
    CUdeviceptr addresses;
    OK(cuMemAddressReserve(&addresses, size, 0, 0, 0));
    return addresses;
}

CUmemGenericAllocationHandle new_page(size_t size) {
    CUmemGenericAllocationHandle page;
    OK(cuMemCreate(&page, size, &ON_DEVICE, 0));
    return page;
}

CUresult grant(CUdeviceptr address, size_t size, int devices) {
    CUmemAccessDesc access[2] = {0};
    for (int i = 0; i < (int)COUNT(access); i++) {
        access[i].location = (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = i};
        access[i].flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    }
    return TRY(cuMemSetAccess(address, size, access, devices));
}

void map_page(CUdeviceptr address, size_t size, CUmemGenericAllocationHandle page) {
    OK(cuMemMap(address, size, 0, page, 0));
    expect_result(grant(address, size, 1), CUDA_SUCCESS, "cuMemSetAccess");
}

CUdeviceptr new_mapped_pages(size_t count) {
    size_t size = page_size();
    CUdeviceptr address = new_addresses(count * size);
    for (size_t i = 0; i < count; i++)
        OK(cuMemMap(address + i * size, size, 0, new_page(size), 0));
    expect_result(grant(address, count * size, 1), CUDA_SUCCESS, "cuMemSetAccess");
    return address;
}

CUresult try_page(const CUmemAllocationProp *kind, size_t size, CUdeviceptr *address) {
    CUmemGenericAllocationHandle page;
    CUresult result = TRY(cuMemCreate(&page, size, kind, 0));
    if (result)
        return result;
    *address = new_addresses(size);
    result = TRY(cuMemMap(*address, size, 0, page, 0));
    if (!result && (result = grant(*address, size, 1)))
        OK(cuMemUnmap(*address, size));
    if (result) {
        OK(cuMemRelease(page));
        OK(cuMemAddressFree(*address, size));
    }
    return result;
}

CUmemAllocationProp rdma_page_kind(void) {
    CUmemAllocationProp kind = ON_DEVICE;
    kind.allocFlags.gpuDirectRDMACapable =
        device_attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 0) != 0;
    return kind;
}

static size_t stripe_size(size_t offset, size_t size) {
    return size - offset < MIB ? size - offset : MIB;
}

static unsigned char stripe_byte(size_t offset, unsigned seed) {
    return (offset / MIB + 37 * seed) % 255 + 1;
}

void write_pattern(CUstream stream, CUdeviceptr to, size_t size, unsigned seed) {
    for (size_t offset = 0; offset < size; offset += MIB)
        launch_fill(stream, to + offset, stripe_size(offset, size), stripe_byte(offset, seed));
}

void expect_bytes(CUdeviceptr address, size_t size, unsigned char byte, const char *what) {
    unsigned char *seen = malloc(MIB);
    EXPECT(seen, "out of host memory");
    for (size_t offset = 0; offset < size; offset += MIB) {
        size_t part = stripe_size(offset, size), at = 0;
        OK(cuMemcpyDtoH(seen, address + offset, part));
        if (*seen == byte && memcmp(seen, seen + 1, part - 1) == 0)
            continue;
        while (seen[at] == byte)
            at++;
        check_fail("%s holds 0x%02x where it should hold 0x%02x", what, seen[at], byte);
    }
    free(seen);
}

void expect_pattern(CUdeviceptr address, size_t size, unsigned seed, const char *what) {
    for (size_t offset = 0; offset < size; offset += MIB)
        expect_bytes(address + offset, stripe_size(offset, size), stripe_byte(offset, seed), what);
}

unsigned word_at(CUdeviceptr address) {
    unsigned word;
    OK(cuMemcpyDtoH(&word, address, sizeof word));
    return word;
}

bool eventually(bool (*condition)(void), int seconds) {
    for (int poll = 0; poll < seconds * 5000 && !condition(); poll++)
        usleep(200);
    return condition();
}
