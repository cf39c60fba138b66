"""Norms and attention, as the fused layers where those fit."""

import math
from collections.abc import Sequence

import torch

from .elementwise import div, dropout, minus, plus, times, where
from .frames import Axis, Frame, Part, as_weight
from .graph import BATCH, LARGEST, Graph, Layer, Operand, Unsupported, Value, lowers
from .products import matmul
from .reductions import softmax
from .shapes import cat

WIDEST_HEAD = 256


def _affine(graph: Graph, x: Value, weight: Operand | None, bias: Operand | None) -> Value:
    x = x if weight is None else times(graph, x, weight)
    return x if bias is None else plus(graph, x, bias)


def _norm(
    graph: Graph,
    op: str,
    x: Value,
    shape: Sequence[int],
    weight: Operand | None,
    bias: Operand | None,
    eps: float,
) -> Value:
    if len(shape) > 1:
        flat = _norm(
            graph, op, x.view(lambda index: index.flatten(-len(shape))), [math.prod(shape)], None, None, eps
        )
        return _affine(graph, flat.view(lambda index: index.view(x.shape)), weight, bias)
    gain, offset = as_weight(graph, weight), as_weight(graph, bias)
    if gain is None or (offset is None and bias is not None):
        return _affine(graph, _norm(graph, op, x, shape, torch.ones(shape), None, eps), weight, bias)
    frame = Frame(graph, [x], -1, as_vectors=True)
    return frame.result(op, [gain, offset] if offset else [gain], settings={"epsilon": eps})


@lowers("layer_norm")
def layer_norm(
    graph: Graph,
    x: Value,
    shape: Sequence[int],
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    return _norm(graph, "layer_norm", x, shape, weight, bias, eps)


@lowers("rms_norm")
def rms_norm(
    graph: Graph, x: Value, shape: Sequence[int], weight: Operand | None = None, eps: float | None = None
) -> Value:
    return _norm(
        graph, "rms_norm", x, shape, weight, None, torch.finfo(torch.float32).eps if eps is None else eps
    )


def _written_out_rms_norm(x: object) -> tuple[Value, float] | None:
    """The input and the epsilon of x * rsqrt(mean(x ** 2, -1) + epsilon)."""
    match x:
        case Value(made_by=("mul", [Value() as source, Value(made_by=("rsqrt", [Value() as square]))])):
            match square.made_by:
                case (
                    "add",
                    [Value(made_by=("mean", [Value(made_by=("pow", [base, 2])), [-1], True])), float(eps)],
                ):
                    return (source, eps) if base is source else None
    return None


@lowers("mul")
def mul(graph: Graph, left: Operand, right: Operand) -> Value:
    for gain, other in ((left, right), (right, left)):
        found = _written_out_rms_norm(other)
        if found and isinstance(gain, Value) and gain.shape == found[0].shape[-1:] and as_weight(graph, gain):
            return rms_norm(graph, found[0], gain.shape, gain, found[1])
    return times(graph, left, right)


def _running_average(graph: Graph, buffer: torch.Tensor) -> Layer:
    return graph.weight(graph.buffer_names[id(buffer)], buffer, "running_average")


@lowers("_native_batch_norm_legit_functional")
def batch_norm(
    graph: Graph,
    x: Value,
    weight: Operand | None,
    bias: Operand | None,
    mean: torch.Tensor,
    variance: torch.Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Value, None, None, Layer, Layer]:
    if x.ndim != 2 or x.shape[0] != BATCH or (momentum, eps) != (0.1, 1e-5):
        raise Unsupported(
            "a job's batch norm takes one vector for each sample, with the default momentum and eps"
        )
    averages = _running_average(graph, mean), _running_average(graph, variance)
    y = Frame(graph, [x], -1, as_vectors=True).result("batch_norm", averages)
    return _affine(graph, y, weight, bias), None, None, *averages


@lowers("_native_batch_norm_legit_no_training")
def frozen_batch_norm(
    graph: Graph,
    x: Value,
    weight: Operand | None,
    bias: Operand | None,
    mean: torch.Tensor,
    variance: torch.Tensor,
    momentum: float,
    eps: float,
) -> tuple[Value]:
    y = div(graph, minus(graph, x.view(lambda index: index.movedim(1, -1)), mean), (variance + eps).sqrt())
    return (_affine(graph, y, weight, bias).view(lambda index: index.movedim(-1, 1)),)


def _hides_only_the_future(mask: Operand | None, is_causal: bool, positions: int) -> bool | None:
    """False if it hides nothing, and None if it does anything else."""
    if not isinstance(mask, torch.Tensor):
        return is_causal if mask is None else None
    is_seen = mask if mask.dtype == torch.bool else mask == 0
    if mask.dtype != torch.bool and not (is_seen | (mask <= -LARGEST / 2)).all():
        return None
    if is_seen.all():
        return is_causal
    return True if (is_seen == torch.ones(positions, positions, dtype=torch.bool).tril()).all() else None


def _fused_attention(
    graph: Graph, query: Value, key: Value, value: Value, is_causal: bool, rate: float
) -> Value:
    _, heads, _, width = query.shape
    parts = [each.view(lambda index: index.transpose(1, 2).flatten(2)) for each in (query, key, value)]
    frame = Frame(graph, [cat(graph, parts, -1)], -1, as_vectors=True, once=False)
    settings = {"heads": heads, "causal": is_causal} | ({"dropout": rate} if rate else {})
    y = frame.result("attention", resized=heads * width, settings=settings)
    return y.view(lambda index: index.unflatten(2, (heads, width)).transpose(1, 2))


@lowers("scaled_dot_product_attention")
def attention(
    graph: Graph,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Operand | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    if enable_gqa:
        repeats = query.shape[-3] // key.shape[-3]
        key, value = (each.view(lambda index: index.repeat_interleave(repeats, -3)) for each in (key, value))
    usual = query.shape[-1] ** -0.5
    scale = usual if scale is None else scale
    is_plain = query.shape == key.shape == value.shape and query.shape[-1] <= WIDEST_HEAD and dropout_p < 1
    if is_plain and query.ndim == 4 and query.shape[0] == BATCH and Part.of(query).axis() == Axis(0, 1):  # noqa: SIM102
        if (causal := _hides_only_the_future(attn_mask, is_causal, query.shape[2])) is not None:
            query = query if math.isclose(scale, usual) else times(graph, query, scale / usual)
            return _fused_attention(graph, query, key, value, causal, dropout_p)
    scores = matmul(graph, times(graph, query, scale), key.view(lambda index: index.mT))
    if is_causal:
        scores = where(graph, torch.ones(scores.shape[-2:]).tril(), scores, -LARGEST)
    if attn_mask is not None:
        is_truth = graph.node.args[3].meta["val"].dtype == torch.bool
        scores = where(graph, attn_mask, scores, -LARGEST) if is_truth else plus(graph, scores, attn_mask)
    weights = dropout(graph, softmax(graph, scores, -1), dropout_p, train=True)
    assert isinstance(weights, Value)
    return matmul(graph, weights, value)
