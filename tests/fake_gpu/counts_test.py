"""What a steady step of the real program asks of CUDA, as the fake runtime counts it."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from collections import Counter
from pathlib import Path

PROGRAM = Path(sys.argv.pop(1)).resolve()
STEPS = 30
STEADY = 20
CLICKS = """
data = { synthetic = "clicks", samples = 512 }
model = { kind = "dlrm", dim = 4, bottom = [8], top = [8] }
train = { batch = 128, lanes = 8 }
optimizer = { kind = "adam", rate = 0.01, clip = 0.5 }
"""
TRANSFORMER = """
data = {{ synthetic = "{}", samples = 8 }}
model = {{ kind = "{}", blocks = 1, width = 8, heads = 1, feed = 16, context = 4, dropout = 0.1 }}
train = {{ batch = 8, lanes = 2, precision = "bf16" }}
optimizer = {{ kind = "adamw", rate = 0.001, warmup = 100 }}
"""
JOBS = {
    "dlrm": (CLICKS, []),
    "dlrm in several launches": (CLICKS, ["train.lanes=128", "train.precision=bf16"]),
    "tables that admit and evict": (
        CLICKS,
        ["model.kind=deepfm", "tables.min_count=2", "tables.max_rows=1024", "tables.expire_after=2"],
    ),
    "encoder": (TRANSFORMER.format("sequences", "encoder"), []),
    "encoder in tf32": (TRANSFORMER.format("sequences", "encoder"), ["train.precision=tf32"]),
    "gpt": (TRANSFORMER.format("bytes", "gpt"), []),
}


class CountsTest(unittest.TestCase):
    def train(self, job, *sets, fault=""):
        """Returns the worker's calls, as (what, bytes), and the logged steps."""
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / "job.toml").write_text(job)
        (folder / "calls").touch()
        run = subprocess.run(
            [
                PROGRAM,
                "run",
                "job.toml",
                "--out",
                "out",
                *(word for each in sets for word in ("--set", each)),
            ],
            cwd=folder,
            env=os.environ
            | {
                "LOCKSTEP_CACHE_DIR": str(folder / "cache"),
                "FAKE_CALLS": str(folder / "calls"),
                "FAKE_GPU": fault,
            },
            capture_output=True,
            text=True,
        )
        self.assertEqual(run.returncode, 0, run.stderr)
        calls = [line.split() for line in (folder / "calls").read_text().splitlines()]
        graphs = Counter(process for process, what, _ in calls if what == "graph")
        worker = max(graphs, key=graphs.get, default=None)
        steps = [json.loads(line) for line in (folder / "out/metrics.jsonl").read_text().splitlines()]
        return [(what, int(size)) for process, what, size in calls if process == worker], steps

    def test_a_steady_step_is_one_graph_one_wait_and_no_allocation(self):
        for name, (job, sets) in JOBS.items():
            with self.subTest(name):
                calls, _ = self.train(job, *sets, f"train.steps={STEPS}")
                fewer, _ = self.train(job, *sets, f"train.steps={STEPS - STEADY}")
                graphs = [place for place, (what, _) in enumerate(calls) if what == "graph"]
                self.assertEqual(len(graphs) - sum(what == "graph" for what, _ in fewer), STEADY)

                steady = calls[graphs[-STEADY - 2] : graphs[-2]]
                counts = Counter(what for what, _ in steady)
                self.assertEqual(set(counts), {"graph", "wait", "update", "upload", "download"})
                self.assertEqual(counts["wait"], STEADY)
                # Sums, hashes and sizes. A batch's ids would be 26 KB.
                self.assertLess(sum(size for what, size in steady if what == "download") / STEADY, 600)

    def test_every_step_has_the_cpus_loss_norm_and_fingerprint(self):
        def logged(*sets):
            _, steps = self.train(CLICKS, "train.steps=12", *sets)
            return [(step["loss"], step["gradient_norm"], step["fingerprint"]) for step in steps]

        for sets in ([], JOBS["tables that admit and evict"][1]):
            self.assertEqual(logged(*sets, "cluster.device=cuda"), logged(*sets, "cluster.device=cpu"))

    def test_a_batch_is_on_the_gpu_before_the_step_before_it_is_over(self):
        calls, _ = self.train(CLICKS, f"train.steps={STEPS}", fault="slow")
        batches = [place for place, call in enumerate(calls) if call == ("upload", 128 * 26 * 8)]
        graphs = [place for place, (what, _) in enumerate(calls) if what == "graph"]
        self.assertEqual(len(batches), STEPS)
        ends = [calls.index(("wait", 0), place) for place in graphs[-STEADY - 1 : -1]]
        early = sum(batch < end for batch, end in zip(batches[-STEADY:], ends, strict=True))
        self.assertGreater(early, STEADY / 2)  # The system may hold the loader's thread up now and then.


unittest.main()
