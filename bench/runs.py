"""What the benchmarks of a cluster share: building, running and timing Lockstep."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
JOBS = ROOT / "bench/jobs"
PROGRAM = ROOT / "build/lockstep"
CORES = len(os.sched_getaffinity(0))

# A GPU's step is short, so it takes many to time one.
GPU_STEPS = 340

Settings = Mapping[str, object]


def build(target: str) -> Path:
    subprocess.run(["ninja", "-C", ROOT / "build", f"-j{CORES}", target], stdout=sys.stderr, check=True)
    return ROOT / "build" / target


def assignments(settings: Settings) -> list[str]:
    return [f"{key}={value}" for key, value in settings.items()]


def run_command(job: str, folder: str, settings: Settings, program: Path = PROGRAM) -> list[str | Path]:
    flags = [word for each in assignments({"cluster.device": "cpu", **settings}) for word in ("--set", each)]
    return [program, "run", JOBS / job, "--json", "--force", "--out", folder, *flags]


def finish(command: list[str | Path], **environment: str) -> tuple[dict[str, Any], str]:
    """Returns the JSON that the command prints, and its log."""
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    for line in done.stderr.splitlines():
        if "; falling back to " in line:  # The time is then not that of the code that was meant.
            print(line, file=sys.stderr)
    return json.loads(done.stdout), done.stderr


def step_times(folder: str) -> dict[int, float]:
    """When each step of a run was first done, by the clock of time.time()."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    return {
        event.step: event.wall_time
        for file in Path(folder).glob("events.out.tfevents.*")
        for event in LegacyEventFileLoader(str(file)).Load()
        if event.HasField("summary")
    }


def expect_one(fingerprints: set[str], runs: str) -> None:
    if len(fingerprints) != 1:
        sys.exit(f"the fingerprints of {runs} differ")


def report(workload: str, **fields: object) -> None:
    print(json.dumps({"workload": workload, **fields}), flush=True)
