"""Times a DLRM step on up to 8 workers beside PyTorch DDP, and counts its traffic on 1,024 simulated."""

import argparse
import statistics
import sys
import tempfile

from runs import CORES, JOBS, ROOT, assignments, build, expect_one, finish, report, run_command

PEER = ROOT / "bench/peers/dlrm_ddp.py"


def time_real(sizes: list[int], rounds: int) -> None:
    fingerprints = set()
    for workers in sizes:
        threads = max(1, CORES // workers)
        step_ms: dict[str, list[float]] = {"lockstep": [], "stock": [], "tuned": []}
        for _ in range(rounds):
            with tempfile.TemporaryDirectory() as folder:
                settings = {"cluster.workers": workers, "cluster.threads": threads, "train.steps": 32}
                summary, _ = finish(run_command("dlrm.toml", folder, settings))
            fingerprints.add(summary["fingerprint"])
            step_ms["lockstep"].append(summary["step_ms"])
            for mode in ("stock", "tuned"):
                flags = ["--mode", mode, "--workers", str(workers), "--threads", str(threads)]
                step_ms[mode].append(finish([sys.executable, PEER, *flags])[0]["step_ms"])
        ratios = sorted(round(min(peers) / ours, 2) for ours, *peers in zip(*step_ms.values(), strict=True))
        report(
            "scaling",
            simulated=False,
            workers=workers,
            cores=CORES,
            step_ms={name: round(statistics.median(times), 1) for name, times in step_ms.items()},
            speedup_over_fastest_ddp=statistics.median(ratios),
            rounds=ratios,
        )
    if sizes:
        expect_one(fingerprints, "the real runs")


def count_simulated(sizes: list[int], replicas: int) -> None:
    program = build("tests/simulator/simulator")
    for workers in sizes:
        lanes = max(8, workers)
        settings = {"cluster.workers": workers, "cluster.replicas": replicas, "train.lanes": lanes}
        traffic, _ = finish([program, "traffic", JOBS / "dlrm.toml", *assignments(settings)])
        del traffic["fingerprint"]
        report("scaling", simulated=True, workers=workers, lanes=lanes, replicas=replicas, per_step=traffic)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", type=int, nargs="*", default=[1, 2, 4, 8], metavar="WORKERS")
    parser.add_argument(
        "--simulated", type=int, nargs="*", default=[2, 4, 8, 64, 256, 1024], metavar="WORKERS"
    )
    parser.add_argument("--rounds", type=int, default=1, help="of the real runs")
    parser.add_argument("--replicas", type=int, default=1, help="of the simulated runs")
    arguments = parser.parse_args()
    time_real(arguments.real, arguments.rounds)
    count_simulated(arguments.simulated, arguments.replicas)


if __name__ == "__main__":
    main()
