"""Times predictions of an exported deepfm and dlrm against ONNX Runtime, and prints JSON lines.

Each is timed on 1 row and on 100, in the process and over HTTP. Then it measures what smaller rows cost
in AUC, the server's latency under wrk while deltas land, and how soon a new row reaches its answers.
"""

import argparse
import contextlib
import filecmp
import json
import os
import re
import signal
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from click_files import NAMES, write_clicks
from contenders import Contender, comparison, take_rounds, waiting_peer
from runs import CORES, PROGRAM, ROOT, build, finish, report

PEER = [sys.executable, str(ROOT / "bench/peers/serve_onnx.py")]
MODELS = {
    "deepfm": 'kind = "deepfm"',
    "dlrm": 'kind = "dlrm", dim = 16, bottom = [512, 256, 64], top = [512, 256]',
}
JOB = """
data = {{ train = "train.tsv", label = "click", categories = ["c?", "c??"] }}
model = {{ {model} }}
train = {{ batch = 1024, epochs = 1 }}
cluster = {{ device = "cpu" }}
output = {{ export_every = 12 }}
"""
FOLLOWING_JOB = """
data = { train = "log", follow = true, label = "click", categories = ["c?", "c??"] }
model = { kind = "deepfm" }
train = { batch = 1024 }
cluster = { device = "cpu", workers = 3 }
output = { export_every = "1s" }
"""
FILES = 40
TURN_S = 0.5


def train(folder: Path, kind: str) -> Path:
    (folder / "job.toml").write_text(JOB.format(model=MODELS[kind]))
    finish([PROGRAM, "run", folder / "job.toml", "--json", "--out", folder / kind])
    finish([PROGRAM, "export", folder / kind, "--json"])
    return folder / kind


def convert(run: Path, clicks: Path) -> None:
    theirs = finish([*PEER, "convert", run / "export", clicks, run / "onnx"])[0]["predictions"]
    lines = subprocess.check_output([PROGRAM, "predict", run / "export", clicks], text=True).splitlines()
    column = lines[0].split(",").index("probability" if "probability" in lines[0] else "prediction")
    if not np.allclose([float(line.split(",")[column]) for line in lines[1:101]], theirs, atol=1e-5):
        sys.exit("the two models predict differently")


def binary_requests(clicks: Path, rows: int) -> list[bytes]:
    """As tritonclient sends them."""
    header, *lines = (line.split("\t")[1:] for line in clicks.read_text().splitlines())
    requests = []
    for first in range(0, len(lines), rows):
        inputs, tensors = [], b""
        for name, cells in zip(header, zip(*lines[first : first + rows], strict=True), strict=True):
            if name.startswith("n"):
                kind, data = "FP64", np.array([float(cell or "nan") for cell in cells]).tobytes()
            else:
                kind, data = "BYTES", b"".join(struct.pack("<I", len(cell)) + cell.encode() for cell in cells)
            sizes = {"shape": [rows], "parameters": {"binary_data_size": len(data)}}
            inputs.append({"name": name, "datatype": kind, **sizes})
            tensors += data
        head = json.dumps(
            {"inputs": inputs, "parameters": {"binary_data_output": True}}, separators=(",", ":")
        )
        requests.append(posted(head.encode() + tensors, f"Inference-Header-Content-Length: {len(head)}\r\n"))
    return requests


def peer_requests(run: Path, rows: int) -> list[bytes]:
    inputs = list(np.load(run / "onnx/inputs.npz").values())
    firsts = range(0, len(inputs[0]), rows)
    return [posted(b"".join(each[first : first + rows].tobytes() for each in inputs)) for first in firsts]


def posted(body: bytes, headers: str = "") -> bytes:
    head = f"POST /v2/models/model/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    return f"{head}{headers}\r\n".encode() + body


@contextlib.contextmanager
def server(command: Sequence[str | Path]) -> Iterator[int]:
    """Gives its port."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            ports = (re.search(r"(?:^|:)(\d+)(?:$|/v2)", line.strip()) for line in process.stdout or [])
            yield int(next(found[1] for found in ports if found))
        finally:
            process.kill()


def client(name: str, port: int, requests: list[bytes]) -> Contender:
    def take_turn() -> dict[str, float]:
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            began, calls = time.perf_counter(), 0
            while time.perf_counter() - began < TURN_S:
                connection.sendall(requests[calls % len(requests)])
                if not connection.recv(1 << 16).startswith(b"HTTP/1.1 200"):  # Either answers in one piece.
                    sys.exit(f"{name} failed")
                calls += 1
        return {"step_ms": 1e3 * (time.perf_counter() - began) / calls}

    return Contender(name, take_turn)


def compare(run: Path, clicks: Path, rows: int, rounds: int) -> None:
    onnx, threads = run / "onnx", sorted({1, CORES})
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        calls: list[str | Path] = [build("api/serve_calls"), run / "export", clicks, str(rows)]
        in_process = [enter(waiting_peer("lockstep", calls, TURN_S))] + [
            enter(waiting_peer(f"onnxruntime-{n}", [*PEER, "time", onnx, str(rows), str(n)], TURN_S))
            for n in threads
        ]
        port = enter(server([PROGRAM, "serve", run / "export", "--listen=127.0.0.1:0"]))
        over_http = [client("lockstep", port, binary_requests(clicks, rows))] + [
            client(
                f"onnxruntime-{n}", enter(server([*PEER, "listen", onnx, str(n)])), peer_requests(run, rows)
            )
            for n in threads
        ]
        take_rounds(in_process + over_http, rounds)
    for route, (ours, *peers) in {"process": in_process, "http": over_http}.items():
        fastest = min(peers, key=Contender.step_ms)
        times = {"us": round(1e3 * ours.step_ms(), 1), "peer_us": round(1e3 * fastest.step_ms(), 1)}
        report("serve", model=run.name, rows=rows, route=route, **times, **comparison(ours, fastest))


def measure_row_types(run: Path, clicks: Path) -> None:
    for kind in ("f32", "f16", "int8"):
        finish([PROGRAM, "export", run, "--json", "--rows", kind, "-o", run / kind])
        auc = finish([PROGRAM, "eval", run / kind, clicks, "--json"])[0]["auc"]
        report(
            "serve",
            model=run.name,
            row_type=kind,
            auc=auc,
            bytes=(run / kind / "model.safetensors").stat().st_size,
        )


def measure_under_load(run: Path, clicks: Path) -> None:
    """Ten connections that pause for 9 ms make about 1,000 requests a second. A delta lands each second."""
    header, first = (line.split("\t")[1:] for line in clicks.read_text().splitlines()[:2])
    inputs = [
        {"name": name, "shape": [1], "datatype": "BYTES", "data": [cell]}
        for name, cell in zip(header, first, strict=True)
    ]
    (run / "request.json").write_text(json.dumps({"inputs": inputs}))
    base, *deltas = sorted((run / "exports").iterdir())
    (run / "live").mkdir()
    with server([PROGRAM, "serve", base, "--watch", run / "live", "--listen=127.0.0.1:0"]) as port:
        site = f"http://127.0.0.1:{port}"
        load = ["wrk", "-t1", "-c10", f"-d{len(deltas) + 1}", "-s", str(ROOT / "bench/serve_load.lua")]
        load += [f"{site}/v2/models/model/infer", "--", str(run / "request.json"), "9"]
        with subprocess.Popen(load, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as wrk:
            for delta in deltas:
                time.sleep(1)
                delta.rename(run / "live" / delta.name)
            result = json.loads(wrk.communicate()[1])
        with urllib.request.urlopen(f"{site}/metrics") as metrics:
            taken = re.findall(r"^lockstep_serve_version_changes_total (\d+)", metrics.read().decode(), re.M)
    report("serve", model=run.name, deltas=int(taken[0]), **result)


def measure_freshness(folder: Path) -> None:
    """A file arrives each second, with an item of its own, and every tenth second a worker is killed."""

    def is_known(item: str) -> bool:
        cells = {name: [cell] * 2 for name, cell in zip(NAMES, lines[-1].split("\t"), strict=True)}
        cells["c1"] = [item, "never"]
        inputs = [
            {"name": name, "shape": [2], "datatype": "BYTES", "data": data} for name, data in cells.items()
        ]
        with urllib.request.urlopen(
            f"http://127.0.0.1:{port}/v2/models/model/infer", json.dumps({"inputs": inputs}).encode()
        ) as answer:
            return len(set(json.load(answer)["outputs"][0]["data"])) == 2

    log, out = folder / "log", folder / "live"
    log.mkdir()
    write_clicks(log / "first.tsv", 100_000, 4)
    header, *lines = (folder / "test.tsv").read_text().splitlines(keepends=True)
    (folder / "job.toml").write_text(FOLLOWING_JOB)
    with subprocess.Popen(
        [PROGRAM, "run", folder / "job.toml", "--out", out],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as run:
        while not list(out.glob("exports/*/model.json")):
            time.sleep(0.1)
        with server([PROGRAM, "serve", out, "--watch", out, "--listen=127.0.0.1:0"]) as port:
            waiting: dict[str, float] = {}
            delays: list[float] = []
            began = time.monotonic()
            while len(delays) < FILES and time.monotonic() - began < 3 * FILES:
                if (count := len(waiting) + len(delays)) < min(time.monotonic() - began, FILES):
                    rows = [line.split("\t") for line in lines[1000 * count : 1000 * (count + 1)]]
                    rows[0][NAMES.index("c1")] = f"item{count}"
                    (log / f"{count}.tsv").write_text(header + "".join(map("\t".join, rows)))
                    waiting[f"item{count}"] = time.monotonic()
                    if count % 10 == 5:
                        workers = "".join(
                            path.read_text() for path in Path(f"/proc/{run.pid}/task").glob("*/children")
                        )
                        os.kill(int(workers.split()[0]), signal.SIGKILL)
                delays += [time.monotonic() - waiting.pop(item) for item in list(waiting) if is_known(item)]
                time.sleep(0.05)
        run.terminate()
    finish([PROGRAM, "run", out / "job.toml", "--json", "--workers=1", "--out", folder / "replay"])
    if not filecmp.cmp(out / "model.safetensors", folder / "replay/model.safetensors", shallow=False):
        sys.exit("the replay gives another model")
    recoveries = json.loads((out / "summary.json").read_text())["recoveries"]
    report(
        "serve",
        files=FILES,
        files_served=len(delays),
        recoveries=recoveries,
        median_delay_s=round(statistics.median(delays), 2),
        longest_delay_s=round(max(delays), 2),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part, rows, seed in (("train", 300_000, 1), ("test", 100_000, 2), ("requests", 4000, 3)):
            write_clicks(folder / f"{part}.tsv", rows, seed)
        for kind in MODELS:
            run = train(folder, kind)
            convert(run, folder / "requests.tsv")
            for rows in (1, 100):
                compare(run, folder / "requests.tsv", rows, rounds)
            measure_row_types(run, folder / "test.tsv")
            measure_under_load(run, folder / "requests.tsv")
        measure_freshness(folder)


if __name__ == "__main__":
    main()
