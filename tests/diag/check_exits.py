"""The reports and recordings neither hang an exit nor kill the program."""

import resource
import unittest

from commands import GPUPOOL, PROGRAMS, CommandTest


class Exits(CommandTest):
    def watched(self, moment, **options):
        self.records = self.folder()
        self.env["ASAN_OPTIONS"] = "detect_leaks=0"  # its own check at exit takes malloc's locks
        self.env["GPUPOOL_CONF"] = "publish:off,decay:off"  # their threads may call malloc
        flags = ["--stats", "--leaks", "--record", self.records]
        return self.start(GPUPOOL, "run", *flags, "--", PROGRAMS / "diag_exits", moment, **options)

    def check_all_come_out(self, moment, ending="\n"):
        report = self.finish(self.watched(moment))[1]
        self.assertRegex(report, r"device 0: \d{3,} allocations")
        self.assertRegex(report, r"has not freed [1-3] of")
        self.assertRegex(report, r"exits::allocate\(\).* at .*\n +#1 +free_and at ")
        (recording,) = self.records.iterdir()
        self.assertEqual(recording.read_text()[-1], ending)
        self.assertGreater(recording.read_text().count(",free,"), 99)
        self.gpupool("replay", recording)

    def test_from_a_signal(self):
        for _ in range(10):
            self.check_all_come_out("from_a_signal")

    def test_in_a_free(self):
        self.check_all_come_out("in_a_free")

    def test_beside_a_stuck_thread(self):
        self.check_all_come_out("beside_a_stuck_thread", ending="\0")

    def test_beside_a_stuck_loader(self):
        self.check_all_come_out("beside_a_stuck_loader")

    def test_before_cuda(self):
        self.assertIn("caught no allocation", self.finish(self.watched("before_cuda"))[1])

    def limit(self, size):
        return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    def test_a_file_size_limit_by_default(self):
        program = PROGRAMS / "diag_leaky"
        self.finish(self.start(GPUPOOL, "run", "--", program, preexec_fn=self.limit(0)))

    def test_a_file_size_limit_on_stderr(self):
        for size in 0, 100, 400:
            with (self.folder() / "log").open("w") as log:
                process = self.watched("at_the_end", stderr=log, preexec_fn=self.limit(size))
                self.assertEqual(process.wait(), 0)
                self.assertEqual(log.tell(), size)

    def test_a_file_size_limit_stops_the_recording(self):
        report = self.finish(self.watched("at_the_end", preexec_fn=self.limit(1024)))[1]
        self.assertIn("stops here: File too large", report)
        (recording,) = self.records.iterdir()
        self.assertRegex(recording.read_text(), r"(?s)\A.{900,}\n\Z")
        self.gpupool("replay", recording)


if __name__ == "__main__":
    unittest.main()
