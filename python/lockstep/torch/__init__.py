"""PyTorch under Lockstep's promise. docs/guides/pytorch.md says which of its ways to choose."""

from ._collection import EmbeddingBagCollection
from ._export import export
from ._layers import Embedding, EmbeddingBag, step
from ._lowering import Unsupported
from ._processes import connect
from ._serving import for_serving
from ._trained import trained_state
from ._trainer import Trainer

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "Trainer",
    "Unsupported",
    "connect",
    "export",
    "for_serving",
    "step",
    "trained_state",
]
