"""PyTorch layers whose rows live in a Table. Call `step(model)` after each step of the optimizer."""

from typing import Literal

import torch
from torch.autograd.function import FunctionCtx, once_differentiable
from torch.nn import functional

from ._gradients import Rows, Weight
from ._kv import Table

__all__ = ["Embedding", "EmbeddingBag", "step"]


class _Layer(torch.nn.Module):
    def __init__(self, table: Table, padding_idx: int | None, lane: int | None) -> None:
        super().__init__()
        self.table = table
        self.embedding_dim = table.width
        self.padding_idx = padding_idx
        self.weight = Weight.of(table, lane)

    @property
    def lane(self) -> int | None:
        return self.weight.gradient.lane

    @property
    def next_step(self) -> int | None:
        """The step that it reads and pushes next. With None, it asks the table once it trains."""
        return self.weight.gradient.next_step

    @next_step.setter
    def next_step(self, step: int | None) -> None:
        self.weight.gradient.next_step = step

    def _save_to_state_dict(self, *args: object) -> None:
        """The rows are in the client's save."""

    def _load_from_state_dict(self, *args: object) -> None:
        """As above."""

    def extra_repr(self) -> str:
        return f"{self.table.name!r}, {self.embedding_dim}, padding_idx={self.padding_idx}"

    def _is_padding(self, ids: torch.Tensor) -> torch.Tensor:
        if self.padding_idx is None:
            return torch.zeros_like(ids, dtype=torch.bool)
        return ids == (self.padding_idx + 2**63) % 2**64 - 2**63

    def _rows(self, input: torch.Tensor) -> torch.Tensor:
        if input.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"ids are int32 or int64, not {input.dtype}")
        learns = torch.is_grad_enabled() and self.weight.requires_grad
        if learns:
            self.weight.gradient.expect(input.device)
        trains = learns and self.training
        if trains and self.table.lanes > 0 and self.next_step is None:
            self.next_step = self.table.step()
        at_step = self.next_step if trains or self.table.staleness == 0 else None
        return _Lookup.apply(self.weight, self, input.to(torch.int64, copy=True), at_step)


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        context: FunctionCtx, weight: Weight, layer: _Layer, ids: torch.Tensor, at_step: int | None
    ) -> torch.Tensor:
        context.layer, context.ids = layer, ids
        distinct, places = ids.unique(return_inverse=True)
        rows = torch.from_numpy(layer.table.pull(distinct.cpu(), step=at_step)).to(ids.device)
        rows[layer._is_padding(distinct)] = 0
        return functional.embedding(places, rows)

    @staticmethod
    @once_differentiable
    def backward(context: FunctionCtx, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        weight, real = context.layer.weight, ~context.layer._is_padding(context.ids)
        weight.gradient.computed.append(Rows(context.ids[real].cpu(), gradient[real].float().cpu()))
        return torch.zeros_like(weight), None, None, None


class Embedding(_Layer):
    """As torch.nn.Embedding, for any 64-bit ids. `lane` is this process's, if the table has several."""

    def __init__(self, table: Table, *, padding_idx: int | None = None, lane: int | None = None) -> None:
        super().__init__(table, padding_idx, lane)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return self._rows(input)


class EmbeddingBag(_Layer):
    """As torch.nn.EmbeddingBag, for any 64-bit ids. `lane` is this process's, if the table has several."""

    def __init__(
        self,
        table: Table,
        *,
        mode: Literal["sum", "mean", "max"] = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        lane: int | None = None,
    ) -> None:
        super().__init__(table, padding_idx, lane)
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        rows = self._rows(input.reshape(-1))
        places = torch.arange(input.numel(), dtype=input.dtype, device=input.device).view(input.shape)
        padding = None
        if self.padding_idx is not None:
            padding = input.numel()
            rows = functional.pad(rows, (0, 0, 0, 1))
            places = places.masked_fill(self._is_padding(input.long()), padding)
        return functional.embedding_bag(
            places,
            rows,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )


def step(model: torch.nn.Module, *, scale: float = 1) -> None:
    """Pushes `scale` times the gradients of the model's tables, as one push for each, and clears them.

    If one is not finite, it raises ValueError and forgets them all. Other lanes wait for another call.
    """
    weights = [each for each in model.parameters() if isinstance(each, Weight)]
    for weight in weights:
        weight.gradient.check_order()
    if spoilt := [weight.gradient.table.name for weight in weights if not weight.gradient.accept()]:
        for weight in weights:
            weight.gradient.forget()
        raise ValueError(f"the gradient of {spoilt[0]!r} has an infinity or a NaN")
    tickets = [weight.gradient.start_push(scale, is_frozen=not weight.requires_grad) for weight in weights]
    for ticket in filter(None, tickets):
        ticket.wait()
