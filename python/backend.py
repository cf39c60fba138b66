"""Builds the package for pip (PEP 517): it has Meson build the package, and packs that as a wheel.

It installs the pinned libraries from conda-forge into .deps-wheel, unless $LOCKSTEP_DEPS names a prefix that
has them. `--config-settings setup-args=...` goes to `meson setup`.
"""

import base64
import hashlib
import io
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
import zipfile
from collections.abc import Iterator
from pathlib import Path

Settings = dict[str, str] | None

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build-wheel"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
VERSION = re.findall(r"\bversion: '([^']+)'", (ROOT / "meson.build").read_text())[0]
STEM = f"{PROJECT['name']}-{VERSION}"
PYTHON = f"cp{sysconfig.get_config_var('py_version_nodot')}"
TAG = f"{PYTHON}-{PYTHON}-linux_x86_64"


def check_machine() -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        sys.exit("lockstep: the package builds only on x86-64 Linux")
    if shutil.which(shlex.split(os.environ.get("CXX", "g++"))[0]) is None:
        sys.exit("lockstep: install g++ 12 or later first, such as with: sudo apt-get install g++")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        sys.exit("lockstep: install Python's headers first, such as with: sudo apt-get install python3-dev")


def libraries() -> Path:
    if given := os.environ.get("LOCKSTEP_DEPS"):
        return Path(given).resolve()
    prefix, lock = ROOT / ".deps-wheel", ROOT / "deps/build.lock"
    stamp, wanted = prefix / ".stamp", f"{prefix}\n{lock.read_text()}"
    if not stamp.exists() or stamp.read_text() != wanted:
        for stale in (prefix, BUILD):
            shutil.rmtree(stale, ignore_errors=True)
        if subprocess.run([sys.executable, ROOT / "deps/install.py", lock, prefix], check=False).returncode:
            sys.exit(
                "lockstep: install deps/build.lock from conda-forge, and set LOCKSTEP_DEPS to its prefix"
            )
        stamp.write_text(wanted)
    return prefix


def build(setup_arguments: list[str]) -> None:
    deps = libraries()
    # Meson runs on the prefix's Python, which must not see pip's environment for this one.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    environment["PATH"] = f"{deps / 'bin'}:{environment.get('PATH', os.defpath)}"

    def run(*words: str | Path) -> None:
        subprocess.run(words, cwd=ROOT, env=environment, check=True)

    options = {"deps": deps, "tests": "disabled", "python_headers": sysconfig.get_path("include")}
    flags = [f"-D{name}={value}" for name, value in options.items()]
    run("meson", "setup", "--reconfigure", BUILD, *flags, *setup_arguments)
    run("ninja", "-C", BUILD, f"-j{len(os.sched_getaffinity(0))}", "python-package")


def package_files(build_folder: Path) -> Iterator[tuple[str, Path]]:
    for root, patterns in [
        (ROOT / "python", ["*.py", "*.pyi", "py.typed"]),
        (build_folder / "python", ["_native.so", "_install/**/*"]),
    ]:
        for path in sorted(path for pattern in patterns for path in root.glob(f"lockstep/{pattern}")):
            if path.is_file():
                yield str(path.relative_to(root)), path


def metadata() -> dict[str, str]:
    fields = [
        ("Metadata-Version", "2.1"),
        ("Name", PROJECT["name"]),
        ("Version", VERSION),
        ("Summary", PROJECT["description"]),
        ("License", PROJECT["license"]),
        ("Requires-Python", PROJECT["requires-python"]),
        *(("Requires-Dist", each) for each in PROJECT["dependencies"]),
    ]
    return {
        "METADATA": "".join(f"{name}: {value}\n" for name, value in fields),
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: lockstep\nRoot-Is-Purelib: false\nTag: {TAG}\n",
        "entry_points.txt": "[console_scripts]\n"
        + "".join(f"{name} = {call}\n" for name, call in PROJECT["scripts"].items()),
        "LICENSE": (ROOT / "LICENSE").read_text(),
    }


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    check_machine()
    lines = [] if os.environ.get("LOCKSTEP_DEPS") else (ROOT / "deps/installer.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Settings = None) -> str:
    folder = Path(metadata_directory, f"{STEM}.dist-info")
    folder.mkdir()
    for name, text in metadata().items():
        (folder / name).write_text(text)
    return folder.name


def pack(build_folder: Path, wheel_folder: Path) -> Path:
    target = wheel_folder / f"{STEM}-{TAG}.whl"
    with zipfile.ZipFile(target, "w") as wheel:
        record = [f"{STEM}.dist-info/RECORD,,\n"]

        def add(name: str, content: bytes) -> None:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if content.startswith(b"\x7fELF") else 0o100644) << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED, 1)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
            record.append(f'"{name}",sha256={digest},{len(content)}\n')

        for name, path in package_files(build_folder):
            add(name, path.read_bytes())
        for name, text in metadata().items():
            add(f"{STEM}.dist-info/{name}", text.encode())
        add(f"{STEM}.dist-info/RECORD", "".join(record).encode())
    return target


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    check_machine()
    build(shlex.split((config_settings or {}).get("setup-args", "")))
    return pack(BUILD, Path(wheel_directory)).name


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    target = Path(sdist_directory, f"{STEM}.tar.gz")
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")[:-1]
    with tarfile.open(target, "w:gz") as archive:
        for name in tracked:
            archive.add(ROOT / name, f"{STEM}/{name}")
        description = metadata()["METADATA"].encode()
        entry = tarfile.TarInfo(f"{STEM}/PKG-INFO")
        entry.size = len(description)
        archive.addfile(entry, io.BytesIO(description))
    return target.name
