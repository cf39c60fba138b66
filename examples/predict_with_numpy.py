"""Predicts from an exported model with NumPy alone: linear, fm, deepfm, dlrm or mlp, trained on a table.

    lockstep export runs/demo -o export
    python predict_with_numpy.py export clicks.csv

It needs the packages numpy and xxhash, and follows docs/reference/export.md and docs/reference/models.md.
"""

import csv
import json
import math
import re
import sys
import unicodedata
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Row = dict[str, Any]


def read_tensors(path: Path) -> dict[str, NDArray[Any]]:
    if path.suffix == ".json":
        files = set(json.loads(path.read_text())["weight_map"].values())
        return {name: data for file in files for name, data in read_tensors(path.parent / file).items()}
    content = np.memmap(path, mode="r")
    start = 8 + int(content[:8].view("<u8")[0])
    header = json.loads(content[8:start].tobytes())
    del header["__metadata__"]
    return {
        name: content[start:][slice(*entry["data_offsets"])]
        .view({"F32": "<f4", "U64": "<u8"}[entry["dtype"]])
        .reshape(entry["shape"])
        for name, entry in header.items()
    }


def canonical(text: str, rule: int) -> str:
    """The category of a text, for the spellings that Python itself writes."""
    if rule == 1:
        return re.sub(r"^(-?[0-9]+)\.0$", r"\1", text)
    if text in ("NaN", "nan", "NaT"):
        return ""
    if text.lower() in ("true", "false"):
        return str(int(text.lower() == "true"))
    if whole := re.fullmatch(r"(-?[0-9]+)\.0*", text):
        return "0" if whole[1] == "-0" else whole[1]
    if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?e[-+][0-9]+", text):
        return str(np.format_float_positional(float(text), trim="-"))
    if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", text.lower()):
        return text.lower()
    if re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9:.+Z-]+", text):
        moment = datetime.fromisoformat(text)
        moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
        return moment.isoformat(" ", "microseconds").rstrip("0").rstrip(".").removesuffix(" 00:00:00")
    return unicodedata.normalize("NFC", text)


class Model:
    def __init__(self, folder: Path) -> None:
        self.spec = json.loads((folder / "model.json").read_text())
        self.input = self.spec["input"]
        if self.spec["version"] > 2 or self.input["kind"] != "table":
            raise ValueError("this script reads up to version 2, so f32 rows, and models of tables")
        if "tasks" in self.spec or self.input.keys() & {"longest", "vectors", "time"}:
            raise ValueError("this script reads models of one task, with no sequences, vectors or times")
        self.rule = self.input.get("rule", 1)
        self.tensors = read_tensors(folder / self.spec["weights"])

    def cleaned(self, cell: object) -> str:
        text = "" if cell is None else str(cell).strip()
        spellings = {text.lower(), canonical(text, self.rule).lower() if self.rule > 1 else text.lower()}
        is_none = self.rule > 1 and text == "None" and "none" in self.input["missing_numbers"]
        return "" if is_none or spellings & {"", *self.input["missing"]} else text

    def numbers(self, row: Row) -> Floats:
        features, flags = [], []
        for column in self.input["numbers"]:
            text = self.cleaned(row[column["name"].lower()])
            missing = text == "" or text.lower() in self.input["missing_numbers"]
            x = 0 if missing else float(text)
            if column["scaling"] == "log":
                x = math.copysign(math.log1p(abs(x)), x)
            if column["scaling"] != "none" and not missing:
                x = min(max((x - column["shift"]) * column["factor"], -10), 10)
            features.append(x)
            if column["flags_missing"]:
                flags.append(missing)
        return np.array([features + flags], np.float32).astype(np.float64)

    def look_up(self, name: str, wanted: list[int]) -> Floats:
        table = self.spec["tables"][name]
        found = np.full((len(wanted), table["dim"]), table["unseen"], np.float64)
        for part in table["tensors"]:
            ids = self.tensors[part["ids"]]
            for i, place in enumerate(np.searchsorted(ids, np.array(wanted, np.uint64))):
                if place < len(ids) and int(ids[place]) == wanted[i]:
                    found[i] = self.tensors[part["rows"]][place]
        return found

    def embed(self, layer: dict[str, Any], row: Row, name: str) -> Floats:
        column = next(each for each in self.input["categories"] + self.input["bags"] if each["name"] == name)
        cell = self.cleaned(row[name.lower()])
        items = [(cell, 1.0)]
        if "divider" in column:
            mark = column["weight_divider"]
            parts = [
                each.rsplit(mark, 1) if mark and mark in each else [each, "1"]
                for each in cell.split(column["divider"])
            ]
            items = [(self.cleaned(text), float(weight)) for text, weight in parts if self.cleaned(text)]
        texts = [canonical(text, self.rule) for text, _ in items]
        ids = [xxhash.xxh3_64_intdigest(text.encode(), seed=int(column["seed"])) for text in texts]
        weights = np.array([weight for _, weight in items])
        if self.input.get("compressed"):
            weights = np.clip(weights, -1, 1) * (1 + np.log(np.maximum(np.abs(weights), 1)))
        total: Floats = weights @ self.look_up(layer["name"], ids)
        return total / {"sum": 1, "mean": max(len(items), 1)}[layer.get("reduce", "sum")]

    def apply(self, layer: dict[str, Any], inputs: list[Floats], row: Row) -> Floats:
        """A value is a matrix with a line for each of its vectors."""
        name, x = layer["name"], inputs[0]
        weight, bias = (self.tensors.get(f"{name}.{part}", np.zeros(1)) for part in ("weight", "bias"))
        ops: dict[str, Callable[[], Any]] = {
            "embedding": lambda: [
                self.embed(layer, row, column) for column in self.spec["tables"][name]["columns"]
            ],
            "buckets": lambda: self.look_up(
                name,
                [
                    256 * f + 128 + min(max(math.floor(4 * v), -128), 127)
                    for f, v in enumerate(self.numbers(row)[0])
                ],
            ),
            "linear": lambda: x.reshape(1, -1) @ weight.T + bias,
            "bias": lambda: x + bias,
            "vectors": lambda: x.reshape(-1, 1) * weight,
            "relu": lambda: np.maximum(x, 0),
            "dropout": lambda: x,
            "add": lambda: sum(inputs),
            "concat": lambda: (
                np.vstack(inputs)
                if len({each.shape[1] for each in inputs}) == 1
                else np.hstack([each.reshape(1, -1) for each in inputs])
            ),
            "sum": lambda: x.sum(0),
            "total": lambda: x.sum(),
            "pairs": lambda: (x.sum(0) ** 2 - (x**2).sum(0)) / 2,
            "dots": lambda: (x @ x.T)[np.tril_indices(len(x), -1)],
        }
        return np.atleast_2d(np.asarray(ops[layer["op"]](), np.float64))

    def predict(self, row: Row) -> Floats:
        row = {name.strip().lower(): value for name, value in row.items()}
        values = {"numbers": self.numbers(row)}
        last = "numbers"
        for layer in self.spec["layers"]:
            inputs = [values[name] for name in layer.get("input", [last])]
            last = layer["name"]
            values[last] = self.apply(layer, inputs, row)
        output = self.spec["output"]
        y: Floats = output["scale"] * values[last].ravel() + output["shift"]
        if output["link"] == "identity":
            return y
        answer: Floats = np.exp(
            y - (np.logaddexp(0, y) if output["link"] == "sigmoid" else np.logaddexp.reduce(y))
        )
        return answer


def main(folder: Path, data: Path) -> None:
    model = Model(folder)
    for sample in json.loads((folder / "samples.json").read_text()):
        np.testing.assert_allclose(model.predict(sample["input"]), sample["output"], rtol=1e-4, atol=1e-6)
    with data.open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            print(*model.predict(row), sep=",")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
