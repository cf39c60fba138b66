"""A model that needs no servers."""

import copy
from typing import Any

import torch
from torch.nn import functional

from ._collection import EmbeddingBagCollection, Features, Pooled, bags_of, in_form_of
from ._gradients import Weight
from ._layers import EmbeddingBag, TableLayer
from ._pull import as_ids, signed


class StoredRows(torch.nn.Module):
    """A table's rows, by sorted id. Two rows of zeros follow them, for unseen ids and for padding."""

    def __init__(self, layer: TableLayer) -> None:
        super().__init__()
        ids, rows = layer.stored_rows()
        ids, order = ids.sort()
        # The search may end past the last id.
        self.register_buffer("ids", torch.cat([ids, ids.new_tensor([2**63 - 1])]).to(layer.weight.device))
        self.register_buffer("rows", functional.pad(rows[order], (0, 0, 0, 2)).to(layer.weight.data))

    def forward(self, ids: torch.Tensor, padding_idx: int | None) -> torch.Tensor:
        """The places of their rows."""
        ids = as_ids(ids).contiguous()
        places = torch.searchsorted(self.ids, ids)
        unseen = self.ids.shape[0] - 1
        places = places.masked_fill(self.ids[places] != ids, unseen)
        return places if padding_idx is None else places.masked_fill(ids == signed(padding_idx), unseen + 1)


class ServedEmbedding(torch.nn.Module):
    def __init__(self, table: StoredRows, padding_idx: int | None) -> None:
        super().__init__()
        self.table, self.padding_idx = table, padding_idx

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return functional.embedding(self.table(input, self.padding_idx), self.table.rows)


class ServedBag(ServedEmbedding):
    def __init__(self, table: StoredRows, padding_idx: int | None, mode: str, has_last_offset: bool) -> None:
        super().__init__(table, padding_idx)
        self.mode, self.has_last_offset = mode, has_last_offset

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        return functional.embedding_bag(
            self.table(input, self.padding_idx),
            self.table.rows,
            None if offsets is None else as_ids(offsets),
            mode=self.mode,
            per_sample_weights=None if per_sample_weights is None else per_sample_weights.to(self.table.rows),
            include_last_offset=self.has_last_offset,
            padding_idx=None if self.padding_idx is None else -1,
        )


class ServedCollection(torch.nn.Module):
    def __init__(self, bags: dict[str, ServedBag]) -> None:
        super().__init__()
        self.names, self.bags = list(bags), torch.nn.ModuleList(bags.values())

    def forward(self, features: Features) -> Pooled:
        given = bags_of(features, self.names)
        pooled = {name: bag(*given[name]) for name, bag in zip(self.names, self.bags, strict=True)}
        return in_form_of(features, pooled)


def for_serving(model: torch.nn.Module) -> torch.nn.Module:
    """A copy in plain PyTorch that holds its tables' rows, and that torch.export can save.

    It is in eval mode. An id that has no row reads as zeros.
    """
    tables: dict[Weight, StoredRows] = {}

    def table_of(layer: TableLayer) -> StoredRows:
        if layer.weight not in tables:
            tables[layer.weight] = StoredRows(layer)
        return tables[layer.weight]

    served: dict[int, Any] = {}  # deepcopy() takes these in place of the modules with their ids.
    for module in model.modules():
        if isinstance(module, EmbeddingBagCollection):
            bags = {
                name: ServedBag(table_of(module[name]), None, module.mode, False) for name in module.names
            }
            served[id(module)] = ServedCollection(bags)
        elif isinstance(module, EmbeddingBag):
            options = module.padding_idx, module.mode, module.include_last_offset
            served[id(module)] = ServedBag(table_of(module), *options)
        elif isinstance(module, TableLayer):
            served[id(module)] = ServedEmbedding(table_of(module), module.padding_idx)
    return copy.deepcopy(model, served).eval()
