"""What the tests run on: the simulated driver, or with GPUPOOL_TEST_ON_GPU=1 the installed one."""

import ctypes
import importlib.util
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = Path(importlib.util.find_spec("gpupool").origin).parent
SIM = PACKAGE / "lib/gpupool/sim"
COMMAND = Path(sys.executable).with_name("gpupool")
ON_GPU = os.environ.get("GPUPOOL_TEST_ON_GPU") == "1"
MiB, GiB = 2**20, 2**30


def counter_names():
    """Read from the header, so that the two cannot differ."""
    header = (ROOT / "include/gpupool/sim.h").read_text()
    body = re.search(r"struct gpupool_sim_counters \{(.*?)\}", header, re.DOTALL)[1]
    for declaration in re.sub(r"/\*.*?\*/", "", body, flags=re.DOTALL).split(";")[:-1]:
        kind, *names = declaration.replace(",", " ").split()
        assert kind == "uint64_t" and all(map(str.isidentifier, names)), declaration
        yield from names


class Counters(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in counter_names()]


class Driver:
    """The few driver calls that tests make themselves, and the simulated driver's controls."""

    def __init__(self):
        if not ON_GPU:
            ctypes.CDLL(SIM / "libnvidia-ml.so.1")
        self.library = ctypes.CDLL("libcuda.so.1" if ON_GPU else SIM / "libcuda.so.1")

    def call(self, name, *arguments):
        wide = [ctypes.c_size_t(a) if isinstance(a, int) else a for a in arguments]
        assert getattr(self.library, name)(*wide) == 0, name

    def make(self, name, *arguments):
        handle = ctypes.c_size_t()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle.value

    def stream(self):
        return self.make("cuStreamCreate", 1)

    def begin_capture(self, stream):
        self.call("cuStreamBeginCapture_v2", stream, 0)

    def end_capture(self, stream):
        graph = ctypes.c_size_t()
        self.call("cuStreamEndCapture", stream, ctypes.byref(graph))
        return graph.value

    def fill(self, ptr, byte, size):
        self.call("cuMemsetD8_v2", ptr, byte, size)

    def read(self, ptr, size):
        data = ctypes.create_string_buffer(size)
        self.call("cuMemcpyDtoH_v2", data, ptr, size)
        return data.raw

    def write_later(self, stream, ptr, size):
        """Queues a write, which the simulated driver checks for races."""
        self.call("cuMemsetD8Async", ptr, 1, size, stream)

    def counters(self, device=0):
        self.library.gpupool_sim_get_counters.restype = Counters
        return self.library.gpupool_sim_get_counters(device)

    def last_race(self):
        self.library.gpupool_sim_last_race.restype = ctypes.c_char_p
        return self.library.gpupool_sim_last_race().decode()


driver = Driver()


def build_runtime():
    """Compiles the stand-in for the CUDA runtime, once for a run and its child processes."""
    if "GPUPOOL_TEST_RUNTIME" not in os.environ:
        library = Path(sys.prefix, "libgpupool_test_cudart.so")
        headers = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
        source = ROOT / "tests/torch/cudart.c"
        flags = [f"-I{PACKAGE}/include", f"-I{headers}", f"-L{SIM}", "-l:libcuda.so.1"]
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library, *flags], check=True)
        os.environ["GPUPOOL_TEST_RUNTIME"] = str(library)
    return os.environ["GPUPOOL_TEST_RUNTIME"]


def prepare_frameworks():
    """Lets PyTorch and CuPy run on the simulated driver. Call it before importing them."""
    if ON_GPU:
        return
    runtime = ctypes.CDLL(build_runtime(), ctypes.RTLD_GLOBAL)
    if not importlib.util.find_spec("cupy"):
        return
    # CuPy takes the runtime's functions from the capsules of cuda.bindings, which has its own copy.
    from cuda.bindings import cyruntime

    set_pointer = ctypes.pythonapi.PyCapsule_SetPointer
    for name, capsule in cyruntime.__pyx_capi__.items():
        if hasattr(runtime, name):
            set_pointer(ctypes.py_object(capsule), getattr(runtime, name))


def run(*command, status=0, cwd=None, **variables):
    """Runs a command on the tests' driver, and checks how it exits."""
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent)}
    if not ON_GPU:
        environment["LD_LIBRARY_PATH"] = str(SIM)
    environment.update({name: str(value) for name, value in variables.items()})
    result = subprocess.run(
        command, capture_output=True, text=True, env=environment, cwd=cwd, timeout=900
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def python(code, under=(), **options):
    """Runs code in a new process. `under` is the start of its command line."""
    return run(*under, sys.executable, "-c", textwrap.dedent(code), **options)


def frameworks(code, **options):
    """The same, for code that imports a framework."""
    return python(
        f"import machine; machine.prepare_frameworks()\n{textwrap.dedent(code)}", **options
    )


def examples(page):
    """The Python examples of a page of the manual, as one program."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    return "".join(blocks)


def leave():
    """Ends a process just after a backward pass, if it caused no race. With any allocator, PyTorch
    may abort if Python shuts down while the autograd thread is still dropping Python objects."""
    assert ON_GPU or driver.counters().races == 0, driver.last_race()
    os._exit(0)
