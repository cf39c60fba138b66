"""Holds what `lockstep plan` predicts against real runs of dlrm, encoder and gpt."""

import argparse
import statistics
import tempfile
from pathlib import Path

from runs import CORES, JOBS, ROOT, Settings, assignments, finish, report, run_command

# On two cores the transformers' batches are an eighth, as in their own benchmarks.
WORKLOADS: dict[str, Settings] = {
    "dlrm": {"train.steps": 32},
    "encoder": {"train.batch": 32, "train.steps": 8},
    "gpt": {"train.batch": 8, "train.steps": 8},
}


def loopback_bytes() -> int:
    lines = Path("/proc/net/dev").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.split()[0] == "lo:")


def run(job: str, settings: Settings, **environment: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        before = loopback_bytes()
        summary, _ = finish(run_command(job, folder, settings), **environment)
        return summary | {"wire_bytes": loopback_bytes() - before}


def wire_bytes(job: str, settings: Settings) -> float:
    """The kernel's count for a step over TLS. Two lengths of run leave out the start and the end."""
    short, long = (run(job, {**settings, "train.steps": steps}, UCX_TLS="none") for steps in (1, 3))
    return (long["wire_bytes"] - short["wire_bytes"]) / 2


def compare(name: str, settings: Settings, rounds: int) -> None:
    job = f"{name}.toml"
    flags = [word for each in assignments({"cluster.device": "cpu", **settings}) for word in ("--set", each)]
    pairs = [
        (finish([ROOT / "build/lockstep", "plan", JOBS / job, "--json", *flags])[0], run(job, settings))
        for _ in range(rounds)
    ]
    figures = ["step_ms", "peak_bytes"]
    if settings["cluster.workers"] != 1:
        figures.append("wire_bytes")
        counted = wire_bytes(job, settings)
        pairs = [(plan, summary | {"wire_bytes": counted}) for plan, summary in pairs]
    report(
        "plan",
        job=name,
        workers=settings["cluster.workers"],
        precision=settings["train.precision"],
        **{
            figure: {
                "planned": round(statistics.median(plan[figure] for plan, _ in pairs), 1),
                "measured": round(statistics.median(summary[figure] for _, summary in pairs), 1),
                "ratio": round(statistics.median(plan[figure] / real[figure] for plan, real in pairs), 3),
            }
            for figure in figures
        },
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--workers", type=int, nargs="+", default=sorted({1, min(CORES, 2)}))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.jobs:
        for precision in ["fp32"] if name == "dlrm" else ["fp32", "bf16"]:
            for workers in arguments.workers:
                shape = {"train.precision": precision, "cluster.workers": workers}
                compare(name, {**WORKLOADS[name], **shape}, arguments.rounds)


if __name__ == "__main__":
    main()
