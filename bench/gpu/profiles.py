"""The part of the GPU check that runs one step under Nsight Compute, for each kernel's cost."""

import collections
import csv
import re
import shutil
from collections.abc import Iterator

from correctness import WITHOUT_GRAPHS
from sitting import WORKLOADS, Command, Figure, PartError, Sitting

# By then every product has its algorithm, and the step after it is still read ahead.
PROFILED_STEP = 3


def costs_by_kernel(report: str) -> dict[str, collections.Counter[str]]:
    """From Nsight Compute's CSV, which has a row for each metric of each launch."""
    costs: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for row in csv.DictReader(line for line in report.splitlines() if line.startswith('"')):
        name = re.sub(
            r"^void |lockstep::|gpu::|<unnamed>::|\(anonymous namespace\)::|\([^()]*\)$",
            "",
            row["Kernel Name"],
        )
        is_time = row["Metric Name"].startswith("gpu__time")
        costs[name]["ns" if is_time else "bytes"] += round(float(row["Metric Value"].replace(",", "")))
        costs[name]["launches"] += is_time
    return costs


def profile_of(sitting: Sitting, name: str) -> Iterator[Figure]:
    if not shutil.which("ncu"):
        yield Figure(f"{name}: profile", "no ncu on the PATH", "", "NOT RUN")
        return
    report = sitting.scratch / "ncu.csv"
    report.write_text("")
    ncu: Command = ["ncu", "--target-processes=all", "--profile-from-start=off", "--clock-control=none"]
    ncu += ["--cache-control=none", "--csv", "--print-units=base", "--print-kernel-base=demangled"]
    ncu += [
        f"--log-file={report}",
        "--metrics=gpu__time_duration.sum,dram__bytes_read.sum,dram__bytes_write.sum",
    ]
    job, settings = sitting.workload(name)
    settings |= {"train.steps": 3 * PROFILED_STEP, "train.precision": "bf16", "cluster.stall_after": "10m"}
    training = sitting.training(job, sitting.scratch / "run", settings)
    try:
        sitting.train([*WITHOUT_GRAPHS, f"LOCKSTEP_PROFILE_STEP={PROFILED_STEP}", *ncu, *training])
    finally:
        print(*re.findall(r"^==.*", report.read_text(), re.M), sep="\n", file=sitting.log, flush=True)
    costs = sorted(costs_by_kernel(report.read_text()).items(), key=lambda each: -each[1]["ns"])
    if not costs:
        raise PartError("ncu saw no kernel")
    with (sitting.out / "profile.txt").open("a") as table:
        print(f"{name}, in one step: us, launches, GB/s, kernel", file=table)
        for kernel, cost in costs:
            rate = cost["bytes"] / cost["ns"]
            print(f"{cost['ns'] / 1e3:9.1f} {cost['launches']:6} {rate:6.0f} {kernel}", file=table)
    ns, launches, moved = (sum(cost[key] for _, cost in costs) for key in ("ns", "launches", "bytes"))
    total = f"{ns / 1e6:.2f} ms, {launches} launches, {moved / 1e9:.1f} GB"
    yield Figure(f"{name}: a step's kernels", total, "", "reported")
    yield Figure(
        f"{name}: the costliest", f"{costs[0][0][:50]}, {costs[0][1]['ns'] / ns:.0%}", "", "reported"
    )


def profiles(sitting: Sitting) -> Iterator[Figure]:
    for name in WORKLOADS:
        yield from sitting.attempt(name, profile_of(sitting, name))
