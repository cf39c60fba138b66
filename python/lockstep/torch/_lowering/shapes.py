"""The ops that only move elements."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .frames import Frame, Part
from .graph import Graph, Operand, Unsupported, Value, lowers
from .strides import box_of

VIEWS = """alias broadcast_to chunk diagonal expand expand_as flatten flip index_select movedim mT narrow
    numpy_T permute repeat repeat_interleave reshape reshape_as roll select slice split split_with_sizes
    squeeze swapaxes t tensor_split tile transpose unbind unflatten unfold unsqueeze view view_as
    _unsafe_view""".split()  # noqa: SIM905


def _blank(value: Value) -> torch.Tensor:
    return torch.zeros(()).expand(value.shape)


@lowers(*VIEWS)
def view(graph: Graph, x: Operand, *arguments: object, **options: object) -> Any:  # noqa: ANN401
    op, results = graph.node.target, graph.node.meta["val"]
    if op.overloadpacket.__name__.endswith("_as"):
        arguments = pytree.tree_map_only(Value, _blank, arguments)
    if any(isinstance(each, Value | torch.dtype) for each in pytree.tree_leaves(arguments)):
        raise Unsupported("what it picks must not depend on the data")
    if not isinstance(x, Value):
        return op(x, *arguments, **options)

    def index(part: int | None = None) -> Callable[[], torch.Tensor]:
        def make() -> torch.Tensor:
            made = op(x.index().contiguous(), *arguments, **options)
            return made if part is None else made[part]

        return make

    if isinstance(results, torch.Tensor):
        return Value(x.layer, tuple(results.shape), index())
    return [Value(x.layer, tuple(each.shape), index(part)) for part, each in enumerate(results)]


@lowers("clone", "contiguous")
def same(graph: Graph, x: Value, **_: object) -> Value:
    return x


@lowers(
    "zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "new_empty", "empty_like"
)
def filled(graph: Graph, x: Value, *arguments: object, **options: object) -> torch.Tensor:
    blank = _blank(x).to(graph.node.args[0].meta["val"].dtype)
    return graph.node.target(blank, *arguments, **options)


@lowers("_assert_tensor_metadata")
def checked(graph: Graph, *_: object, **__: object) -> None:
    pass


def viewed(x: Value | torch.Tensor, change: Callable[[torch.Tensor], torch.Tensor]) -> Value | torch.Tensor:
    return x.view(change) if isinstance(x, Value) else change(x)


@lowers("broadcast_tensors")
def broadcast(graph: Graph, tensors: Sequence[Value | torch.Tensor]) -> list[Value | torch.Tensor]:
    shape = torch.broadcast_shapes(*(each.shape for each in tensors))
    return [viewed(each, lambda index: index.expand(shape)) for each in tensors]


@lowers("copy")
def copy(graph: Graph, target: Value | torch.Tensor, source: Value | torch.Tensor, *_: object) -> Operand:
    target_type, source_type = (each.meta["val"].dtype for each in graph.node.args[:2])
    if target_type != source_type and not target_type.is_floating_point:
        raise Unsupported("convert the source to the target's type first")
    return viewed(source, lambda each: each.expand(target.shape))


def _as_one_layer(graph: Graph, parts: Sequence[Value]) -> list[Value]:
    """Columns of several inputs, as views of one layer that reads them all."""
    layers = list(dict.fromkeys(each.layer for each in parts))
    names = [name for each in layers for name in each.settings["columns"]]
    merged = graph.add("numbers", [], [len(names)], columns=names)
    firsts = dict(zip(layers, itertools.accumulate((each.size for each in layers), initial=0), strict=False))

    def moved(x: Value) -> Value:
        def index() -> torch.Tensor:
            old = x.index()
            return old // x.layer.size * merged.size + firsts[x.layer] + old % x.layer.size

        return Value(merged, x.shape, index)

    return [moved(each) for each in parts]


@lowers("cat", "concat", "concatenate")
def cat(graph: Graph, tensors: Sequence[Value | torch.Tensor], dim: int = 0) -> Value:
    parts = [each for each in tensors if 0 not in each.shape]
    values = [each for each in parts if isinstance(each, Value)]
    if len(values) == len(parts) and all(each.layer.op == "numbers" for each in values):
        values = _as_one_layer(graph, values)
    if len(values) == len(parts) and len({each.layer for each in values}) == 1:
        shape = torch.cat([torch.empty(each.shape, device="meta") for each in values], dim).shape
        joined = Value(
            values[0].layer, tuple(shape), lambda: torch.cat([each.index() for each in values], dim)
        )
        part = Part.of(joined)
        if joined.layer.op == "numbers" or box_of(part.of_one_sample(part.axis()).tensor, joined.layer.shape):
            return joined
    frame = Frame(graph, parts, dim)
    return frame.result(
        "concat", resized=sum(each.shape[dim] for each in parts), settings={"axis": frame.axis}
    )


@lowers("stack")
def stack(graph: Graph, tensors: Sequence[Value | torch.Tensor], dim: int = 0) -> Value:
    return cat(graph, [viewed(each, lambda index: index.unsqueeze(dim)) for each in tensors], dim)


@lowers("pad")
def pad(
    graph: Graph, x: Value, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Value:
    if mode != "constant" or min(pad) < 0:
        raise Unsupported("a job can pad only with a constant")
    for back, sides in enumerate(zip(pad[::2], pad[1::2], strict=True), start=1):
        before, after = (
            torch.full((*x.shape[:-back], size, *x.shape[x.ndim - back + 1 :]), value or 0) for size in sides
        )
        x = cat(graph, [before, x, after], -back)
    return x


@lowers("constant_pad_nd")
def constant_pad(graph: Graph, x: Value, sides: Sequence[int], value: float = 0) -> Value:
    return pad(graph, x, sides, value=value)


@lowers("slice_scatter")
def slice_scatter(
    graph: Graph,
    x: Value | torch.Tensor,
    source: Value | torch.Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Operand:
    if step != 1:
        raise Unsupported("a slice that is assigned to cannot have a step")
    first, last, _ = slice(start, end).indices(size := x.shape[dim])
    if last - first == size:
        return source
    before = viewed(x, lambda each: each.narrow(dim, 0, first))
    after = viewed(x, lambda each: each.narrow(dim, last, size - last))
    parts = [each for each in (before, source, after) if 0 not in each.shape]
    return cat(graph, parts, dim) if any(isinstance(each, Value) for each in parts) else torch.cat(parts, dim)


@lowers("select_scatter")
def select_scatter(
    graph: Graph, x: Value | torch.Tensor, source: Value | torch.Tensor, dim: int, index: int
) -> Operand:
    index %= x.shape[dim]
    return slice_scatter(graph, x, viewed(source, lambda each: each.unsqueeze(dim)), dim, index, index + 1)
