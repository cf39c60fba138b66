"""Times the public segment_sum() beside PyTorch, JAX and NumPy, on the same values and cores, as JSON lines.

Each library runs in a process of its own, so that its idle threads cannot spin during another's turn.
Every call allocates its result. A time is that of the fastest call in any round. On a GPU the
values and the segments are there already, and the time is that of one call among many in a row.
"""

import argparse
import ctypes
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from segment_cases import CASES, DTYPES, Inputs, measure, read_case, seconds_per_call, write_case

BENCH = Path(__file__).resolve().parent
Results = dict[str, dict[str, Any]]


def print_memory_time(inputs: Inputs, bytes_per_s: float) -> None:
    moved = inputs.values.nbytes + inputs.exact.size * inputs.values.itemsize
    print(json.dumps({"contender": "memory", "time_us": 1e6 * moved / bytes_per_s, "bytes": moved}))


def time_lockstep(folder: Path, dtype: str) -> None:
    library = ctypes.CDLL(str(BENCH.parent / "build/api/libsegment_sum_calls.so"))
    inputs = read_case(folder, dtype)
    values, ids, offsets = (
        ctypes.c_void_p(a.ctypes.data) for a in (inputs.values, inputs.ids, inputs.offsets)
    )
    rows, count, width = map(ctypes.c_size_t, (len(inputs.ids), *inputs.exact.shape))
    code = list(DTYPES).index(dtype)

    def call(function: Callable[..., object], *segments: object) -> object:
        result = np.empty(inputs.exact.shape, inputs.values.dtype)
        function(values, width, code, *segments, count, ctypes.c_void_p(result.ctypes.data))
        return result

    measure("lockstep-ids", inputs, lambda: call(library.sum_by_ids, ids, rows))
    measure("lockstep-offsets", inputs, lambda: call(library.sum_by_offsets, offsets))
    # The fastest of several ways to read, of memory far larger than any cache.
    memory = np.ones(1 << 30, np.uint8)
    read = partial(library.read_memory, ctypes.c_void_p(memory.ctypes.data), ctypes.c_size_t(memory.size))
    ways = [(1, 0), (1, 2048), (1, 8192), (1, 16384), (2, 4096)]
    seconds = min(seconds_per_call(partial(read, *map(ctypes.c_size_t, way))) for way in ways)
    print_memory_time(inputs, memory.size / seconds)


def time_resident(folder: Path, dtype: str, device: str) -> None:
    """The kernel alone, on values that are in the device's memory."""
    library = ctypes.CDLL(str((BENCH.parent / "build/ops/libsegment_sum_resident.so").resolve()))
    inputs = read_case(folder, dtype)
    result = np.empty(inputs.exact.shape, inputs.values.dtype)
    values, offsets, sums = (ctypes.c_void_p(a.ctypes.data) for a in (inputs.values, inputs.offsets, result))
    count, width = map(ctypes.c_size_t, result.shape)
    library.load_case(device == "cuda", values, width, list(DTYPES).index(dtype), offsets, count)

    def read(_: object) -> object:
        library.read_result(sums)
        return result

    measure("lockstep-offsets", inputs, library.sum_case, read, library.await_device)
    # A copy reads and writes its bytes, which are far more than any cache holds.
    size = 1 << 30 if device == "cuda" else 1 << 27
    seconds = seconds_per_call(partial(library.copy_memory, ctypes.c_size_t(size)), library.await_device)
    library.drop_case()
    print_memory_time(inputs, 2 * size / seconds)


def take_turns(folder: str, dtype: str, arguments: argparse.Namespace) -> Results:
    device = arguments.device
    commands = [
        [
            "-m",
            "segment_sum",
            "--time-lockstep",
            folder,
            dtype,
            f"--device={device}",
            *["--resident"] * arguments.resident,
        ]
    ]
    peers = [peer for peer in arguments.peers if peer != "numpy" or device == "cpu"]
    commands += [["-m", "peers.segment_peers", peer, folder, dtype, device] for peer in peers]
    environment = {**os.environ, "JAX_PLATFORMS": device}
    best: Results = {}
    for command in commands * arguments.rounds:
        output = subprocess.check_output([sys.executable, *command], cwd=BENCH, env=environment, text=True)
        for result in map(json.loads, output.splitlines()):
            name = result["contender"]
            best[name] = min(best.get(name, result), result, key=lambda each: each["time_us"])
    return best


def report(case: str, dtype: str, results: Results) -> None:
    memory = results.pop("memory")
    peers = [result for name, result in results.items() if not name.startswith("lockstep")]
    for name, result in results.items():
        if name.startswith("lockstep"):
            result["memory_gb_per_s"] = memory["bytes"] / memory["time_us"] / 1e3
            result["share_of_memory"] = memory["time_us"] / result["time_us"]
            if peers:
                fastest = min(peers, key=lambda each: each["time_us"])
                result |= {"against": fastest["contender"], "speedup": fastest["time_us"] / result["time_us"]}
        fields = {
            key: float(f"{value:.4g}") if isinstance(value, float) else value for key, value in result.items()
        }
        print(json.dumps({"workload": "segment-sum", "case": case, "dtype": dtype, **fields}), flush=True)


def main() -> None:
    peers = ["pytorch", "jax", "numpy"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--resident", action="store_true", help="time the kernel alone, as on a GPU")
    parser.add_argument("--tiny", action="store_true", help="100 segments, to try the scripts")
    parser.add_argument("--time-lockstep", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.time_lockstep:
        saved, dtype = arguments.time_lockstep
        if arguments.resident or arguments.device == "cuda":
            time_resident(Path(saved), dtype, arguments.device)
        else:
            time_lockstep(Path(saved), dtype)
        return
    for case in arguments.cases:
        for dtype in DTYPES:
            with tempfile.TemporaryDirectory() as folder:
                write_case(Path(folder), case, dtype, tiny=arguments.tiny)
                report(case, dtype, take_turns(folder, dtype, arguments))


if __name__ == "__main__":
    main()
