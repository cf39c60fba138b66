"""Times one sharded call on virtual CPU devices beside JAX's, cell by cell, as JSON lines.

JAX's time is that of its faster way, and null if neither had compiled and run within the patience.
"""

import argparse
import json
import subprocess
import sys
from typing import Any

from runs import ROOT, build

GRID = [f"{count}x8" for count in (10, 100, 101, 500, 1000, 5000)] + [
    f"100x{shards}" for shards in (2, 4, 100, 500)
]
Line = dict[str, Any]


def lines_of(command: list[object], patience: float | None = None) -> list[Line]:
    """What the command has printed by its end, or by that of the patience."""
    try:
        output = subprocess.check_output(list(map(str, command)), timeout=patience)
    except subprocess.TimeoutExpired as late:
        output = late.output or b""
    return [json.loads(line) for line in output.splitlines()]


def report(ours: Line, theirs: list[Line]) -> None:
    line = {"workload": "dispatch", **ours, "jax_us": None}
    line["ns_per_shard"] = 1e3 * ours["time_us"] / (ours["count"] * ours["shards"])
    if rivals := [each for each in theirs if each["case"] == ours["case"]]:
        best = min(rivals, key=lambda each: each["time_us"])
        line |= {
            "jax_us": best["time_us"],
            "against": best["way"],
            "speedup": best["time_us"] / ours["time_us"],
        }
    print(
        json.dumps({key: float(f"{v:.4g}") if isinstance(v, float) else v for key, v in line.items()}),
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--grid", nargs="*", default=[*GRID, "index"], help='COUNTxSHARDS, or "index"')
    parser.add_argument("--patience", type=float, default=25, help="seconds that JAX gets for each of those")
    arguments = parser.parse_args()
    program = build("ops/mesh/mesh_calls")
    for cell in arguments.grid:
        sizes = ["0", "8"] if cell == "index" else cell.split("x")
        ours = lines_of([program, cell] if cell == "index" else [program, "dispatch", *sizes])
        theirs = lines_of([sys.executable, ROOT / "bench/peers/dispatch_jax.py", *sizes], arguments.patience)
        for line in ours:
            report(line, theirs)


if __name__ == "__main__":
    main()
