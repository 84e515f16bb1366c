"""Runs numba-cuda's own memory tests, from its installed package, and prints each outcome."""

import os
import sys
import unittest

import pytest
from numba.cuda.dispatcher import CUDADispatcher

MODULES = """
cudadrv.test_array_attr cudadrv.test_context_stack cudadrv.test_cuda_array_slicing
cudadrv.test_cuda_devicerecord cudadrv.test_cuda_memory cudadrv.test_cuda_ndarray
cudadrv.test_deallocations cudadrv.test_emm_plugins cudadrv.test_host_alloc
cudadrv.test_managed_alloc cudadrv.test_pinned cudadrv.test_reset_device
cudapy.test_cuda_array_interface cudapy.test_ipc cudapy.test_multigpu
"""


class Outcomes(unittest.TextTestResult):
    def addSuccess(self, test):
        print("passed", test.id())

    def addError(self, test, error):
        if error[0] is pytest.skip.Exception:
            self.addSkip(test, str(error[1]))
        else:
            super().addError(test, error)

    def addSkip(self, test, reason):
        super().addSkip(test, reason)
        print("skipped", test.id())


def skip(*_):
    raise unittest.SkipTest("the simulated driver runs no kernel")


if __name__ == "__main__":
    if "GPUPOOL_SIM" in os.environ:
        CUDADispatcher.compile = skip
    names = [f"numba.cuda.tests.{name}" for name in MODULES.split()]
    suite = unittest.defaultTestLoader.loadTestsFromNames(names)
    result = unittest.TextTestRunner(resultclass=Outcomes).run(suite)
    assert result.testsRun - len(result.skipped) >= 150, "too few tests have run"
    sys.exit(not result.wasSuccessful())
