"""What a job needs of the lowered graph: the layers that are in use, their weights, and their columns."""

import collections
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .frames import MIXES_SAMPLES, Axis, Part
from .graph import BATCH, TRANSPOSED, Graph, Layer, Unsupported, Value, table_name
from .totals import Total

MOST_LAYERS = 10_000


def reached_from(ends: Iterable[Layer]) -> set[Layer]:
    reached, waiting = set(), list(ends)
    while waiting:
        if (layer := waiting.pop()) not in reached:
            reached.add(layer)
            waiting += layer.inputs
    return reached


@dataclass
class Table:
    name: str
    rows: torch.Tensor
    hashed_as: str  # The column whose ids its rows have.


def _scores_layer(graph: Graph, scores: Value) -> Layer:
    """A job applies its task's own link, so one that the model ends with comes off."""
    link = scores.layer
    tasks = {"sigmoid": "binary", "softmax": "multiclass", "log_softmax": "multiclass"}
    if link.op in tasks and graph.task in (None, tasks[link.op]):
        graph.task, scores = tasks[link.op], Value(link.inputs[0], scores.shape, scores.index)
    part = Part.of(scores.view(lambda index: index.reshape(BATCH, -1, *index.shape[1:][-1:])))
    if part.axis() != Axis(0, 1):
        raise Unsupported(f"the scores must have a row for each sample; {MIXES_SAMPLES}")
    part = part.of_one_sample(part.axis())
    return part.as_layer(graph, [dim for dim, size in enumerate(part.tensor.shape) if size > 1])


class Program:
    def __init__(self, graph: Graph, scores: Value, loss: Total | None) -> None:
        self._graph = graph
        self.scores = _scores_layer(graph, scores)
        if any(layer.op == "label" for layer in reached_from([self.scores])):
            raise Unsupported("the model's scores depend on its label")
        # The last layer gives the scores, and only losses may follow it.
        op, settings = ("scores", {}) if loss else ("reshape", {"shape": list(self.scores.shape)})
        ends = [Layer("scores#", op, (self.scores,), self.scores.shape, settings)]
        for number, (op, inputs, weight) in enumerate(loss.terms if loss else ()):
            ends.append(Layer(f"loss#{number}", op, inputs, inputs[0].shape, {"weight": weight}))
        used = reached_from(ends)
        self.layers = [layer for layer in graph.layers if layer in used] + ends

    def _of(self, *ops: str) -> list[Layer]:
        return [layer for layer in self.layers if layer.op in ops]

    def _plain_columns(self) -> dict[str, int]:
        """With the width of each that is a vector."""
        numbers = {name: 0 for layer in self._of("numbers") for name in layer.settings["columns"]}
        return numbers | {layer.settings["column"]: layer.size for layer in self._of("vector")}

    def clashes(self) -> set[str]:
        """Weights that were stored transposed or as tables, but that cannot be for all their uses."""
        keys = {layer.settings["key"] for layer in self._of("weight")}
        clashes = {key for key in keys if key + TRANSPOSED in keys}
        plain = self._plain_columns()
        for layer in self._of("embedding"):
            key = layer.settings["key"]
            if (
                key in keys
                or key + TRANSPOSED in keys
                or any(name in plain for name in layer.settings["columns"])
            ):
                clashes.add(key)
        return clashes

    def _id_spaces(self) -> list[list[str]]:
        """Columns that meet in a table must give equal values equal ids."""
        by_table: dict[str, set[str]] = collections.defaultdict(set)
        for layer in self._of("embedding"):
            by_table[layer.settings["key"]].update(layer.settings["columns"])
        spaces: list[set[str]] = []
        for columns in by_table.values():
            met = [each for each in spaces if each & columns]
            spaces = [each for each in spaces if each not in met] + [columns.union(*met)]
        return sorted(map(sorted, spaces))

    def tables(self) -> list[Table]:
        first_of = {name: space[0] for space in self._id_spaces() for name in space}
        tables = {}
        for layer in self._of("embedding"):
            assert layer.tensor is not None
            name = table_name(layer.settings["key"])
            tables[name] = Table(name, layer.tensor, first_of[layer.settings["columns"][0]])
        return list(tables.values())

    def weights(self) -> dict[str, torch.Tensor]:
        return {
            layer.settings["key"]: layer.tensor.reshape(layer.shape)
            for layer in self._of("weight")
            if layer.tensor is not None
        }

    def text_context(self) -> int:
        """How many tokens it reads, if it has scores for each of them. Otherwise 0."""
        if len(self.scores.shape) == 1:
            return 0
        context, widths = self.scores.shape[0], list(self._plain_columns().values())
        if widths != [context] or self._of("embedding"):
            raise Unsupported("a model with scores for each position must take the text's tokens alone")
        return context

    def _columns(self) -> list[dict[str, Any]]:
        kinds = {
            name: ("vector" if width else "number", width) for name, width in self._plain_columns().items()
        }
        for layer in self._of("embedding"):
            for name in layer.settings["columns"]:
                if layer.settings["of_bag"] or name not in kinds:
                    kinds[name] = "bag" if layer.settings["of_bag"] else "category", 0
        bounds = {name: float(each.max()) for name, each in self._graph.bounds.items()}
        bounds = {name: bound for name, bound in bounds.items() if math.isfinite(bound)}
        return [
            {"name": name, "kind": kind, "width": width, "indices": int(bounds.get(name, 0))}
            for name, (kind, width) in kinds.items()
        ]

    def _layers_as_json(self, is_text: bool) -> Sequence[dict[str, Any]]:
        names: dict[Layer, str] = {}
        listed = []
        for layer in self.layers:
            op, name, settings = layer.op, layer.name, dict(layer.settings)
            if op == "vector" and is_text:
                op, settings = "numbers", {}
            if op == "embedding":
                del settings["of_bag"]
                if (table := table_name(settings.pop("key"))) in names.values():
                    settings["tie"] = table
                else:
                    name = table
            names[layer] = name
            listed.append(
                {"name": name, "op": op, "input": [names[each] for each in layer.inputs], **settings}
            )
        return listed

    def description(self) -> dict[str, Any]:
        if len(self.layers) > MOST_LAYERS:
            raise Unsupported(
                f"the model makes {len(self.layers):,} layers, and the limit is {MOST_LAYERS:,}"
            )
        context = self.text_context()
        if any(layer.size != max(context, 1) for layer in self._of("label")):
            raise Unsupported("a job has one label for each sample, or for each position of a text")
        return {
            "version": 1,
            "layers": self._layers_as_json(context > 0),
            "columns": self._columns(),
            "shared": [space for space in self._id_spaces() if len(space) > 1],
            "context": context,
            "scores": self.scores.shape[-1],
            "task": "multiclass" if self.scores.size > 1 else self._graph.task,
        }
