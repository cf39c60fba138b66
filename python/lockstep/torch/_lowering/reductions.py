"""The ops that work along dimensions."""

import math
from collections.abc import Sequence

import torch

from .elementwise import clamp, combined, div, mapped, minus, neg, plus, times
from .frames import MIXES_SAMPLES, Frame, Part
from .graph import Graph, Operand, Unsupported, Value, lowers
from .totals import Total, mean_of, sum_of

Dims = int | Sequence[int] | None


def _dims(x: Value, dim: Dims) -> list[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return sorted(each % x.ndim for each in dims) if x.ndim else []


def reduced(graph: Graph, op: str, x: Value, dim: Dims, keepdim: bool = False) -> Value:
    dims = _dims(x, dim)
    for each in dims:
        frame = Frame(graph, [x], each)
        x = frame.result(op, resized=1, settings={"axis": frame.axis, "keep": True})
    return x if keepdim or not dims else x.view(lambda index: index.squeeze(dims))


def _covers_batch(x: Value, dim: Dims) -> bool:
    axis, dims = Part.of(x).axis(), _dims(x, dim)
    if axis is None or axis.dim not in dims:
        return False
    if math.prod(x.shape[each] for each in dims) < math.prod(x.shape):
        raise Unsupported(MIXES_SAMPLES)
    return True


@lowers("sum")
def total(
    graph: Graph, x: Value, dim: Dims = None, keepdim: bool = False, dtype: object = None
) -> Value | Total:
    return sum_of(graph, x) if _covers_batch(x, dim) else reduced(graph, "sum", x, dim, keepdim)


@lowers("mean")
def mean(
    graph: Graph, x: Value, dim: Dims = None, keepdim: bool = False, dtype: object = None
) -> Value | Total:
    return mean_of(graph, x) if _covers_batch(x, dim) else reduced(graph, "mean", x, dim, keepdim)


@lowers("amax")
def amax(graph: Graph, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return reduced(graph, "max", x, dim, keepdim)


@lowers("amin")
def amin(graph: Graph, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return neg(graph, amax(graph, neg(graph, x), dim, keepdim))


@lowers("argmax")
def argmax(graph: Graph, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    if dim is None:
        raise Unsupported("it needs a dimension")
    return reduced(graph, "argmax", x, dim, keepdim)


def picked_along(graph: Graph, x: Operand, dim: int, ids: Value, size: int) -> Value:
    """As torch.gather, for ids with one index along the dimension."""
    places = torch.arange(size).view(-1, *[1] * (ids.ndim - dim % ids.ndim - 1))
    chosen = Frame(graph, [combined(graph, "equal", ids, places), x, 0]).result("where")
    return reduced(graph, "sum", chosen, dim, keepdim=True)


@lowers("max")
def largest(graph: Graph, x: Value, dim: int | Operand | None = None, keepdim: bool = False) -> object:
    if dim is None:
        return amax(graph, x)
    if not isinstance(dim, int):
        return combined(graph, "maximum", x, dim)
    place = argmax(graph, x, dim, keepdim=True)  # Only the first of a tie has the gradient.
    both = picked_along(graph, x, dim, place, x.shape[dim]), place
    return both if keepdim else [each.view(lambda index: index.squeeze(dim)) for each in both]


@lowers("any")
def any_of(graph: Graph, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return amax(graph, combined(graph, "not_equal", x, 0), dim, keepdim)


@lowers("all")
def all_of(graph: Graph, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return combined(graph, "equal", amax(graph, combined(graph, "equal", x, 0), dim, keepdim), 0)


@lowers("softmax", "_softmax")
def softmax(graph: Graph, x: Value, dim: int, *_: object, **__: object) -> Value:
    frame = Frame(graph, [x], dim)
    return frame.result("softmax", settings={"axis": frame.axis})


@lowers("log_softmax", "_log_softmax")
def log_softmax(graph: Graph, x: Value, dim: int, *_: object, **__: object) -> Value:
    frame = Frame(graph, [x], dim)
    return frame.result("log_softmax", settings={"axis": frame.axis})


@lowers("logsumexp")
def logsumexp(graph: Graph, x: Value, dim: Dims, keepdim: bool = False) -> Value:
    shift = mapped(graph, "stop_gradient", amax(graph, x, dim, keepdim=True))
    terms = reduced(graph, "sum", mapped(graph, "exp", minus(graph, x, shift)), dim, keepdim=True)
    result = plus(graph, mapped(graph, "log", terms), shift)
    return result if keepdim else result.view(lambda index: index.squeeze(_dims(x, dim)))


@lowers("var")
def variance(
    graph: Graph,
    x: Value,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> Value:
    if isinstance(dim, bool):
        unbiased = dim
        dim = None
    centred = minus(graph, x, reduced(graph, "mean", x, dim, keepdim=True))
    count = math.prod(x.shape[each] for each in _dims(x, dim)) - (
        unbiased if correction is None else correction
    )
    return div(graph, reduced(graph, "sum", times(graph, centred, centred), dim, keepdim), count)


@lowers("std")
def deviation(graph: Graph, *arguments: object, **options: object) -> Value:
    return mapped(graph, "sqrt", variance(graph, *arguments, **options))  # type: ignore[arg-type]


@lowers("linalg_vector_norm")
def norm(
    graph: Graph, x: Value, ord: float = 2, dim: Dims = None, keepdim: bool = False, dtype: object = None
) -> Value:
    if ord != 2:
        raise Unsupported("a job has only the 2-norm")
    # PyTorch gives a vector of zeros no gradient, where the root's would be infinite.
    squares = clamp(graph, reduced(graph, "sum", times(graph, x, x), dim, keepdim), min=1e-37)
    return mapped(graph, "sqrt", squares)


@lowers("cosine_similarity")
def cosine_similarity(graph: Graph, x: Value, y: Value, dim: int = 1, eps: float = 1e-8) -> Value:
    units = [div(graph, each, clamp(graph, norm(graph, each, 2, dim, True), min=eps)) for each in (x, y)]
    return reduced(graph, "sum", times(graph, *units), dim)
