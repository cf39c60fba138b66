"""The first part of the GPU check: a little of everything, in three minutes."""

import importlib.metadata
import platform
import time
from collections.abc import Iterator

from correctness import WITHOUT_GRAPHS, Model, same_bytes, trained_model
from profiles import profile_of
from sitting import WORKLOADS, Figure, Sitting, judged, on_first_gpu, verified
from suites import kernel_tests

SECONDS = 180
STEPS = 40


def versions(sitting: Sitting) -> Iterator[Figure]:
    installed = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
    peers = ", ".join(f"{name} {installed.get(name, 'is missing')}" for name in ("torch", "jax"))
    yield Figure("Python and the peers", f"{platform.python_version()}, {peers}", "", "reported")
    doctor = sitting.run(
        [sitting.program, "doctor", "--json", "--device", sitting.device], check=False
    ).json()
    device = doctor["devices"][0]
    yield Figure("Lockstep", doctor["build"], "", "reported")
    yield verified("self-test", device.get("error") or device["processor"], "passes", holds=doctor["ok"])
    if doctor["ok"]:
        taken = device["self_test_ms"]
        yield judged("self-test's time", f"{taken:.0f} ms", "< 1000 ms", met=taken < 1000)


class Jobs:
    """Each benchmark job in bf16, against its own first run: on one worker, with CUDA graphs."""

    def __init__(self, sitting: Sitting) -> None:
        self.sitting = sitting
        self.settings = {"train.steps": 4 if sitting.rehearsal else STEPS, "train.precision": "bf16"}
        self.first: dict[str, Model] = {}

    def graphs(self, name: str) -> Iterator[Figure]:
        on = self.first[name] = trained_model(self.sitting, name, self.settings, on_first_gpu())
        yield Figure(f"{name}: with CUDA graphs", f"{on.digest}, {on.step_ms:.2f} ms a step", "", "reported")
        off = trained_model(self.sitting, name, self.settings, [*on_first_gpu(), *WITHOUT_GRAPHS])
        yield same_bytes(f"{name}: without them", off, on)

    def workers(self, name: str) -> Iterator[Figure]:
        if name not in self.first:
            yield Figure(f"{name}: on 8 workers", "it failed on one", "", "NOT RUN")
            return
        model = trained_model(self.sitting, name, {**self.settings, "cluster.workers": 8}, on_first_gpu())
        yield same_bytes(f"{name}: on 8 workers", model, self.first[name])


def smoke(sitting: Sitting) -> Iterator[Figure]:
    """A stage may use the time that earlier ones have left, but none that later ones are due."""
    jobs = Jobs(sitting)
    stages = [
        ("versions", 15, versions(sitting)),
        ("kernel tests", 45, kernel_tests(sitting)),
        *((f"{name}: graphs", 16, jobs.graphs(name)) for name in WORKLOADS),
        *((f"{name}: on 8 workers", 14, jobs.workers(name)) for name in WORKLOADS),
        ("gpt: profile", 30, profile_of(sitting, "gpt")),
    ]
    end = min(sitting.deadline, time.monotonic() + SECONDS)
    for place, (name, _, figures) in enumerate(stages):
        sitting.deadline = end - sum(seconds for _, seconds, _ in stages[place + 1 :])
        yield from sitting.attempt(name, figures)
