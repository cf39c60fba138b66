"""What lanes yield, and its sum over all processes in the fixed tree."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ._gradients import Rows
from ._processes import Processes
from ._tree import Tree

# Kernels see each gradient aligned as a tensor of its own would be.
_ALIGNMENT = 128


def by_id(rows: Rows) -> Rows:
    """Each id once, in ascending order. Its rows add in their order."""
    distinct, places = rows.ids.unique(return_inverse=True)
    zeros = rows.values.new_zeros(len(distinct), *rows.values.shape[1:])
    return Rows(distinct, zeros.index_add_(0, places, rows.values))


@dataclass
class Sum:
    """Of some lanes. What none of them has is absent."""

    loss: float = 0
    dense: dict[int, torch.Tensor] = field(default_factory=dict)  # By the parameter's number.
    rows: dict[Hashable, Rows] = field(default_factory=dict)  # On the host.

    def add(self, right: Sum) -> Sum:
        self.loss += right.loss
        if both := [number for number in right.dense if number in self.dense]:
            torch._foreach_add_([self.dense[each] for each in both], [right.dense[each] for each in both])
        self.dense = right.dense | self.dense
        for key, rows in right.rows.items():
            if key in self.rows:
                rows = by_id(Rows(*map(torch.cat, zip(self.rows[key], rows, strict=True))))
            self.rows[key] = rows
        return self


class _Outline(NamedTuple):
    """What every process is told of a subtree's sum. NumPy's arrays are much quicker to pickle."""

    lanes: range
    loss: float
    dense: list[int]
    rows: dict[Hashable, list[Any]]


class Reducer:
    """Dense gradients go by a reduce-scatter and an all-gather. All else is gathered, and added by each."""

    def __init__(self, processes: Processes, parameters: Sequence[torch.Tensor]) -> None:
        self._processes = processes
        self._parameters = parameters
        is_double = any(each.dtype == torch.float64 for each in parameters)
        self.dtype = torch.float64 if is_double else torch.float32
        # Strides as the parameter's gradient has them.
        self._strides = [torch.empty_like(each, device="meta").stride() for each in parameters]
        self._memory = torch.empty(0)

    def total(self, own: list[tuple[range, Sum]], vote: bool) -> tuple[Sum, bool]:
        """Also whether any process votes yes. The dense gradients last until the next call."""
        outlines = [
            _Outline(
                lanes,
                each.loss,
                list(each.dense),
                {key: [part.numpy() for part in rows] for key, rows in each.rows.items()},
            )
            for lanes, each in own
        ]
        by_rank, votes = zip(*self._processes.gather((outlines, vote)), strict=True)
        tree = Tree(Sum.add)
        for lanes, loss, _, arrays in itertools.chain(*by_rank):
            rows = {key: Rows(*map(torch.from_numpy, parts)) for key, parts in arrays.items()}
            tree.append(lanes, Sum(loss, rows=rows))
        total = tree.total()
        if numbers := sorted({number for each in itertools.chain(*by_rank) for number in each.dense}):
            subtrees = [(rank, each.lanes) for rank, some in enumerate(by_rank) for each in some]
            total.dense = self._dense_total([each.dense for _, each in own], subtrees, numbers)
        return total, any(votes)

    def _dense_total(
        self, own: list[dict[int, torch.Tensor]], subtrees: list[tuple[int, range]], numbers: list[int]
    ) -> dict[int, torch.Tensor]:
        me, count = self._processes.rank, self._processes.count
        sizes = (-(-self._parameters[number].numel() // _ALIGNMENT) * _ALIGNMENT for number in numbers)
        *starts, end = 0, *itertools.accumulate(sizes)
        share = -(-end // count)
        copies, arriving = max(len(own), 1), len(subtrees) - len(own)
        memory = self._room((copies * count + arriving) * share).view(-1, share)
        flats = memory[: copies * count].view(copies, count, share)

        def views(flat: torch.Tensor) -> dict[int, torch.Tensor]:
            first = flat.storage_offset()
            return {
                number: flat.as_strided(self._parameters[number].shape, self._strides[number], first + start)
                for number, start in zip(numbers, starts, strict=True)
            }

        for flat, gradients in zip(flats, own, strict=False):
            for number, view in views(flat).items():
                # Adding -0 changes no bit, so it is as if the lanes had been left out.
                view.copy_(gradients.pop(number)) if number in gradients else view.fill_(-0.0)

        others = [rank for rank in range(count) if rank != me]
        mine, theirs = iter(flats[:, me]), iter(memory[copies * count :])
        parts = [(rank, next(mine if rank == me else theirs)) for rank, _ in subtrees]
        sent = [(rank, flat[rank]) for rank in others for flat in flats[: len(own)]]
        self._processes.swap(sent, [(rank, part) for rank, part in parts if rank != me])
        tree: Tree[torch.Tensor] = Tree(torch.Tensor.add_)
        for (_, lanes), (_, part) in zip(subtrees, parts, strict=True):
            tree.append(lanes, part)
        whole = flats[0]
        whole[me] = tree.total()
        self._processes.swap([(rank, whole[me]) for rank in others], [(rank, whole[rank]) for rank in others])
        return views(whole)

    def _room(self, size: int) -> torch.Tensor:
        if len(self._memory) < size:
            self._memory = torch.zeros(size, dtype=self.dtype, device=self._parameters[0].device)
        return self._memory[:size]
