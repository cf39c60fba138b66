"""Trains any model to the same bytes on any number of processes."""

import dataclasses
import gc
import hashlib
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils import data

from ._checkpoints import Checkpoint, Checkpoints
from ._lanes import Buffers, Gradients
from ._layers import without_rows
from ._passes import Batch, Collate, Pass, Reader, Samples, cut
from ._pins import pin, platform_of, seed_all
from ._processes import Processes
from ._sums import Reducer, Sum
from ._tables import Tables
from ._tree import Tree, lanes_of

MOST_LANES = 1024


class Stateful(Protocol):
    def state_dict(self) -> Mapping[str, Any]: ...

    def load_state_dict(self, state: Any, /) -> object: ...  # noqa: ANN401


def _check(model: torch.nn.Module, optimizers: Sequence[Optimizer]) -> None:
    collective = (torch.nn.parallel.DistributedDataParallel, torch.nn.SyncBatchNorm)
    if found := next((each for each in model.modules() if isinstance(each, collective)), None):
        raise TypeError(f"a Trainer takes the place of {type(found).__name__}, so give it the plain model")
    own = set(model.parameters())
    if any(each not in own for one in optimizers for group in one.param_groups for each in group["params"]):
        raise ValueError("the optimizer has a parameter that the model lacks; put both in an nn.ModuleDict")
    if len({each.device for each in own}) != 1 or any(each.is_complex() for each in own):
        raise ValueError("a Trainer needs real parameters that are all on one device")


def _schedulers_of(optimizers: Sequence[Optimizer], named: Mapping[str, Stateful]) -> dict[str, Stateful]:
    """An optimizer does not know its schedulers, and one that was forgotten would start over on a resume."""
    gc.collect()
    found = [each for each in gc.get_objects() if issubclass(type(each), LRScheduler)]
    known = [*named.values(), *(part for each in found for part in getattr(each, "_schedulers", ()))]
    schedulers: dict[str, Stateful] = {}
    for each in found:
        if getattr(each, "optimizer", None) in optimizers and not any(each is other for other in known):
            name = f"{type(each).__name__} of optimizer {optimizers.index(each.optimizer)}"
            if schedulers.setdefault(name, each) is not each:
                raise ValueError(f"there is more than one {name}; name them in the Trainer's `state`")
    return schedulers


def _expect_same(was: Mapping[str, Any], now: Mapping[str, Any], where: str, remedy: str) -> None:
    for name in {**was, **now}:
        if was.get(name) != now.get(name):
            raise ValueError(f"{name} is {now.get(name)} here, but {was.get(name)} {where}; {remedy}")


class Trainer:
    """In place of DistributedDataParallel, alone or under torchrun. docs/reference/pytorch.md has the rules.

    If `out` holds a checkpoint, the script runs again from its top, and the steps that were done are skipped.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: Optimizer | Sequence[Optimizer],
        *,
        lanes: int = 8,
        seed: int = 0,
        out: str | os.PathLike[str] | None = None,
        threads: int = 1,
        clip_norm: float | None = None,
        before_step: Callable[[], object] | None = None,
        scaler: torch.amp.GradScaler | None = None,
        state: Mapping[str, Stateful] | None = None,
        checkpoint_every: int | timedelta = timedelta(minutes=5),
        keep: int = 2,
        mixed: bool = False,
    ) -> None:
        if not 1 <= lanes <= MOST_LANES or lanes & (lanes - 1):
            raise ValueError(f"lanes is {lanes}, and must be a power of two up to {MOST_LANES}")
        if keep < 1 or not checkpoint_every:
            raise ValueError("keep and checkpoint_every must be above 0")
        self.model, self.lanes, self.seed = model, lanes, seed
        self.steps = 0
        self._optimizers = list(optimizer) if isinstance(optimizer, Sequence) else [optimizer]
        _check(model, self._optimizers)
        self._threads, self._clip_norm, self._before_step = threads, clip_norm, before_step
        self._scaler = scaler or torch.amp.GradScaler(enabled=False)
        self._state = dict(state or {})
        self._every = checkpoint_every
        pin(threads)

        self._processes = Processes()
        self.rank, self.processes = self._processes.rank, self._processes.count
        self._own = lanes_of(self.rank, self.processes, lanes)
        self._device = next(model.parameters()).device
        self._gradients = Gradients(model)
        self._reducer = Reducer(self._processes, self._gradients.parameters)
        self._tables = Tables(self._gradients.tables, self._optimizers, self._processes)

        self._passes: list[Pass] = []
        self._has_begun = False
        self._is_due = False
        self._saved_steps: int | None = None
        self._saved_at = time.monotonic()
        self._facts = {"settings": self._settings(), "platform": platform_of(self._device)}
        self._compare(self._processes.gather(self._facts)[0], "in the first process", mixed)
        self._has_folder = out is not None
        self._folder: Checkpoints | None = None
        self._resumed = None if out is None else self._open(Path(out).absolute(), keep, mixed)

    def _settings(self) -> dict[str, str]:
        settings: dict[str, object] = {
            "lanes": self.lanes,
            "seed": self.seed,
            "threads": self._threads,
            "clip_norm": self._clip_norm,
        }
        for number, optimizer in enumerate(self._optimizers):
            name = f"optimizer {number}"
            settings |= {name: type(optimizer).__name__}
            settings |= {f"{key} of {name}": value for key, value in optimizer.defaults.items()}
        return {name: str(value) for name, value in settings.items() if not callable(value)}

    def _compare(self, facts: Mapping[str, Any], where: str, mixed: bool) -> None:
        if not mixed:
            remedy = "its bits may differ, so pass mixed=True if that is fine"
            _expect_same(facts["platform"], self._facts["platform"], where, remedy)
        _expect_same(facts["settings"], self._facts["settings"], where, "set it so, or use another `out`")

    def _open(self, out: Path, keep: int, mixed: bool) -> Checkpoint | None:
        def open_folder() -> Checkpoint | None:
            self._tables.refuse_to_share()
            self._folder = Checkpoints(out, keep)
            return self._folder.latest()

        if (found := self._processes.on_first(open_folder)) is None:
            return None
        self._compare(found.facts, f"in {found.folder}", mixed)
        if self.rank == 0:
            print(f"lockstep: resuming from {found.folder}", file=sys.stderr)
        # Code that runs before the script has caught up, such as validation, then sees trained weights.
        self._load_model(found, found.state())
        return found

    def _load_model(self, checkpoint: Checkpoint, state: Mapping[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self._tables.load(checkpoint)

    def _begin(self) -> None:
        """Once the script has come to its first step that is still to be done."""
        if self._has_begun:
            return
        self._has_begun = True
        self._state |= _schedulers_of(self._optimizers, self._state)
        checkpoint, self._resumed = self._resumed, None
        if checkpoint is None:
            self._processes.copy_first([*self._gradients.parameters, *Buffers(self.model).all()])
            self.save()
            return
        state = checkpoint.state()
        was = {"the count of steps": checkpoint.facts["steps"], "the further state": sorted(state["state"])}
        now = {"the count of steps": self.steps, "the further state": sorted(self._state)}
        _expect_same(was, now, f"in {checkpoint.folder}", "run the same script, or use another `out`")
        self._load_model(checkpoint, state)
        for optimizer, own in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(own)
        self._scaler.load_state_dict(state["scaler"])
        for name, each in self._state.items():
            each.load_state_dict(state["state"][name])
        self._saved_steps = self.steps

    def _catch_up(self, this: Pass, batches: int) -> bool:
        """Returns whether the pass may have steps that are still to be done."""
        if self._resumed is None or len(self._passes) > len(passes := self._resumed.facts["passes"]):
            return True
        was = Pass(**passes[len(self._passes) - 1])
        this.taken, this.steps, self.steps = was.taken, was.steps, was.steps
        where = f"in {self._resumed.folder}"
        _expect_same(vars(was), vars(this), where, "give batches() the same data, or use another `out`")
        if this.taken > batches:
            raise ValueError(f"these epochs have {batches} batches, but {this.taken} were done {where}")
        return len(self._passes) == len(passes) and self.steps == self._resumed.facts["steps"]

    def batches(
        self,
        dataset: Any,  # noqa: ANN401
        batch_size: int,
        epochs: int = 1,
        *,
        shuffle: bool = True,
        drop_last: bool = False,
        collate_fn: Collate = data.default_collate,
        num_workers: int = 0,
    ) -> Iterator[Batch]:
        """Each has `batch_size` samples over all processes, which read only their own lanes."""
        if isinstance(dataset, data.IterableDataset) or not hasattr(dataset, "__getitem__"):
            raise TypeError(f"a dataset has a length and takes an index, unlike a {type(dataset).__name__}")
        this = Pass(len(dataset), batch_size, shuffle, drop_last, steps=self.steps)
        if batch_size < 1 or this.batches_in_epoch() == 0:
            raise ValueError(f"{len(dataset)} samples make no batch of {batch_size}")
        self._passes.append(this)
        key = self.seed, len(self._passes)
        if self._catch_up(this, epochs * this.batches_in_epoch()):
            self._begin()
            reader = Reader(dataset, collate_fn, this, key, self.lanes, self._own)
            for batch in reader.batches(epochs, num_workers):
                this.taken += 1
                seed_all(*key, "batch", this.taken)
                yield batch
                if self._is_due:
                    self.save()
            self.save()
        seed_all(*key, "end")

    def step(self, batch: Samples, loss_of: Callable[[Samples], torch.Tensor]) -> float:
        """One step of the optimizer. It returns the batch's mean loss, or NaN for a step that was done.

        `loss_of` is called for each lane of this process, and gives the lane's mean loss. `batch` is from
        batches(), or is a whole batch of tensors that every process has.
        """
        if isinstance(batch, Batch):
            self._passes[-1].steps = self.steps + 1
        elif self._resumed is not None and self.steps < self._resumed.facts["steps"]:
            self._end_step()
            return math.nan
        else:
            self._begin()
            if self._is_due:
                self.save()
            batch = cut(batch, self.lanes, self._own)
        if torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)
        loss = self._sum_lanes(batch, loss_of)
        seed_all(self.seed, "update", self.steps)
        with torch.autocast(self._device.type, enabled=False):
            self._update()
        self._end_step()
        return loss

    def _end_step(self) -> None:
        self.steps += 1
        seed_all(self.seed, "after", self.steps)

    def _sum_lanes(self, batch: Batch, loss_of: Callable[[Samples], torch.Tensor]) -> float:
        self._gradients.clear()
        self._scaler.scale(torch.ones((), device=self._device))  # Also in a process that has no samples.
        buffers = Buffers(self.model)
        tree = Tree(Sum.add)
        for lane in self._own:
            own = Sum()
            if lane in batch.lanes:
                size, samples = batch.lanes[lane]
                seed_all(self.seed, "lane", self.steps, lane)
                own = self._run_lane(loss_of(samples), size / batch.size)
                own.rows |= buffers.take(size / batch.size)
            tree.append(range(lane, lane + 1), own)
        if isinstance(self._every, timedelta):
            is_due = time.monotonic() - self._saved_at >= self._every.total_seconds()
        else:
            is_due = (self.steps + 1) % self._every == 0
        total, self._is_due = self._reducer.total(tree.sums, is_due)
        self._gradients.put(total)
        buffers.put(total)
        return total.loss

    def _run_lane(self, loss: torch.Tensor, share: float) -> Sum:
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            raise TypeError("the function that step() is given returns a lane's mean loss, as a tensor")
        torch.clear_autocast_cache()  # Its weights would otherwise outlive the update.
        with torch.autocast(self._device.type, enabled=False):
            self._scaler.scale(loss.float() * share if loss.itemsize < 4 else loss * share).backward()
        own = self._gradients.take(self._reducer.dtype)
        own.loss = loss.item() * share
        return own

    def _update(self) -> None:
        def with_gradients() -> Iterator[Optimizer]:
            for each in self._optimizers:
                if any(
                    parameter.grad is not None for group in each.param_groups for parameter in group["params"]
                ):
                    yield each

        optimizers = list(with_gradients()) if self._scaler.is_enabled() else self._optimizers
        for optimizer in optimizers:
            self._scaler.unscale_(optimizer)
        if self._clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self._clip_norm)
        if self._before_step is not None:
            self._before_step()
        for optimizer in optimizers:
            self._scaler.step(optimizer)
        self._scaler.update()
        self._tables.push()

    def save(self) -> None:
        """Writes a checkpoint, unless this step has one or there is no `out`. All processes must call it."""
        self._is_due = False
        if not self._has_folder or self._resumed is not None:
            return
        self._begin()
        if self._saved_steps != self.steps:
            self._processes.on_first(self._write)
        self._saved_steps, self._saved_at = self.steps, time.monotonic()

    def _write(self) -> None:
        assert self._folder is not None
        with without_rows():
            state = {
                "model": self.model.state_dict(),
                "optimizers": [each.state_dict() for each in self._optimizers],
                "scaler": self._scaler.state_dict(),
                "state": {name: each.state_dict() for name, each in self._state.items()},
            }
        progress = {"steps": self.steps, "passes": [dataclasses.asdict(each) for each in self._passes]}
        self._folder.write(self._facts | progress, state, self._tables.clients)

    def fingerprint(self) -> str:
        """A hash of the model's state_dict(), which has its buffers and its tables' rows."""
        digest = hashlib.blake2b(digest_size=16)
        for name, tensor in self.model.state_dict().items():
            if isinstance(tensor, torch.Tensor):
                # A server may give a zero either sign.
                tensor = (
                    (tensor + 0.0 if tensor.is_floating_point() else tensor).to_dense().cpu().contiguous()
                )
                digest.update(repr((name, tensor.dtype, *tensor.shape)).encode())
                digest.update(tensor.view(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()
