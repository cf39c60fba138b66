"""Products of matrices."""

import string
from collections.abc import Sequence
from typing import TypeAlias

import torch

from .elementwise import plus, times
from .frames import MIXES_SAMPLES, Axis, Frame, Part, as_weight, common_axis, is_of_batch, spread
from .graph import TRANSPOSED, Graph, Layer, Operand, Unsupported, Value, lowers
from .reductions import reduced
from .shapes import viewed

Matrix: TypeAlias = Value | torch.Tensor


def product(graph: Graph, terms: Sequence[str], result: str, operands: Sequence[Matrix]) -> Value:
    """An einsum of two operands."""
    parts = [Part.of(each) for each in operands]
    owned = [(term, axis) for term, part in zip(terms, parts, strict=True) if (axis := part.axis())]
    if any(term[axis.dim] not in result for term, axis in owned):
        raise Unsupported(MIXES_SAMPLES)
    batch = common_axis([Axis(result.index(term[axis.dim]), axis.inner) for term, axis in owned])
    kept = []
    for side, term in enumerate(terms):
        if batch and result[batch.dim] in term:
            parts[side] = parts[side].of_one_sample(Axis(term.index(result[batch.dim]), batch.inner))
        kept.append([dim for dim in parts[side].order() if parts[side].tensor.shape[dim] > 1])
    left, right = ("".join(term[dim] for dim in dims) for term, dims in zip(terms, kept, strict=True))
    if not left or not right or (set(left) ^ set(right)) - set(result):
        return _by_elements(graph, terms, result, operands)
    sizes = {
        term[dim]: part.tensor.shape[dim]
        for term, part, dims in zip(terms, parts, kept, strict=True)
        for dim in dims
    }
    letters = [letter for letter in result if letter in sizes]
    layers = [part.as_layer(graph, dims) for part, dims in zip(parts, kept, strict=True)]
    formula = f"{left},{right}->{''.join(letters)}"
    layer = graph.add("einsum", layers, [sizes[letter] for letter in letters], formula=formula)
    return spread(layer, [sizes.get(letter, 1) for letter in result], list(map(result.index, letters)), batch)


def _by_elements(graph: Graph, terms: Sequence[str], result: str, operands: Sequence[Matrix]) -> Value:
    letters = result + "".join(sorted(set("".join(terms)) - set(result)))

    def aligned(term: str, x: Matrix) -> Matrix:
        order = [term.index(letter) for letter in letters if letter in term]
        shape = [x.shape[term.index(letter)] if letter in term else 1 for letter in letters]
        return viewed(x, lambda each: each.permute(order).reshape(shape))

    whole = times(graph, *map(aligned, terms, operands))
    return reduced(graph, "sum", whole, range(len(result), len(letters))) if letters != result else whole


@lowers("einsum")
def einsum(graph: Graph, equation: str, operands: Sequence[Matrix], path: object = None) -> Value:
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    if not arrow or len(terms) < 2:
        raise Unsupported("an einsum needs two operands or more, and an arrow")
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    dots = [x.ndim - len(term) + 3 if "..." in term else 0 for term, x in zip(terms, operands, strict=True)]
    terms = [
        term.replace("...", spare[max(dots) - own : max(dots)]) for term, own in zip(terms, dots, strict=True)
    ]
    result = result.replace("...", spare[: max(dots)])
    if any(len(set(term)) < len(term) for term in terms):
        raise Unsupported("a letter is twice in one term")
    term, x = terms[0], operands[0]
    for at in range(1, len(terms) - 1):
        needed = "".join(
            dict.fromkeys(each for each in term + terms[at] if each in result + "".join(terms[at + 1 :]))
        )
        term, x = needed, product(graph, [term, terms[at]], needed, [x, operands[at]])
    return product(graph, [term, terms[-1]], result, [x, operands[-1]])


def _matrix_weight(graph: Graph, weight: Matrix) -> Layer | None:
    """As [outputs, inputs]. One that PyTorch has the other way round is stored transposed."""
    if (found := as_weight(graph, weight)) or not isinstance(weight, Value):
        return found
    stored = as_weight(graph, weight.view(torch.t))
    if stored is None or stored.tensor is None or stored.settings["key"] in graph.plain:
        return None
    return graph.weight(stored.settings["key"] + TRANSPOSED, stored.tensor.t(), stored.settings["update"])


@lowers("linear")
def linear(graph: Graph, x: Matrix, weight: Matrix, bias: Operand | None = None) -> Value:
    matrix = _matrix_weight(graph, weight) if weight.ndim == 2 and is_of_batch(x) else None
    if matrix is None:
        rows, outputs = string.ascii_uppercase[: x.ndim - 1], "o" * (weight.ndim - 1)
        y = product(graph, [rows + "i", outputs + "i"], rows + outputs, [x, weight])
        return y if bias is None else plus(graph, y, bias)
    width = matrix.shape[0]
    offset = as_weight(graph, bias) if getattr(bias, "shape", None) == (width,) else None
    y = Frame(graph, [x], -1, as_vectors=True).result(
        "linear", [matrix, offset] if offset else [matrix], width, {"width": width, "each": True}
    )
    return y if bias is None or offset else plus(graph, y, bias)


@lowers("matmul", "mm", "bmm", "mv", "dot")
def matmul(graph: Graph, left: Matrix, right: Matrix) -> Value:
    if right.ndim == 2 and not is_of_batch(right):
        return linear(graph, left, viewed(right, torch.t))
    batch = string.ascii_uppercase[: max(left.ndim, right.ndim, 2) - 2]
    terms = [(batch + "ik")[-left.ndim :], (batch + "kj")[-right.ndim :] if right.ndim > 1 else "k"]
    return product(graph, terms, batch + "i" * (left.ndim > 1) + "j" * (right.ndim > 1), [left, right])


@lowers("addmm", "baddbmm")
def addmm(
    graph: Graph, bias: Matrix, left: Matrix, right: Matrix, beta: float = 1, alpha: float = 1
) -> Value:
    if beta == alpha == 1 and right.ndim == 2 and not is_of_batch(right):
        return linear(graph, left, viewed(right, torch.t), bias)
    y = times(graph, matmul(graph, left, right), alpha)
    return y if beta == 0 else plus(graph, y, times(graph, bias, beta))


@lowers("cumsum")
def cumsum(graph: Graph, x: Value, dim: int, dtype: object = None) -> Value:
    term = string.ascii_uppercase[: x.ndim]
    earlier = torch.ones(x.shape[dim], x.shape[dim]).triu()
    return product(graph, [term, term[dim] + "j"], term.replace(term[dim], "j"), [x, earlier])
