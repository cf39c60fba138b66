"""From torch.export's graph to a job's layers. docs/internals/graph.md says how."""

from . import elementwise, lookups, losses, networks, products, reductions, shapes
from .graph import BATCH, Unsupported
from .interpreter import Input, lower
from .lines import NotingLines
from .program import Program

__all__ = [
    "BATCH",
    "Input",
    "NotingLines",
    "Program",
    "Unsupported",
    "elementwise",
    "lookups",
    "losses",
    "lower",
    "networks",
    "products",
    "reductions",
    "shapes",
]
