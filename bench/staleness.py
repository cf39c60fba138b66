"""Times staleness 0 and 2 with a delay added to every message between two workers."""

import argparse
import statistics
import tempfile
from pathlib import Path

from runs import JOBS, assignments, build, expect_one, finish, report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay-us", default="2000")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    program = build("cli/delayed_run")
    models: dict[int, set[bytes]] = {0: set(), 2: set()}
    fingerprints: dict[int, set[str]] = {0: set(), 2: set()}

    with tempfile.TemporaryDirectory() as folder:
        for workers in (2, 4):
            step_ms: dict[int, list[float]] = {0: [], 2: []}
            for staleness in [0, 2] * arguments.rounds:
                settings = {"cluster.workers": workers, "train.staleness": staleness, "output.dir": folder}
                job = [str(JOBS / "pulls.toml"), "cluster.device=cpu", *assignments(settings)]
                summary, _ = finish([program, *job], DELAY_US=arguments.delay_us)
                step_ms[staleness].append(summary["step_ms"])
                fingerprints[staleness].add(summary["fingerprint"])
                models[staleness].add(Path(folder, "model.safetensors").read_bytes())
            ratios = sorted(round(fresh / stale, 2) for fresh, stale in zip(*step_ms.values(), strict=True))
            report(
                "staleness",
                workers=workers,
                delay_us=int(arguments.delay_us),
                step_ms={staleness: round(statistics.median(ms), 2) for staleness, ms in step_ms.items()},
                speedup=statistics.median(ratios),
                rounds=ratios,
            )
    for staleness in (0, 2):
        expect_one(fingerprints[staleness], f"the runs with staleness {staleness}")
        report("staleness", staleness=staleness, same_bytes_on_2_and_4=len(models[staleness]) == 1)


if __name__ == "__main__":
    main()
