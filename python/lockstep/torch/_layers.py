"""PyTorch layers whose rows live in a Table. Call `step(model)` after each step of the optimizer."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch
from torch.nn import functional

from .._kv import Table
from ._gradients import Weight
from ._pull import Pull, as_ids, signed

Mode = Literal["sum", "mean", "max"]

_saves_rows = contextvars.ContextVar("saves_rows", default=True)


@contextlib.contextmanager
def without_rows() -> Iterator[None]:
    """For a state_dict() that goes with a save of the client's."""
    before = _saves_rows.set(False)
    try:
        yield
    finally:
        _saves_rows.reset(before)


class TableLayer(torch.nn.Module):
    def __init__(self, table: Table, padding_idx: int | None, lane: int | None) -> None:
        super().__init__()
        self.embedding_dim = table.width
        self.padding_idx = padding_idx
        self.weight = Weight.of(table, lane)

    @property
    def table(self) -> Table:
        return self.weight.gradient.table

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

    def stored_rows(self) -> tuple[torch.Tensor, torch.Tensor]:
        """All ids that have a row, as int64, and their rows."""
        ids = self.table.ids()
        return torch.from_numpy(ids.view("int64")), torch.from_numpy(self.table.pull(ids))

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if _saves_rows.get():
            state[prefix + "ids"], state[prefix + "rows"] = self.stored_rows()

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *reports: object) -> None:
        """A state with no rows leaves the table as it is. That of an nn.Embedding has the ids from 0."""
        if (rows := state.get(prefix + "rows")) is not None:
            ids = as_ids(state[prefix + "ids"])
        elif (rows := state.get(prefix + "weight")) is not None:
            ids = torch.arange(len(rows))
        else:
            return
        self.table.assign(ids.cpu(), rows.detach().float().cpu())

    def extra_repr(self) -> str:
        return f"{self.table.name!r}, {self.embedding_dim}, padding_idx={self.padding_idx}"

    def _rows(self, ids: torch.Tensor) -> torch.Tensor:
        return Pull([self.weight], [ids.reshape(-1)], self.training).rows(self.padding_idx)


class Embedding(TableLayer):
    """As torch.nn.Embedding, for any 64-bit ids. `lane` is this process's, if the table has several."""

    def __init__(self, table: Table, *, padding_idx: int | None = None, lane: int | None = None) -> None:
        super().__init__(table, padding_idx, lane)

    @torch.compiler.disable
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        rows = self._rows(as_ids(input))
        return rows.view(*input.shape, self.embedding_dim).to(self.weight.dtype)


class EmbeddingBag(TableLayer):
    """As torch.nn.EmbeddingBag, for any 64-bit ids. `lane` is this process's, if the table has several."""

    def __init__(
        self,
        table: Table,
        *,
        mode: Mode = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        lane: int | None = None,
    ) -> None:
        super().__init__(table, padding_idx, lane)
        self.mode = mode
        self.include_last_offset = include_last_offset

    @torch.compiler.disable
    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        ids = as_ids(input)
        rows = self._rows(ids)
        places = torch.arange(ids.numel(), device=ids.device).view(ids.shape)
        padding = None
        if self.padding_idx is not None:
            padding = ids.numel()
            rows = functional.pad(rows, (0, 0, 0, 1))
            places = places.masked_fill(ids == signed(self.padding_idx), padding)
        return functional.embedding_bag(
            places,
            rows,
            None if offsets is None else as_ids(offsets),
            mode=self.mode,
            sparse=self.mode != "max" and padding is None,  # It spares the backward pass a sort.
            per_sample_weights=None if per_sample_weights is None else per_sample_weights.float(),
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        ).to(self.weight.dtype)


def weights_of(model: torch.nn.Module) -> list[Weight]:
    return [each for each in model.parameters() if isinstance(each, Weight)]


def accept_all(weights: Sequence[Weight]) -> None:
    for weight in weights:
        weight.gradient.check_order()
    if spoilt := [weight.gradient.table.name for weight in weights if not weight.gradient.accept()]:
        for weight in weights:
            weight.gradient.forget()
        raise ValueError(f"the gradient of {spoilt[0]!r} has an infinity or a NaN")


@torch.compiler.disable
def step(model: torch.nn.Module, *, scale: float = 1) -> None:
    """Pushes `scale` times the gradients of the model's tables, as one push for each, and clears them.

    If one is not finite, it raises ValueError and forgets them all. Other lanes wait for another call.
    """
    weights = weights_of(model)
    accept_all(weights)
    tickets = [weight.gradient.start_push(scale, is_frozen=not weight.requires_grad) for weight in weights]
    for weight in weights:
        weight.gradient.end_step()
    for ticket in filter(None, tickets):
        ticket.wait()
