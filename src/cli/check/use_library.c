/* The linked library's features, judged by the data that kernels leave. A held kernel keeps a read
 * pending while its buffer is freed, so that reuse too early would show. */
#include "cli/check/buffers.h"
#include "cli/check/capture.h"
#include "cli/check/sharing.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static const size_t SIZES[] = {4, 4 * KIB, 300 * KIB, MIB + 4, 20 * MIB};

/* Frees a buffer while a read of it is pending on `reader`, and writes to the next of its size. */
typedef struct reuse {
    CUstream reader, writer;
    CUdeviceptr (*allocate)(size_t size, CUstream stream);
    void (*free)(CUdeviceptr buffer, CUstream stream);
} reuse;

static void expect_safe_reuse(reuse how, size_t size) {
    CUdeviceptr saved = new_block(size), first = how.allocate(size, how.reader);
    write_pattern(how.reader, first, size, 1);
    hold_stream(how.reader, BRIEFLY);
    launch_copy(how.reader, saved, first, size);
    how.free(first, how.reader);
    CUdeviceptr second = how.allocate(size, how.writer);
    write_pattern(how.writer, second, size, 2);
    OK(cuCtxSynchronize());
    expect_pattern(saved, size, 1, "what was read from a freed buffer");
    expect_pattern(second, size, 2, "a new buffer");
    how.free(second, how.writer);
    OK(cuMemFree(saved));
}

static void expect_all_given_back(void) {
    expect_cache_hits();
    POOL(gpupool_gc(0));
    EXPECT(!pool_stats().alloc_bytes, "a collection left memory in the pool");
}

static CUdeviceptr allocate_block(size_t size, CUstream unused) {
    (void)unused;
    return pool_block(size);
}

static void free_waiting(CUdeviceptr buffer, CUstream unused) {
    (void)unused;
    pool_free(buffer);
}

static void blocks(void) {
    reuse how = {new_stream(), new_stream(), allocate_block, free_waiting};
    for (size_t i = 0; i < COUNT(SIZES); i++)
        expect_safe_reuse(how, SIZES[i]);
    expect_all_given_back();
}

static void pages(void) {
    enum { LIVE = 8, STEPS = 96 };
    CUstream stream = new_stream();
    CUdeviceptr buffers[LIVE] = {0};
    size_t sizes[LIVE];
    for (unsigned step = 0, random = 1; step < STEPS + LIVE; step++) {
        unsigned slot = step % LIVE;
        if (buffers[slot]) {
            OK(cuStreamSynchronize(stream));
            expect_pattern(buffers[slot], sizes[slot], step - LIVE, "a live buffer");
            pool_free_on(buffers[slot], stream);
        }
        if (step >= STEPS)
            continue;
        size_t most = (size_t)KIB << rand_r(&random) % 13;
        sizes[slot] = 4 * (1 + rand_r(&random) % most);
        buffers[slot] = pool_buffer(sizes[slot], stream);
        write_pattern(stream, buffers[slot], sizes[slot], step);
    }
    expect_all_given_back();
}

static void page_moves(void) {
    CUstream stream = new_stream();
    CUdeviceptr saved = new_block(ISLAND), buffers[4];
    for (unsigned i = 0; i < COUNT(buffers); i++) {
        buffers[i] = pool_buffer(ISLAND, stream);
        write_pattern(stream, buffers[i], ISLAND, i);
    }
    uint64_t held_before = pool_stats().alloc_bytes;
    hold_stream(stream, LONG);
    launch_copy(stream, saved, buffers[2], ISLAND);
    pool_free_on(buffers[0], stream);
    pool_free_on(buffers[2], stream);
    CUdeviceptr joined = pool_buffer(2 * ISLAND, stream);
    write_pattern(stream, joined, 2 * ISLAND, 4);
    if (!is_held())
        check_note("the move ended after the kernel that was queued before it");
    release_held_kernel();
    OK(cuStreamSynchronize(stream));
    expect_pattern(saved, ISLAND, 2, "what was read at the old address");
    expect_pattern(joined, 2 * ISLAND, 4, "the buffer of moved pages");
    expect_pattern(buffers[1], ISLAND, 1, "a live neighbour");
    expect_pattern(buffers[3], ISLAND, 3, "a live neighbour");
    if (pool_stats().alloc_bytes >= held_before + 2 * ISLAND)
        check_skip("the pool grew, and moved no page");
}

static CUstream bystander;

static void free_after_recording(CUdeviceptr buffer, CUstream user) {
    POOL(gpupool_record_stream((void *)buffer, user));
    pool_free_on(buffer, bystander);
}

static void free_deferred(CUdeviceptr buffer, CUstream unused) {
    (void)unused;
    POOL(gpupool_free_deferred((void *)buffer));
}

static CUdeviceptr stray;
static CUstream stray_stream;

static void free_stray(void) {
    pool_free_on(stray, stray_stream);
}

static void free_with_no_context(CUdeviceptr buffer, CUstream stream) {
    stray = buffer;
    stray_stream = stream;
    pthread_join(start_thread(free_stray, NULL), NULL);
}

static void streams(void) {
    CUstream reader = new_stream(), writer = new_stream();
    bystander = writer;
    const struct {
        const char *name;
        reuse how;
    } cases[] = {{"one stream", {reader, reader, pool_buffer, pool_free_on}},
                 {"two streams", {reader, writer, pool_buffer, pool_free_on}},
                 {"a recorded stream", {reader, writer, pool_buffer, free_after_recording}},
                 {"a deferred free", {reader, writer, pool_buffer, free_deferred}},
                 {"a synchronous free", {reader, writer, pool_buffer, free_waiting}},
                 {"a free on a thread with no context",
                  {reader, writer, pool_buffer, free_with_no_context}}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        check_case("%s", cases[i].name);
        expect_safe_reuse(cases[i].how, 4 * KIB);
        expect_safe_reuse(cases[i].how, 8 * MIB);
    }
    check_case("attached streams");
    POOL(gpupool_stream_attach(reader));
    POOL(gpupool_stream_attach(writer));
    expect_safe_reuse(cases[1].how, 8 * MIB);
    POOL(gpupool_stream_detach(reader));
    POOL(gpupool_stream_detach(writer));
    expect_all_given_back();
}

static bool graph_memory_is_back(void) {
    POOL(gpupool_gc(0));
    return !pool_stats().alloc_bytes;
}

static void graphs(void) {
    size_t size = 8 * MIB;
    CUstream stream = new_stream();
    CUdeviceptr input = new_block(size), output = new_block(size);
    load_kernels();
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CUdeviceptr scratch = pool_buffer(size, stream);
    launch_copy(stream, scratch, input, size);
    launch_copy(stream, output, scratch, size);
    pool_free_on(scratch, stream);
    CUgraphExec graph = finish_graph(stream);
    for (unsigned replay = 0; replay < 2; replay++) {
        CUdeviceptr other = pool_buffer(size, stream);
        write_pattern(stream, other, size, 9);
        write_pattern(stream, input, size, replay);
        OK(cuGraphLaunch(graph, stream));
        OK(cuStreamSynchronize(stream));
        expect_pattern(output, size, replay, "the graph's output");
        expect_pattern(other, size, 9, "a buffer from after the capture");
        pool_free_on(other, stream);
        POOL(gpupool_gc(0));
    }
    OK(cuGraphExecDestroy(graph));
    EXPECT(eventually(graph_memory_is_back, 5), "the graph's memory did not come back");
}

static void pinned_memory(void) {
    size_t size = 2 * MIB;
    CUstream stream = new_stream();
    CUdeviceptr saved = new_block(size);
    for (unsigned char waits = 0; waits < 2; waits++) {
        void *first, *second;
        check_case(waits ? "a synchronous free" : "a stream-ordered free");
        POOL(gpupool_alloc_pinned(&first, size));
        memset(first, 1 + waits, size);
        hold_stream(stream, BRIEFLY);
        OK(cuMemcpyHtoDAsync(saved, first, size, stream));
        POOL(waits ? gpupool_free_pinned(first) : gpupool_free_pinned_async(first, stream));
        POOL(gpupool_alloc_pinned(&second, size));
        EXPECT(second != first || !is_held(), "it was handed out while a copy was pending");
        memset(second, 9, size);
        OK(cuStreamSynchronize(stream));
        expect_bytes(saved, size, 1 + waits, "what was copied from a freed buffer");
        POOL(gpupool_free_pinned(second));
    }
}

static void locks(void) {
    size_t size = 4 * MIB;
    CUstream stream = new_stream();
    for (int ordered = 0; ordered < 2; ordered++) {
        CUdeviceptr (*allocate)(size_t, CUstream) = ordered ? pool_buffer : allocate_block;
        CUdeviceptr locked = allocate(size, stream);
        write_pattern(stream, locked, size, 1);
        POOL(gpupool_lock((void *)locked));
        (ordered ? pool_free_on : free_waiting)(locked, stream);
        POOL(gpupool_gc(0));
        CUdeviceptr other = allocate(size, stream);
        write_pattern(stream, other, size, 2);
        OK(cuStreamSynchronize(stream));
        expect_pattern(locked, size, 1, "a locked buffer that was freed");
        POOL(gpupool_unlock((void *)locked));
        pool_free(other);
    }
    EXPECT(!pool_stats().lock_bytes, "an unlocked buffer is still in use");
}

static void ipc(void) {
    share_reused_buffers(pool_block, pool_free);
}

static void peers(void) {
    size_t size = 8 * MIB;
    CUcontext owner = current_context();
    CUstream stream = new_stream();
    CUdeviceptr earlier = pool_buffer(size, stream), control = new_block(size);
    launch_fill(stream, control, size, 1);
    OK(cuStreamSynchronize(stream));
    CUcontext peer = use_peer();
    CUstream peer_stream = new_stream();
    CUdeviceptr saved = new_block(size);
    launch_copy(peer_stream, saved, control, size);
    if (TRY(cuStreamSynchronize(peer_stream)) || word_at(saved) != 0x01010101)
        check_skip("the peer cannot read even the driver's own blocks");
    OK(cuCtxSetCurrent(owner));
    POOL(gpupool_enable_peer_access(0, 1));
    const CUdeviceptr buffers[] = {earlier, pool_buffer(8 * size, stream), pool_block(size)};
    for (unsigned i = 0; i < COUNT(buffers); i++) {
        write_pattern(stream, buffers[i], size, i);
        OK(cuStreamSynchronize(stream));
        OK(cuCtxSetCurrent(peer));
        hold_stream(peer_stream, BRIEFLY);
        launch_copy(peer_stream, saved, buffers[i], size);
        OK(cuCtxSetCurrent(owner));
        POOL(gpupool_record_stream((void *)buffers[i], peer_stream));
        pool_free_on(buffers[i], stream);
        write_pattern(stream, i < 2 ? pool_buffer(size, stream) : pool_block(size), size, 9);
        OK(cuStreamSynchronize(peer_stream));
        expect_pattern(saved, size, i, "what the peer read");
    }
}

static void out_of_memory(void) {
    CUstream stream = new_stream();
    void *refused;
    size_t size = impossible_size();
    CUdeviceptr kept = pool_buffer(8 * MIB, stream);
    write_pattern(stream, kept, 8 * MIB, 1);
    POOL_GIVES(gpupool_alloc(&refused, size), GPUPOOL_ERROR_OUT_OF_MEMORY);
    /* From here on a limit stands for the device, so that other jobs lose nothing. */
    POOL(gpupool_configure("limit:128MiB"));
    pool_free(pool_block(96 * MIB));
    pool_free_on(pool_buffer(96 * MIB, stream), stream);
    pool_block(96 * MIB);
    POOL_GIVES(gpupool_alloc_async(&refused, 96 * MIB, stream), GPUPOOL_ERROR_OUT_OF_MEMORY);
    OK(cuStreamSynchronize(stream));
    expect_pattern(kept, 8 * MIB, 1, "a live buffer");
}

static void use_every_kind(void) {
    CUstream stream = new_stream();
    expect_safe_reuse((reuse){stream, stream, allocate_block, free_waiting}, 4 * MIB);
    expect_safe_reuse((reuse){stream, new_stream(), pool_buffer, pool_free_on}, 4 * MIB);
    release_held_kernel();
}

static void contexts(void) {
    use_every_kind();
    check_case("a created context");
    CUcontext created = use_new_context();
    use_every_kind();
    OK(cuCtxDestroy(created));
    check_case("after a reset");
    OK(cuDevicePrimaryCtxReset(0));
    use_device(0);
    use_every_kind();
    expect_all_given_back();
}

static void green_contexts(void) {
    CUcontext primary = current_context();
    use_green_context();
    use_every_kind();
    OK(cuCtxSetCurrent(primary));
    expect_all_given_back();
}

static void churn(void) {
    static atomic_uint threads_started;
    unsigned own_seed = ++threads_started;
    CUstream stream = new_stream();
    for (unsigned step = 0; step < 48; step++) {
        size_t size = SIZES[step % 4];
        bool ordered = step % 3;
        CUdeviceptr buffer = ordered ? pool_buffer(size, stream) : pool_block(size);
        write_pattern(stream, buffer, size, own_seed);
        OK(cuStreamSynchronize(stream));
        expect_pattern(buffer, size, own_seed, "a thread's buffer");
        (ordered ? pool_free_on : free_waiting)(buffer, stream);
    }
}

static void threads(void) {
    pthread_t workers[4];
    load_kernels();
    for (size_t i = 0; i < COUNT(workers); i++)
        workers[i] = start_thread(churn, current_context());
    for (size_t i = 0; i < COUNT(workers); i++)
        pthread_join(workers[i], NULL);
    expect_all_given_back();
}

static const check CHECKS[] = {
    CHECK(blocks, 0, RISK_CACHE, "A freed block is reused only after the kernels that read it"),
    CHECK(pages, NEEDS_PAGES, RISK_PAGES, "Stream-ordered buffers of many sizes keep their data"),
    CHECK(page_moves, NEEDS_PAGES, RISK_PAGES,
          "Idle pages move into one buffer while a read at their old address is pending"),
    CHECK(streams, 0, RISK_CACHE, "Each kind of free keeps a buffer from another stream's writes"),
    CHECK(graphs, 0, RISK_CAPTURES,
          "A graph keeps its memory through replays, and then returns it"),
    CHECK(pinned_memory, 0, RISK_CACHE, "Pinned memory is reused only after the copies from it"),
    CHECK(locks, 0, RISK_CACHE, "A locked buffer keeps its data through a free and a collection"),
    CHECK(ipc, NEEDS_PARTNER, RISK_CACHE, "Another process reads and writes reused blocks"),
    CHECK(peers, NEEDS_PEER, RISK_CACHE, "A peer reads pages and blocks, and they wait for it"),
    CHECK(out_of_memory, 0, RISK_FULL_DEVICE,
          "Running out releases the caches, fails cleanly and spares live data"),
    CHECK(contexts, 0, RISK_CONTEXTS, "The pool outlives a destroyed context and a reset"),
    CHECK(green_contexts, 0, RISK_GREEN, "Both kinds of buffer work in a green context"),
    CHECK(threads, 0, RISK_CACHE, "Four threads allocate at once, and each keeps its data"),
    {0}};

const check_group library_features = {"The library", FEATURE, CHECKS};
