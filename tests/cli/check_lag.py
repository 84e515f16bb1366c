"""Replays with queued work, and over several passes."""

import random
import unittest

from tool import ALLOCATORS, MIB, RIVAL, SIMULATED, SMALL, ToolTest

# The last kernel on `a` is followed by those of three events, and then another stream asks.
HANDOVER = "a=64 -a c=0.01@1 d=0.01@1 e=0.01@1 b=64@1"


def tangle(seed):
    """Buffers on four streams, some of them freed on another."""
    chance, live, words = random.Random(seed), {}, []
    for number in range(3000):
        if len(live) > 40:
            name = chance.choice(list(live))
            own = live.pop(name)
            words.append(f"-{name}@{own if chance.random() < 0.8 else chance.randrange(4)}")
        live[f"b{number}"] = stream = chance.randrange(4)
        words.append(f"b{number}={2 ** chance.uniform(-8, 6):.4f}@{stream}")
    return " ".join(words)


class Lag(ToolTest):
    def reserved_mib(self, trace, allocator, lag):
        result = self.json("replay", trace, "--allocator", allocator, "--lag", str(lag))
        return result["peak_reserved_bytes"] // MIB

    def test_memory_changes_streams_once_its_kernel_has_finished(self):
        trace = self.trace(HANDOVER)
        for name in ["pages", "cub"]:
            with self.subTest(name):
                self.assertLess(self.reserved_mib(trace, name, 0), 128)
                self.assertLess(self.reserved_mib(trace, name, 3), 128)
                self.assertGreaterEqual(self.reserved_mib(trace, name, 4), 128)

    def test_pytorch_keeps_streams_apart_whatever_the_lag(self):
        trace = self.trace(tangle(1))
        for name in ["pytorch", "pytorch-expandable"]:
            self.assertEqual(self.reserved_mib(trace, name, 0), self.reserved_mib(trace, name, 500))

    def test_no_allocator_races_even_on_a_full_device(self):
        for lag in ["7", "1000"]:
            compared = self.json("compare", self.trace(tangle(2)), "--lag", lag, "--passes", "2")
            results = compared["traces"][0]["results"]
            self.assertEqual([result["races"] for result in results], [0] * len(ALLOCATORS))

    def test_a_race_fails_the_replay(self):
        trace, careless = self.trace(HANDOVER), {"RIVAL_FAULT": "reuse"}
        arguments = ["replay", trace, "--allocator", RIVAL, "--lag"]
        self.assertEqual(self.json(*arguments, "3", env=careless)["races"], 0)
        self.assertEqual(self.json(*arguments, "4", env=careless, status=1)["races"], 1)
        done = self.tool("compare", *arguments[1:], "4", env=careless, status=1)
        self.assertIn("is not ordered after a kernel", done.stderr)
        self.assertIn("failed", done.stdout)

    def test_a_free_on_another_stream_comes_after_the_buffers_kernels(self):
        arguments = ["replay", self.trace("a=64 -a@1 b=64@1"), "--allocator", RIVAL]
        lagging = self.json(*arguments, "--lag", "100", env={"RIVAL_FAULT": "reuse"})
        idle = self.json(*arguments, env={"RIVAL_FAULT": "reuse"})
        self.assertEqual((lagging["races"], idle["races"]), (0, None))
        self.assertEqual(lagging["driver_ms"], idle["driver_ms"])

    def test_figures_repeat_exactly(self):
        trace = self.trace(tangle(3))
        first, second = (self.json("replay", trace, "--lag=100", "--passes=5") for _ in range(2))
        self.assertEqual(first | {"ns_per_event": 0}, second | {"ns_per_event": 0})

    def test_a_run_sums_up_its_passes(self):
        runs = [self.json("replay", SMALL, "--lag=1000", f"--passes={n}") for n in (1, 2, 3)]
        cold, second, third = (run["driver_ms"] for run in runs)
        self.assertIsNone(runs[0]["warm_driver_ms"])
        self.assertEqual(runs[2]["cold_driver_ms"], cold)
        self.assertAlmostEqual(runs[2]["warm_driver_ms"], (second + third) / 2, places=5)
        peaks = [run["peak_reserved_bytes"] for run in runs]
        rises = [{"pass": peaks.index(p) + 1, "peak_reserved_bytes": p} for p in sorted(set(peaks))]
        self.assertEqual(runs[2]["growth"], rises)

    def test_compare_gives_the_figures_of_replay(self):
        arguments = [SMALL, "--allocator=pages", "--lag=1000", "--passes=3"]
        replayed = self.json("replay", *arguments)
        compared = self.json("compare", *arguments)["traces"][0]["results"][0]
        self.assertEqual(compared | replayed, compared | {"ns_per_event": replayed["ns_per_event"]})
        self.tool("replay", *arguments, "--capacity", str(compared["smallest_device_bytes"]))
        for command in ["replay", "compare"]:
            text = self.tool(command, *arguments).stdout
            for key in ["cold_driver_ms", "warm_driver_ms"]:
                self.assertIn(f"{replayed[key]:.1f} ms", text)

    def test_bad_values(self):
        trace = self.trace("a=1")
        for command in ["replay", "compare"]:
            for value in ["", "-1", "1.5", "1k", "10000001", "99999999999999999999"]:
                self.refused("--lag takes", command, trace, "--lag", value)
            for value in ["0", "many", "10001"]:
                self.refused("--passes takes", command, trace, "--passes", value)
            self.refused("leave out --gpu", command, trace, "--gpu", "--lag=1", env=SIMULATED)


if __name__ == "__main__":
    unittest.main()
