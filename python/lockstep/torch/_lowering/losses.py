"""PyTorch's losses."""

import torch

from .elementwise import absolute, clamp, combined, minus, neg, plus, softplus, times, where
from .frames import Frame
from .graph import Graph, Operand, Unsupported, Value, lowers
from .reductions import log_softmax, picked_along, reduced
from .totals import Term, Total, mean_of, ratio, sum_of

NONE, MEAN, SUM = range(3)


def _note(graph: Graph, task: str, scores: Value) -> None:
    if graph.task is None:
        graph.task, graph.scores = task, scores


def _reduced(graph: Graph, losses: Value, reduction: int) -> Value | Total:
    return losses if reduction == NONE else (mean_of if reduction == MEAN else sum_of)(graph, losses)


@lowers("mse_loss")
def mse_loss(graph: Graph, x: Value, target: Operand, reduction: int = MEAN) -> Value | Total:
    _note(graph, "regression", x)
    error = minus(graph, x, target)
    return _reduced(graph, times(graph, error, error), reduction)


@lowers("l1_loss")
def l1_loss(graph: Graph, x: Value, target: Operand, reduction: int = MEAN) -> Value | Total:
    _note(graph, "regression", x)
    return _reduced(graph, absolute(graph, minus(graph, x, target)), reduction)


def _huber(graph: Graph, x: Value, target: Operand, delta: float) -> Value:
    _note(graph, "regression", x)
    size = absolute(graph, minus(graph, x, target))
    near = clamp(graph, size, max=delta)
    return times(graph, near, minus(graph, size, times(graph, near, 0.5)))


@lowers("huber_loss")
def huber_loss(
    graph: Graph, x: Value, target: Operand, reduction: int = MEAN, delta: float = 1
) -> Value | Total:
    return _reduced(graph, _huber(graph, x, target, delta), reduction)


@lowers("smooth_l1_loss")
def smooth_l1_loss(
    graph: Graph, x: Value, target: Operand, reduction: int = MEAN, beta: float = 1
) -> Value | Total:
    if beta == 0:
        return l1_loss(graph, x, target, reduction)
    return _reduced(graph, times(graph, _huber(graph, x, target, beta), 1 / beta), reduction)


@lowers("binary_cross_entropy_with_logits")
def logistic_loss(
    graph: Graph,
    x: Value,
    target: Operand,
    weight: Operand | None = None,
    pos_weight: Operand | None = None,
    reduction: int = MEAN,
) -> Value | Total:
    _note(graph, "binary", x)
    if_positive = softplus(graph, neg(graph, x))
    if pos_weight is not None:
        if_positive = times(
            graph, if_positive, plus(graph, times(graph, target, minus(graph, pos_weight, 1)), 1)
        )
    losses = plus(graph, if_positive, times(graph, x, minus(graph, 1, target)))
    return _reduced(graph, times(graph, losses, 1 if weight is None else weight), reduction)


@lowers("binary_cross_entropy")
def binary_cross_entropy(
    graph: Graph, x: Value, target: Operand, weight: Operand | None = None, reduction: int = MEAN
) -> Value | Total:
    if x.layer.op != "sigmoid":
        raise Unsupported("its input must come from a sigmoid")
    return logistic_loss(graph, Value(x.layer.inputs[0], x.shape, x.index), target, weight, None, reduction)


def _likelihood_loss(
    graph: Graph,
    logs: Value,
    target: Value,
    weight: torch.Tensor | None,
    reduction: int,
    ignored: int,
    smoothing: float,
) -> Value | Total:
    """The classes lie along the last dimension."""
    classes = logs.shape[-1]
    weight = torch.ones(classes) if weight is None else weight
    label = target.view(lambda index: index[..., None])
    is_counted = combined(graph, "not_equal", label, ignored)
    weighted = times(graph, logs, weight)
    own = times(graph, picked_along(graph, weighted, -1, label, classes), smoothing - 1)
    if smoothing > 0:
        own = minus(graph, own, times(graph, reduced(graph, "mean", weighted, -1, keepdim=True), smoothing))
    losses = where(graph, is_counted, own, 0).view(lambda index: index.squeeze(-1))
    if reduction != MEAN:
        return _reduced(graph, losses, reduction)
    counts = times(graph, picked_along(graph, weight, -1, label, classes), is_counted)
    return ratio(sum_of(graph, losses), sum_of(graph, counts))


@lowers("nll_loss", "nll_loss_nd")
def nll_loss(
    graph: Graph,
    x: Value,
    target: Value,
    weight: torch.Tensor | None = None,
    reduction: int = MEAN,
    ignore_index: int = -100,
) -> Value | Total:
    _note(graph, "multiclass", x)
    return _likelihood_loss(
        graph, x.view(lambda index: index.movedim(1, -1)), target, weight, reduction, ignore_index, 0
    )


@lowers("cross_entropy_loss")
def cross_entropy(
    graph: Graph,
    x: Value,
    target: Value,
    weight: torch.Tensor | None = None,
    reduction: int = MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0,
) -> Value | Total:
    if target.shape == x.shape:
        raise Unsupported("its targets must be classes, and not probabilities")
    x = x.view(lambda index: index.movedim(1, -1))
    _note(graph, "multiclass", x)
    if weight is not None or reduction != MEAN or label_smoothing > 0:
        logs = log_softmax(graph, x, -1)
        return _likelihood_loss(graph, logs, target, weight, reduction, ignore_index, label_smoothing)
    if ignore_index >= 0:
        target = where(graph, combined(graph, "equal", target, ignore_index), -1, target)
    frame = Frame(graph, [x, target.view(lambda index: index[..., None])], -1, as_vectors=True, once=False)
    return Total([Term("cross_entropy", tuple(frame.layers))])
