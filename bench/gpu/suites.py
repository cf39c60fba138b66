"""The parts of the GPU check that run test programs, alone or under a sanitizer."""

import collections
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from correctness import same_bytes, trained_model
from sitting import BUILD, Command, Figure, PartError, Sitting, verified

KERNELS_TEST = "tests/ops/kernels/kernels_test"

Record = dict[str, Any]


def gtest(sitting: Sitting, command: Command, pattern: str) -> tuple[list[Record], str]:
    """Returns the record of each test, and the output."""
    report = Path(tempfile.mkdtemp(dir=sitting.scratch), "gtest.json")
    flags = [f"--gtest_filter={pattern}", f"--gtest_output=json:{report}", "--gtest_brief=1"]
    output = sitting.run([*command, *flags], check=False).out
    if not report.exists():
        raise PartError("the program ended before its report")
    suites = json.loads(report.read_text())["testsuites"]
    return [
        test | {"id": f"{suite['name']}.{test['name']}"} for suite in suites for test in suite["testsuite"]
    ], output


def passes(name: str, records: list[Record]) -> Figure:
    """Those that need several GPUs may skip themselves."""
    failed = [each["id"] for each in records if "failures" in each]
    passed = sum(each["result"] == "COMPLETED" and "failures" not in each for each in records)
    counts = f"{passed} pass, {len(failed)} fail, {len(records) - passed - len(failed)} skipped"
    value = f"{counts}: {', '.join(failed[:3])}" if failed else counts
    return verified(name, value, "none fails", holds=passed > 0 and not failed)


def isolated(sitting: Sitting, tests: list[str]) -> list[Record]:
    """A kernel's fault fails all later work of its process, so tests that fail together rerun alone."""
    try:
        records = gtest(sitting, [BUILD / KERNELS_TEST], ":".join(tests))[0]
    except PartError as error:
        records = [{"id": test, "result": "", "failures": str(error)} for test in tests]
    if sum("failures" in each for each in records) < 2:
        return records
    return [isolated(sitting, [each["id"]])[0] if "failures" in each else each for each in records]


def kernel_tests(sitting: Sitting) -> Iterator[Figure]:
    """A process for the tests of each source file, all at once."""
    pattern = "*Narrow*/cuda_on_host:*SumLanes*/cuda_on_host" if sitting.rehearsal else "*/cuda"
    groups = collections.defaultdict(list)
    for test in gtest(sitting, [BUILD / KERNELS_TEST, "--gtest_list_tests"], pattern)[0]:
        groups[Path(test["file"]).stem.removesuffix("_test")].append(test["id"])
    if not groups:
        raise PartError(f"no test is named {pattern}")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        runs = {pool.submit(isolated, sitting, tests): group for group, tests in groups.items()}
        for run in as_completed(runs):
            yield passes(f"kernel tests: {runs[run]}", run.result())


def tests(sitting: Sitting) -> Iterator[Figure]:
    for name, program, on_gpu, rehearsed in [
        ("device tests", "tests/devices/devices_test", "*/cuda", "*DeviceTest*/cpu"),
        ("table tests", "tests/store/store_test", "*/cuda", "*Bounds*/cuda_on_host"),
        ("training tests", "tests/coordinator/coordinator_test", "*cuda", "*GpuCluster*gpt*_fenced"),
    ]:
        yield passes(name, gtest(sitting, [BUILD / program], rehearsed if sitting.rehearsal else on_gpu)[0])


def sanitized(sitting: Sitting, tool: str) -> Iterator[Figure]:
    if not shutil.which("compute-sanitizer"):
        yield Figure(tool, "no compute-sanitizer on the PATH", "clean", "NOT RUN")
        return
    records, output = gtest(
        sitting,
        ["compute-sanitizer", "--tool", tool, BUILD / KERNELS_TEST],
        "*SumLanes/cuda_on_host" if sitting.rehearsal else "*/cuda",
    )
    yield passes(f"kernel tests under {tool}", records)
    summaries = re.findall(r"(?:ERROR|RACECHECK) SUMMARY: (\d+)", output)
    if not summaries:
        raise PartError("compute-sanitizer printed no summary")
    reports = sum(map(int, summaries))
    yield verified(tool, f"{reports} reports", "0", holds=reports == 0)


def nccl(sitting: Sitting) -> Iterator[Figure]:
    pattern = "*ThroughTheHost" if sitting.rehearsal else "*OnCuda"
    records, _ = gtest(sitting, [BUILD / "tests/ops/mesh/collectives_test"], pattern)
    ranks = max((int(each.get("ranks", 0)) for each in records), default=0)
    yield passes(f"collectives, with {ranks} NCCL ranks", records)
    pattern = "ShardMap.*" if sitting.rehearsal else "*OnCuda"
    yield passes("mesh tests", gtest(sitting, [BUILD / "tests/ops/mesh/mesh_test"], pattern)[0])
    if ranks > 1 or sitting.rehearsal:
        count = max(ranks, 2)
        alone, spread = (trained_model(sitting, "gpt", {"cluster.workers": each}, []) for each in (1, count))
        yield same_bytes(f"gpt on {count} GPUs", spread, alone)
