"""Moves data through PyCUDA."""

import numpy as np
import pycuda.driver as cuda
from payload import PTX, SIZES, data, show
from pycuda import gpuarray


def through_a_stream(kernel, stream, size):
    sent, got = cuda.pagelocked_empty(size, np.uint8), cuda.pagelocked_zeros(size, np.uint8)
    sent[:] = data(size)
    first, second = cuda.mem_alloc(size), cuda.mem_alloc(size)
    cuda.memcpy_htod_async(first, sent, stream)
    kernel(first, block=(1, 1, 1), stream=stream)
    cuda.memcpy_dtod_async(second, first, size, stream)
    cuda.memcpy_dtoh_async(got, second, stream)
    first.free()  # it waits for the stream, so nothing else here does
    assert stream.is_done()
    show("stream", got, sent)


def slices():
    whole = data(6, 20, 30)
    array = gpuarray.to_gpu(whole)
    show("2D", array[1, 2:9, 5:25].get(), whole[1, 2:9, 5:25])
    show("3D", array[1:4, 2:9, 5:25].get(), whole[1:4, 2:9, 5:25])


def pitched():
    buffer, pitch = cuda.mem_alloc_pitch(100, 7, 4)
    cuda.memset_d8(buffer, 1, pitch * 7)
    cuda.memset_d2d8(buffer, pitch, 9, 100, 7)
    expected = np.ones((7, pitch), np.uint8)
    expected[:, :100] = 9
    show("pitched", cuda.from_device_like(buffer, expected), expected)


def in_a_context():
    module = cuda.module_from_buffer(PTX.encode())
    table, size = module.get_global("table")
    sent = data(size)
    cuda.memcpy_htod(table, sent)
    stream = cuda.Stream()
    for size in SIZES:
        through_a_stream(module.get_function("nothing"), stream, size)
    slices()
    pitched()
    show("variable", cuda.from_device_like(table, sent), sent)


cuda.init()
for _ in range(2):
    context = cuda.Device(0).make_context()
    try:
        in_a_context()
    finally:
        context.detach()
