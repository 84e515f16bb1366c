"""The leak report."""

import json
import os
import re
import shutil
import subprocess
import unittest
from pathlib import Path

from commands import GPUPOOL, PROGRAMS, CommandTest

SOURCE = Path(__file__).with_name("leaky.c").read_text().splitlines()
LINES = [number for number, line in enumerate(SOURCE, 1) if "/* LEAK */" in line]
SITES = list(zip(["load_weights", "make_workspace", "make_counter"], LINES, strict=True))
LEAKY = PROGRAMS / "diag_leaky"
PLUGIN = PROGRAMS / "libdiag_leaky_plugin.so"


class Leaks(CommandTest):
    def report(self, *program, **options):
        return self.finish(self.start(GPUPOOL, "run", "--leaks", "--", *program, **options))[1]

    def assert_three_sites(self, report):
        self.assertEqual(re.findall(r"not freed (\d+) of", report), ["3"], report)
        sites = re.findall(r"#0 +(\w+) at .*leaky\.c:(\d+)\n +#1 +main ", report)
        self.assertEqual([(name, int(line)) for name, line in sites], SITES, report)

    def test_three_of_a_thousand_in_an_unmodified_program(self):
        report = self.report(LEAKY)
        self.assert_three_sites(report)
        self.assertIn("3 of its 1000 buffers", report)
        self.assertIn("3.0 MiB in 1 buffer on device 0", report)

    def test_linked_programs_with_and_without_the_preload(self):
        for name in "diag_leaky_shared", "diag_leaky_static":
            with self.subTest(name):
                self.assert_three_sites(self.report(PROGRAMS / name))
                env = self.env | {"GPUPOOL_CONF": "leaks:on"}
                self.assert_three_sites(self.finish(self.start(PROGRAMS / name, env=env))[1])

    def test_silent_when_off_or_unused(self):
        self.assertEqual(self.gpupool("run", "--", LEAKY)[1], "")
        self.assertEqual(self.report("true"), "")

    def test_a_closed_pipe_does_not_change_the_exit_status(self):
        reader, writer = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, writer)
        self.assertEqual(self.start(GPUPOOL, "run", "--leaks", LEAKY, stderr=writer).wait(), 0)

    def test_a_forked_child_reports_nothing(self):
        self.assert_three_sites(self.report(LEAKY, "fork"))

    def test_a_final_reset_hides_nothing(self):
        self.assert_three_sites(self.report(LEAKY, "reset"))

    def test_comes_after_the_destructors_of_libraries(self):
        self.assert_three_sites(self.report(LEAKY, "plugin_keep", PLUGIN))

    def test_groups_buffers_and_names_an_unloaded_library(self):
        report = self.report(LEAKY, "plugin_leak", "./libdiag_leaky_plugin.so", cwd=PROGRAMS)
        self.assertRegex(report, r"5.0 KiB in 5 buffers on device 0, from\n +#0 +plugin_leak at ")

    def stripped(self, flag, original=LEAKY):
        copy = self.folder() / "leaky"
        subprocess.run(["strip", flag, "-o", copy, original], check=True)
        return copy

    def test_names_static_functions_without_debug_information(self):
        self.assertRegex(
            self.report(self.stripped("--strip-debug")), r"#0 +load_weights in \S+/leaky\+0x"
        )

    def test_guesses_no_name_in_a_stripped_program(self):
        self.assertEqual(
            re.findall(r"#0 +(\S+) in ", self.report(self.stripped("--strip-all"))), ["?"] * 3
        )

    def test_names_exported_functions_in_a_stripped_library(self):
        plugin = self.stripped("--strip-all", PLUGIN)
        self.assertRegex(self.report(LEAKY, "plugin_leak", plugin), r"#0 +plugin_leak in \S+\+0x")

    def test_guesses_no_name_in_a_library_whose_file_is_gone(self):
        plugin = shutil.copy(PLUGIN, self.folder())
        report = self.report(LEAKY, "plugin_leak", plugin, "remove")
        self.assertRegex(report, r"#0 +\? in \S+plugin.so\+0x\w+\n +#1 +act at ")

    def test_needs_no_other_program(self):
        self.env["PATH"] = str(self.folder())
        self.assert_three_sites(self.report(LEAKY))

    def test_cpp_names_agree_with_addr2line(self):
        program = PROGRAMS / "diag_leaky_templates"
        self.env["GPUPOOL_CONF"] = "leaks:on"
        (leak,) = json.loads(self.finish(self.start(program))[0])["leaks"]
        offsets = dict.fromkeys(hex(frame["offset"]) for frame in leak["frames"])
        theirs = subprocess.check_output(["addr2line", "-fiCe", program, *offsets], text=True)
        ours = "".join("{function}\n{file}:{line}\n".format(**frame) for frame in leak["frames"])
        self.assertEqual(ours, re.sub(r" \(discriminator \d+\)", "", theirs))
        self.assertRegex(ours, r"\Amodel::layer<float>::reserve\(unsigned long\)\n")
        self.assertEqual(len(leak["frames"]), 6)

    def test_json_on_demand_from_an_odd_path(self):
        copy = self.folder() / 'é "$(x)\\\n\udcff'
        shutil.copy(PROGRAMS / "diag_leaky_shared", copy)
        self.env["GPUPOOL_CONF"] = "leaks:on"
        report = json.loads(self.finish(self.start(copy, "report", errors="replace"))[0])
        self.assertEqual((report["allocations"], report["buffers"]), (1000, 5))
        leak = report["leaks"][0]
        frame = leak["frames"][0]
        self.assertEqual((leak["bytes"], leak["device"]), (3 << 20, 0))
        self.assertEqual((frame["function"], frame["line"]), SITES[0])
        self.assertEqual(frame["module"], str(copy.resolve()).replace("\udcff", "?"))


if __name__ == "__main__":
    unittest.main()
