"""The layers that a program becomes, and PyTorch's tensors as views of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import torch

from .strides import box_of

# How many samples a model is traced with. Three tell a sample's own elements from any others'.
BATCH = 3
LARGEST = torch.finfo(torch.float32).max

# A weight is stored under its name in the module, with these exceptions.
CONSTANT = "constant#"  # Begins the key of one that the module computes, or has as a buffer.
TRANSPOSED = ".T"  # Ends the key of one that is stored so.


def table_name(key: str) -> str:
    return key.removesuffix(".weight")


class Unsupported(ValueError):
    """The model does something that a job cannot."""


@dataclass(eq=False)
class Layer:
    """As in a job's [[model.layer]], so its shape is that of one sample."""

    name: str
    op: str
    inputs: tuple[Layer, ...]
    shape: tuple[int, ...]
    settings: dict[str, Any]
    tensor: torch.Tensor | None = None  # A weight's first values, or a table's.

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(eq=False)
class Value:
    """A tensor of PyTorch's. Each element is sample * layer.size + its place in the layer, by `index`.

    So any view is the same view of the index. That is made anew for each use, which keeps memory low.
    """

    layer: Layer
    shape: tuple[int, ...]
    index: Callable[[], torch.Tensor]
    made_by: tuple[str, Sequence[Any]] = ("", ())  # The op and its arguments.
    curve: tuple[Value, torch.Tensor] | None = (
        None  # It is a function of that value alone, with these samples.
    )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def view(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Value:
        shape = change(torch.empty(self.shape, device="meta")).shape
        return Value(self.layer, tuple(shape), lambda: change(self.index().contiguous()))


def counting(count: int) -> torch.Tensor:
    return torch.arange(count, dtype=torch.int32 if count * BATCH < 2**31 else torch.int64)


def whole(layer: Layer, shape: Sequence[int]) -> Value:
    """With the elements in their own order, sample by sample."""
    return Value(layer, tuple(shape), lambda: counting(math.prod(shape)).view(tuple(shape)))


# A plain tensor or a number depends on neither the inputs nor the weights.
Operand: TypeAlias = Value | torch.Tensor | float
Rule = TypeVar("Rule", bound=Callable[..., object])

RULES: dict[str, Callable[..., object]] = {}


def lowers(*names: str) -> Callable[[Rule], Rule]:
    """The rule takes the graph, and then the arguments of the ATen ops of these names."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


@dataclass
class Graph:
    plain: set[str]  # The weights that must be stored as they are, and not transposed or as tables.
    layers: list[Layer] = field(default_factory=list)
    node: Any = None  # That is being lowered.
    buffer_names: dict[int, str] = field(default_factory=dict)  # By the id of the tensor.
    bounds: dict[str, torch.Tensor] = field(default_factory=dict)  # Of each element of a column of indices.
    task: str | None = None  # These two are as the first loss op has them.
    scores: Value | None = None
    _known: dict[object, Layer] = field(default_factory=dict)

    def add(self, op: str, inputs: Sequence[Layer], shape: Sequence[int], /, **settings: object) -> Layer:
        is_random = op == "dropout" or "dropout" in settings
        key = op, *inputs, repr(settings), len(self.layers) if is_random else None
        if key not in self._known:
            name = f"{self.node.name}#{len(self.layers)}"
            self._known[key] = Layer(name, op, tuple(inputs), tuple(shape) or (1,), settings)
            self.layers.append(self._known[key])
        return self._known[key]

    def weight(self, key: str, tensor: torch.Tensor, update: str = "learnt") -> Layer:
        shape = list(tensor.shape) or [1]
        layer = self.add("weight", [], shape, shape=shape, key=key, update=update)
        layer.tensor = tensor.detach()
        return layer

    def constant(self, tensor: torch.Tensor) -> Layer:
        """Weights must be finite, so an infinity becomes the largest float."""
        shape, tensor = tensor.shape, tensor.float().clamp(-LARGEST, LARGEST)
        for dim in range(tensor.ndim):
            if (tensor == tensor.narrow(dim, 0, 1)).all():
                tensor = tensor.narrow(dim, 0, 1)
        if tensor.numel() == 1:
            return self.add("constant", [], shape, shape=list(shape), value=tensor.item())
        content = tensor.shape, tensor.contiguous().numpy().tobytes()
        if content not in self._known:
            self._known[content] = self.weight(f"{CONSTANT}{len(self.layers)}", tensor, "frozen")
        return self._stretched(self._known[content], shape)

    def reshaped(self, layer: Layer, shape: Sequence[int]) -> Layer:
        shape = tuple(shape) or (1,)
        while layer.shape != shape and layer.op == "reshape" and layer.inputs[0].op != "vector":
            layer = layer.inputs[0]
        return layer if layer.shape == shape else self.add("reshape", [layer], shape, shape=list(shape))

    def _stretched(self, layer: Layer, shape: Sequence[int]) -> Layer:
        return (
            layer if layer.shape == tuple(shape) else self.add("broadcast", [layer], shape, shape=list(shape))
        )

    def gathered(self, layer: Layer, ids: Layer) -> Layer:
        ids = self.add("integer", [ids], ids.shape)
        return self.add("gather", [layer, ids], ids.shape + layer.shape[1:])

    def picked(self, layer: Layer, index: torch.Tensor) -> Layer:
        """A layer of the index's shape, with those elements of one sample."""
        shape = tuple(index.shape)
        if layer.op == "numbers" and index.numel() <= layer.size:
            names = [layer.settings["columns"][place] for place in index.flatten().tolist()]
            return self.reshaped(self.add("numbers", [], [len(names)], columns=names), shape)
        if index.numel() == layer.size and torch.equal(index.flatten(), counting(layer.size).to(index)):
            return self.reshaped(layer, shape)
        if (box := box_of(index, layer.shape)) is None:
            if layer.size > 2**24:
                raise Unsupported("it picks elements in no regular order from more than 2^24")
            return self.gathered(self.reshaped(layer, [layer.size]), self.constant(index))
        layer = self.reshaped(layer, box.shape)
        for axis, part in enumerate(box.ranges):
            if len(part) < layer.shape[axis]:
                cut = (*layer.shape[:axis], len(part), *layer.shape[axis + 1 :])
                layer = self.add("slice", [layer], cut, axis=axis, width=len(part), **{"from": part.start})
        if (moved := [dim for dim in box.order if layer.shape[dim] > 1]) != sorted(moved):
            layer = self.add("transpose", [layer], [layer.shape[dim] for dim in box.order], order=box.order)
        if any(run.stride == 0 for run in box.runs):
            layer = self.reshaped(layer, [run.extent if run.stride else 1 for run in box.runs])
            layer = self._stretched(layer, [run.extent for run in box.runs])
        return self.reshaped(layer, shape)
