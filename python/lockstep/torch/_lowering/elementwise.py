"""The ops that work on each element by itself."""

import functools

import torch
from torch.nn import functional

from .frames import Frame
from .graph import BATCH, LARGEST, RULES, Graph, Operand, Unsupported, Value, lowers

# Where a function that is written out is tried, to see whether it is a GELU.
_POINTS = torch.cat(
    [torch.linspace(-8, 8, 161), 3 ** torch.arange(2, 9), -(3 ** torch.arange(2, 9))]
).double()
_GELUS = {approximate: functional.gelu(_POINTS, approximate=approximate) for approximate in ("none", "tanh")}
_CURVE_OPS = {"add", "sub", "mul", "div", "pow", "square", "neg", "tanh", "sigmoid"}


def _has_each_element_once(x: Value) -> bool:
    index = x.index().flatten()
    if len(index) not in (x.layer.size, BATCH * x.layer.size) or index.max() >= len(index):
        return False
    return bool(torch.zeros(len(index), dtype=torch.bool).index_fill_(0, index.long(), True).all())


def mapped(graph: Graph, op: str, x: Operand, **settings: object) -> Value:
    if isinstance(x, Value) and x.layer.op != "numbers" and _has_each_element_once(x):
        # The layer as it lies, so that the op can fuse with it.
        return Value(graph.add(op, [x.layer], x.layer.shape, **settings), x.shape, x.index)
    return Frame(graph, [x], once=op != "dropout").result(op, settings=settings)


def combined(graph: Graph, op: str, left: Operand, right: Operand) -> Value:
    if isinstance(right, Value) or torch.as_tensor(right).ndim > 0:
        return Frame(graph, [left, right]).result(op)
    return mapped(graph, op, left, value=min(max(float(right), -LARGEST), LARGEST))


def plus(graph: Graph, left: Operand, right: Operand) -> Value:
    return combined(graph, "add", *((left, right) if isinstance(left, Value) else (right, left)))


def minus(graph: Graph, left: Operand, right: Operand) -> Value:
    return combined(graph, "subtract", left, right)


def times(graph: Graph, left: Operand, right: Operand) -> Value:
    left, right = (left, right) if isinstance(left, Value) else (right, left)
    if isinstance(left, Value) and isinstance(right, int | float) and right == 1:
        return left
    return combined(graph, "multiply", left, right)


def _scaled(graph: Graph, x: Operand, factor: float) -> Operand:
    return times(graph, x, factor) if isinstance(x, Value) else x * factor


def as_gelu(graph: Graph, name: str, result: Value) -> Value:
    """Notes what function of one value the node's result is. If that is a GELU, it gives the fused one."""
    _, arguments = result.made_by
    values = [each for each in arguments if isinstance(each, Value)]
    curves = {each: each.curve or (each, _POINTS) for each in values}
    roots = {root for root, _ in curves.values()}
    if name not in _CURVE_OPS or graph.node.kwargs or len(roots) > 1 or any(map(torch.is_tensor, arguments)):
        return result
    samples = graph.node.target(*(curves[each][1] if each in values else each for each in arguments))
    for approximate, expected in _GELUS.items():
        if torch.allclose(samples, expected, rtol=1e-7, atol=1e-7):
            return gelu(graph, roots.pop(), approximate=approximate)
    result.curve = roots.pop(), samples
    return result


def _mapping(op: str, graph: Graph, x: Value) -> Value:
    return mapped(graph, op, x)


def _combining(op: str, graph: Graph, left: Operand, right: Operand) -> Value:
    return combined(graph, op, left, right)


for _op in ("relu", "sigmoid", "tanh", "silu", "exp", "log", "sqrt", "rsqrt"):
    RULES[_op] = functools.partial(_mapping, _op)
RULES["detach"] = functools.partial(_mapping, "stop_gradient")
for _name, _op in {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "minimum": "minimum",
    "maximum": "maximum",
    "clamp_min": "maximum",
    "clamp_max": "minimum",
}.items():
    RULES[_name] = functools.partial(_combining, _op)


@lowers("add")
def add(graph: Graph, left: Operand, right: Operand, alpha: float = 1) -> Value:
    if graph.node.meta["val"].dtype == torch.bool:
        return either(graph, left, right)
    return plus(graph, left, right if alpha == 1 else _scaled(graph, right, alpha))


@lowers("sub")
def sub(graph: Graph, left: Operand, right: Operand, alpha: float = 1) -> Value:
    return minus(graph, left, _scaled(graph, right, alpha))


@lowers("rsub")
def rsub(graph: Graph, left: Operand, right: Operand, alpha: float = 1) -> Value:
    return sub(graph, right, left, alpha)


@lowers("div", "true_divide")
def div(graph: Graph, left: Operand, right: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is not None:
        raise Unsupported("a job has no division that rounds")
    return combined(graph, "divide", left, right)


@lowers("neg")
def neg(graph: Graph, x: Value) -> Value:
    return times(graph, x, -1)


@lowers("reciprocal")
def reciprocal(graph: Graph, x: Value) -> Value:
    return div(graph, 1, x)


@lowers("pow", "square")
def power(graph: Graph, x: Operand, exponent: Operand = 2) -> Value:
    if not isinstance(x, Value) or not isinstance(exponent, int | float) or exponent == 0:
        raise Unsupported("an exponent must be a number other than 0")
    if exponent < 0:
        return reciprocal(graph, power(graph, x, -exponent))
    if exponent == 0.5:
        return mapped(graph, "sqrt", x)
    if exponent != int(exponent):
        return mapped(graph, "exp", times(graph, mapped(graph, "log", x), exponent))
    if exponent == 1:
        return x
    half = power(graph, x, exponent // 2)
    return times(graph, times(graph, half, half), x if exponent % 2 else 1)


@lowers("sign")
def sign(graph: Graph, x: Value) -> Value:
    return minus(graph, combined(graph, "greater", x, 0), combined(graph, "less", x, 0))


@lowers("abs")
def absolute(graph: Graph, x: Value) -> Value:
    return times(graph, x, sign(graph, x))


@lowers("log1p")
def log1p(graph: Graph, x: Value) -> Value:
    """The second term is what rounding 1 + x has lost."""
    whole = plus(graph, x, 1)
    lost = div(graph, minus(graph, x, minus(graph, whole, 1)), whole)
    return plus(graph, mapped(graph, "log", whole), mapped(graph, "stop_gradient", lost))


@lowers("where")
def where(graph: Graph, condition: Operand, if_so: Operand, if_not: Operand) -> Value:
    return Frame(graph, [condition, if_so, if_not]).result("where")


@lowers("masked_fill")
def masked_fill(graph: Graph, x: Operand, mask: Operand, value: Operand) -> Value:
    return where(graph, mask, value, x)


@lowers("tril", "triu")
def triangle(graph: Graph, x: Value, diagonal: int = 0) -> Value:
    return where(graph, graph.node.target(torch.ones(x.shape[-2:]), diagonal), x, 0)


@lowers("clamp", "clip")
def clamp(graph: Graph, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    x = x if min is None else combined(graph, "maximum", x, min)
    return x if max is None else combined(graph, "minimum", x, max)


@lowers("hardtanh")
def hardtanh(graph: Graph, x: Value, min_val: float = -1, max_val: float = 1) -> Value:
    x = where(graph, combined(graph, "greater", x, min_val), x, min_val)
    return where(graph, combined(graph, "less", x, max_val), x, max_val)


@lowers("relu6")
def relu6(graph: Graph, x: Value) -> Value:
    return hardtanh(graph, x, 0, 6)


@lowers("gelu")
def gelu(graph: Graph, x: Value, approximate: str = "none") -> Value:
    return mapped(graph, "gelu", x, exact=approximate == "none")


@lowers("leaky_relu")
def leaky_relu(graph: Graph, x: Value, negative_slope: Operand = 0.01) -> Value:
    return where(graph, combined(graph, "greater", x, 0), x, times(graph, x, negative_slope))


@lowers("prelu")
def prelu(graph: Graph, x: Value, weight: Value) -> Value:
    return leaky_relu(graph, x, weight.view(lambda index: index.view(-1, *[1] * (x.ndim - 2))))


@lowers("elu")
def elu(graph: Graph, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    below = minus(graph, mapped(graph, "exp", times(graph, clamp(graph, x, max=0), input_scale)), 1)
    return times(graph, where(graph, combined(graph, "greater", x, 0), x, times(graph, below, alpha)), scale)


@lowers("softplus")
def softplus(graph: Graph, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    """Both of the kinks side with x at 0, so that the slope there is a half."""
    scaled = times(graph, x, beta)
    size = combined(graph, "maximum", scaled, neg(graph, scaled))
    smooth = plus(graph, clamp(graph, scaled, min=0), log1p(graph, mapped(graph, "exp", neg(graph, size))))
    smooth = times(graph, smooth, 1 / beta)
    return (
        smooth if threshold >= 17 else where(graph, combined(graph, "greater", scaled, threshold), x, smooth)
    )


@lowers("log_sigmoid")
def log_sigmoid(graph: Graph, x: Value) -> Value:
    return neg(graph, softplus(graph, neg(graph, x)))


def _expect_truths(graph: Graph) -> None:
    if graph.node.meta["val"].dtype != torch.bool:
        raise Unsupported("a job has no ops on the bits of integers")


@lowers("logical_not", "bitwise_not")
def negation(graph: Graph, x: Operand) -> Value:
    _expect_truths(graph)
    return combined(graph, "equal", x, 0)


@lowers("logical_and", "bitwise_and", "__and__")
def both(graph: Graph, left: Operand, right: Operand) -> Value:
    _expect_truths(graph)
    return combined(graph, "not_equal", where(graph, left, right, 0), 0)


@lowers("logical_or", "bitwise_or", "__or__")
def either(graph: Graph, left: Operand, right: Operand) -> Value:
    _expect_truths(graph)
    return combined(graph, "not_equal", where(graph, left, 1, right), 0)


@lowers("to", "_to_copy", "type_as")
def cast(graph: Graph, x: Operand, *_: object, **__: object) -> Operand:
    """Every float is a float32, and an integer or a truth is held in one."""
    was, wanted = graph.node.args[0].meta["val"].dtype, graph.node.meta["val"].dtype
    if not isinstance(x, Value):
        return torch.as_tensor(x).to(wanted)
    if wanted == torch.bool and was != torch.bool:
        return combined(graph, "not_equal", x, 0)
    return mapped(graph, "integer", x) if was.is_floating_point and not wanted.is_floating_point else x


@lowers("dropout")
def dropout(graph: Graph, x: Operand, p: float, train: bool | None) -> Operand:
    if p == 0 or train is False:
        return x
    return times(graph, x, 0) if p == 1 else mapped(graph, "dropout", x, rate=p)


@lowers("native_dropout")
def native_dropout(graph: Graph, x: Operand, p: float, train: bool | None) -> tuple[Operand]:
    return (dropout(graph, x, p, train),)
