"""Runs every static check on the project, or on the paths given, from the project's root."""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

# Each may include only itself and those before it.
SUBDIRS = re.findall(r"^subdir\('(\w+)'\)", Path("meson.build").read_text(), re.M)
LIBRARIES = ["include", *(name for name in SUBDIRS if name != "tests")]
FOLDERS = [*LIBRARIES, "tests", "bench", "examples", "deps", ".ci"]
CPP_SUFFIXES = {".h", ".cc", ".cu", ".cuh"}


def run(command: list[str], files: list[Path]) -> bool:
    if not files:
        return True
    result = subprocess.run([*command, *files], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        print(result.stdout, end="", flush=True)
    return result.returncode == 0


def project_includes(files: list[Path]) -> Iterator[tuple[Path, int, Path]]:
    """Each include of a project file by a library's file: that file, the line, and what it includes."""
    for file in files:
        if file.parts[0] not in LIBRARIES:
            continue
        for number, line in enumerate(file.read_text().splitlines(), start=1):
            included = re.match(r'\s*#\s*include\s*["<]([\w.]+/[^">]*)', line)
            if included and Path(included[1]).parts[0] in [*FOLDERS, ".."]:
                yield file, number, Path(included[1])


def includes_keep_order(files: list[Path]) -> bool:
    """Libraries keep the order of meson.build, and the subfolders of one have no cycle."""
    faults = []
    uses: defaultdict[Path, dict[Path, str]] = defaultdict(dict)
    for file, number, included in project_includes(files):
        library = file.parts[0]
        if included.parts[0] not in LIBRARIES[: LIBRARIES.index(library) + 1]:
            faults.append(f"{file}:{number}: error: {library}/ may not include {included.parts[0]}/")
        elif included.parent != file.parent:
            uses[file.parent][included.parent] = f"{file}:{number}"
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as cycle:
        for used, user in itertools.pairwise(cycle.args[1]):
            faults.append(f"{uses[user][used]}: error: {user}/ includes {used}/, which is part of a cycle")
    for fault in faults:
        print(fault)
    return not faults


def units_by_source() -> dict[Path, Path]:
    """What the compiler is given for each source file: itself, or a file that includes several."""
    units: dict[Path, Path] = {}
    for entry in json.loads(Path("build/compile_commands.json").read_text()):
        unit = Path(entry["directory"], entry["file"]).resolve()
        grouped = re.findall(r'#include ?[<"](.+)[>"]', unit.read_text()) if "-unity" in unit.name else []
        units |= {Path(source).resolve(): unit for source in grouped or [unit]}
    return units


def clang_tidy(files: list[Path]) -> bool:
    built = units_by_source()
    if shutil.which("nvcc") is None:
        need_cuda = [file for file in files if "cuda" in str(file) and file.resolve() not in built]
        for file in need_cuda:
            print(f"clang-tidy skips {file}: there is no CUDA toolkit")
        files = [file for file in files if file not in need_cuda]
    sizes: Counter[Path] = Counter()
    for file in files:
        sizes[built.get(file.resolve(), file)] += file.stat().st_size
    command = [
        "clang-tidy",
        "-p=build",
        "--quiet",
        "--config-file=.clang-tidy",
        rf"--header-filter=(^|/)({'|'.join(FOLDERS)})/",
        r"--exclude-header-filter=\.capnp\.h$|/\.deps|^/usr/(local/cuda|include)",
        # The build's flags are GCC's, and so are the warnings that count as errors.
        "--extra-arg=-Wno-unknown-warning-option",
        "--extra-arg=-Wno-error",
        # Highway's loops are the same source for every instruction set.
        "--extra-arg=-DHWY_COMPILE_ONLY_STATIC",
    ]
    largest_first = [unit for unit, _ in sizes.most_common()]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(lambda file: run(command, [file]), largest_first)))


def main(names: list[str]) -> int:
    for name in names:
        if not Path(name).exists():
            sys.exit(f"lint: there is no {name}")
    roots = [Path(os.path.relpath(name)) for name in names or FOLDERS]
    files = sorted(file for root in roots for file in [root, *root.rglob("*")] if file.is_file())
    cpp = [file for file in files if file.suffix in CPP_SUFFIXES]
    python = [file for file in files if file.suffix == ".py"]
    results = {
        "include order": includes_keep_order(cpp),
        "clang-format": run(["clang-format", "--dry-run", "--Werror"], cpp),
        "ruff check": run(["ruff", "check"], python),
        "ruff format": run(["ruff", "format", "--diff"], python),
        "mypy": run(["mypy"], [file for file in python if file.parts[0] != "tests"]),
        "clang-tidy": clang_tidy([file for file in cpp if file.suffix == ".cc"]),
    }
    for check, passed in results.items():
        print(f"{check}: {'ok' if passed else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
