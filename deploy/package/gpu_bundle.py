"""Packs what bench/gpu/check.py needs on a machine that has only CUDA, Python, PyTorch and JAX."""

import argparse
import lzma
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from bundle import copy_all_licenses, copy_libraries

SOURCE = Path(__file__).resolve().parents[2]
NAME = "lockstep-gpu"
# For the archive, the source tree and the real data together.
MOST_BYTES = 64 << 20
REAL_DATA_BYTES = 10 << 20
# The window spans several programs, which hold the same libraries.
XZ_FILTERS = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 4, "dict_size": 128 << 20}]
# The libraries find each other and UCX's modules by their own place, so the prefix in them may be anything.
NO_PREFIX = Path("/none")


def copy_binary(source: Path, target: Path, conda: Path) -> None:
    """Strips it, and makes it look for libraries beside itself."""
    subprocess.run(["strip", "--strip-unneeded", "-o", target, source], check=True)
    search_path = rb"(?<=\0)[^\0]*?" + re.escape(os.fsencode(conda / "lib")) + rb"(?::[^\0]*)?(?=\0)"
    content, count = re.subn(
        search_path, lambda found: b"$ORIGIN".ljust(len(found[0]), b"\0"), target.read_bytes(), count=1
    )
    if count == 0:
        sys.exit(f"gpu_bundle: {source} does not take its libraries from {conda}")
    target.write_bytes(content)


def stage(build: Path, conda: Path, binaries: list[str], folder: Path) -> None:
    names = copy_libraries([build / each for each in binaries], conda, folder, NO_PREFIX)
    (folder / "licenses").mkdir()
    copy_all_licenses(names, conda, folder / "licenses")
    shutil.copy(SOURCE / "LICENSE", folder)

    # The scripts look for each binary where a checkout has it.
    for binary in binaries:
        real, link = folder / "lib" / Path(binary).name, folder / "build" / binary
        copy_binary(build / binary, real, conda)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(real, link.parent))
    shutil.copytree(
        SOURCE / "bench", folder / "bench", ignore=shutil.ignore_patterns("*.cc", "__pycache__", "runs")
    )
    (folder / "check").symlink_to("bench/gpu/check.py")


def stage_real_jobs(jobs: Path, folder: Path) -> None:
    """The jobs and the files that they name keep their places relative to each other."""
    files = sorted(jobs.glob("*.toml"))
    if not files:
        sys.exit(f"gpu_bundle: there is no job file in {jobs}")
    for job in list(files):
        data = tomllib.loads(job.read_text())["data"]
        for key in data.keys() & {"train", "valid", "test"}:
            for pattern in data[key] if isinstance(data[key], list) else [data[key]]:
                found = [path for path in jobs.glob(pattern) if path.is_file()] if pattern[0] != "/" else []
                if not found:
                    sys.exit(f"gpu_bundle: {job}: data.{key} names no file by a relative path: {pattern}")
                files += (Path(os.path.normpath(path)) for path in found)
    top = Path(os.path.commonpath([jobs, *files]))
    for file in files:
        target = folder / "real" / file.relative_to(top)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
    (folder / "real-jobs").symlink_to("real" / jobs.relative_to(top))


def source_bytes() -> int:
    names = subprocess.run(["git", "ls-files", "-z"], cwd=SOURCE, check=True, capture_output=True, text=True)
    return sum(path.stat().st_size for name in names.stdout.split("\0") if (path := SOURCE / name).is_file())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("conda_prefix", type=Path)
    parser.add_argument("binaries", nargs="+", help="relative to the build")
    parser.add_argument("--real-jobs", type=Path, metavar="DIR", help="job files to pack with their data")
    arguments = parser.parse_args()
    archive = arguments.build / f"{NAME}.tar.xz"
    with tempfile.TemporaryDirectory() as folder:
        if arguments.real_jobs:
            stage_real_jobs(arguments.real_jobs.resolve(), Path(folder))
        stage(arguments.build, arguments.conda_prefix.absolute(), arguments.binaries, Path(folder))
        with (
            lzma.open(archive, "wb", filters=XZ_FILTERS) as file,
            tarfile.open(fileobj=file, mode="w") as tar,
        ):
            tar.add(folder, NAME)
    total = archive.stat().st_size + source_bytes() + (0 if arguments.real_jobs else REAL_DATA_BYTES)
    size = f"with the source tree and the real data it takes {total / 2**20:.1f} MiB of {MOST_BYTES >> 20}"
    if total > MOST_BYTES:
        sys.exit(f"gpu_bundle: {archive} is too large: {size}")
    print(f"gpu_bundle: {size}", file=sys.stderr)
    print(archive)


if __name__ == "__main__":
    main()
