"""An exported deepfm or dlrm, made again in PyTorch with its weights and run by ONNX Runtime.

It is given numbers that are already scaled and the places of rows, where Lockstep is given the raw cells.

  convert EXPORT CLICKS.tsv FOLDER    writes the model and the inputs there, and prints its predictions
  time FOLDER ROWS THREADS            takes turns; the cost of a call from Python is taken off
  listen FOLDER THREADS               answers over HTTP, and prints its port
"""

import itertools
import json
import socket
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import xxhash
from numpy.typing import NDArray
from safetensors.numpy import load_file
from torch import Tensor, nn

Inputs = dict[str, NDArray[Any]]


class Ranker(nn.Module):
    def __init__(self, stored: Inputs, fields: int) -> None:
        super().__init__()
        self.weights = {name: torch.from_numpy(value) for name, value in stored.items()}
        for name in [name for name in stored if name.endswith(".rows")]:  # The last row is for unseen ids.
            self.weights[name] = nn.functional.pad(self.weights[name], (0, 0, 0, 1))
        self.pairs = torch.tensor([i * (fields + 1) + j for i in range(fields + 1) for j in range(i)])

    def linear(self, name: str, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def tower(self, name: str, x: Tensor, leave: int = 0) -> Tensor:
        layers = sum(key.startswith(f"{name}.") and key.endswith(".weight") for key in self.weights)
        for layer in range(layers - leave):
            x = self.linear(f"{name}.{layer}", x).relu()
        return self.linear(f"{name}.{layers - 1}", x) if leave else x

    def rows(self, table: str, places: Tensor) -> Tensor:
        return nn.functional.embedding(places, self.weights[f"{table}.rows"])


class Dlrm(Ranker):
    def forward(self, numbers: Tensor, ids: Tensor) -> Tensor:
        summary = self.tower("bottom", numbers)
        vectors = torch.cat([summary.unsqueeze(1), self.rows("embedding", ids)], dim=1)
        dots = torch.bmm(vectors, vectors.transpose(1, 2)).flatten(1).index_select(1, self.pairs)
        return self.tower("top", torch.cat([summary, dots], dim=1), leave=1).sigmoid()


class DeepFm(Ranker):
    def forward(self, numbers: Tensor, ids: Tensor, buckets: Tensor) -> Tensor:
        rows = self.rows("embedding", ids)
        factors = torch.cat([rows, numbers.unsqueeze(2) * self.weights["number_factors.weight"]], dim=1)
        pairs = (factors.sum(1).square() - factors.square().sum(1)) / 2
        ranges = self.rows("buckets", buckets)
        score = self.linear("linear_numbers", numbers) + self.rows("linear", ids).sum(1)
        if "pairs.gate.weight" in self.weights:
            score = score + ranges.mean(1) + self.linear("pairs.gate", pairs)
        else:
            score = score + ranges.sum(1) + pairs.sum(1, keepdim=True)
        deep = self.linear("deep", self.tower("hidden", torch.cat([rows.flatten(1), numbers], dim=1)))
        return (score + deep + self.weights["output.bias"]).sigmoid()


class Nothing(nn.Module):
    def forward(self, *inputs: Tensor) -> Tensor:
        return inputs[0]


def places_of(ids: NDArray[np.uint64], known: NDArray[np.uint64]) -> NDArray[np.int64]:
    places = np.minimum(np.searchsorted(known, ids), len(known) - 1)
    return np.where(known[places] == ids, places, len(known))


def read_inputs(described: dict[str, Any], stored: Inputs, clicks: Path) -> Inputs:
    header, *lines = (line.split("\t") for line in clicks.read_text().splitlines())
    cells = dict(zip(header, zip(*lines, strict=True), strict=True))
    features, flags = [], []
    for column in described["numbers"]:
        values = np.array([float(cell or "nan") for cell in cells[column["name"]]])
        values = np.log1p(values) if column["scaling"] == "log" else values
        features.append(np.nan_to_num((values - column["shift"]) * column["factor"]).clip(-10, 10))
        flags += [np.isnan(values)] if column["flags_missing"] else []
    numbers = np.stack(features + flags, axis=1).astype(np.float32)
    hashes = [
        [xxhash.xxh3_64_intdigest(cell.encode(), int(column["seed"])) for cell in cells[column["name"]]]
        for column in described["categories"]
    ]
    inputs = {"numbers": numbers, "ids": places_of(np.array(hashes, np.uint64).T, stored["embedding.ids"])}
    if "buckets.ids" in stored:
        buckets = np.floor(4 * numbers).clip(-128, 127) + 128 + 256 * np.arange(numbers.shape[1])
        inputs["buckets"] = places_of(buckets.astype(np.uint64), stored["buckets.ids"])
    return {name: np.ascontiguousarray(value) for name, value in inputs.items()}


def open_session(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def convert(export: Path, clicks: Path, folder: Path) -> None:
    stored = load_file(export / "model.safetensors")
    inputs = read_inputs(json.loads((export / "model.json").read_text())["input"], stored, clicks)
    weights = {name: value for name, value in stored.items() if not name.endswith(".ids")}
    model = (DeepFm if "buckets" in inputs else Dlrm)(weights, inputs["ids"].shape[1])
    folder.mkdir()
    np.savez(folder / "inputs.npz", **inputs)
    # ONNX Runtime is fastest with the shapes fixed.
    for rows, (name, module) in itertools.product((1, 100), {"model": model, "nothing": Nothing()}.items()):
        example = tuple(torch.from_numpy(value[:rows]) for value in inputs.values())
        path = folder / f"{name}-{rows}.onnx"
        torch.onnx.export(module.eval(), example, path, input_names=list(inputs), verbose=False)
    first = {name: value[:100] for name, value in inputs.items()}
    print(
        json.dumps(
            {"predictions": open_session(folder / "model-100.onnx", 1).run(None, first)[0].ravel().tolist()}
        )
    )


def requests_of(folder: Path, rows: int) -> list[Inputs]:
    inputs = dict(np.load(folder / "inputs.npz"))
    firsts = range(0, len(inputs["ids"]) - rows + 1, rows)
    return [{name: value[first : first + rows] for name, value in inputs.items()} for first in firsts]


def take_turns(folder: Path, rows: int, threads: int) -> None:
    def mean_ms(session: onnxruntime.InferenceSession, seconds: float) -> float:
        names = [each.name for each in session.get_inputs()]
        own = [{name: request[name] for name in names} for request in requests]
        began, calls = time.perf_counter(), 0
        while time.perf_counter() - began < seconds:
            session.run(None, own[calls % len(own)])
            calls += 1
        return 1e3 * (time.perf_counter() - began) / calls

    requests = requests_of(folder, rows)
    model = open_session(folder / f"model-{rows}.onnx", threads)
    nothing = open_session(folder / f"nothing-{rows}.onnx", 1)
    for line in sys.stdin:
        step_ms = mean_ms(model, float(line)) - mean_ms(nothing, float(line) / 4)
        print(json.dumps({"step_ms": step_ms}), flush=True)


def listen(folder: Path, threads: int) -> None:
    """The least that a server can do: a request's body is its inputs' bytes, end to end."""
    first = requests_of(folder, 1)[0]
    sessions = {rows: open_session(folder / f"model-{rows}.onnx", threads) for rows in (1, 100)}
    with socket.create_server(("127.0.0.1", 0)) as server:
        print(server.getsockname()[1], flush=True)
        while True:
            connection = server.accept()[0]
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with connection, connection.makefile("rb") as stream:
                while head := b"".join(itertools.takewhile(lambda line: line != b"\r\n", stream)):
                    body = stream.read(int(head.split(b"Content-Length: ")[1].split()[0]))
                    rows, offset, inputs = len(body) // sum(value.nbytes for value in first.values()), 0, {}
                    for name, one in first.items():
                        inputs[name] = np.frombuffer(body, one.dtype, rows * one.size, offset).reshape(
                            rows, -1
                        )
                        offset += inputs[name].nbytes
                    answer = sessions[rows].run(None, inputs)[0].tobytes()
                    connection.sendall(
                        b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(answer), answer)
                    )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["convert", *paths]:
            convert(*map(Path, paths))
        case ["time", folder, rows, threads]:
            take_turns(Path(folder), int(rows), int(threads))
        case ["listen", folder, threads]:
            listen(Path(folder), int(threads))
        case _:
            sys.exit(__doc__)
