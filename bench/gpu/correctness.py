"""The parts of the GPU check that look at trained models: their scores, their bytes and their checkpoints."""

import contextlib
import hashlib
import math
import os
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sitting import WORKLOADS, Command, Figure, PartError, Settings, Sitting, judged, on_first_gpu, verified

STEPS = 200
WITHOUT_GRAPHS: Command = ["env", "LOCKSTEP_CUDA_GRAPHS=off"]
# Each real-data job's test metrics, with the least AUC or the most of any other. None: any finite loss.
SCORES: dict[str, dict[str, float] | None] = {
    "a9a": {"auc": 0.901, "loss": 0.326},
    "adult": {"auc": 0.910},
    "criteo": None,
    "diabetes": {"auc": 0.660},
    "movielens": {"rmse": 0.870},
    "shop-clicks": {"loss": 0.031},
    "shakespeare": {"loss": 1.92},
}


def score(sitting: Sitting, name: str) -> Iterator[Figure]:
    job = sitting.real_jobs / f"{name}.toml"
    if not job.exists():
        yield Figure(name, f"needs {name}.toml in --real-jobs", "its score", "NOT RUN")
        return
    short = {"train.steps": 3, "optimizer.warmup": 0} if sitting.rehearsal else {}
    summary = sitting.train(sitting.training(job, sitting.scratch / "run", short)).json()
    bounds = SCORES[name]
    if bounds is None:
        loss = summary["train_loss"]
        yield verified(f"{name}: loss", f"{loss:.4f}", "finite", holds=math.isfinite(loss))
    for metric, bound in (bounds or {}).items():
        value = summary["test"][metric]
        sign, met = (">=", value >= bound) if metric == "auc" else ("<=", value <= bound)
        yield judged(f"{name}: test {metric}", f"{value:.4f}", f"{sign} {bound}", met=met)


def scores(sitting: Sitting) -> Iterator[Figure]:
    for name in SCORES:
        yield from sitting.attempt(name, score(sitting, name))


@dataclass
class Model:
    digest: str
    step_ms: float

    @staticmethod
    def of(folder: Path, summary: dict[str, Any]) -> "Model":
        if summary["steps_skipped"] > 0:
            raise PartError(f"{summary['steps_skipped']} steps had no finite gradient")
        with (folder / "model.safetensors").open("rb") as file:
            return Model(hashlib.file_digest(file, "sha256").hexdigest()[:12], summary["step_ms"])


def trained_model(sitting: Sitting, workload: str, changes: Settings, prefix: Command) -> Model:
    job, settings = sitting.workload(workload)
    folder = sitting.scratch / "run"
    command = sitting.training(job, folder, {**settings, "train.steps": STEPS, **changes})
    return Model.of(folder, sitting.train([*prefix, *command]).json())


def same_bytes(name: str, model: Model, expected: Model) -> Figure:
    value = f"{model.digest}, {model.step_ms:.2f} ms a step"
    return verified(name, value, expected.digest, holds=model.digest == expected.digest)


def children_of(parent: int) -> Iterator[int]:
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # It has ended.
            if int(stat.read_text().rpartition(")")[2].split()[1]) == parent:
                yield int(stat.parent.name)


def model_after_a_kill(sitting: Sitting, workload: str) -> Model:
    """Kills one of the run's own workers after its first checkpoint."""
    job, settings = sitting.workload(workload)
    settings |= {"train.steps": STEPS, "cluster.workers": 2, "output.checkpoint_every": STEPS // 5}
    folder = sitting.scratch / f"killed-{workload}"
    with sitting.started([*on_first_gpu(), *sitting.training(job, folder, settings)]) as run:
        while not any(folder.glob("checkpoints/step-*[0-9]")):
            if run.process.poll() is not None or time.monotonic() > sitting.deadline:
                raise PartError("the run made no checkpoint")
            time.sleep(0.002)
        if victim := max(children_of(run.process.pid), default=None):
            os.kill(victim, signal.SIGKILL)
        summary = sitting.wait_for(run).json()
    if summary["recoveries"] == 0:
        raise PartError("the run ended before the kill")
    return Model.of(folder, summary)


def bits_of(sitting: Sitting, name: str) -> Iterator[Figure]:
    alone = trained_model(sitting, name, {}, on_first_gpu())
    for workers in (2, 4, 8):
        model = trained_model(sitting, name, {"cluster.workers": workers}, on_first_gpu())
        yield same_bytes(f"{name}: {STEPS} steps on {workers} workers", model, alone)
    yield same_bytes(f"{name}: {STEPS} steps through kill -9", model_after_a_kill(sitting, name), alone)


def bits(sitting: Sitting) -> Iterator[Figure]:
    for name in WORKLOADS:
        yield from sitting.attempt(name, bits_of(sitting, name))


def checkpoints(sitting: Sitting) -> Iterator[Figure]:
    """A run that changes its device halfway must end as one that does not."""
    folder = sitting.scratch / "run"
    for name in WORKLOADS:
        job, settings = sitting.workload(name)
        settings |= {"train.precision": "fp32", "train.steps": 6}
        if name != "dlrm":
            settings |= {"train.batch": 8, "data.samples": 8}
        wanted = sitting.train(sitting.training(job, folder, settings)).json()["fingerprint"]
        for first, second in [("cpu", sitting.device), (sitting.device, "cpu")]:
            sitting.train(
                sitting.training(job, folder, settings | {"train.steps": 3, "cluster.device": first})
            )
            resumed = settings | {"cluster.device": second}
            run = sitting.train(sitting.training(job, folder, resumed, "--resume"))
            if "resuming from step 3" not in run.err:
                raise PartError("the run did not resume")
            summary = run.json()
            same = summary["fingerprint"] == wanted and summary["device"] == second
            yield verified(
                f"{name}: {first} checkpoint on {second}", summary["fingerprint"], wanted, holds=same
            )
