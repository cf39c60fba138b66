"""The processor time and memory that a job of one step takes on many workers, and that a command takes."""

import argparse
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from runs import ROOT, finish, report

PROGRAM = ROOT / "build/lockstep"
JOB = ROOT / "examples/clicks.toml"
ONE_STEP = ["--set=train.steps=1", "--set=cluster.device=cpu"]


def timed(command: list[str | Path]) -> tuple[dict[str, Any], float, float]:
    """Its result, and the seconds of its processes and of the clock."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    result, _ = finish([*command, "--json"])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (
        result,
        after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime,
        time.monotonic() - began,
    )


def time_jobs(folder: Path, sizes: list[int], lanes: int) -> None:
    models = set()
    for workers in [1, *sizes]:
        flags = [f"--workers={workers}", f"--set=train.lanes={lanes}", f"--out={folder}/run", "--force"]
        summary, cpu_seconds, seconds = timed([PROGRAM, "run", JOB, *ONE_STEP, *flags])
        models.add((folder / "run/model.safetensors").read_bytes())
        if summary["recoveries"] or len(models) > 1:
            sys.exit(f"on {workers} workers, one was lost or the model differs")
        report(
            "start-up",
            workers=workers,
            lanes=lanes,
            cpu_seconds=round(cpu_seconds, 1),
            seconds=round(seconds, 1),
            peak_gigabytes=round(summary["peak_bytes"] / 1e9, 2),
        )


def time_status(folder: Path) -> None:
    words = ["coordinator", "--listen=127.0.0.1:0", "--state=state", "--root=.", f"--root={JOB.parent}"]
    with subprocess.Popen([PROGRAM, *words], cwd=folder, stderr=subprocess.PIPE, text=True) as coordinator:
        try:
            assert coordinator.stderr is not None
            (address,) = re.findall(r"listening on ([\d.:]+)", coordinator.stderr.readline())
            access = [f"--coordinator={address}", f"--token-file={folder}/state/token"]
            job = timed([PROGRAM, "submit", JOB, f"--out={folder}/queued", *access])[0]["id"]
            times = [timed([PROGRAM, "status", str(job), *access])[1] for _ in range(100)]
        finally:
            coordinator.kill()
    report("start-up", command="status", cpu_ms=round(1e3 * statistics.median(times), 1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[16, 32, 64])
    parser.add_argument("--lanes", type=int, nargs="+", default=[8, 64])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        for count in arguments.lanes:
            time_jobs(Path(name), arguments.workers, count)
        time_status(Path(name))
