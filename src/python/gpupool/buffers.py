"""Allocating and freeing buffers."""

from typing import Any, SupportsIndex

from ._native import BLOCK, GRAPH, HOST, PAGES, PINNED, Allocation, allocate
from .streams import StreamLike, stream_handle

_LEGACY_STREAM = 1


class Buffer(Allocation):
    """Memory from a pool: `size` bytes at `ptr`.

    It is freed by `free`, `free_async`, the end of a `with` block, or its last reference going. In
    the last case the memory is reused only after the work queued by then, as with
    gpupool_free_deferred.
    """

    __slots__ = ()

    def free_async(self, stream: StreamLike = None) -> None:
        """Frees the buffer at this point of a stream, before which all its use must be ordered."""
        self._free_on(stream if type(stream) is int else stream_handle(stream))

    def _array_interface(self) -> dict[str, Any]:
        if self.freed:
            raise ValueError("the buffer has been freed or detached")
        return {"version": 3, "shape": (self.size,), "typestr": "|u1", "data": (self.ptr, False)}

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._source == HOST:
            raise AttributeError("the device cannot reach ordinary host memory")
        stream = (self._stream or _LEGACY_STREAM) if self._source in (PAGES, GRAPH) else None
        return {**self._array_interface(), "strides": None, "stream": stream}

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if self._source not in (PINNED, HOST):
            raise AttributeError("the CPU cannot reach device memory")
        return self._array_interface()

    def __enter__(self) -> "Buffer":
        return self

    def __exit__(self, *exception: object) -> None:
        if not self.freed:
            self.free()

    def __repr__(self) -> str:
        return f"<gpupool.Buffer: {self.size} bytes at {self.ptr:#x}{', freed' * self.freed}>"


def alloc(size: SupportsIndex) -> Buffer:
    """Like cudaMalloc: memory on the current device, usable on any stream at once."""
    return allocate(Buffer, BLOCK, size)


def alloc_async(size: SupportsIndex, stream: StreamLike = None) -> Buffer:
    """Like cudaMallocAsync: memory for work that is ordered after this point of the stream."""
    handle = stream if type(stream) is int else stream_handle(stream)
    return allocate(Buffer, PAGES, size, 0, 0, handle, stream)


def alloc_pinned(size: SupportsIndex) -> Buffer:
    """Page-locked host memory."""
    return allocate(Buffer, PINNED, size)


def alloc_host(size: SupportsIndex) -> Buffer:
    """Ordinary host memory, with locks and statistics. Needs no driver."""
    return allocate(Buffer, HOST, size)
