"""What the Python clients share. Their kernel changes no data, so they print the same on a GPU and
on the simulated driver, where no kernel runs."""

import zlib

import numpy as np

SIZES = [1, 1000, 300_001, 5 << 20] * 10
PTX = """
.version 7.0
.target sm_75
.address_size 64
.visible .global .align 4 .b8 table[400];
.visible .entry nothing(.param .u64 buffer) { ret; }
"""
_random = np.random.default_rng(1)


def data(*shape):
    return _random.integers(1, 256, shape, np.uint8)


def show(what, got, sent):
    assert np.array_equal(got, sent), what
    print(what, got.shape, zlib.crc32(got.tobytes()))
