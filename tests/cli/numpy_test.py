"""Other programs can read what Lockstep exports, and write what it starts from."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

PROGRAM = Path(sys.argv.pop(1)).resolve()
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
BAGS = """
data.bags = { page = "|" }
data.bag_weights = { page = ":" }
tables = { pooling = "mean", shared = [["item", "page"]] }
"""


class NumpyTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        os.environ["LOCKSTEP_CACHE_DIR"] = str(self.folder / "cache")

    def attempt(self, *command: str | Path) -> subprocess.CompletedProcess[str]:
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def succeed(self, *command: str | Path) -> list[str]:
        result = self.attempt(*command)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout.splitlines()

    def train(self, job: str) -> None:
        (self.folder / "job.toml").write_text("cluster.device = 'cpu'\n" + job)
        self.succeed(PROGRAM, "run", "job.toml", "--out", "out", "--force")

    def test_the_example_gets_the_answers_of_predict(self) -> None:
        header, *rows = (EXAMPLES / "clicks.csv").read_text().splitlines()
        odd = ["0,3.0,NA,cart:900,phone,,5", "1,new,item-4, home|cart:2.5 | NA|home,phone,1e9,-"]
        items = ["True", "7.00", "1e-05", "2024-02-29T01:00:00+01:00", "2024-02-29 10:00:00.50", "cafe\u0301"]
        spelled = [f"1,3,{item},home,phone,2,5" for item in items]
        (self.folder / "train.csv").write_text("\n".join([header, *odd[:1], *spelled, *rows]))
        (self.folder / "new.csv").write_text("\n".join([header.upper(), *odd, *spelled, *rows[:100]]))
        for keys, flags in [
            (
                "model.kind = 'deepfm'\ndata.label = 'clicked'\ntrain.negative_rate = 0.1",
                ["--max-file-size=4KB"],
            ),
            ("model.kind = 'dlrm'\nmodel.task = 'regression'\ndata.label = 'position'", []),
            ("model.kind = 'fm'\ndata.label = 'device'\n" + BAGS, []),
        ]:
            with self.subTest(keys):
                self.train(f"data.train = 'train.csv'\ntrain.steps = 60\n{keys}")
                self.succeed(PROGRAM, "export", "out", "-o", "export", "--samples=10", *flags)
                samples = json.loads((self.folder / "export/samples.json").read_text())
                self.assertEqual([sample["input"]["item"] for sample in samples[:2]], [None, "True"])
                ours = [
                    float(line.split(",")[-1])
                    for line in self.succeed(PROGRAM, "predict", "out", "new.csv")[1:]
                ]
                lines = self.succeed(sys.executable, EXAMPLES / "predict_with_numpy.py", "export", "new.csv")
                self.assertGreater(np.std(ours), 1e-3)
                np.testing.assert_allclose(
                    [max(map(float, line.split(","))) for line in lines], ours, rtol=2e-5
                )

    def write_tensors(self, tensors: dict[str, tuple[str, NDArray[Any]]]) -> None:
        header, content = {}, b""
        for name, (kind, values) in tensors.items():
            offsets = [len(content), len(content) + values.nbytes]
            header[name] = {"dtype": kind, "shape": values.shape, "data_offsets": offsets}
            content += values.tobytes()
        text = json.dumps(header).encode()
        (self.folder / "start.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + content)

    def test_a_job_starts_from_another_program_s_tensors(self) -> None:
        (self.folder / "train.svm").write_text(f"1 7:1 {2**64 - 1}:2\n0 3:1\n")
        tensors: dict[str, tuple[str, NDArray[Any]]] = {
            "mask": ("BOOL", np.array([True])),
            "output.bias": ("BF16", np.array([0x3F00], np.uint16)),
            "linear.ids": ("I64", np.array([7, -1, 3])),
            "linear.rows": ("F16", np.array([[1], [0.25], [-2]], np.float16)),
        }
        self.write_tensors(tensors)
        self.train(
            "data.train = 'train.svm'\nmodel = {kind = 'linear', init = 'start.safetensors'}\n"
            "optimizer.rate = 0\ntrain.steps = 1\ncluster.workers = 2"
        )
        found = np.array(self.succeed(PROGRAM, "predict", "out", "train.svm")[1:], float)
        np.testing.assert_allclose(np.log(found / (1 - found)), [2, -1.5], rtol=1e-6)

        for name, tensor, phrase in [
            ("linear.ids", ("I64", np.array([7, 3, 7])), "has the id 7 twice"),
            ("linear.ids", ("I64", np.array([7, 3])), "of shape [rows, dim]"),
            ("output.bias", ("I32", np.array([1], np.int32)), "is not of type F32"),
        ]:
            self.write_tensors(tensors | {name: tensor})
            refused = self.attempt(PROGRAM, "check", "job.toml")
            self.assertEqual(refused.returncode, 2)
            self.assertIn(phrase, refused.stderr)


if __name__ == "__main__":
    unittest.main()
