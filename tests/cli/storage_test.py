"""Jobs on a disk that fills, and on views of one folder that behave as NFS clients do.

It mounts them in a namespace of its own, and is skipped where it cannot have one. NFS needs bindfs.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path

PROGRAM = Path(sys.argv[1]).resolve()
CLICKS = Path(__file__).resolve().parents[2] / "examples/clicks.csv"
NAMESPACE = ["unshare", "--map-root-user", "--mount"]
SKIPPED = 77
JOB = """
data = { train = "clicks.csv", label = "clicked" }
model = { kind = "fm", dim = 4 }
train = { batch = 100, steps = 600 }
cluster = { device = "cpu", threads = 1 }
"""


def wait_until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.01)


class StorageTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.disk = self.folder / "disk"
        self.disk.mkdir()
        shutil.copy(CLICKS, self.folder)
        (self.folder / "job.toml").write_text(JOB)
        os.environ["LOCKSTEP_CACHE_DIR"] = str(self.folder / "cache")

    def mount(self, *command: str | Path) -> None:
        process = subprocess.Popen(command)
        self.addCleanup(process.wait)
        self.addCleanup(process.terminate)
        wait_until(lambda: os.path.ismount(command[-1]))
        self.addCleanup(subprocess.run, ["umount", "--lazy", command[-1]])

    def start(self, name: str, *words: str, view: Path | None = None) -> subprocess.Popen[bytes]:
        """With a view, the program sees that in place of the disk, as another host would."""
        command: list[str | Path] = [PROGRAM, *words]
        if view:
            script = 'mount --bind "$0" disk && exec "$@"'
            command = ["unshare", "--mount", "sh", "-c", script, view, *command]
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text()

    def await_log(self, name: str, pattern: str) -> str:
        wait_until(lambda: re.search(pattern, self.log(name)))
        return re.findall(pattern, self.log(name))[0]

    def succeed(self, *words: str) -> None:
        self.assertEqual(self.start("command", *words).wait(), 0, self.log("command"))

    def fill_disk(self) -> None:
        with self.assertRaises(OSError):
            (self.disk / "filler").write_bytes(bytes(32 << 20))

    def start_on_a_disk_that_fills(self, *flags: str) -> subprocess.Popen[bytes]:
        self.mount("mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", self.disk)
        run = self.start("run", "run", "job.toml", "--out=disk/out", *flags)
        wait_until((self.disk / "out/metrics.jsonl").exists)
        run.send_signal(signal.SIGSTOP)
        self.fill_disk()
        run.send_signal(signal.SIGCONT)
        return run

    def test_a_job_waits_for_room_and_loses_nothing(self) -> None:
        flags = ["--set=data.valid=0.1", "--set=train.eval_every=400"]
        run = self.start_on_a_disk_that_fills(*flags)
        self.await_log("run", "waiting for room")
        self.assertRegex(self.log("run"), "No space left on device; training goes on")
        (self.disk / "filler").unlink()
        self.assertEqual(run.wait(), 0, self.log("run"))
        self.succeed("run", "job.toml", "--out=alone", *flags)
        for name in ["model.safetensors", "metrics.jsonl"]:
            self.assertEqual(
                (self.disk / "out" / name).read_bytes(), (self.folder / "alone" / name).read_bytes()
            )

    def test_a_job_that_is_stopped_names_the_full_disk(self) -> None:
        run = self.start_on_a_disk_that_fills(
            "--set=train.steps=1000000000", "--set=output.checkpoint_every=50"
        )
        wait_until(lambda: self.log("run").count("the checkpoint of step") >= 3)
        run.terminate()
        self.assertEqual(run.wait(), 1)
        self.assertRegex(self.log("run"), "error: .*No space left on device\n  fix: make room")

    def test_healthz_shows_a_full_state_disk(self) -> None:
        self.mount("mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", self.disk)
        self.start("head", "coordinator", "--state=disk/state", "--listen=127.0.0.1:0", "--http=127.0.0.1:0")
        site = self.await_log("head", r"http://[\d.:]+/")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def get(path: str) -> str:
            try:
                with opener.open(site + path) as response:
                    return f"{response.status} {response.read().decode()}"
            except urllib.error.HTTPError as error:
                with error:
                    return f"{error.code} {error.read().decode()}"

        self.assertEqual(get("healthz"), "200 ok\n")
        self.fill_disk()
        self.assertRegex(get("healthz"), "503 .*No space left on device")
        self.assertEqual(get("livez"), "200 ok\n")
        (self.disk / "filler").unlink()
        self.assertEqual(get("healthz"), "200 ok\n")

    def view(self, name: str) -> Path:
        if not shutil.which("bindfs") or not os.access("/dev/fuse", os.W_OK):
            self.skipTest("it needs bindfs and /dev/fuse")
        view = self.folder / name
        view.mkdir()
        flags = ["-f", "--multithreaded", "--enable-lock-forwarding", "-o", "negative_timeout=600"]
        self.mount("bindfs", *flags, self.disk, view)
        return view

    def test_a_folder_is_locked_against_another_host(self) -> None:
        command = ["run", "job.toml", "--out=disk/out", "--force", "--set=train.steps=1000000000"]
        self.start("first", *command, view=self.view("here"))
        wait_until((self.disk / "out/metrics.jsonl").exists)
        self.assertEqual(self.start("second", *command, view=self.view("there")).wait(120), 2)
        self.assertIn("another run is using this folder", self.log("second"))

    def test_a_short_job_ends_when_no_worker_shares_the_coordinator_s_host(self) -> None:
        self.start("head", "coordinator", "--state=state", "--listen=127.0.0.1:0", view=self.view("here"))
        access = [
            "--coordinator",
            self.await_log("head", r"listening on ([\d.:]+)"),
            "--token-file=state/token",
        ]
        for name in ["one", "two"]:
            self.start(name, "worker", "--threads=1", "--device=cpu", *access, view=self.view(name))
        job = ["submit", "job.toml", "--out=disk/out", "--workers=2", "--set=cluster.min_workers=2", "--wait"]
        for flag, steps in [("--force", 5), ("--resume", 10), ("--force", 5)]:
            self.succeed(*job, flag, f"--set=train.steps={steps}", "--set=output.checkpoint_every=2", *access)
            self.assertEqual(json.loads((self.disk / "out/summary.json").read_text())["steps"], steps)
        self.assertNotIn("failed", self.log("head"))


if __name__ == "__main__":
    if sys.argv[2:3] == ["--inside"]:
        unittest.main(argv=[sys.argv[0], *sys.argv[3:]])
    if not shutil.which("unshare") or subprocess.run([*NAMESPACE, "true"]).returncode != 0:
        sys.exit(SKIPPED)
    os.execvp("unshare", [*NAMESPACE, sys.executable, sys.argv[0], sys.argv[1], "--inside", *sys.argv[2:]])
