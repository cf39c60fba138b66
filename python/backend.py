"""meson-python, run with the pinned libraries and build tools from conda-forge.

They are installed in .deps-wheel, unless $LOCKSTEP_DEPS names a prefix that has them. pip's own tools would
not do, since it deletes them while an editable install still rebuilds with them.
"""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import mesonpy
from mesonpy import build_sdist

__all__ = ["build_editable", "build_sdist", "build_wheel"]

Settings = dict[str, str | list[str]]

ROOT = Path(__file__).resolve().parent.parent
EDITABLE_BUILD = ROOT / "build-editable"


def libraries() -> Path:
    if given := os.environ.get("LOCKSTEP_DEPS"):
        return Path(given).resolve()
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        sys.exit("lockstep: the package builds only on x86-64 Linux")
    prefix, lock = ROOT / ".deps-wheel", ROOT / "deps/build.lock"
    stamp, wanted = prefix / ".stamp", f"{prefix}\n{lock.read_text()}"
    if not stamp.exists() or stamp.read_text() != wanted:
        for stale in (prefix, EDITABLE_BUILD):
            shutil.rmtree(stale, ignore_errors=True)
        subprocess.run([sys.executable, ROOT / "deps/install.py", lock, prefix], check=True)
        stamp.write_text(wanted)
    return prefix


def with_libraries(settings: Settings | None) -> Settings:
    prefix = libraries()
    # Meson runs on the prefix's Python, which must not see pip's environment for this one.
    os.environ.pop("PYTHONPATH", None)
    os.environ |= {"MESON": str(prefix / "bin/meson"), "NINJA": str(prefix / "bin/ninja")}
    os.environ["PATH"] = f"{prefix / 'bin'}:{os.environ.get('PATH', os.defpath)}"
    given = (settings or {}).get("setup-args", [])
    arguments = [f"-Ddeps={prefix}", *([given] if isinstance(given, str) else given)]
    return {**(settings or {}), "setup-args": arguments}


def build_wheel(
    wheel_directory: str, config_settings: Settings | None = None, metadata_directory: str | None = None
) -> str:
    return str(mesonpy.build_wheel(wheel_directory, with_libraries(config_settings), metadata_directory))


def build_editable(
    wheel_directory: str, config_settings: Settings | None = None, metadata_directory: str | None = None
) -> str:
    settings: Settings = {"build-dir": str(EDITABLE_BUILD), **with_libraries(config_settings)}
    return str(mesonpy.build_editable(wheel_directory, settings, metadata_directory))
