"""Streams, peers and graph captures."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ._library import call, integer, unsigned

# A handle, None for the legacy default stream, or a stream of PyTorch, CuPy, Numba or cuda.core.
StreamLike = object


def stream_handle(stream: Any) -> int:
    if stream is None:
        return 0
    if isinstance(stream, int):
        return stream
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for name in ("cuda_stream", "ptr"):
        if hasattr(stream, name) and hasattr(stream, "synchronize"):
            return int(getattr(stream, name))
    raise TypeError(f"expected a CUDA stream or its handle, not {type(stream).__name__}")


def attach_stream(stream: StreamLike = None) -> None:
    """Makes cache hits on a stream faster. In return, detach the stream before it is destroyed."""
    call("stream_attach", unsigned(stream_handle(stream)))


def detach_stream(stream: StreamLike = None) -> None:
    call("stream_detach", unsigned(stream_handle(stream)))


def enable_peer_access(device: int, peer: int) -> None:
    """Lets `peer` read and write the stream-ordered memory of `device`."""
    call("enable_peer_access", integer(device), integer(peer))


@contextmanager
def _announce_capture(graph_pool: int) -> Iterator[None]:
    call("capture_begin", unsigned(graph_pool))
    try:
        yield
    finally:
        call("capture_end")


@contextmanager
def capture() -> Iterator[None]:
    """Announces a graph capture, as `captures="announced"` promises: begin and end it inside."""
    with _announce_capture(0):
        yield
