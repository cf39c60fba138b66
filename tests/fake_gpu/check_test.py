"""The smoke run of bench/gpu/check.py, over the fake GPU."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

PROGRAM = Path(sys.argv.pop(1)).resolve()
SCRIPTS = Path(__file__).resolve().parents[2] / "bench/gpu"
sys.path.insert(0, str(SCRIPTS))

import check  # noqa: E402
import sitting  # noqa: E402
import suites  # noqa: E402

# Writes the fake GPU's list of launches as Nsight Compute's CSV.
NCU = """#!/bin/bash
while [[ $1 == --* ]]; do [[ $1 == --log-file=* ]] && report=${1#*=}; shift; done
FAKE_PROFILE=$report.list "$@" || exit
echo '"Kernel Name","Metric Name","Metric Value"' >"$report"
sed 's/.*/"&(int)","gpu__time_duration.sum","1,000"/' "$report.list" >>"$report"
sed 's/.*/"&(int)","dram__bytes_read.sum","50"/' "$report.list" >>"$report"
"""


class CheckTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        log = self.enterContext((self.folder / "own.log").open("w"))
        self.sitting = sitting.Sitting(True, "cuda", PROGRAM, self.folder, self.folder, self.folder, log)

    def smoke(self, fault: str) -> tuple[int, dict[str, dict[str, str]]]:
        (self.folder / "ncu").write_text(NCU)
        (self.folder / "ncu").chmod(0o755)
        environment = os.environ | {"FAKE_GPU": fault, "PATH": f"{self.folder}:{os.environ['PATH']}"}
        command = [sys.executable, SCRIPTS / "check.py", "smoke", "--fake-gpu", PROGRAM, "--out", self.folder]
        status = subprocess.run(command, env=environment).returncode
        figures = map(json.loads, (self.folder / "figures.jsonl").read_text().splitlines())
        return status, {each["name"]: each for each in figures}

    def test_a_sound_gpu_passes(self) -> None:
        status, figures = self.smoke("")
        self.assertEqual(status, 0)
        self.assertEqual({each["verdict"] for each in figures.values()}, {"rehearsed", "reported"})
        for name in sitting.WORKLOADS:
            digest = figures[f"{name}: with CUDA graphs"]["value"][:12]
            self.assertIn(digest, figures[f"{name}: without them"]["value"])
            self.assertIn(digest, figures[f"{name}: on 8 workers"]["value"])
        self.assertRegex(figures["gpt: a step's kernels"]["value"], r"^0\.\d+ ms, \d\d+ launches")
        self.assertIn("gpt, in one step", (self.folder / "profile.txt").read_text())

    def test_it_goes_on_after_a_failure(self) -> None:
        status, figures = self.smoke("no-cublas")
        self.assertEqual(status, 1)
        for name in ("self-test", "dlrm: graphs", "gpt: graphs", "gpt: profile"):
            self.assertEqual(figures[name]["verdict"], "FAILED")
            self.assertIn("cuBLASLt cannot start", figures[name]["value"])
        self.assertEqual(figures["kernel tests: savings"]["verdict"], "rehearsed")

    def test_a_fallback_fails_a_run_whose_bytes_are_right(self) -> None:
        self.sitting.deadline = float("inf")
        with mock.patch.dict(os.environ, FAKE_GPU="no-graph-updates"):
            *results, last = self.sitting.attempt("dlrm", check.smoke.Jobs(self.sitting).graphs("dlrm"))
        self.assertEqual([each.verdict for each in results], ["reported", "met"])
        self.assertEqual((last.name, last.verdict), ("dlrm: fallbacks", "FAILED"))

    def test_one_kernels_fault_fails_no_other_test(self) -> None:
        def sticky(_sitting: object, _command: object, pattern: str) -> tuple[list[suites.Record], str]:
            tests = pattern.split(":")
            broken = tests[tests.index("b") :] if "b" in tests else []
            return [
                {"id": id, "result": "COMPLETED"} | ({"failures": ""} if id in broken else {}) for id in tests
            ], ""

        with mock.patch.object(suites, "gtest", sticky):
            figure = suites.passes("group", suites.isolated(self.sitting, ["a", "b", "c", "d"]))
        self.assertEqual((figure.value, figure.verdict), ("3 pass, 1 fail, 0 skipped: b", "FAILED"))

    def test_parts_that_hang_leave_time_for_the_essential_ones(self) -> None:
        now = 0.0

        def hang(its_sitting: sitting.Sitting) -> list[sitting.Figure]:
            nonlocal now
            now = its_sitting.deadline + 0.5
            return [sitting.Figure("hung", "", "", "FAILED")]

        parts = {name: check.Part(hang, part.seconds, part.essential) for name, part in check.PARTS.items()}
        with mock.patch.object(check, "PARTS", parts), mock.patch("time.monotonic", lambda: now):
            *done, (_, rest) = check.run_parts(self.sitting, list(parts), 30 * 60)
        self.assertEqual([name for name, _ in done], ["smoke", "scores", "bits", "dlrm", "gpt", "encoder"])
        self.assertLessEqual(now, 30 * 60 + check.GRACE_SECONDS)
        self.assertTrue(rest.value.startswith("check profile tests "), rest.value)


unittest.main()
