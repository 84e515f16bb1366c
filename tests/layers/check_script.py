"""check_script.py COMPILER OBJECT:OBJECT...: puts faults into a copy of the sources, and expects
scripts/check_layers.py to name them."""

import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
COMPILER, OBJECTS = sys.argv[1], ":".join(sys.argv[2:]).split(":")


class LayerCheck(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.src = shutil.copytree(SOURCE / "src", Path(folder.name) / "src")

    def add(self, name, text):
        file = self.src / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(text)
        if file.suffix == ".c":
            subprocess.run([COMPILER, "-c", file, "-o", f"{file}.o"], check=True)

    def add_ring(self, length):
        for i in range(length):
            callee = f"gp_ring{(i + 1) % length}"
            text = f"void {callee}(void); void gp_ring{i}(void) {{ {callee}(); }}"
            self.add(f"api/ring{i}.c", text)

    def check(self):
        script = SOURCE / "scripts/check_layers.py"
        command = [sys.executable, script, self.src, *OBJECTS, *self.src.rglob("*.o")]
        return subprocess.run(command, capture_output=True, text=True)

    def assert_fault(self, fault):
        result = self.check()
        self.assertEqual(result.returncode, 1)
        self.assertIn(fault, result.stderr)
        return result

    def test_a_cycle_of_five_passes(self):
        self.add_ring(5)
        result = self.check()
        self.assertEqual((result.returncode, result.stderr), (0, ""))

    def test_a_cycle_of_six(self):
        self.add_ring(6)
        ring = " ".join(f"api/ring{i}" for i in range(6))
        result = self.assert_fault(f"a cycle has more than 5 modules: {ring}")
        self.assertEqual(result.stdout, f"The largest cycle: {ring}\n")

    def test_an_upward_call(self):
        self.add("pool/heap/new.c", "int gp_start(void); int gp_new(void) { return gp_start(); }")
        self.assert_fault("upward: pool/heap/new.c uses gp_start of pool/ops/start.c")

    def test_an_upward_include(self):
        self.add("core/new.h", '#include "driver/driver.h"\n')
        self.assert_fault("upward: core/new.h includes driver/driver.h")

    def test_a_cycle_across_folders(self):
        self.add("device/new.h", '#include "diag/new.h"\n')
        self.add("diag/new.h", '#include "device/new.h"\n')
        self.assert_fault("a cycle crosses folders: device/new diag/new")

    def test_a_raw_mutex(self):
        self.add("preload/new.h", "extern pthread_mutex_t mutex;\n")
        self.assert_fault("a lock with no rank: preload/new.h has pthread_mutex_t")

    def test_a_folder_that_is_no_layer(self):
        self.add("pool/new/new.h", "")
        self.assert_fault("in no layer: pool/new/new.h")

    def test_a_source_that_was_not_built(self):
        (self.src / "core/new.c").touch()
        self.assert_fault("core/new.c has no object")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
