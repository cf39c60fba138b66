"""The cores that one large op and many small ones keep busy, and 400 threads on one plan cache.

The speed-up is over the same program with one core in its affinity mask, from which it sizes its pool.
"""

import argparse
import json
import os
from pathlib import Path
from typing import Any

from runs import CORES, build, finish


def timed(program: Path, case: str, cores: set[int]) -> dict[str, Any]:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        return finish([program, case])[0]
    finally:
        os.sched_setaffinity(0, allowed)


def report(case: str, fields: dict[str, Any]) -> None:
    rounded = {key: float(f"{v:.4g}") if isinstance(v, float) else v for key, v in fields.items()}
    print(json.dumps({"workload": "threads", "case": case, **rounded}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=400, help="400 need 12 GB of memory")
    arguments = parser.parse_args()
    program = build("ops/mesh/mesh_calls")
    cores = os.sched_getaffinity(0)
    for case in ("large", "small"):
        turns = [(timed(program, case, {min(cores)}), timed(program, case, cores)) for _ in range(2)]
        alone, shared = (min(side, key=lambda each: each["time_ms"]) for side in zip(*turns, strict=True))
        speedup = alone["time_ms"] / shared["time_ms"]
        report(case, {**shared, "cores": CORES, "one_core_ms": alone["time_ms"], "speedup": speedup})
    report("crowd", finish([program, "crowd", str(arguments.threads)])[0])


if __name__ == "__main__":
    main()
