#!/usr/bin/env python3
"""Runs the checks and timings of the CUDA back end, the most valuable first, or the parts named.

Each figure is printed and saved as soon as it is taken. The exit status is 0 only if all met their targets.
"""

import argparse
import dataclasses
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import correctness
import profiles
import smoke
import speed
import suites
from sitting import BUILD, ROOT, Figure, Sitting

MOST_SECONDS_OF_A_PART = 570
GRACE_SECONDS = 5  # Stopping a part takes a moment, which must not cost a later one its turn.


@dataclasses.dataclass
class Part:
    run: Callable[[Sitting], Iterator[Figure]]
    seconds: int  # It starts only if so much is left.
    essential: bool = False  # Earlier parts must leave it those seconds.


TRANSFORMERS = ["gpt", "encoder"]
# The essential parts take 27 minutes at most, which leaves three of half an hour for a machine to start.
PARTS = {
    "smoke": Part(smoke.smoke, smoke.SECONDS, essential=True),
    "scores": Part(correctness.scores, 150, essential=True),
    "bits": Part(correctness.bits, 330, essential=True),
    "dlrm": Part(speed.dlrm, 210, essential=True),
    **{name: Part(partial(speed.transformer, workload=name), 375, essential=True) for name in TRANSFORMERS},
    "profile": Part(profiles.profiles, 120),
    "tests": Part(suites.tests, 60),
    "million-ids": Part(speed.million_ids, 30),
    "checkpoints": Part(correctness.checkpoints, 90),
    "nccl": Part(suites.nccl, 60),
    "memcheck": Part(partial(suites.sanitized, tool="memcheck"), 300),
    "dropout": Part(speed.dropout, 240),
    **{
        f"segments-{case}": Part(partial(speed.segment_sum, case=case), 120)
        for case in ("scalar", "wide", "skewed")
    },
    "graphs": Part(speed.graphs, 60),
    "racecheck": Part(partial(suites.sanitized, tool="racecheck"), 570),
    **{
        f"{name}-deterministic": Part(partial(speed.deterministic, workload=name), 240)
        for name in TRANSFORMERS
    },
}


def cards() -> str:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    found = (
        subprocess.run(query, capture_output=True, text=True, check=False) if shutil.which(query[0]) else None
    )
    if found is None or found.returncode != 0 or not found.stdout.strip():
        sys.exit("check: nvidia-smi finds no GPU; --rehearse tries the scripts on the CPU")
    lines = found.stdout.replace(", ", ", driver ").splitlines()
    return "; ".join(f"{lines.count(line)} x {line}" for line in dict.fromkeys(lines))


def find_nvidia_files() -> None:
    """A machine may have cuBLASLt and NCCL only among PyTorch's packages, and the toolkit off the PATH."""
    packages = importlib.util.find_spec("nvidia")
    roots = packages.submodule_search_locations or [] if packages else []
    names = ["libcublasLt.so.*", "libnccl.so.*"]
    libraries = [
        str(file.parent) for root in roots for name in names for file in Path(root).glob(f"*/lib/{name}")
    ]
    for variable, folders in [("LD_LIBRARY_PATH", libraries), ("PATH", ["/usr/local/cuda/bin"])]:
        os.environ[variable] = ":".join(filter(None, [os.environ.get(variable), *folders]))


def run_parts(sitting: Sitting, names: list[str], seconds: float) -> Iterator[tuple[str, Figure]]:
    end = time.monotonic() + seconds
    for place, name in enumerate(names):
        began = time.monotonic()
        if began + PARTS[name].seconds > end + GRACE_SECONDS:
            yield "", Figure("the rest", "check " + " ".join(names[place:]), "more time", "NOT RUN")
            return
        promised = sum(PARTS[later].seconds for later in names[place + 1 :] if PARTS[later].essential)
        sitting.deadline = began + min(
            max(end - promised - began, PARTS[name].seconds), MOST_SECONDS_OF_A_PART
        )
        print(f"\n===== {name}", file=sitting.log, flush=True)
        for figure in sitting.attempt(name, PARTS[name].run(sitting)):
            yield name, figure
        print(f"check: {name} took {time.monotonic() - began:.0f} s", file=sys.stderr, flush=True)


def print_table(title: str, figures: list[Figure]) -> None:
    rows = [("figure", "measured", "target", "verdict"), ("---",) * 4, *map(dataclasses.astuple, figures)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(f"\n{title}\n")
    for row in rows:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")


def parsed_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="check", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument(
        "--minutes", type=float, default=30, metavar="N", help="end within this time (default: 30)"
    )
    parser.add_argument(
        "--real-jobs",
        type=Path,
        default=ROOT / "real-jobs",
        metavar="DIR",
        help="the jobs on public data (default: the bundle's)",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("results"),
        metavar="DIR",
        help="for check.log, figures.jsonl and profile.txt",
    )
    parser.add_argument(
        "--rehearse",
        action="store_true",
        help="on the CPU at tiny sizes; it exits with 0 unless a part fails",
    )
    parser.add_argument(
        "--fake-gpu", type=Path, metavar="PROGRAM", help="rehearse, training with this build over a fake GPU"
    )
    arguments = parser.parse_args()
    for name in arguments.parts:
        if name not in PARTS:
            parser.error(f"there is no part {name!r}; use {', '.join(PARTS)}")
    return arguments


def main() -> int:
    arguments = parsed_arguments()
    rehearsal = arguments.rehearse or arguments.fake_gpu is not None
    title = "A rehearsal on the CPU, at tiny sizes. No figure here is a GPU's." if rehearsal else cards()
    print(title, flush=True)
    find_nvidia_files()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that its commands end too.
    out: Path = arguments.out
    out.mkdir(parents=True, exist_ok=True)

    figures = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        (out / "check.log").open("a") as log,
        (out / "figures.jsonl").open("a") as record,
    ):
        os.environ["LOCKSTEP_CACHE_DIR"] = f"{scratch}/cache"
        device = "cpu" if rehearsal and not arguments.fake_gpu else "cuda"
        program = arguments.fake_gpu or BUILD / "lockstep"
        sitting = Sitting(rehearsal, device, program, arguments.real_jobs, out, Path(scratch), log)
        for part, figure in run_parts(sitting, arguments.parts or list(PARTS), 60 * arguments.minutes):
            if rehearsal and figure.verdict in ("met", "MISSED"):
                figure.verdict = "rehearsed"
            figures.append(figure)
            print(
                json.dumps({"on": title, "part": part, **dataclasses.asdict(figure)}), file=record, flush=True
            )
            print(f"{figure.verdict}: {figure.name}: {figure.value}", flush=True)
    print_table(title, figures)
    bad = {"FAILED"} if rehearsal else {"FAILED", "MISSED", "NOT RUN"}
    return int(any(figure.verdict in bad for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
