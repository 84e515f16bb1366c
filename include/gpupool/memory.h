/* Allocating, freeing and locking buffers.
 *
 * Every buffer is aligned to 512 bytes. A size of 0 gives NULL and success, and freeing NULL
 * succeeds. A failed allocation sets *ptr to NULL. Each free function takes any kind of buffer. */
#ifndef GPUPOOL_MEMORY_H
#define GPUPOOL_MEMORY_H

#include <gpupool/status.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The same type as cudaStream_t and CUstream. NULL is the legacy default stream; code built for
 * per-thread default streams passes cudaStreamPerThread. */
typedef struct CUstream_st *gpupool_stream;

/* Like cudaMalloc: a whole driver allocation in the current context, usable on any stream at once.
 * Waits for the device only when memory has run out.
 * Errors: _OUT_OF_MEMORY; _CAPTURE in an announced capture, where the driver refuses cuMemAlloc. */
gpupool_status gpupool_alloc(void **ptr, size_t size);

/* Like cudaFree: waits for the buffer's context, the current one and their peers, then caches it.
 * It leaves other threads' captures as cudaFree does.
 * Errors: _INVALID_POINTER; _DRIVER if the wait fails, and _CAPTURE where the driver would refuse
 * cuMemFree of a block. After those two the buffer is still the caller's. */
gpupool_status gpupool_free(void *ptr);

/* Like cudaMallocAsync: memory on the stream's device, for work ordered after this point of the
 * stream. While the stream is being captured the memory belongs to the graph, and returns to the
 * pool once it is freed and the graph is gone. Waits only when memory has run out.
 * Errors: _OUT_OF_MEMORY; _CAPTURE if the stream's capture is broken. */
gpupool_status gpupool_alloc_async(void **ptr, size_t size, gpupool_stream stream);

/* Like cudaFreeAsync: all use of the buffer must be ordered before this point of the stream, or
 * declared with gpupool_record_stream. A default stream is the current context's; if that is not
 * the buffer's, the buffer also outlasts the work in its own.
 * Errors: _INVALID_POINTER; _INVALID_ARGUMENT for ordinary host memory. */
gpupool_status gpupool_free_async(void *ptr, gpupool_stream stream);

/* A free for destructors, which know no stream. If the buffer was allocated on a stream that is
 * still attached, frees it on that stream. Otherwise it is reused only after the work that
 * gpupool_free would wait for. Telling when that is over takes a wait, unless captures are
 * announced and the driver is for CUDA 12.5 or later. So without those, this waits as gpupool_free
 * does each time that such frees have piled up past both 256 MiB and the peak of live bytes.
 * Errors: _INVALID_POINTER. */
gpupool_status gpupool_free_deferred(void *ptr);

/* The free of a framework, whose buffers each belong to the stream that they were allocated on.
 * That stream may reuse the buffer at once, even if it is not attached; it may also have been
 * destroyed. All other use must be ordered before it, or declared with gpupool_record_stream. A
 * buffer that has no stream must no longer be in use. Never waits. Errors: _INVALID_POINTER. */
gpupool_status gpupool_free_on_own_stream(void *ptr);

/* Page-locked host memory, usable from every context. It dies with the context that was current.
 * Waits only when memory has run out. Errors: _OUT_OF_MEMORY. */
gpupool_status gpupool_alloc_pinned(void **ptr, size_t size);

/* Like cudaFreeHost, and otherwise as gpupool_free. */
gpupool_status gpupool_free_pinned(void *ptr);

/* As gpupool_free_async. The memory is reused only once the stream has reached this point. */
gpupool_status gpupool_free_pinned_async(void *ptr, gpupool_stream stream);

/* Ordinary host memory from the process's allocator, with locks and statistics. Needs no driver.
 * Errors: _OUT_OF_MEMORY. */
gpupool_status gpupool_alloc_host(void **ptr, size_t size);

/* Errors: _INVALID_POINTER. */
gpupool_status gpupool_free_host(void *ptr);

/* Keeps a buffer's address and contents through free, GC and out-of-memory recovery. Locks count.
 * Errors: _INVALID_POINTER; _INVALID_ARGUMENT past 65,535 locks on one buffer. */
gpupool_status gpupool_lock(void *ptr);

/* Undoes one lock. The last unlock of a buffer that was freed meanwhile waits like gpupool_free.
 * Errors: _INVALID_POINTER, _NOT_LOCKED. */
gpupool_status gpupool_unlock(void *ptr);

/* Sets *locked to 1 or 0. Errors: _INVALID_POINTER. */
gpupool_status gpupool_is_locked(const void *ptr, int *locked);

#ifdef __cplusplus
}
#endif
#endif
