"""A job keeps its measured class, shown with the real program and a oneDNN that is told to use less."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM = Path(sys.argv.pop(1)).resolve()
JOB = """data = { synthetic = "clicks", samples = 500 }
model = { kind = "deepfm", dim = 2, hidden = [4] }
cluster.device = "cpu"
output.dir = "out"
"""


class Classes(unittest.TestCase):
    def lockstep(self, isa: str, *words: str) -> subprocess.CompletedProcess[str]:
        environment = os.environ | {"ONEDNN_MAX_CPU_ISA": isa}
        return subprocess.run(
            [PROGRAM, *words], cwd=self.folder, env=environment, capture_output=True, text=True
        )

    def class_with(self, isa: str) -> str:
        return json.loads(self.lockstep(isa, "doctor", "--device", "cpu", "--json").stdout)["classes"]["fp32"]

    def train(self, isa: str, steps: int, *flags: str) -> subprocess.CompletedProcess[str]:
        return self.lockstep(isa, "run", "job.toml", "--set", f"train.steps={steps}", *flags)

    def test_one_label_with_other_bits_is_refused(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.folder / "job.toml").write_text(JOB)
        best, least = self.class_with("ALL"), self.class_with("SSE41")
        self.assertEqual(self.train("ALL", 2).returncode, 0)
        refused = self.train("SSE41", 4, "--resume")
        self.assertEqual(refused.returncode, 2)
        self.assertRegex(refused.stderr, f"fp32 class {best}, and .* fp32 class {least}, whose bits differ")
        self.assertEqual(self.train("ALL", 4, "--resume").returncode, 0)
        self.assertEqual(self.train("SSE41", 6, "--resume", "--set", "cluster.mixed=true").returncode, 0)


if __name__ == "__main__":
    unittest.main()
