#include "cli/lab/device.h"

#include "cli/cli.h"
#include "core/size.h"
#include "driver/driver.h"
#include <dlfcn.h>
#include <gpupool/gpupool.h>
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

typedef struct holding {
    uint64_t address, size;
    CUmemGenericAllocationHandle handle; /* of a page */
} holding;

static gpupool_rival_device device;
static bool on_gpu;
static void *holdings;
static uint64_t memory_calls;
static __typeof__(gpupool_sim_get_counters) *sim_counters;
static __typeof__(gpupool_sim_reset_peak) *sim_reset_peak;

static void check(CUresult result, const char *function) {
    if (result != CUDA_SUCCESS)
        exit(cli_error("%s failed: %s", function, gp_driver_error_name(result)));
}

bool device_memory_call(CUresult result, const char *function) {
    memory_calls++;
    if (result != CUDA_ERROR_OUT_OF_MEMORY)
        check(result, function);
    return result == CUDA_SUCCESS;
}

static int by_address(const void *left, const void *right) {
    const holding *a = left, *b = right;
    return (a->address > b->address) - (a->address < b->address);
}

static void hold(holding held) {
    holding *copy = cli_checked(malloc(sizeof *copy));
    *copy = held;
    cli_checked(tsearch(copy, &holdings, by_address));
}

static holding let_go(uint64_t address) {
    holding held = {.address = address}, **found = tfind(&held, &holdings, by_address);
    if (!found)
        exit(cli_error("the allocator gave back 0x%" PRIx64 ", which it does not hold", address));
    holding *copy = *found;
    held = *copy;
    tdelete(copy, &holdings, by_address);
    free(copy);
    return held;
}

static range_visitor visitor;

static void visit_node(const void *node, VISIT order, int depth) {
    const holding *held = *(holding *const *)node;
    (void)depth;
    if (order == postorder || order == leaf)
        visitor(held->address, held->size);
}

void device_visit_held(range_visitor visit) {
    visitor = visit;
    twalk(holdings, visit_node);
}

static uint64_t allocate(uint64_t size) {
    CUdeviceptr address;
    if (!device_memory_call(gp_cu.mem_alloc(&address, size), "cuMemAlloc"))
        return 0;
    hold((holding){address, size, 0});
    return address;
}

static void release(uint64_t address) {
    device_memory_call(gp_cu.mem_free(let_go(address).address), "cuMemFree");
}

static uint64_t free_bytes(void) {
    size_t available, total;
    check(gp_cu.mem_get_info(&available, &total), "cuMemGetInfo");
    return available;
}

static void synchronize(unsigned stream) {
    check(gp_cu.stream_synchronize(device.streams[stream]), "cuStreamSynchronize");
}

static void record(CUevent *event, unsigned stream) {
    if (!*event)
        check(gp_cu.event_create(event, CU_EVENT_DISABLE_TIMING), "cuEventCreate");
    check(gp_cu.event_record(*event, device.streams[stream]), "cuEventRecord");
}

static bool has_finished(CUevent event) {
    CUresult result = gp_cu.event_query(event);
    if (result != CUDA_ERROR_NOT_READY)
        check(result, "cuEventQuery");
    return result == CUDA_SUCCESS;
}

static void follow(unsigned stream, unsigned other) {
    static CUevent event;
    record(&event, other);
    check(gp_cu.stream_wait_event(device.streams[stream], event, 0), "cuStreamWaitEvent");
}

static uint64_t reserve(uint64_t size) {
    CUdeviceptr address;
    CUresult result = gp_cu.address_reserve(&address, size, GP_CHUNK, 0, 0);
    return device_memory_call(result, "cuMemAddressReserve") ? address : 0;
}

static void unmap(uint64_t address, uint64_t size) {
    device_memory_call(gp_cu.mem_unmap(address, size), "cuMemUnmap");
    for (uint64_t end = address + size; address < end;) {
        holding page = let_go(address);
        device_memory_call(gp_cu.mem_release(page.handle), "cuMemRelease");
        address += page.size;
    }
}

static bool map(uint64_t address, uint64_t size, uint64_t page_size) {
    CUmemAllocationProp kind = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    for (uint64_t done = 0; done < size; done += page_size) {
        holding page = {address + done, page_size, 0};
        if (!device_memory_call(gp_cu.mem_create(&page.handle, page_size, &kind, 0),
                                "cuMemCreate")) {
            if (done)
                unmap(address, done);
            return false;
        }
        check(gp_cu.mem_map(page.address, page_size, 0, page.handle, 0), "cuMemMap");
        memory_calls++;
        hold(page);
    }
    CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (device_memory_call(gp_cu.mem_set_access(address, size, &access, 1), "cuMemSetAccess"))
        return true;
    unmap(address, size);
    return false;
}

bool device_load_driver(lab_setup setup) {
    if (setup.gpu && setup.lag)
        return !cli_error("--lag needs the simulated driver, since a GPU's kernels cannot be made "
                          "to last a number of events; leave out --gpu");
    if (!setup.gpu && !cli_load_sim())
        return false;
    if (!setup.gpu)
        unsetenv("CUDA_VISIBLE_DEVICES"); /* it speaks of the machine's real GPUs */
    const char *problem = gp_driver_open();
    if (problem)
        cli_error("%s; without --gpu the replay is simulated", problem);
    return !problem;
}

void *device_sim_control(const char *name) {
    return dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
}

static void configure(const char *settings) {
    const char *problem = SIM_CONTROL(gpupool_sim_configure)(settings);
    if (problem)
        exit(cli_error("cannot simulate that device: %s", problem));
}

static void open_driver(lab_setup setup) {
    if (!device_load_driver(setup))
        exit(CLI_BAD_INPUT);
    sim_counters = SIM_CONTROL(gpupool_sim_get_counters);
    sim_reset_peak = SIM_CONTROL(gpupool_sim_reset_peak);
    if (!setup.gpu && !sim_counters)
        exit(cli_error("another CUDA driver is loaded already, so the simulated one cannot be"));
    if (!setup.gpu && setup.capacity) {
        char settings[32];
        snprintf(settings, sizeof settings, "free:%" PRIu64, setup.capacity);
        configure(settings);
    }
    if (setup.lag) /* the replay reports them, once */
        configure("races:quiet");
}

/* A real device is made smaller by taking the rest of its memory. */
static void leave_free(uint64_t capacity) {
    uint64_t available = free_bytes();
    if (capacity > available)
        exit(cli_error("the GPU has only %s free", gp_size(available).text));
    CUdeviceptr ballast;
    uint64_t excess = (available - capacity) / GP_CHUNK * GP_CHUNK;
    if (excess)
        check(gp_cu.mem_alloc(&ballast, excess), "cuMemAlloc");
}

const gpupool_rival_device *device_open(lab_setup setup, unsigned stream_count) {
    CUcontext context;
    CUstream *streams = cli_checked(calloc(stream_count, sizeof *streams));
    device = (gpupool_rival_device){0,          stream_count, streams,     allocate, release,
                                    free_bytes, synchronize,  reserve,     map,      unmap,
                                    follow,     record,       has_finished};
    on_gpu = setup.gpu;
    open_driver(setup);
    check(gp_cu.init(0), "cuInit");
    check(gp_cu.primary_retain(&context, 0), "cuDevicePrimaryCtxRetain");
    check(gp_cu.ctx_set_current(context), "cuCtxSetCurrent");
    for (unsigned i = 0; i < stream_count; i++)
        check(gp_cu.stream_create(&streams[i], CU_STREAM_NON_BLOCKING), "cuStreamCreate");
    if (setup.gpu && setup.capacity)
        leave_free(setup.capacity);
    device.capacity = free_bytes();
    return &device;
}

bool device_is_simulated(void) {
    return sim_counters;
}

gpupool_sim_counters device_counters(void) {
    if (sim_counters)
        return sim_counters(0);
    gpupool_stats pools = {0};
    gpupool_peek_stats(0, &pools);
    return (gpupool_sim_counters){.memory_calls = memory_calls + pools.driver_calls};
}

uint64_t device_sample_reserved(void) {
    if (on_gpu) {
        uint64_t available = free_bytes();
        return available < device.capacity ? device.capacity - available : 0;
    }
    uint64_t peak = sim_counters(0).peak_bytes;
    sim_reset_peak(0);
    return peak;
}
