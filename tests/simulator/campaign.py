"""Runs many simulator seeds on every core, and prints each failure and then a summary, as JSON lines."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = "build/tests/simulator/simulator"
SYSTEMS = ("jobs", "servers", "queue")
SEEDS_PER_PROCESS = 50

Verdict = dict[str, Any]


def run_some(program: Path, system: str, seeds: range) -> list[Verdict]:
    """A seed that brings the process down has failed, and the rest go on in another."""
    verdicts: list[Verdict] = []
    while left := seeds[len(verdicts) :]:
        with tempfile.TemporaryDirectory() as scratch:
            done = subprocess.run(
                [program, "seeds", system, str(left.start), str(len(left))],
                capture_output=True,
                text=True,
                env=os.environ | {"TMPDIR": scratch},
                check=False,
            )
        verdicts += map(json.loads, done.stdout.splitlines())
        if len(verdicts) < len(seeds):
            cause = f"the simulator ended with status {done.returncode}: {done.stderr[-200:]}"
            verdicts.append({"seed": seeds[len(verdicts)], "violation": cause, "counts": {}})
    return verdicts


def run_all(program: Path, system: str, seeds: range) -> Iterator[Verdict]:
    shares = [seeds[first : first + SEEDS_PER_PROCESS] for first in range(0, len(seeds), SEEDS_PER_PROCESS)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for verdicts in pool.map(lambda share: run_some(program, system, share), shares):
            yield from verdicts


def report(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def campaign(system: str, seeds: range) -> bool:
    began = time.monotonic()
    counts: Counter[str] = Counter()
    failed = 0
    for verdict in run_all(ROOT / PROGRAM, system, seeds):
        counts.update(verdict["counts"])
        if "violation" in verdict:
            failed += 1
            seed = verdict["seed"]
            report(
                seed=seed, violation=verdict["violation"], replay=f"./dev simulate {system} --replay {seed}"
            )
    seconds = round(time.monotonic() - began, 1)
    report(
        system=system, seeds=len(seeds), failed=failed, seconds=seconds, counts=dict(sorted(counts.items()))
    )
    return failed == 0


def known_bugs() -> list[dict[str, Any]]:
    bugs: list[dict[str, Any]] = tomllib.loads((ROOT / "tests/simulator/bugs.toml").read_text())["bug"]
    for bug in bugs:
        if (ROOT / bug["file"]).read_text().count(bug["sound"]) != 1:
            sys.exit(f'tests/simulator/bugs.toml: error: "{bug["name"]}" no longer fits {bug["file"]}')
    return bugs


def plant_bugs(systems: list[str], seeds: range) -> bool:
    """Builds a scratch copy of the project with each known bug in turn, and runs the seeds on it."""
    bugs = [bug for bug in known_bugs() if set(bug["found_by"]) & set(systems)]
    all_found = True
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "lockstep")
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "build-*", "runs"))
        options = json.loads((ROOT / "build/meson-info/intro-buildoptions.json").read_text())
        chosen = {option["name"]: option["value"] for option in options}
        # With these, ccache shares what it has compiled with the project's own build.
        shared = os.environ | {"CCACHE_BASEDIR": str(copy), "CCACHE_NOHASHDIR": "1"}

        def step(*command: str | Path) -> None:
            done = subprocess.run(command, cwd=copy, env=shared, capture_output=True, text=True, check=False)
            if done.returncode != 0:
                sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")

        step(
            "meson",
            "setup",
            "build",
            f"-Ddeps={ROOT / chosen['deps']}",
            f"-Dwerror={json.dumps(chosen['werror'])}",
        )
        for bug in bugs:
            file = copy / bug["file"]
            sound = file.read_text()
            file.write_text(sound.replace(bug["sound"], bug["broken"]))
            step("ninja", "-C", "build", f"-j{len(os.sched_getaffinity(0))}", "tests/simulator/simulator")
            for system in (each for each in bug["found_by"] if each in systems):
                failures = [each for each in run_all(copy / PROGRAM, system, seeds) if "violation" in each]
                first = {key: failures[0][key] for key in ("seed", "violation")} if failures else None
                report(bug=bug["name"], system=system, seeds=len(seeds), failed=len(failures), first=first)
                all_found = all_found and bool(failures)
            file.write_text(sound)
    return all_found


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev simulate", description=__doc__)
    parser.add_argument("system", nargs="?", choices=SYSTEMS, help="what to simulate (default: each in turn)")
    parser.add_argument(
        "--seeds", type=int, help="how many of each (default: 10,000, or 1,000 for each planted bug)"
    )
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--replay", metavar="SEED", help="tell one seed's story")
    mode.add_argument("--plant-bugs", action="store_true", help="check that each known bug is found")
    mode.add_argument("--list-bugs", action="store_true", help="check that each still fits the source")
    parser.add_argument("--messages", action="store_true", help="with --replay, show every message too")
    arguments = parser.parse_args()
    if arguments.list_bugs:
        print(*(bug["name"] for bug in known_bugs()), sep="\n")
        return 0
    if arguments.replay is not None:
        if arguments.system is None:
            parser.error(f"--replay needs one of {', '.join(SYSTEMS)}")
        words = ["replay", arguments.system, arguments.replay, *["--messages"] * arguments.messages]
        return subprocess.run([ROOT / PROGRAM, *words], check=False).returncode
    count = arguments.seeds or (1000 if arguments.plant_bugs else 10_000)
    seeds = range(arguments.first, arguments.first + count)
    systems = [arguments.system] if arguments.system else list(SYSTEMS)
    if arguments.plant_bugs:
        return 0 if plant_bugs(systems, seeds) else 1
    passed = [campaign(system, seeds) for system in systems]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
