"""Passes over a dataset, in batches that are cut into lanes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch.utils import _pytree as pytree
from torch.utils import data

from ._pins import seed_all, seed_for

Samples: TypeAlias = Any  # Tensors, in any tuples, lists and dicts.
Collate: TypeAlias = Callable[[list[Any]], Samples]


@dataclass(frozen=True)
class Batch:
    """What this process has of a batch: by lane, the count of its samples, and the samples."""

    size: int
    epoch: int
    lanes: dict[int, tuple[int, Samples]]

    def __len__(self) -> int:
        return self.size


def _places(size: int, full_size: int, lanes: int, own: range) -> dict[int, range]:
    """A short batch leaves its last lanes empty, as a job's does."""
    rows = math.ceil(full_size / lanes)
    return {lane: range(lane * rows, min((lane + 1) * rows, size)) for lane in own if lane * rows < size}


def cut(samples: Samples, lanes: int, own: range) -> Batch:
    """From a whole batch, which every process has."""
    leaves, structure = pytree.tree_flatten(samples)
    sizes = {len(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.ndim > 0}
    if len(sizes) != 1 or 0 in sizes or not all(isinstance(leaf, torch.Tensor | None) for leaf in leaves):
        raise ValueError("a batch is tensors with a row for each sample, or what Trainer.batches gives")
    (size,) = sizes

    def part(places: range) -> Samples:
        rows = slice(places.start, places.stop)
        parts = [leaf if leaf is None or leaf.ndim == 0 else leaf[rows] for leaf in leaves]
        return pytree.tree_unflatten(parts, structure)

    return Batch(size, 0, {lane: (len(at), part(at)) for lane, at in _places(size, size, lanes, own).items()})


@dataclass
class Pass:
    """One call of Trainer.batches."""

    samples: int
    batch_size: int
    shuffle: bool
    drop_last: bool
    taken: int = 0  # How many of its batches have been handed out,
    steps: int = 0  # and the trainer's steps after the latest of them.

    def batches_in_epoch(self) -> int:
        return (
            self.samples // self.batch_size if self.drop_last else math.ceil(self.samples / self.batch_size)
        )


@dataclass
class Reader(data.Dataset[Batch]):
    """Reads this process's lanes. Each has its own seed, so random transforms repeat too."""

    dataset: Any
    collate: Collate
    of_pass: Pass
    key: tuple[int, int]  # The seed, and the pass's number.
    lanes: int
    own: range

    def batches(self, epochs: int, workers: int) -> Iterator[Batch]:
        """From the first that has not been taken."""
        loader = data.DataLoader(
            self,
            batch_size=None,
            sampler=self._orders(epochs),
            num_workers=workers,
            collate_fn=_as_it_is,
            generator=torch.Generator(),
        )
        return iter(loader)

    def _orders(self, epochs: int) -> Iterator[tuple[int, list[int]]]:
        each = self.of_pass
        first, count = each.taken, each.batches_in_epoch()
        for epoch in range(first // count, epochs):
            generator = torch.Generator().manual_seed(seed_for(*self.key, epoch))
            order = torch.arange(each.samples, device="cpu")
            if each.shuffle:
                order = torch.randperm(each.samples, generator=generator, device="cpu")
            for place in range(max(first - epoch * count, 0), count):
                indices = order[place * each.batch_size : (place + 1) * each.batch_size]
                yield epoch * count + place, indices.tolist()

    def __getitem__(self, order: tuple[int, list[int]]) -> Batch:
        number, indices = order
        lanes = {}
        for lane, places in _places(len(indices), self.of_pass.batch_size, self.lanes, self.own).items():
            seed_all(*self.key, "data", number, lane)
            own = indices[places.start : places.stop]
            read_many = getattr(self.dataset, "__getitems__", None)
            samples = read_many(own) if read_many else [self.dataset[index] for index in own]
            lanes[lane] = len(own), self.collate(samples)
        return Batch(len(indices), number // self.of_pass.batches_in_epoch(), lanes)


def _as_it_is(batch: Batch) -> Batch:
    return batch
