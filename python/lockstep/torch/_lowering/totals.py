"""What a batch is reduced to. A job can do that only with its loss, as a mean over the samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from .frames import flat_sample, is_of_batch
from .graph import Graph, Layer, Unsupported, Value

NO_MEAN = "a loss must be a mean over the batch, as from mean() or from one sum() over another"


class Term(NamedTuple):
    """A layer of a loss op that is still to be added."""

    op: str
    inputs: tuple[Layer, ...]
    weight: float = 1


@dataclass
class Total:
    terms: list[Term]
    is_sum: bool = False  # Then it is of no use until it is divided by another.

    def times(self, factor: float) -> "Total":
        return Total([each._replace(weight=each.weight * factor) for each in self.terms], self.is_sum)


def mean_of(graph: Graph, x: Value | torch.Tensor) -> Total:
    return Total([Term("loss", (flat_sample(graph, x),))])


def sum_of(graph: Graph, x: Value) -> Total:
    return Total(mean_of(graph, x).terms, is_sum=True)


def ratio(total: Total, count: Total) -> Total:
    if not (total.is_sum and count.is_sum):
        raise Unsupported(NO_MEAN)
    (above,), (below,) = total.terms, count.terms
    return Total([Term("loss", above.inputs + below.inputs, above.weight / below.weight)])


def as_mean(graph: Graph, x: object) -> Total:
    """A penalty on the weights is the same for each sample."""
    if isinstance(x, Total) and not x.is_sum:
        return x
    if isinstance(x, int | float | torch.Tensor) or (isinstance(x, Value) and not is_of_batch(x)):
        return mean_of(graph, x if isinstance(x, Value) else torch.as_tensor(x))
    raise Unsupported(NO_MEAN)


def arithmetic(graph: Graph, name: str, arguments: Sequence[Any], alpha: float = 1) -> object:
    """An op that has a Total among its arguments."""
    left, right = (*arguments, None)[:2]
    if name == "_assert_tensor_metadata":
        return None
    if name in ("to", "_to_copy", "clone", "squeeze", "view", "mean", "sum"):
        return left
    if name == "neg":
        return left.times(-1)
    if name in ("add", "sub", "rsub"):
        left, right = (right, left) if name == "rsub" else (left, right)
        return Total(
            as_mean(graph, left).terms + as_mean(graph, right).times(alpha if name == "add" else -alpha).terms
        )
    if name == "div" and isinstance(left, Total) and isinstance(right, Total):
        return ratio(left, right)
    if name == "mul" and isinstance(right, Total):
        left, right = right, left
    if (
        name in ("mul", "div")
        and isinstance(right, int | float | torch.Tensor)
        and torch.as_tensor(right).numel() == 1
    ):
        return left.times(float(right) if name == "mul" else 1 / float(right))
    raise Unsupported("what is reduced over the batch can only be scaled, and added to the loss")
