"""From tensors of a batch to layers of one sample, and back."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from .graph import BATCH, CONSTANT, Graph, Layer, Operand, Unsupported, Value, counting
from .strides import line

MIXES_SAMPLES = "it mixes the samples of a batch, or treats them unlike each other"


class Axis(NamedTuple):
    """Where the batch lies: along `dim`, each sample has `inner` indices in a row."""

    dim: int
    inner: int


class Part(NamedTuple):
    """The index of a view of a layer or, with no layer, a constant."""

    layer: Layer | None
    tensor: torch.Tensor

    @classmethod
    def of(cls, operand: Operand, rank: int = 0) -> "Part":
        layer = operand.layer if isinstance(operand, Value) else None
        tensor = operand.index() if isinstance(operand, Value) else torch.as_tensor(operand)
        return cls(layer, tensor[(None,) * max(rank - tensor.ndim, 0)])

    def axis(self) -> Axis | None:
        if self.layer is None or self.tensor.max() < self.layer.size:
            return None
        for dim in range(self.tensor.ndim):
            if len(later := (line(self.tensor, dim) >= self.layer.size).nonzero()) > 0:
                if (inner := int(later[0])) > 0 and self.tensor.shape[dim] % (inner * BATCH) == 0:
                    return Axis(dim, inner)
                break
        raise Unsupported(MIXES_SAMPLES)

    def of_one_sample(self, axis: Axis | None) -> "Part":
        if axis is None or self.tensor.shape[axis.dim] == 1:
            return self
        first, *others = self.tensor.unflatten(axis.dim, (-1, BATCH, axis.inner)).unbind(axis.dim + 1)
        step = self.layer.size if self.layer and self.axis() else 0
        for sample, other in enumerate(others, start=1):
            if not torch.equal(other, first + sample * step if step else first):
                raise Unsupported(MIXES_SAMPLES)
        if step and first.max() >= step:
            raise Unsupported(MIXES_SAMPLES)
        return Part(self.layer, first.flatten(axis.dim, axis.dim + 1))

    def repeats_along(self, dim: int) -> bool:
        along = line(self.tensor, dim)
        return bool((along == along[0]).all() and (self.tensor == self.tensor.narrow(dim, 0, 1)).all())

    def order(self) -> list[int]:
        """Its dimensions as they lie in memory, which is the order that needs no transpose."""

        def stride(dim: int) -> float:
            along = line(self.tensor, dim)
            return abs(int(along[1] - along[0])) if len(along) > 1 else math.inf

        dims = list(range(self.tensor.ndim))
        return (
            dims if self.layer is None or 0 in map(stride, dims) else sorted(dims, key=stride, reverse=True)
        )

    def as_layer(self, graph: Graph, dims: Sequence[int]) -> Layer:
        """With these dimensions. The others have one index."""
        others = [dim for dim in range(self.tensor.ndim) if dim not in dims]
        tensor = self.tensor.permute([*others, *dims]).reshape(
            [self.tensor.shape[dim] for dim in dims] or [1]
        )
        return graph.constant(tensor) if self.layer is None else graph.picked(self.layer, tensor)


def common_axis(axes: Sequence[Axis | None]) -> Axis | None:
    if len(found := {axis for axis in axes if axis}) > 1:
        raise Unsupported(MIXES_SAMPLES)
    return found.pop() if found else None


def spread(layer: Layer, sizes: Sequence[int], dims: Sequence[int], axis: Axis | None) -> Value:
    """The tensor of which a layer is one sample. That has these sizes, and the layer these of its dims."""
    order = [*(dim for dim in range(len(sizes)) if dim not in dims), *dims]

    def index() -> torch.Tensor:
        one = counting(layer.size).view([sizes[dim] for dim in order])
        one = one.permute([order.index(dim) for dim in range(len(sizes))])
        if axis is None:
            return one
        one = one.unflatten(axis.dim, (-1, axis.inner))
        samples = [one + sample * layer.size for sample in range(BATCH)]
        return torch.stack(samples, axis.dim + 1).flatten(axis.dim, axis.dim + 2)

    shape = [size * BATCH if axis and dim == axis.dim else size for dim, size in enumerate(sizes)]
    return Value(layer, tuple(shape), index)


class Frame:
    """Operands that broadcast, as layers of one rank, for an op that may work `along` a dimension.

    With `as_vectors`, that dimension is the layers' last. Without `once`, what repeats is not computed once.
    """

    def __init__(
        self,
        graph: Graph,
        operands: Sequence[Operand],
        along: int | None = None,
        *,
        as_vectors: bool = False,
        once: bool = True,
    ) -> None:
        rank = max(getattr(each, "ndim", 0) for each in operands)
        parts = [Part.of(each, rank) for each in operands]
        self._axis = common_axis([part.axis() for part in parts])
        self._along = along = None if along is None else along % rank
        if self._axis and self._axis.dim == along:
            raise Unsupported(MIXES_SAMPLES)
        parts = [part.of_one_sample(self._axis) for part in parts]
        self._repeats: dict[int, int] = {}
        for dim in set(range(rank)) - {along, self._axis and self._axis.dim} if once else ():
            if (size := max(part.tensor.shape[dim] for part in parts)) > 1 and all(
                part.repeats_along(dim) for part in parts
            ):
                self._repeats[dim] = size
                parts = [Part(layer, tensor.narrow(dim, 0, 1)) for layer, tensor in parts]
        self._sizes = [max(part.tensor.shape[dim] for part in parts) for dim in range(rank)]
        order = max(parts, key=lambda part: (part.layer is not None, part.tensor.numel())).order()
        if as_vectors:
            order.sort(key=lambda dim: dim == along)
        self._dims = [dim for dim in order if self._sizes[dim] > 1 or dim == along]
        self._graph = graph
        self.layers = [part.as_layer(graph, self._dims) for part in parts]
        self.axis = None if along is None else self._dims.index(along)

    def result(
        self,
        op: str,
        weights: Sequence[Layer] = (),
        resized: int | None = None,
        settings: Mapping[str, object] | None = None,
    ) -> Value:
        """Of a layer that takes these and then the weights. `resized` is its size along the dimension."""
        sizes = [resized if resized and dim == self._along else size for dim, size in enumerate(self._sizes)]
        shape = [sizes[dim] for dim in self._dims]
        layer = self._graph.add(op, [*self.layers, *weights], shape, **(settings or {}))
        value = spread(layer, sizes, self._dims, self._axis)
        repeats = [self._repeats.get(dim, -1) for dim in range(value.ndim)]
        return value.view(lambda index: index.expand(repeats)) if self._repeats else value


def flat_sample(graph: Graph, operand: Operand) -> Layer:
    """All of one sample's elements, in any order."""
    return Frame(graph, [operand], once=False).layers[0]


def is_of_batch(operand: Operand) -> bool:
    return Part.of(operand).axis() is not None


def as_weight(graph: Graph, operand: Operand | None) -> Layer | None:
    """The weight that it is, as a fused layer needs it. A constant becomes a frozen one."""
    if isinstance(operand, torch.Tensor):
        return graph.weight(f"{CONSTANT}{len(graph.layers)}", operand, "frozen")
    if not isinstance(operand, Value) or operand.layer.op != "weight":
        return None
    layer = (
        graph.picked(operand.layer, operand.index()) if operand.made_by[0] != "parameter" else operand.layer
    )
    return layer if layer is operand.layer and layer.shape == operand.shape else None
