"""Lockstep from Python: a parameter server for your own model, and Lockstep's own jobs and models.

docs/reference/client-api.md is the reference.
`lockstep.torch` has layers for PyTorch, which nothing else here needs.
"""

from ._jobs import Job, run, submit
from ._kv import Client, LocalCluster, Optimizer, Table, Tensor, Ticket
from ._model import Model
from ._native import Lost

__all__ = [
    "Client",
    "Job",
    "LocalCluster",
    "Lost",
    "Model",
    "Optimizer",
    "Table",
    "Tensor",
    "Ticket",
    "run",
    "submit",
]
