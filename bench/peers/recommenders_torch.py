"""The recommenders' kinds in PyTorch, with weights named as Lockstep names them.

A weight that is not given is made when it is first used, as PyTorch's own modules would make it.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Rows(NamedTuple):
    """Ids are rows of one table. A history is padded at its end with -1, and so is an id that has no row."""

    categories: Tensor
    numbers: Tensor
    history: Tensor
    labels: Tensor  # A column for each task, with NaN where it is missing.


class Histories(NamedTuple):
    users: Tensor
    items: Tensor
    gaps: Tensor | None  # The bucket of the time since the event before.
    lengths: Tensor


class Twin:
    """`settings` are the keys of [model], and `sizes` the rows of each table."""

    def __init__(
        self, settings: Mapping[str, Any], sizes: Mapping[str, int], start: Mapping[str, Tensor] | None = None
    ) -> None:
        self.settings = settings
        self.sizes = sizes
        self.weights = {
            name: each.requires_grad_("running" not in name) for name, each in (start or {}).items()
        }
        self.training = True
        self.lane_rows = 0  # A batch norm has the statistics of so many rows.

    def weight(self, name: str, make: Callable[[], Tensor]) -> Tensor:
        if name not in self.weights:
            self.weights[name] = make().requires_grad_("running" not in name)
        return self.weights[name]

    def uniform(self, name: str, bound: float, *shape: int) -> Tensor:
        return self.weight(name, lambda: torch.empty(shape).uniform_(-bound, bound))

    def rows(self, table: str, ids: Tensor, width: int, bound: float) -> Tensor:
        rows = self.uniform(f"{table}.rows", bound, self.sizes[table], width)
        return functional.embedding(ids.clamp(min=0), rows) * (ids >= 0)[..., None]

    def linear(self, name: str, x: Tensor, width: int, *, bias: bool = True) -> Tensor:
        bound = x.shape[-1] ** -0.5
        weight = self.uniform(f"{name}.weight", bound, width, x.shape[-1])
        return functional.linear(x, weight, self.uniform(f"{name}.bias", bound, width) if bias else None)

    def gain_and_offset(self, name: str, width: int) -> tuple[Tensor, Tensor]:
        gain = self.weight(f"{name}.weight", lambda: torch.ones(width))
        return gain, self.weight(f"{name}.bias", lambda: torch.zeros(width))

    def layer_norm(self, name: str, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], *self.gain_and_offset(name, x.shape[-1]))

    def batch_norm(self, name: str, x: Tensor) -> Tensor:
        mean = self.weight(f"{name}.running_mean", lambda: torch.zeros(x.shape[1]))
        variance = self.weight(f"{name}.running_var", lambda: torch.ones(x.shape[1]))
        affine = self.gain_and_offset(name, x.shape[1])
        if not self.training:
            return functional.batch_norm(x, mean, variance, *affine)
        lanes = x.split(self.lane_rows)
        mean.lerp_(x.detach().mean(0), 0.1)
        variance.lerp_(torch.stack([lane.detach().var(0) * len(lane) for lane in lanes]).sum(0) / len(x), 0.1)
        return torch.cat([functional.batch_norm(lane, None, None, *affine, training=True) for lane in lanes])

    def dropped(self, x: Tensor) -> Tensor:
        return functional.dropout(x, self.settings.get("dropout", 0), self.training)

    def tower(self, prefix: str, x: Tensor, widths: list[int]) -> Tensor:
        normed = self.settings.get("batch_norm", False)
        for i, width in enumerate(widths):
            x = self.linear(f"{prefix}.{i}", x, width, bias=not normed)
            x = self.dropped((self.batch_norm(f"{prefix}.{i}.norm", x) if normed else x).relu())
        return x


def mean_of(vectors: Tensor, lengths: Tensor) -> Tensor:
    """Padding holds zeros."""
    return vectors.sum(1) / lengths.clamp(min=1)[:, None]


class Ranker(Twin):
    def scores(self, rows: Rows, candidate: int) -> Tensor:
        """`candidate` is the column of categories whose ids the history holds."""
        categories = self.rows("embedding", rows.categories, self.settings["dim"], 0.01)
        history = self.rows("embedding", rows.history, self.settings["dim"], 0.01)
        lengths = (rows.history != -1).sum(1)
        if self.settings["kind"] == "din":
            features = torch.cat([categories.flatten(1), rows.numbers], 1)
            return self.din(features, history, lengths, categories[:, candidate])
        features = torch.cat([categories.flatten(1), mean_of(history, lengths), rows.numbers], 1)
        return (
            self.dcn(features)
            if self.settings["kind"] == "dcn"
            else self.mmoe(features, rows.labels.shape[1])
        )

    def dcn(self, features: Tensor) -> Tensor:
        x = features
        for i in range(self.settings["cross"]):
            x = features * self.linear(f"cross.{i}", x, x.shape[1]) + x
        return self.linear(
            "output", torch.cat([x, self.tower("hidden", features, self.settings["hidden"])], 1), 1
        )

    def din(self, features: Tensor, items: Tensor, lengths: Tensor, query: Tensor) -> Tensor:
        each = query[:, None].expand_as(items)
        unit = self.linear(
            "interest.0.unit", torch.cat([items, each, items - each, items * each], 2), 32
        ).relu()
        interest = mean_of(items * self.linear("interest.0.weights", unit, 1), lengths)
        x = torch.cat([features, interest, interest * query], 1)
        return self.linear("output", self.tower("hidden", x, self.settings["hidden"]), 1)

    def mmoe(self, features: Tensor, tasks: int) -> Tensor:
        count = self.settings["experts"]
        experts = torch.stack(
            [self.tower(f"experts.{i}", features, self.settings["hidden"]) for i in range(count)], 1
        )
        scores = []
        for task in (f"tasks.{i}." for i in range(tasks)):
            mixed = (self.linear(task + "gate", features, count).softmax(1)[..., None] * experts).sum(1)
            top = self.tower(task + "top", mixed, self.settings["top"])
            scores.append(self.linear(task + "output", top, 1, bias=False))
        return torch.cat(scores, 1) + self.weight("output.bias", lambda: torch.zeros(tasks))


def ranking_loss(scores: Tensor, labels: Tensor, second_weight: float = 1) -> Tensor:
    """The first task is binary. The second, if there is one, is a regression on standardised labels."""
    loss = functional.binary_cross_entropy_with_logits(scores[:, 0], labels[:, 0])
    if scores.shape[1] == 1:
        return loss
    errors = (scores[:, 1] - labels[:, 1].nan_to_num()) * ~labels[:, 1].isnan()
    return loss + second_weight * errors.square().mean()


class Retriever(Twin):
    def events(self, histories: Histories, width: int) -> Tensor:
        x: Tensor = self.rows("item", histories.items, width, 0.035) * width**0.5
        return x if histories.gaps is None else x + self.rows("sides.0", histories.gaps, width, 0.035)

    def two_tower(self, histories: Histories) -> Tensor:
        dim = self.settings["dim"]
        x = self.events(histories, dim)
        latest = x[torch.arange(len(x)), histories.lengths - 1]
        user = self.rows("user_id", histories.users, dim, 0.035)
        features = self.dropped(torch.cat([mean_of(x, histories.lengths), latest, user], 1))
        return self.linear("user", self.tower("hidden", features, self.settings["hidden"]), dim)

    def at_each_position(self, histories: Histories) -> Tensor:
        width = self.settings["width"]
        x = self.events(histories, width)
        x = self.dropped(
            x + self.uniform("positions.weight", 0.035, self.settings["context"], width)[: x.shape[1]]
        )
        block = self.sasrec_block if self.settings["kind"] == "sasrec" else self.hstu_block
        events = x
        for i in range(self.settings["blocks"]):
            x = block(f"blocks.{i}.", x)
        if self.settings["kind"] == "hstu":
            x = x + self.by_distance("earlier.weight", 0, x.shape[1]).tril() @ events
        return self.layer_norm("user", x)

    def by_distance(self, name: str, bound: float, length: int) -> Tensor:
        distance = torch.arange(length)[:, None] - torch.arange(length)
        return self.uniform(name, bound, self.settings["context"])[distance.clamp(min=0)]

    def heads_of(self, qkv: Tensor) -> Tensor:
        return qkv.view(*qkv.shape[:2], 3, self.settings["heads"], -1).permute(2, 0, 3, 1, 4)

    def sasrec_block(self, block: str, x: Tensor) -> Tensor:
        width = x.shape[2]
        q, k, v = self.heads_of(self.linear(block + "qkv", self.layer_norm(block + "norm1", x), 3 * width))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        x = x + self.dropped(self.linear(block + "out", mixed, width))
        up = self.linear(block + "up", self.layer_norm(block + "norm2", x), self.settings["feed"])
        return x + self.dropped(self.linear(block + "down", functional.gelu(up, approximate="tanh"), width))

    def hstu_block(self, block: str, x: Tensor) -> Tensor:
        length, width = x.shape[1:]
        normed = self.layer_norm(block + "norm1", x)
        gate = functional.silu(self.linear(block + "gate", normed, width, bias=False))
        q, k, v = self.heads_of(functional.silu(self.linear(block + "qkv", normed, 3 * width, bias=False)))
        bias = self.by_distance(block + "attention.weight", 0.035, length)
        weights = functional.silu(q @ k.mT / q.shape[3] ** 0.5 + bias).tril()
        mixed = self.layer_norm(block + "norm2", (weights @ v).transpose(1, 2).flatten(2))
        return x + self.linear(block + "out", self.dropped(mixed * gate), width)

    def scores(self, queries: Tensor) -> Tensor:
        return queries @ self.weights["item.rows"].T


def padded(lists: list[list[int]]) -> Tensor:
    longest = max(1, *map(len, lists))
    return torch.tensor([each + [-1] * (longest - len(each)) for each in lists])
