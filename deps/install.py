"""Installs a lock file's conda-forge packages without micromamba: install.py LOCK PREFIX."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


def read_specs(lock: Path) -> list[str]:
    lines = [line for line in lock.read_text().splitlines() if line and not line.startswith("#")]
    return ["{} =={} {}".format(*line.split("=")) for line in lines]


async def create(lock: Path, prefix: Path) -> None:
    records = await solve(["conda-forge"], read_specs(lock), virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2])))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down.
