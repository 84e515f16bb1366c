/* What the simulated driver reports as a race, and what it does not. */
#include "sim/fixture.h"

#define READS(stream, address, size) OK(gpupool_sim_kernel(stream, address, size, GPUPOOL_SIM_READ))
#define WRITES(stream, address, size) \
    OK(gpupool_sim_kernel(stream, address, size, GPUPOOL_SIM_WRITE))
#define RACES(count) cr_assert_eq(gpupool_sim_race_count(), count, "%s", gpupool_sim_last_race())

static CUstream one, two;
static CUdeviceptr block;

static void set_up(void) {
    start_sim();
    one = new_stream(CU_STREAM_NON_BLOCKING);
    two = new_stream(CU_STREAM_NON_BLOCKING);
    block = new_block(4096);
}

TestSuite(races, .init = set_up);

Test(races, need_a_shared_byte_and_a_write) {
    WRITES(one, block, 100);
    WRITES(two, block + 100, 100);
    READS(one, block + 200, 100);
    READS(two, block + 200, 100);
    RACES(0);
    OK(cuMemsetD8Async(block + 99, 0, 1, two));
    RACES(1);
    cr_assert(strstr(gpupool_sim_last_race(), "memset on stream"));
    WRITES(one, block + 299, 1);
    RACES(2);
}

Test(races, waiting_orders_work_and_asking_does_not) {
    WRITES(one, block, 4096);
    CUevent event = event_on(one);
    OK(cuEventSynchronize(event));
    WRITES(two, block, 4096);
    RACES(0);
    OK(cuEventRecord(event, two));
    FAILS(cuEventQuery(event), NOT_READY);
    FAILS(cuStreamQuery(two), NOT_READY);
    WRITES(one, block, 4096);
    RACES(1);
}

Test(races, the_legacy_stream_orders_blocking_streams) {
    CUstream blocking = new_stream(0);
    WRITES(blocking, block, 4);
    WRITES(NULL, block, 4);
    WRITES(CU_STREAM_PER_THREAD, block, 4);
    RACES(0);
    FAILS(cuStreamQuery(NULL), NOT_READY);
    WRITES(blocking, block, 4);
    RACES(1);
}

Test(races, a_reused_handle_is_a_new_stream) {
    WRITES(one, block, 4);
    OK(cuStreamDestroy(one));
    cr_assert_eq(new_stream(CU_STREAM_NON_BLOCKING), one);
    WRITES(one, block, 4);
    RACES(1);
}

Test(races, aliases_collide_but_are_unmapped_separately) {
    size_t page = 2 * MIB;
    CUdeviceptr old = new_addresses(2 * page), new = old + page;
    CUmemGenericAllocationHandle handle = new_handle(page);
    map(old, page, handle);
    map(new, page, handle);
    WRITES(one, old, 4);
    CUevent left_old = event_on(one);
    WRITES(two, new, 4);
    RACES(1);
    OK(cuEventSynchronize(left_old));
    OK(cuMemUnmap(old, page));
    RACES(1);
    OK(cuMemUnmap(new, page));
    RACES(2);
    OK(cuMemRelease(handle));
    RACES(3);
    FAILS(gpupool_sim_kernel(one, old, 4, GPUPOOL_SIM_READ), ILLEGAL_ADDRESS);
    RACES(4);
}

Test(races, a_later_alias_does_not_hide_work_on_an_earlier_one) {
    CUdeviceptr old = new_addresses(4 * MIB), new = old + 2 * MIB;
    CUmemGenericAllocationHandle handle = new_handle(2 * MIB);
    map(old, 2 * MIB, handle);
    map(new, 2 * MIB, handle);
    WRITES(one, old, 4);
    WRITES(one, new, 4);
    RACES(0);
    OK(cuMemUnmap(old, 2 * MIB));
    RACES(1);
}

Test(races, a_stream_ordered_free_must_follow_all_uses) {
    CUdeviceptr ordered;
    OK(cuMemAllocAsync(&ordered, 4096, one));
    WRITES(one, ordered, 4);
    OK(cuMemFreeAsync(ordered, one));
    RACES(0);
    READS(two, block, 4);
    OK(cuMemFreeAsync(block, one));
    RACES(1);
}

Test(races, the_host_must_wait_for_pinned_memory) {
    char *pinned;
    OK(cuMemHostAlloc((void **)&pinned, 4096, 0));
    OK(cuMemcpyHtoDAsync(block, pinned, 2048, one));
    gpupool_sim_host_access(pinned, 4096, GPUPOOL_SIM_READ);
    gpupool_sim_host_access(pinned + 2048, 2048, GPUPOOL_SIM_WRITE);
    RACES(0);
    gpupool_sim_host_access(pinned + 2047, 1, GPUPOOL_SIM_WRITE);
    RACES(1);
    gpupool_sim_complete();
    gpupool_sim_host_access(pinned, 4096, GPUPOOL_SIM_WRITE);
    RACES(1);
}

Test(races, a_graph_is_checked_at_each_launch) {
    OK(cuStreamBeginCapture(one, CU_STREAM_CAPTURE_MODE_GLOBAL));
    WRITES(one, block, 4);
    order_after(two, one);
    WRITES(two, block, 8);
    WRITES(one, block + 4, 4);
    order_after(one, two);
    CUgraphExec exec = instantiate(end_capture(one));
    RACES(0);
    OK(cuGraphLaunch(exec, one));
    RACES(1);
    OK(cuGraphLaunch(exec, two));
    RACES(2);
    OK(cuMemFree(block));
    OK(cuGraphLaunch(exec, one));
    RACES(5);
}

/* The model keeps every access, and a full vector clock for each stream. */
enum { STREAMS = 4, STEPS = 400 };
typedef struct model {
    int clocks[STREAMS][STREAMS], done[STREAMS], count;
    struct {
        int stream, number, start, end, writes;
    } accesses[STEPS];
} model;

static void join(int *clock, const int *other) {
    for (int i = 0; i < STREAMS; i++)
        clock[i] = clock[i] > other[i] ? clock[i] : other[i];
}

static bool would_race(const model *m, int stream, int start, int end, int writes) {
    for (int i = 0; i < m->count; i++) {
        __typeof__(m->accesses[0]) a = m->accesses[i];
        if (a.number > m->done[a.stream] && a.number > m->clocks[stream][a.stream] &&
            a.start < end && start < a.end && (writes || a.writes))
            return true;
    }
    return false;
}

Test(races, agree_with_a_model_that_forgets_nothing) {
    for (unsigned round = 0, seed = 7; round < 30; round++) {
        model m = {0};
        CUstream streams[STREAMS];
        for (int i = 0; i < STREAMS; i++)
            streams[i] = new_stream(CU_STREAM_NON_BLOCKING);
        for (int step = 0; step < STEPS; step++) {
            int s = rand_r(&seed) % STREAMS, other = rand_r(&seed) % STREAMS;
            int choice = rand_r(&seed) % 20, writes = choice % 2;
            int start = rand_r(&seed) % 64, end = start + 1 + rand_r(&seed) % 16;
            if (choice == 0) {
                OK(cuStreamSynchronize(streams[s]));
                join(m.done, m.clocks[s]);
            } else if (choice < 8) {
                order_after(streams[s], streams[other]);
                join(m.clocks[s], m.clocks[other]);
            } else {
                uint64_t due = gpupool_sim_race_count() + would_race(&m, s, start, end, writes);
                OK(gpupool_sim_kernel(streams[s], block + start, end - start, writes));
                RACES(due);
                m.accesses[m.count++] =
                    (__typeof__(m.accesses[0])){s, ++m.clocks[s][s], start, end, writes};
            }
        }
        OK(cuCtxSynchronize());
    }
    cr_assert_gt(gpupool_sim_race_count(), 100);
}

Test(races, a_lone_streams_kernel_is_remembered_behind_any_number_of_others) {
    for (int others = 1, races = 1; others < 100000; others *= 8, races++) {
        WRITES(one, block, 4);
        for (int i = 0; i < others; i++)
            WRITES(one, block + 4, 4);
        READS(two, block, 4);
        RACES((uint64_t)races);
        OK(cuCtxSynchronize());
    }
}

Test(races, a_kernel_uses_each_of_its_pages_and_no_other) {
    const size_t page = 2 * MIB;
    CUdeviceptr pages = new_addresses(5 * page);
    for (int i = 4; i >= 0; i--)
        map(pages + i * page, page, new_handle(page));
    WRITES(one, pages + 2 * page - 1, page + 2);
    OK(cuMemUnmap(pages, page));
    OK(cuMemUnmap(pages + 4 * page, page));
    RACES(0);
    OK(cuMemUnmap(pages + 2 * page, page));
    RACES(1);
    FAILS(gpupool_sim_kernel(one, pages + page, 3 * page, GPUPOOL_SIM_READ), ILLEGAL_ADDRESS);
    FAILS(gpupool_sim_kernel(one, pages + 4 * page, 1, GPUPOOL_SIM_READ), ILLEGAL_ADDRESS);
}
