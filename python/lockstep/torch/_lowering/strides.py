"""Finds the slices, the transpose and the broadcast that a tensor of indices stands for."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch


class Run(NamedTuple):
    extent: int
    stride: int


class Box(NamedTuple):
    """The source in this shape, cut to these ranges, has the elements. `order` then lists its dimensions."""

    shape: list[int]
    ranges: list[range]
    order: list[int]
    runs: list[Run]  # Of the result. One with no stride is a broadcast.


def line(index: torch.Tensor, dim: int) -> torch.Tensor:
    """The elements along one dimension, from the first."""
    return index[(0,) * dim + (slice(None),) + (0,) * (index.ndim - dim - 1)]


def _runs_along(indices: torch.Tensor) -> list[Run]:
    runs: list[Run] = []
    while len(indices) > 1:
        steps = indices.diff()
        breaks = (steps != steps[0]).nonzero()
        extent = int(breaks[0]) + 1 if len(breaks) else len(indices)
        runs.insert(0, Run(extent, int(steps[0])))
        indices = indices[::extent]
    return runs


def _runs_of(index: torch.Tensor, first: int) -> list[Run] | None:
    runs = [run for dim in range(index.ndim) for run in _runs_along(line(index, dim))]
    if math.prod(run.extent for run in runs) != index.numel() or any(run.stride < 0 for run in runs):
        return None
    expected = torch.tensor(first, dtype=index.dtype)
    for extent, stride in runs:
        expected = expected[..., None] + torch.arange(extent, dtype=index.dtype) * stride
    return runs if torch.equal(expected.view(index.shape), index) else None


def _box_with(cuts: set[int], size: int, first: int, runs: list[Run]) -> Box | None:
    moving = {run.stride: run.extent for run in runs if run.stride > 0}
    strides = sorted({*cuts, *moving, 1} - {size} or {1}, reverse=True)
    pairs = list(itertools.pairwise([size, *strides]))
    if len(moving) < sum(run.stride > 0 for run in runs) or any(outer % inner for outer, inner in pairs):
        return None
    shape = [outer // inner for outer, inner in pairs]
    starts = [first % outer // inner for outer, inner in pairs]
    ranges = [range(start, start + moving.get(each, 1)) for start, each in zip(starts, strides, strict=True)]
    if any(each.stop > extent for each, extent in zip(ranges, shape, strict=True)):
        return None
    order = [strides.index(run.stride) for run in runs if run.stride > 0]
    return Box(shape, ranges, [*(dim for dim in range(len(shape)) if dim not in order), *order], runs)


def box_of(index: torch.Tensor, source: Sequence[int]) -> Box | None:
    """None if only a gather can pick these elements of a source of that shape."""
    first, size = int(index[(0,) * index.ndim]), math.prod(source)
    if (runs := _runs_of(index, first)) is None:
        return None
    # Keeping the source's own dimensions apart keeps each within the limit of a layer's width.
    own = {math.prod(source[dim + 1 :]) for dim in range(len(source))}
    return _box_with(own, size, first, runs) or _box_with(set(), size, first, runs)
