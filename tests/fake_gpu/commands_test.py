"""The real commands, on machines whose fake GPU has one fault or another."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

PROGRAM = Path(sys.argv.pop(1)).resolve()
JOB = """
data = { synthetic = "clicks", samples = 256 }
model = { kind = "deepfm", dim = 2, hidden = [8], dropout = 0.1 }
train = { batch = 128, lanes = 8, steps = 6, precision = "bf16" }
"""
FP32 = "train.precision=fp32"
UNUSABLE = {
    "old-gpu": "GPU 0 (Fake) has compute capability 7.0",
    "old-driver": "the NVIDIA driver supports CUDA 11.4",
    "no-cublas": "cuBLASLt cannot start",
    "wrong-product": "GPU 0 fails its self-test: in step 1 of a click model in fp32",
    "wrong-attention": "GPU 0 fails its self-test: in step 1 of a language model in bf16",
    "crash": "the process that tests cuda:0",
}


class CommandsTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.folder / "job.toml").write_text(JOB)
        os.environ |= {"LOCKSTEP_CACHE_DIR": str(self.folder / "cache"), "LOCKSTEP_NCCL": "off"}

    def lockstep(self, *words: str, fault: str = "", **environment: str) -> subprocess.CompletedProcess[str]:
        environment = {**os.environ, "FAKE_GPU": fault, **environment}
        return subprocess.run(
            [PROGRAM, *words], cwd=self.folder, env=environment, capture_output=True, text=True
        )

    def attempt(
        self, *sets: str, how: str = "--force", **environment: str
    ) -> subprocess.CompletedProcess[str]:
        flags = [word for each in sets for word in ("--set", each)]
        return self.lockstep("run", "job.toml", "--json", "--out", "out", how, *flags, **environment)

    def train(self, *sets: str, **options: str) -> tuple[str, str]:
        """Returns the fingerprint, and the log."""
        run = self.attempt(*sets, **options)
        self.assertEqual(run.returncode, 0, run.stderr)
        return json.loads(run.stdout)["fingerprint"], run.stderr

    def test_auto_takes_a_sound_gpu_and_keeps_the_bits_however_it_is_used(self) -> None:
        for lanes in ("train.lanes=8", "train.lanes=128"):
            alone, log = self.train(lanes)
            self.assertIn("device: cuda/Fake, cuBLASLt 13.1.0 on 2 SMs of sm_90\n", log)
            self.assertNotIn("warning", log)
            self.assertEqual(self.train(lanes, LOCKSTEP_CUDA_GRAPHS="off")[0], alone)
            self.assertEqual(self.train(lanes, "cluster.workers=3")[0], alone)
            self.assertEqual(self.train(lanes, "cluster.workers=2", fault="second-gpu")[0], alone)

    def test_auto_gives_way_to_the_cpu_with_the_reason(self) -> None:
        on_cpu, log = self.train("cluster.device=cpu")
        self.assertRegex(log, r"(?m)^device: cpu/\w+$")
        for fault, reason in UNUSABLE.items():
            with self.subTest(fault):
                fingerprint, log = self.train("cluster.devices=2", fault=fault)
                self.assertEqual(fingerprint, on_cpu)
                self.assertRegex(log, rf"(?m)^device: cpu/\w+, because {re.escape(reason)}")

    def test_cuda_fails_with_the_reason_before_it_changes_anything(self) -> None:
        for fault, reason in UNUSABLE.items():
            with self.subTest(fault):
                run = self.attempt("cluster.device=cuda", fault=fault)
                self.assertNotEqual(run.returncode, 0)
                self.assertIn("--set cluster.device=cuda: error: " + reason, run.stderr)
                self.assertFalse((self.folder / "out").exists())

    def test_a_worker_that_answers_wrongly_gets_no_lane_and_no_second_try(self) -> None:
        run = self.attempt(fault="wrong-product-in-workers")
        summary = json.loads(run.stdout)
        self.assertEqual((run.returncode, summary["state"], summary["steps"]), (1, "failed", 0))
        self.assertIn("worker-1: error: GPU 0 fails its self-test", run.stderr)
        self.assertNotIn("worker-2", run.stderr)

    def test_workers_that_say_why_they_cannot_start_are_not_taken_for_killed_ones(self) -> None:
        run = self.attempt(fault="full-for-workers")
        self.assertEqual(run.returncode, 1)
        self.assertIn("worker-5: error: the GPU (Fake) is out of memory", run.stderr)
        self.assertIn("fix: see its error above", run.stderr)

    def test_a_fallback_warns_and_costs_no_bit(self) -> None:
        expected, _ = self.train()
        for fault, substitute in [
            ("no-graph-updates", "launching kernels one by one"),
            ("batches-add-backwards", "a call for each lane"),
        ]:
            fingerprint, log = self.train(fault=fault)
            self.assertEqual(fingerprint, expected, fault)
            self.assertIn("; falling back to " + substitute, log)

    def test_a_job_keeps_its_library_and_its_count_of_multiprocessors(self) -> None:
        self.train()
        for fault, other in [
            ("another-cublas", "13.2.1 on 2 SMs"),
            ("more-multiprocessors", "13.1.0 on 3 SMs"),
        ]:
            run = self.attempt("train.steps=8", how="--resume", fault=fault)
            self.assertEqual(run.returncode, 2)
            self.assertRegex(run.stderr, f"has cuda/Fake, cuBLASLt {other} of sm_90, .*, whose bits differ")

    def test_in_fp32_a_job_moves_between_a_gpu_and_a_cpu_and_keeps_its_bits(self) -> None:
        expected, _ = self.train(FP32, "cluster.device=cpu")
        self.train(FP32, "train.steps=2")
        self.train(FP32, "train.steps=4", "cluster.device=cpu", how="--resume")
        self.assertEqual(self.train(FP32, how="--resume", fault="another-cublas")[0], expected)
        without_a_gpu = self.lockstep("verify", "out", "--from", "0", fault="old-driver")
        self.assertIn("same: 6 logged steps", without_a_gpu.stdout, without_a_gpu.stderr)

    def test_a_worker_that_flips_a_bit_is_dropped_and_the_run_is_right(self) -> None:
        job = (FP32, "model.hidden=[7]", "cluster.double_check=0.25")
        expected, _ = self.train(*job)
        fingerprint, log = self.train(*job, "cluster.workers=2", fault="worker-2-flips-a-bit")
        self.assertRegex(log, r"lost worker-2 at step 4: it is faulty: .* worker-1 and the coordinator agree")
        self.assertNotIn("worker-3", log)
        self.assertEqual(fingerprint, expected)
        self.assertIn("same: 6 logged steps", self.lockstep("verify", "out", "--from", "0").stdout)

    def test_eval_and_predict_give_the_cpus_output(self) -> None:
        rows = [f"u{row % 23},i{row * row % 601 + row % 5},{row % 3 // 2}" for row in range(1500)]
        (self.folder / "log.csv").write_text("\n".join(["user,item,label", *rows, ""]))
        jobs = {
            'data.train = "log.csv"\nmodel = { kind = "deepfm", dim = 2, hidden = [8] }': ("eval", "predict"),
            'data = { train = "log.csv", events = { user = "user", item = "item" }, split = "last" }\n'
            'model = { kind = "sasrec", blocks = 1, width = 8, heads = 1 }': ("eval",),
        }
        for job, commands in jobs.items():
            (self.folder / "job.toml").write_text(job)
            self.train("train.steps=2", "cluster.device=cpu")
            for command in commands:
                words = (command, "out", "log.csv", "--json")
                on_cpu = self.lockstep(*words, "--device", "cpu")
                on_gpu = self.lockstep(*words)
                self.assertEqual((on_gpu.returncode, on_gpu.stdout), (0, on_cpu.stdout), on_gpu.stderr)
                self.assertIn("device: cuda/Fake", on_gpu.stderr)
        in_place_of_it = self.lockstep(*words, fault="wrong-product")
        self.assertEqual(in_place_of_it.stdout, on_cpu.stdout)
        self.assertRegex(in_place_of_it.stderr, r"device: cpu/\w+, because GPU 0 fails its self-test")
        refused = self.lockstep(*words, "--device", "cuda", fault="wrong-product")
        self.assertEqual((refused.returncode, refused.stdout), (2, ""))

    def test_a_model_that_the_gpu_has_no_room_for_is_scored_on_the_cpu(self) -> None:
        (self.folder / "rows.csv").write_text("x,label\n" + "1,0\n2,1\n" * 4)
        (self.folder / "job.toml").write_text(
            'data.train = "rows.csv"\nmodel = { kind = "mlp", hidden = [3000, 3000] }'
        )
        self.train("train.steps=1", "cluster.device=cpu", "optimizer.kind=sgd", "optimizer.rate=0.001")
        run = self.lockstep("predict", "out", "rows.csv", fault="little-memory")
        self.assertRegex(run.stderr, "is out of memory.*falling back to the CPU")
        self.assertEqual(run.stdout, self.lockstep("predict", "out", "rows.csv", "--device", "cpu").stdout)

    def test_a_worker_that_is_left_alone_with_its_tables_keeps_the_bits(self) -> None:
        job = (
            FP32,
            "train.steps=600",
            "tables.min_count=2",
            "tables.max_rows=1500",
            "output.checkpoint_every=25",
        )
        expected, _ = self.train(*job, "cluster.device=cpu")
        sets = [
            word for each in (*job, "cluster.workers=2", "cluster.replicas=2") for word in ("--set", each)
        ]
        with subprocess.Popen(
            [PROGRAM, "run", "job.toml", "--json", "--out", "killed", *sets],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            text=True,
        ) as run:
            while run.poll() is None and not any(self.folder.glob("killed/checkpoints/step-*[0-9]")):
                time.sleep(0.01)
            workers = [
                pid
                for each in Path(f"/proc/{run.pid}/task").glob("*/children")
                for pid in each.read_text().split()
            ]
            os.kill(int(workers[-1]), signal.SIGKILL)
            summary = json.loads(run.communicate()[0])
        self.assertEqual((summary["recoveries"], summary["fingerprint"]), (1, expected))

    def test_doctor_examines_every_device(self) -> None:
        run = self.lockstep("doctor", "--json", fault="second-gpu")
        report = json.loads(run.stdout)
        first, second, cpu = report["devices"]
        self.assertEqual((run.returncode, report["ok"], report["device"]), (0, True, "cuda:0"))
        self.assertEqual([each["device"] for each in report["devices"]], ["cuda:0", "cuda:1", "cpu"])
        self.assertEqual(report["classes"], second["classes"])
        self.assertEqual(len({*first["classes"].values()}), 3)
        self.assertEqual(first["classes"]["fp32"], cpu["classes"]["fp32"])
        another = json.loads(self.lockstep("doctor", "--json", fault="another-cublas").stdout)
        self.assertNotEqual(another["classes"]["bf16"], report["classes"]["bf16"])

    def test_doctor_fails_with_the_reason(self) -> None:
        for fault, reason in UNUSABLE.items():
            run = self.lockstep("doctor", "--device", "cuda:0", fault=fault)
            self.assertEqual(run.returncode, 1, fault)
            self.assertIn("cuda:0: cannot be used: " + reason, run.stdout)
        report = json.loads(self.lockstep("doctor", "--json", fault="wrong-product").stdout)
        self.assertEqual((report["ok"], report["device"]), (False, "cpu"))

    def test_a_daemon_settles_auto_as_run_does(self) -> None:
        (self.folder / "token").write_text("0123456789abcdef" * 4)
        with socket.socket() as unheard:
            unheard.bind(("127.0.0.1", 0))
            words = [
                "worker",
                "--token-file",
                "token",
                "--coordinator",
                f"127.0.0.1:{unheard.getsockname()[1]}",
            ]
            refused = self.lockstep(*words, "--device", "cuda", fault="wrong-product")
            self.assertEqual(refused.returncode, 2)
            self.assertIn("GPU 0 fails its self-test", refused.stderr)
            environment = os.environ | {"FAKE_GPU": "old-gpu"}
            with subprocess.Popen(
                [PROGRAM, *words], cwd=self.folder, env=environment, stderr=subprocess.PIPE
            ) as daemon:
                first_line = json.loads(daemon.stderr.readline())
                daemon.kill()
        self.assertRegex(first_line["message"], r"^device: cpu/\w+, because GPU 0 \(Fake\) has compute")

    def test_a_profiler_sees_one_whole_step_and_no_more(self) -> None:
        def launches(step: int, steps: int) -> list[str]:
            file = self.folder / f"profile-{step}"
            watch = {
                "LOCKSTEP_CUDA_GRAPHS": "off",
                "LOCKSTEP_PROFILE_STEP": str(step),
                "FAKE_PROFILE": str(file),
            }
            self.train(f"train.steps={steps}", **watch)
            return sorted(file.read_text().split())

        self.assertGreater(len(launches(2, 4)), 20)
        self.assertEqual(launches(4, 5), launches(7, 12))


unittest.main()
