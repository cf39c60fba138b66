"""The ops that pick by ids: tables where they can be, and otherwise gathers."""

import math
from collections.abc import Sequence

import torch

from .elementwise import combined, mapped, plus, where
from .frames import MIXES_SAMPLES, Part, as_weight, spread
from .graph import BATCH, Graph, Layer, Operand, Unsupported, Value, lowers, whole
from .reductions import picked_along, reduced
from .shapes import view

MODES = ("sum", "mean", "max")


def _columns_of(ids: Part) -> list[str]:
    """Empty unless each id is a column of the data."""
    if ids.layer is None or ids.layer.op != "numbers":
        return []
    return [ids.layer.settings["columns"][place] for place in ids.tensor.flatten().tolist()]


def _note_bound(graph: Graph, column: str, bound: int, size: int = 1, places: object = 0) -> None:
    """So that the job refuses an index that PyTorch would."""
    bounds = graph.bounds.setdefault(column, torch.full((size,), math.inf, dtype=torch.float64))
    bounds[places] = bounds[places].clamp(max=bound)


def _note_bounds(graph: Graph, ids: Part, bound: int) -> None:
    for column in _columns_of(ids):
        _note_bound(graph, column, bound)
    if ids.layer and ids.layer.op == "reshape" and (source := ids.layer.inputs[0]).op == "vector":
        _note_bound(graph, source.settings["column"], bound, source.size, ids.tensor.flatten().long())


def _table(
    graph: Graph, weight: Operand, columns: Sequence[str], mode: str = "sum", *, of_bag: bool = False
) -> Layer | None:
    stored = as_weight(graph, weight) if isinstance(weight, Value) else None
    if stored is None or stored.settings["update"] != "learnt" or stored.settings["key"] in graph.plain:
        return None
    if not columns or len(set(columns)) < len(columns):
        return None
    rows, dim = stored.shape
    for column in columns:
        _note_bound(graph, column, rows)
    shape = [len(columns), dim] if len(columns) > 1 else [dim]
    key = stored.settings["key"]
    layer = graph.add(
        "embedding", [], shape, columns=list(columns), dim=dim, reduce=mode, key=key, of_bag=of_bag
    )
    layer.tensor = stored.tensor
    return layer


def _rows(graph: Graph, weight: Value | torch.Tensor, ids: Value, *, may_be_table: bool) -> Value:
    part = Part.of(ids)
    axis, source = part.axis(), Part.of(weight)
    if source.axis():
        raise Unsupported(MIXES_SAMPLES)
    part = part.of_one_sample(axis)
    _note_bounds(graph, part, weight.shape[0])
    dims = [dim for dim, size in enumerate(part.tensor.shape) if size > 1]
    layer = _table(graph, weight, _columns_of(part)) if may_be_table else None
    if layer is None:
        layer = graph.gathered(source.as_layer(graph, range(weight.ndim)), part.as_layer(graph, dims))
    sizes = [*part.tensor.shape, *weight.shape[1:]]
    return spread(layer, sizes, [*dims, *range(ids.ndim, len(sizes))], axis)


@lowers("embedding")
def embedding(
    graph: Graph,
    weight: Value | torch.Tensor,
    ids: Value | torch.Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Value:
    if scale_grad_by_freq:
        raise Unsupported("a job has no scale_grad_by_freq")
    if isinstance(ids, Value):
        rows = _rows(graph, weight, ids, may_be_table=padding_idx < 0)
    else:
        assert isinstance(weight, Value)
        rows = Value(weight.layer, (*ids.shape, weight.shape[1]), lambda: weight.index()[ids])
    if padding_idx < 0:
        return rows
    if isinstance(ids, Value):
        is_padding: Operand = combined(graph, "equal", ids, padding_idx).view(lambda index: index[..., None])
    else:
        is_padding = (ids == padding_idx)[..., None]
    return where(graph, is_padding, mapped(graph, "stop_gradient", rows), rows)


def _bag_column(ids: Operand) -> str | None:
    """The column of which these are all the items."""
    if not isinstance(ids, Value) or math.prod(ids.shape) != BATCH * ids.layer.size:
        return None
    if ids.layer.op == "numbers" and ids.layer.size == 1:
        return str(ids.layer.settings["columns"][0])
    is_list = ids.layer.op == "reshape" and ids.layer.inputs[0].op == "vector"
    is_whole = is_list and torch.equal(
        ids.index().flatten(), whole(ids.layer, [math.prod(ids.shape)]).index()
    )
    return str(ids.layer.inputs[0].settings["column"]) if is_whole else None


@lowers("embedding_bag")
def embedding_bag(
    graph: Graph,
    weight: Value | torch.Tensor,
    ids: Value,
    offsets: Value | torch.Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Operand | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Value]:
    if scale_grad_by_freq or per_sample_weights is not None or include_last_offset or padding_idx is not None:
        raise Unsupported("a job's bags take only `mode`")
    column, is_ragged = _bag_column(ids), isinstance(offsets, Value)
    is_list = column is not None and (is_ragged or ids.layer.size > 1) and offsets.shape == (BATCH,)
    if column and is_list and (table := _table(graph, weight, [column], MODES[mode], of_bag=True)):
        return (whole(table, (BATCH, table.size)),)
    if isinstance(offsets, Value) or not torch.equal(
        offsets, torch.arange(0, ids.shape[0], ids.shape[0] // len(offsets))
    ):
        raise Unsupported("bags of any length need a weight, ids and offsets that nothing else reads")
    rows = embedding(graph, weight, ids.view(lambda index: index.view(len(offsets), -1)))
    return (reduced(graph, MODES[mode], rows, 1),)


@lowers("index")
def index(graph: Graph, x: Value | torch.Tensor, indices: Sequence[Value | torch.Tensor | None]) -> Value:
    if not any(isinstance(each, Value) for each in indices):
        found: Value = view(graph, x, indices)
        return found
    if any(each is not None and each.meta["val"].dtype == torch.bool for each in graph.node.args[1]):
        raise Unsupported("its result's shape would depend on the data")
    match indices:
        case [Value() as ids]:
            return _rows(graph, x, _from_the_start(graph, ids, x.shape[0]), may_be_table=x.ndim == 2)
        case [torch.Tensor() as samples, Value(shape=(_,)) as ids] if samples.tolist() == list(range(BATCH)):
            place = _from_the_start(graph, ids, x.shape[1]).view(
                lambda index: index.view(-1, *[1] * (x.ndim - 1))
            )
            return picked_along(graph, x, 1, place, x.shape[1]).view(lambda index: index.squeeze(1))
    raise Unsupported("data can index only as in weight[ids], or x[arange(batch), ids]")


def _from_the_start(graph: Graph, ids: Value, size: int) -> Value:
    """A column's are never negative, since the job checks them."""
    is_column = ids.layer.op == "numbers"
    if is_column:
        part = Part.of(ids)
        _note_bounds(graph, part.of_one_sample(part.axis()), size)
    return ids if is_column else where(graph, combined(graph, "less", ids, 0), plus(graph, ids, size), ids)


@lowers("gather")
def gather(
    graph: Graph, x: Value | torch.Tensor, dim: int, ids: Value | torch.Tensor, sparse_grad: bool = False
) -> Value:
    if not isinstance(ids, Value):
        found: Value = view(graph, x, dim, ids)
        return found
    dim %= x.ndim
    if ids.shape != (*x.shape[:dim], 1, *x.shape[dim + 1 :]):
        raise Unsupported("it can pick only one element along the dimension")
    return picked_along(graph, x, dim, ids, x.shape[dim])


@lowers("one_hot")
def one_hot(graph: Graph, ids: Value, num_classes: int = -1) -> Value:
    part = Part.of(ids)
    _note_bounds(graph, part.of_one_sample(part.axis()), num_classes)
    return combined(graph, "equal", ids.view(lambda index: index[..., None]), torch.arange(num_classes))
