"""Rows on their way from tables into a forward pass."""

import itertools
from collections.abc import Sequence

import torch
from torch.autograd.function import FunctionCtx, once_differentiable

from ._gradients import Rows, Weight


def signed(number: int) -> int:
    """The int64 with the same bits."""
    return (number + 2**63) % 2**64 - 2**63


def as_ids(ids: torch.Tensor) -> torch.Tensor:
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise TypeError(f"ids are integers, not {ids.dtype}")
    return ids.view(torch.int64) if ids.dtype == torch.uint64 else ids.long()


class Pull:
    """For tables of one width, each with its ids. It asks for all their rows at once, and does not wait."""

    def __init__(
        self, weights: Sequence[Weight], ids: Sequence[torch.Tensor], training: bool, ahead: int = 0
    ) -> None:
        self.weights = weights
        self.ids = torch.cat(list(ids)).cpu()
        self.device = ids[0].device
        self.starts = [0, *itertools.accumulate(each.numel() for each in ids)]
        self._states = self._states_now(training, ahead)
        self._rows = torch.empty(len(self.ids), weights[0].shape[1], dtype=torch.float32, device="cpu")
        keys, rows = self.ids.numpy(), self._rows.numpy()
        self._tickets = [
            weight.gradient.table.start_pull(keys[begin:end], step=step, out=rows[begin:end])
            for weight, (step, _), (begin, end) in zip(
                weights, self._states, itertools.pairwise(self.starts), strict=True
            )
        ]

    def _states_now(self, training: bool, ahead: int = 0) -> list[tuple[int | None, object]]:
        """For each table, the step to read, and what else tells whether rows are still those to read."""
        states: list[tuple[int | None, object]] = []
        for weight in self.weights:
            gradient, table = weight.gradient, weight.gradient.table
            trains = training and weight.requires_grad and torch.is_grad_enabled()
            if trains and table.lanes > 0 and gradient.next_step is None:
                gradient.next_step = table.step()
            step = gradient.next_step if trains or table.staleness == 0 else None
            changes = table._client._changes
            states.append((None, (changes, gradient.pushes)) if step is None else (step + ahead, changes))
        return states

    def is_for(self, ids: Sequence[torch.Tensor], training: bool) -> bool:
        sizes = [end - begin for begin, end in itertools.pairwise(self.starts)]
        return (
            self._states == self._states_now(training)
            and sizes == [each.numel() for each in ids]
            and torch.equal(self.ids, torch.cat(list(ids)).cpu())
        )

    def rows(self, padding: int | None = None) -> torch.Tensor:
        """Waits for them. They lie end to end, and their gradients go to the weights."""
        for weight in self.weights:
            if torch.is_grad_enabled() and weight.requires_grad:
                weight.gradient.expect(self.device)
        return _Lookup.apply(self, padding, *self.weights)

    def take(self) -> torch.Tensor:
        for ticket in self._tickets:
            ticket.wait()
        rows, self._rows, self._tickets = self._rows, torch.empty(0), []
        return rows


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(context: FunctionCtx, pull: Pull, padding: int | None, *weights: Weight) -> torch.Tensor:
        rows = pull.take()
        context.pull, context.real = pull, None if padding is None else pull.ids != signed(padding)
        if context.real is not None:
            rows[~context.real] = 0
        return rows.to(pull.device)

    @staticmethod
    @once_differentiable
    def backward(context: FunctionCtx, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        pull: Pull = context.pull
        # Pooling gives a sparse one, with each row once and in order. A dense one may be the caller's own.
        is_listed = gradient.is_sparse and gradient._nnz() == len(pull.ids)
        values = gradient._values().cpu() if is_listed else gradient.to_dense().to("cpu", copy=True)
        empty = []
        for weight, (begin, end) in zip(pull.weights, itertools.pairwise(pull.starts), strict=True):
            rows = Rows(pull.ids[begin:end], values[begin:end])
            if context.real is not None:
                rows = Rows(*(each[context.real[begin:end]] for each in rows))
            if weight.requires_grad:
                weight.gradient.computed.append(rows)
            empty.append(weight.new_empty(weight.shape))
        return None, None, *empty
