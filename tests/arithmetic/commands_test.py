"""The real program gives the table's bits on any instruction set, and takes up runs of another arithmetic."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM = Path(sys.argv.pop(1)).resolve()
FINGERPRINTS_TEST = Path(sys.argv.pop(1)).resolve()
HERE = Path(__file__).resolve().parent
TABLE = json.loads((HERE / "fingerprints.json").read_text())["fingerprints"]
SETS = ["avx512", "scalar", "avx2"]


class Commands(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        os.environ["LOCKSTEP_CACHE_DIR"] = str(self.folder / "cache")

    def attempt(self, *words: str | Path, isa: str = "") -> subprocess.CompletedProcess[str]:
        environment = os.environ | {"LOCKSTEP_MAX_CPU_ISA": isa}
        return subprocess.run(
            [PROGRAM, *words], cwd=self.folder, env=environment, capture_output=True, text=True
        )

    def lockstep(self, *words: str | Path, isa: str = "") -> str:
        done = self.attempt(*words, isa=isa)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def test_the_table_has_every_model_kind(self) -> None:
        documented = re.findall(
            r"(?m)^\| `(\w+)` \|", (HERE / "../../docs/reference/models.md").read_text().split("\n## ")[0]
        )
        self.assertEqual(set(TABLE), {*documented, "graph"})

    def test_every_instruction_set_has_one_class(self) -> None:
        reports = [json.loads(self.lockstep("doctor", "--device", "cpu", "--json", isa=isa)) for isa in SETS]
        self.assertEqual(len({report["classes"]["fp32"] for report in reports}), 1)
        self.assertEqual(reports[1]["devices"][0]["processor"], "cpu/sse2")
        self.assertIn("use avx512, avx2 or scalar", self.attempt("doctor", isa="mmx").stderr)

    def test_a_job_that_moves_between_instruction_sets_ends_in_the_tables_bits(self) -> None:
        for kind in ("deepfm", "gpt"):
            for isa, steps in zip(SETS, (70, 130, 200), strict=True):
                flags = ["--out", kind, "--resume", "--json", "--set", f"train.steps={steps}"]
                summary = json.loads(self.lockstep("run", HERE / "jobs" / f"{kind}.toml", *flags, isa=isa))
            self.assertEqual(summary["fingerprint"], TABLE[kind])
            self.assertIn("same: 200", self.lockstep("verify", kind, "--from", "0"))

    def test_metrics_and_predictions_have_the_same_bits(self) -> None:
        self.lockstep("run", HERE / "jobs/graph.toml", "--out", "run")
        data = HERE / "../parity/clicks.csv"
        for words in (["eval", "run", data, "--json"], ["predict", "run", data]):
            self.assertEqual(len({self.lockstep(*words, isa=isa) for isa in SETS}), 1)

    def test_no_inexact_function_comes_from_the_c_library(self) -> None:
        imports = subprocess.check_output(["nm", "--dynamic", "--undefined-only", PROGRAM], text=True)
        self.assertIn(" fmaf@", imports)
        inexact = (
            r" (?:a?(?:sin|cos|tan)h?|sincos|exp(?:2|10|m1)?|log(?:2|10|1p)?|pow|erfc?|cbrt|hypot)[fl]?@"
        )
        self.assertEqual(re.findall(inexact, imports), [])

    def test_a_run_of_the_first_arithmetic_resumes_and_verify_blames_no_machine(self) -> None:
        shutil.copytree(HERE / "arithmetic-1", self.folder, dirs_exist_ok=True)
        refused = self.attempt("verify", "out")
        self.assertEqual(refused.returncode, 2)
        self.assertIn("the arithmetic has changed: steps up to 6 had version 1", refused.stderr)
        resumed = self.attempt("run", "job.toml", "--resume", "--set", "train.steps=12", isa="scalar")
        self.assertEqual(resumed.returncode, 0, resumed.stderr)
        self.assertIn("the arithmetic has changed from version 1 to 2", resumed.stderr)
        self.assertIn("same: 6 logged steps replayed from step 6", self.lockstep("verify", "out"))
        self.assertIn("the arithmetic has changed", self.attempt("verify", "out", "--from", "0").stderr)

    @unittest.skipUnless(platform.machine() == "x86_64" and shutil.which("qemu-x86_64"), "it needs qemu-user")
    def test_an_emulated_haswell_gives_the_table(self) -> None:
        command = ["qemu-x86_64", "-cpu", "Haswell", FINGERPRINTS_TEST, "--gtest_filter=*/cpu_AVX2"]
        done = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertIn("[  PASSED  ] 1 test", done.stdout)


if __name__ == "__main__":
    unittest.main()
