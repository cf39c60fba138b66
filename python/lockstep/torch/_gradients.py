"""A table's gradient on its way from PyTorch's backward pass to a push.

PyTorch reaches a gradient through a parameter's `grad`, so a table has a parameter. It holds no rows, and
its `grad` is overridden in Python. Autograd and DistributedDataParallel, which are C++, see an empty one.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import math
import re
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .._kv import Table, Ticket


class Rows(NamedTuple):
    ids: torch.Tensor  # They may repeat.
    values: torch.Tensor


def joined(parts: Sequence[Rows], width: int) -> Rows:
    if len(parts) == 1 and parts[0].values.dtype == torch.float32:
        return parts[0]
    none = Rows(torch.empty(0, dtype=torch.int64), torch.empty(0, width, dtype=torch.float32))
    ids, values = zip(none, *parts, strict=True)
    return Rows(torch.cat(ids), torch.cat([each.float().cpu() for each in values]))


def _summed(rows: Rows) -> torch.Tensor:
    """Each id's sum at its first place, and zeros at its others, which min_count still counts."""
    distinct, which = rows.ids.unique(return_inverse=True)
    places = torch.arange(len(which))
    first = torch.empty_like(distinct).scatter_reduce_(0, which, places, "amin", include_self=False)
    return torch.zeros_like(rows.values).index_add_(0, first[which], rows.values)


class Gradient:
    """What this process has to push to one lane of one table."""

    def __init__(self, table: Table, lane: int | None) -> None:
        self.table = table
        self.lane = lane
        self._device = torch.device("cpu")
        self._replicas: Any = None  # The process group of the DistributedDataParallel that runs its layers.
        self._key = (table.name, lane or 0)
        self._client = table._client

        # In the order in which rows pass through them.
        self.computed: list[Rows] = []  # By the backward pass that is running.
        self._offered: list[Rows] = []  # By one that has ended, and may be a mere torch.autograd.grad().
        self._accumulated: list[Rows] = []
        self._shown: Rows | None = None  # As `grad`, where the caller may change it,
        self._shares = torch.empty(0)  # with the factor by which this process pushes each row.
        self._accepted: Rows | None = None  # By an optimizer's step, after which zero_grad() cannot reach it.

        self._is_scaled = False  # A GradScaler has still to unscale it, or to skip the step.
        self._missed_a_step = False  # Of an optimizer that does not have its parameter.

        self.pushes = 0
        self.is_in_step = False  # Its rows have been read for a push that is still to come.
        self.after_step: dict[object, Callable[[], None]] = {}
        _gradients.add(self)

    @property
    def next_step(self) -> int | None:
        return self._client._next_steps.get(self._key)

    @next_step.setter
    def next_step(self, step: int | None) -> None:
        self._client._next_steps[self._key] = step

    def expect(self, device: torch.device) -> None:
        """For a forward pass that will have a backward pass."""
        wrapper = DistributedDataParallel._get_active_ddp_module()
        self.is_in_step = True
        self._device, self._replicas = device, wrapper.process_group if wrapper else None
        if wrapper and 0 < self.table.lanes < self._replicas.size():
            raise ValueError(
                f"{self.table.name!r} has lanes={self.table.lanes}, so the pushes of some of the "
                f"{self._replicas.size()} replicas would be ignored; give each a lane of its own"
            )

    def offer(self, _: torch.Tensor) -> None:
        self._offered, self.computed = self.computed, []

    def accumulate(self, _: torch.Tensor) -> None:
        self._accumulated += self._offered
        self._offered = []
        self._is_scaled = len(_scalers) > 0
        self._missed_a_step = False

    def put(self, rows: Rows) -> None:
        """As if a backward pass had computed them."""
        self._accumulated = [rows]
        self._is_scaled = len(_scalers) > 0

    def is_present(self) -> bool:
        return bool(self._accumulated) or self._shown is not None

    def _drop_if_zeroed(self) -> None:
        """zero_grad(set_to_none=False) must leave no ids behind, whose rows momentum would move."""
        if self._shown is not None and not self._shown.values.any():
            self._shown = None

    def show(self) -> torch.Tensor | None:
        """Under DistributedDataParallel it is the replicas' mean, so that all clip and skip alike."""
        if self._accumulated:
            self._drop_if_zeroed()
            parts = [joined(self._accumulated, self.table.width)]
            rank = 0
            if self._replicas is not None:
                own, rank = parts[0], self._replicas.rank()
                parts *= self._replicas.size()
                torch.distributed.all_gather_object(parts, own, self._replicas)
            shares = [torch.full(part.ids.shape, len(parts) * (at == rank)) for at, part in enumerate(parts)]
            parts = [Rows(part.ids, part.values / len(parts)) for part in parts]
            if self._shown is not None:
                parts, shares = [self._shown, *parts], [self._shares, *shares]
            rows = joined(parts, self.table.width)
            self._shown, self._shares = Rows(rows.ids, _summed(rows).to(self._device)), torch.cat(shares)
            self._accumulated = []
        return None if self._shown is None else self._shown.values

    def replace(self, values: torch.Tensor) -> None:
        old = self.show()
        if self._shown is None or old is None or values.shape != old.shape:
            raise ValueError(
                f"the grad of {self.table.name!r} can be set only to None, or to one of its shape"
            )
        self._shown = Rows(self._shown.ids, values)

    def discard(self) -> None:
        self._accumulated, self._shown, self._is_scaled = [], None, False

    def skip(self) -> None:
        self.discard()
        self._missed_a_step = False

    def take(self) -> list[Rows]:
        self._drop_if_zeroed()
        parts = self._accumulated
        if self._shown is not None:
            own = self._shares > 0
            values = self._shown.values.detach().cpu()[own] * self._shares[own, None]
            parts = [Rows(self._shown.ids[own], values), *parts]
        self.skip()
        return parts

    def _keep(self, parts: list[Rows]) -> None:
        self._accepted = joined(parts, self.table.width) if parts else None
        (self._client._unpushed.add if parts else self._client._unpushed.discard)(self._key)

    def meet_step(self, optimizer: torch.optim.Optimizer, *, has_it: bool) -> None:
        if not has_it:
            self._drop_if_zeroed()
            self._missed_a_step = self.is_present()
            return
        if self._accepted is not None:
            raise RuntimeError(
                f"the last step's gradient of {self.table.name!r} was never pushed; "
                "call lockstep.torch.step(model) after each step of the optimizer"
            )
        parts = self.take()
        # A GradScaler leaves it to a fused optimizer to unscale, and to skip.
        if (scale := getattr(optimizer, "grad_scale", None)) is not None:
            parts = [Rows(part.ids, part.values / scale.item()) for part in parts]
        self._keep([] if getattr(optimizer, "found_inf", False) else parts)

    def check_order(self) -> None:
        if self._is_scaled:
            raise RuntimeError(
                f"a GradScaler has scaled the gradient of {self.table.name!r}; give the optimizer all of "
                "model.parameters(), and call lockstep.torch.step(model) after scaler.step(optimizer)"
            )
        self._drop_if_zeroed()
        if self._missed_a_step and not self.is_present():
            self._missed_a_step = False
            raise RuntimeError(
                f"zero_grad() cleared the gradient of {self.table.name!r} before it was pushed; give the "
                "optimizer all of model.parameters(), or call lockstep.torch.step(model) before zero_grad()"
            )

    def accept(self) -> bool:
        """Takes what no optimizer has taken. Returns whether all that is to be pushed is finite."""
        if parts := self.take():
            self._keep(parts if self._accepted is None else [self._accepted, *parts])
        # A finite sum is quicker to show.
        values = None if self._accepted is None else self._accepted.values
        return values is None or math.isfinite(values.sum()) or bool(values.isfinite().all())

    def forget(self) -> None:
        self._keep([])

    def start_push(self, scale: float, *, is_frozen: bool) -> Ticket[None] | None:
        # An empty push still counts as a step, so it is made only for other lanes that wait for it.
        if self._accepted is None and (is_frozen or self.table.lanes <= 1):
            return None
        ids, values = self._accepted or joined([], self.table.width)
        # Servers ignore a push for a step that is over, as it may be after another client's load().
        step = max(self.next_step or 0, self.table.step()) if self.table.lanes > 0 else None
        scaled = values if scale == 1 else values * scale
        ticket = self.table.start_push(ids.numpy(), scaled.numpy(), step=step, lane=self.lane)
        self.note_push(step)
        return ticket

    def start_whole_step(self, rate_factor: float) -> list[Ticket[None]]:
        """For a gradient that is already the sum of all lanes, of which the others get an empty push."""
        if self._accepted is None:
            return []
        table = copy.copy(self.table)
        table.rate *= rate_factor
        ids, values = self._accepted
        if table.lanes == 0:
            return [table.start_push(ids, values)]
        step = table.step()
        tickets = [table.start_push(ids, values, step=step, lane=0)]
        return tickets + [table.start_push([], [], step=step, lane=lane) for lane in range(1, table.lanes)]

    def note_whole_step(self) -> None:
        if self._accepted is not None:
            self.note_push(self.next_step)

    def note_push(self, step: int | None) -> None:
        self.next_step = None if step is None else step + 1
        self.pushes += 1
        self.forget()

    def end_step(self) -> None:
        self.is_in_step = False
        while self.after_step:
            self.after_step.popitem()[1]()


def is_copy(name: str) -> bool:
    """Whether deepcopy() made the table of this name."""
    return re.fullmatch(r"copy-[0-9a-f]{32}", name) is not None


def _drop_copy(table: Table) -> None:
    with contextlib.suppress(ValueError, RuntimeError, TimeoutError):  # The client may be closed by now.
        table._client.drop(table.name)


class Weight(torch.nn.Parameter):
    """Stands for a table's rows among a model's parameters."""

    gradient: Gradient

    @classmethod
    def of(cls, table: Table, lane: int | None) -> Weight:
        """A client's layers of one table and lane share theirs, as tied weights do."""
        key = (table.name, lane or 0)
        weight: Weight | None = table._client._weights.get(key)
        if weight is None:
            weight = table._client._weights[key] = cls(torch.empty(0, table.width))
            weight.gradient = Gradient(table, lane)
            weight.register_hook(weight.gradient.offer)
            weight.register_post_accumulate_grad_hook(weight.gradient.accumulate)
        weight.gradient.table = table
        if lane is not None:  # A layer that only reads need not name one.
            weight.gradient.lane = lane
        return weight

    def __deepcopy__(self, memo: dict[int, Any]) -> Weight:
        """The copy has a table of its own, for as long as it lives."""
        table = self.gradient.table.copy(f"copy-{uuid.uuid4().hex}")
        weight = memo[id(self)] = Weight.of(table, self.gradient.lane)
        weight.data = self.data.clone()
        weight.requires_grad_(self.requires_grad)
        weakref.finalize(weight, _drop_copy, table)
        return weight

    @property
    def grad(self) -> torch.Tensor | None:
        return self.gradient.show()

    @grad.setter
    def grad(self, values: torch.Tensor | None) -> None:
        if values is None:
            self.gradient.discard()
        else:
            self.gradient.replace(values)

    @grad.deleter
    def grad(self) -> None:
        self.gradient.discard()


_gradients: weakref.WeakSet[Gradient] = weakref.WeakSet()
_scalers: weakref.WeakSet[torch.amp.GradScaler] = weakref.WeakSet()  # Between their scale() and step().


def _gradients_of(optimizer: torch.optim.Optimizer) -> set[Gradient]:
    parameters = (each for group in optimizer.param_groups for each in group["params"])
    return {each.gradient for each in parameters if isinstance(each, Weight)}


def _before_step(
    optimizer: torch.optim.Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """Takes the tables' gradients out of the optimizer's way, since servers apply them."""

    def take() -> None:
        own = _gradients_of(optimizer)
        for gradient in list(_gradients):
            if gradient.is_present():
                gradient.meet_step(optimizer, has_it=gradient in own)

    def run_and_take() -> object:
        loss = closure()
        take()
        return loss

    if not _gradients:
        return None
    closure: Any = args[1] if len(args) > 1 else kwargs.get("closure")  # The first is the optimizer.
    if not callable(closure):
        take()
        return None
    if len(args) > 1:
        return (args[0], run_and_take, *args[2:]), kwargs
    return args, kwargs | {"closure": run_and_take}


def _watch_scalers(scale: Callable[..., object], step: Callable[..., object]) -> None:
    """GradScaler has no hooks, and a gradient does not show that it is scaled, or its step skipped."""

    @functools.wraps(scale)
    def watched_scale(scaler: torch.amp.GradScaler, outputs: object) -> object:
        if scaler.is_enabled():
            _scalers.add(scaler)
        return scale(scaler, outputs)

    @functools.wraps(step)
    def watched_step(
        scaler: torch.amp.GradScaler, optimizer: torch.optim.Optimizer, *args: object, **kwargs: object
    ) -> object:
        result = step(scaler, optimizer, *args, **kwargs)
        _scalers.discard(scaler)
        for gradient in _gradients_of(optimizer):
            gradient.skip()  # There is none left unless the step was skipped.
        return result

    torch.amp.GradScaler.scale, torch.amp.GradScaler.step = watched_scale, watched_step


register_optimizer_step_pre_hook(_before_step)
_watch_scalers(torch.amp.GradScaler.scale, torch.amp.GradScaler.step)
