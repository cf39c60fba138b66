"""The parts of the GPU check that measure time. They run the scripts of bench/, and read their JSON lines."""

import json
import sys
from collections.abc import Iterator
from typing import Any

from correctness import WITHOUT_GRAPHS, same_bytes, trained_model
from sitting import ROOT, WORKLOADS, Figure, PartError, Sitting, judged

Line = dict[str, Any]


def benchmark(sitting: Sitting, script: str, flags: list[str], *, rounds: int, tiny: list[str]) -> list[Line]:
    size = ["--rounds=1", *tiny] if sitting.rehearsal else [f"--rounds={rounds}"]
    device = "cpu" if sitting.rehearsal else "cuda"
    output = sitting.run(
        [sys.executable, ROOT / f"bench/{script}.py", f"--device={device}", *flags, *size]
    ).out
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def contest(sitting: Sitting, workload: str, comparison: str) -> list[Line]:
    return benchmark(
        sitting, workload, ["--precision=bf16", f"--only={comparison}"], rounds=3, tiny=["--tiny"]
    )


def ratio(lines: list[Line], contender: str, against: str = "") -> tuple[Line, str]:
    """The contender's first comparison with a name that starts so, and its text."""
    line = next(
        each
        for each in lines
        if each["contender"] == contender and "against" in each and each["against"].startswith(against)
    )
    times = {each["contender"]: each["step_ms"] for each in lines if "step_ms" in each}
    return line, f"{line['speedup']:.2f}x ({times[contender]} and {times[line['against']]} ms)"


def transformer(sitting: Sitting, workload: str) -> Iterator[Figure]:
    line, text = ratio(contest(sitting, workload, "peers"), "lockstep")
    for goal, least in [("", 1), (", the goal", 1.3)]:
        yield judged(
            f"{workload} against {line['against']}{goal}", text, f">= {least}x", met=line["speedup"] >= least
        )


def deterministic(sitting: Sitting, workload: str) -> Iterator[Figure]:
    line, text = ratio(contest(sitting, workload, "deterministic"), "lockstep")
    yield Figure(f"{workload} against {line['against']}", text, "", "reported")


def dropout(sitting: Sitting) -> Iterator[Figure]:
    for workload in ("encoder", "gpt"):
        lines = contest(sitting, workload, "workers")
        cost = ratio(lines, "1-worker-no-dropout")[0]["speedup"] - 1
        yield judged(f"{workload}: dropout's cost", f"{cost:+.1%}", "<= 2%", met=cost <= 0.02)
        yield Figure(f"{workload}: 2 workers against 1", ratio(lines, "2-workers")[1], "", "reported")


def dlrm(sitting: Sitting) -> Iterator[Figure]:
    lines = benchmark(sitting, "dlrm", ["--precision=bf16", "--only=peers"], rounds=3, tiny=["--batch=8"])
    for peer, least in [("pytorch-stock", 4), ("pytorch-tuned", 1.2)]:
        line, text = ratio(lines, "lockstep", peer)
        yield judged(f"dlrm against {peer}", text, f">= {least}x", met=line["speedup"] >= least)


def million_ids(sitting: Sitting) -> Iterator[Figure]:
    """A whole step, which also reads and uploads the ids. The target is DynamicEmb's figure for an H100."""
    tiny = {"train.batch": 8, "data.samples": 8, "train.steps": 3} if sitting.rehearsal else {}
    training = sitting.training(ROOT / "bench/jobs/million-ids.toml", sitting.scratch / "run", tiny)
    taken = sitting.train(training).json()["step_ms"]
    yield judged("a million ids of width 128", f"{taken:.2f} ms", "< 1.59 ms", met=taken < 1.59)


def graphs(sitting: Sitting) -> Iterator[Figure]:
    for name in WORKLOADS:
        settings = {"train.steps": 3 if sitting.rehearsal else 340, "train.precision": "bf16"}
        on, off = (trained_model(sitting, name, settings, prefix) for prefix in ([], WITHOUT_GRAPHS))
        yield same_bytes(f"{name}: {settings['train.steps']} steps without CUDA graphs", off, on)
        gain = f"{off.step_ms / on.step_ms:.2f}x ({on.step_ms:.2f} ms)"
        yield Figure(f"{name}: gain from CUDA graphs", gain, "", "reported")


def segment_sum(sitting: Sitting, case: str) -> Iterator[Figure]:
    lines = benchmark(sitting, "segment_sum", ["--cases", case, "--resident"], rounds=1, tiny=["--tiny"])
    ours = {each["dtype"]: each for each in lines if each["contender"].startswith("lockstep")}
    for dtype, line in ours.items():
        name = f"segment-sum {case} {dtype}"
        if not (line["error"] < 0.01 and line["repeatable"]):
            raise PartError(f"the sums in {dtype} are wrong, or do not repeat")
        text = f"{line['speedup']:.2f}x ({line['time_us']} us)"
        yield judged(f"{name} against {line['against']}", text, "> 1x", met=line["speedup"] > 1)
        if case != "scalar":
            text = f"{line['share_of_memory']:.0%} of {line['memory_gb_per_s']:.0f} GB/s"
            yield judged(f"{name}: bandwidth", text, ">= 75%", met=line["share_of_memory"] >= 0.75)
    slower = ours["float16"]["time_us"] / ours["float32"]["time_us"]
    yield judged(
        f"segment-sum {case}: float16's time over float32's", f"{slower:.2f}", "<= 1", met=slower <= 1
    )
