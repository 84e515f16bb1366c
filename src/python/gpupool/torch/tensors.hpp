/* Allocating and freeing: the path of every tensor. */
#pragma once

#include "reports.hpp"

namespace gpupool_torch {

/* PyTorch's own streams have id 0 or a small odd id, and are never destroyed. An ExternalStream's
 * id is its handle, and it may be. */
constexpr c10::StreamId own_stream_ids = 4096;

struct device_state {
    std::atomic<gpupool_pool *> pool{nullptr}; /* set once the device has started */
    std::atomic<bool> attached[own_stream_ids / 2 + 1]{};
    private_pools pools;
    std::atomic<double> fraction{1.0};
    gpupool_stats at_last_reset{}; /* under state::mutex */
};

/* Never destroyed: tensors are freed during exit. */
inline struct state {
    std::atomic<int> device_count{0};
    device_state *devices = nullptr;
    history past;
    std::mutex mutex;
    std::vector<OutOfMemoryObserver> oom_observers;
} &shared = *new state;

inline device_state &state_of(DeviceIndex device) {
    TORCH_CHECK(device >= 0 && device < shared.device_count, "invalid device ", int(device),
                ", or CUDA is not initialized");
    return shared.devices[device];
}

inline void apply_fraction(DeviceIndex device, double fraction) {
    gpupool_device_info info;
    check(gpupool_get_device_info(device, &info));
    size_t limit = fraction < 1 ? size_t(fraction * double(info.total_bytes)) : GPUPOOL_NO_LIMIT;
    check(gpupool_pool_set_limit(device_pool(device), limit));
    state_of(device).fraction = fraction;
}

inline device_state &start(DeviceIndex device) {
    device_state &state = state_of(device);
    if (state.pool)
        return state;
    std::lock_guard guard(shared.mutex);
    if (double share = CUDAAllocatorConfig::per_process_memory_fraction(); share < 1 && !state.pool)
        apply_fraction(device, share);
    state.pool = device_pool(device);
    return state;
}

/* Prepares a stream's device and, if the stream is PyTorch's own, attaches it for good. */
inline device_state &attach(c10::cuda::CUDAStream stream) {
    c10::StreamId id = stream.id();
    DeviceIndex device = stream.device_index();
    if (id != 0 && (id % 2 == 0 || id < 0 || id >= own_stream_ids))
        return start(device);
    device_state &state = state_of(device);
    std::atomic<bool> &attached = state.attached[(id + 1) / 2];
    if (C10_UNLIKELY(!attached.load(std::memory_order_acquire))) {
        start(device);
        c10::cuda::CUDAGuard guard(device);
        check(gpupool_stream_attach(stream.stream()));
        attached.store(true, std::memory_order_release);
    }
    return state;
}

/* The history, the profiler and the stream sanitizer. */
inline bool observed() {
    return shared.past.enabled() || c10::memoryProfilingEnabled() ||
           c10::impl::GPUTrace::get_trace();
}

enum class change { allocated, freeing };

C10_NOINLINE inline void tell_observers(void *ptr, change what) {
    gpupool_range buffer;
    if (gpupool_find(ptr, &buffer) != GPUPOOL_OK)
        return;
    bool freeing = what == change::freeing;
    auto device = DeviceIndex(buffer.device);
    if (shared.past.enabled()) {
        MempoolId_t pool = state_of(device).pools.name(buffer.graph_pool);
        freeing ? shared.past.freed(buffer, pool) : shared.past.allocated(buffer, pool);
    }
    if (c10::memoryProfilingEnabled()) {
        gpupool_stats stats = pool_stats(device);
        auto size = int64_t(buffer.size);
        c10::reportMemoryUsageToProfiler(ptr, freeing ? -size : size,
                                         stats.lock_bytes - (freeing ? size : 0), stats.alloc_bytes,
                                         {c10::kCUDA, device});
    }
    if (const auto *tracer = c10::impl::GPUTrace::get_trace()) {
        auto address = reinterpret_cast<uintptr_t>(ptr);
        freeing ? (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, address)
                : (*tracer)->trace_gpu_memory_allocation(c10::kCUDA, address);
    }
}

[[noreturn]] inline void throw_out_of_memory(DeviceIndex device, size_t size, cudaStream_t stream) {
    gpupool_oom_report report;
    check(gpupool_get_oom_report(device, size, &report));
    gpupool_stats stats = pool_stats(device);
    if (shared.past.enabled())
        shared.past.ran_out(device, size, stream, report.free_bytes);
    c10::reportOutOfMemoryToProfiler(int64_t(size), stats.lock_bytes, stats.alloc_bytes,
                                     {c10::kCUDA, device});
    std::unique_lock guard(shared.mutex);
    std::vector<OutOfMemoryObserver> observers = shared.oom_observers;
    guard.unlock();
    for (const OutOfMemoryObserver &observer : observers)
        observer(device, size, std::min(report.limit_bytes, report.total_bytes), report.free_bytes);
    C10_THROW_ERROR(OutOfMemoryError, oom_message(report));
}

/* Frees, among others, the shared tensors that their receivers have let go. */
inline bool run_free_memory_callbacks() {
    bool freed = false;
    for (const std::string &name : c10::FreeCudaMemoryCallbacksRegistry()->Keys())
        freed |= c10::FreeCudaMemoryCallbacksRegistry()->Create(name)->Execute();
    return freed;
}

inline void *allocate_on(device_state &state, DeviceIndex device, cudaStream_t stream,
                         size_t size) {
    void *ptr;
    gpupool_graph_pool *private_pool = state.pools.route(stream);
    auto attempt = [&] {
        return private_pool ? gpupool_graph_pool_alloc(private_pool, &ptr, size, stream)
                            : gpupool_pool_alloc_async(state.pool, &ptr, size, 0, stream);
    };
    gpupool_status status = attempt();
    if (C10_UNLIKELY(status != GPUPOOL_OK)) {
        if (status == GPUPOOL_ERROR_OUT_OF_MEMORY && run_free_memory_callbacks())
            status = attempt();
        if (status == GPUPOOL_ERROR_OUT_OF_MEMORY)
            throw_out_of_memory(device, size, stream);
        check(status);
    }
    if (C10_UNLIKELY(observed()))
        tell_observers(ptr, change::allocated);
    return ptr;
}

inline gpupool_status give_back(void *ptr) {
    if (C10_UNLIKELY(ptr && observed()))
        tell_observers(ptr, change::freeing);
    return gpupool_free_on_own_stream(ptr);
}

/* Runs in destructors, so it cannot throw. The other errors are a forked child's, those of a driver
 * that is shutting down, and a failed kernel's, which PyTorch reports at its next call. */
inline void deleter(void *ptr) {
    if (C10_UNLIKELY(give_back(ptr) == GPUPOOL_ERROR_INVALID_POINTER))
        TORCH_WARN("gpupool: ", gpupool_last_error());
}

inline c10::DataPtr owning(void *ptr, DeviceIndex device) {
    return {ptr, ptr, deleter, {c10::kCUDA, device}};
}

} // namespace gpupool_torch
