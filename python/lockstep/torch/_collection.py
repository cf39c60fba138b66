"""Many tables as one layer."""

import collections
import itertools
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch.nn import functional

from .._kv import Table
from ._gradients import Weight
from ._layers import Embedding, Mode
from ._pull import Pull, as_ids

# A KeyedJaggedTensor, or by name what an EmbeddingBag takes: ids, or a tuple with their offsets and weights.
Features: TypeAlias = Any
# A KeyedTensor for the first, and a dict for the second.
Pooled: TypeAlias = Any

_GROUP_FLOATS = 1 << 17
_MOST_PREFETCHED = 2  # The batch in hand, and the next.


class Bags(NamedTuple):
    ids: torch.Tensor
    offsets: torch.Tensor  # Where each bag begins.
    weights: torch.Tensor | None = None


def _is_jagged(features: Features) -> bool:
    return hasattr(features, "offset_per_key")


def _bags_in(given: torch.Tensor | Sequence[torch.Tensor]) -> Bags:
    if not isinstance(given, torch.Tensor):
        return Bags(as_ids(given[0]), as_ids(given[1]), *given[2:])
    size = given.shape[1:].numel()
    return Bags(as_ids(given).reshape(-1), torch.arange(given.shape[0], device=given.device) * size)


def bags_of(features: Features, names: Sequence[str]) -> dict[str, Bags]:
    keys = list(features.keys())
    if missing := [name for name in names if name not in keys]:
        raise KeyError(f"the features lack {missing[0]!r}; they are {', '.join(map(repr, keys))}")
    if not _is_jagged(features):
        return {name: _bags_in(features[name]) for name in names}
    if features.variable_stride_per_key():
        raise ValueError("every feature needs a bag for each sample")
    ids, weights, starts = as_ids(features.values()), features.weights_or_none(), features.offset_per_key()
    offsets = features.offsets()[:-1].long().view(len(keys), -1)
    offsets = offsets - offsets[:, :1]
    return {
        name: Bags(ids[begin:end], own, None if weights is None else weights[begin:end])
        for name, own, (begin, end) in zip(keys, offsets, itertools.pairwise(starts), strict=True)
    }


def in_form_of(features: Features, pooled: dict[str, torch.Tensor]) -> Pooled:
    if not _is_jagged(features):
        return pooled
    keyed_tensor = sys.modules["torchrec"].KeyedTensor
    return keyed_tensor.from_tensor_list(list(pooled), list(pooled.values()))


class EmbeddingBagCollection(torch.nn.Module):
    """An EmbeddingBag for each feature, by name. All their rows are pulled in one round trip."""

    def __init__(self, tables: Mapping[str, Table], *, mode: Mode = "sum", lane: int | None = None) -> None:
        super().__init__()
        self.mode = mode
        self.names = list(tables)
        # A ModuleDict would refuse a feature called "items".
        self.tables = torch.nn.Module()
        self.tables._modules.update({name: Embedding(table, lane=lane) for name, table in tables.items()})
        self._prefetched: collections.deque[list[Pull]] = collections.deque(maxlen=_MOST_PREFETCHED)

    def __getitem__(self, name: str) -> Embedding:
        layer: Embedding = self.tables._modules[name]
        return layer

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_prefetched": collections.deque(maxlen=_MOST_PREFETCHED)}  # type: ignore[no-any-return]

    def _weights(self, names: Sequence[str]) -> list[Weight]:
        return [self[name].weight for name in names]

    def _groups(self, bags: dict[str, Bags]) -> list[list[str]]:
        """Features of one width are pooled together, as many as stay in the cache."""
        groups: dict[tuple[int, int], list[str]] = collections.defaultdict(list)
        floats: collections.Counter[int] = collections.Counter()
        for name in self.names:
            width = self[name].embedding_dim
            groups[width, floats[width] // _GROUP_FLOATS].append(name)
            floats[width] += width * len(bags[name].ids)
        return list(groups.values())

    def _start(self, bags: dict[str, Bags], ahead: int = 0) -> list[Pull]:
        return [
            Pull(self._weights(names), [bags[name].ids for name in names], self.training, ahead)
            for names in self._groups(bags)
        ]

    @torch.compiler.disable
    def prefetch(self, features: Features) -> None:
        """Pulls for a later forward pass, as soon as the rows are those that it would read itself."""
        bags = bags_of(features, self.names)
        gradients = [weight.gradient for weight in self._weights(self.names)]
        if not any(each.is_in_step for each in gradients):
            self._prefetched.append(self._start(bags))
        elif all(each.is_in_step and each.table.staleness > 0 for each in gradients):
            self._prefetched.append(self._start(bags, ahead=1))
        else:
            gradients[-1].after_step[self] = lambda: self._prefetched.append(self._start(bags))

    def _pulls_for(self, bags: dict[str, Bags]) -> list[Pull]:
        groups = self._groups(bags)
        for pulls in self._prefetched:
            if [len(pull.weights) for pull in pulls] == list(map(len, groups)) and all(
                pull.is_for([bags[name].ids for name in names], self.training)
                for pull, names in zip(pulls, groups, strict=True)
            ):
                self._prefetched.remove(pulls)
                return pulls
        return self._start(bags)

    def _pooled(self, pull: Pull, bags: list[Bags]) -> Sequence[torch.Tensor]:
        weights = None
        if any(each.weights is not None for each in bags):
            ones = (torch.ones_like(each.ids) if each.weights is None else each.weights for each in bags)
            weights = torch.cat([each.float() for each in ones])
        places = torch.arange(len(pull.ids), device=pull.device)
        offsets = torch.cat([each.offsets + start for each, start in zip(bags, pull.starts, strict=False)])
        pooled = pull.rows()
        if weights is not None or not torch.equal(offsets, places):  # Otherwise each bag is one row.
            # A sparse gradient spares the backward pass a sort.
            sparse = self.mode != "max"
            pooled = functional.embedding_bag(
                places, pooled, offsets, mode=self.mode, sparse=sparse, per_sample_weights=weights
            )
        sizes = [len(each.offsets) for each in bags]
        parts: Sequence[torch.Tensor] = pooled.to(pull.weights[0].dtype).unsafe_split_with_sizes(sizes)
        return parts

    @torch.compiler.disable
    def forward(self, features: Features) -> Pooled:
        bags = bags_of(features, self.names)
        pooled: dict[str, torch.Tensor] = {}
        for names, pull in zip(self._groups(bags), self._pulls_for(bags), strict=True):
            pooled.update(zip(names, self._pooled(pull, [bags[name] for name in names]), strict=True))
        return in_form_of(features, {name: pooled[name] for name in self.names})
