"""A job's weights, back in the module that was exported."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .. import _native
from .._jobs import verify
from ._lowering.graph import CONSTANT, TRANSPOSED, table_name


def _read(path: Path) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    """A model's arrays, and its description."""
    from safetensors import safe_open

    if path.is_dir():
        index = path / "model.safetensors.index.json"
        path = index if index.exists() else path / "model.safetensors"
    verify(path)
    names = (
        set(json.loads(path.read_text())["weight_map"].values()) if path.suffix == ".json" else {path.name}
    )
    arrays: dict[str, NDArray[Any]] = {}
    for name in names:
        with safe_open(path.with_name(name), "numpy") as file:
            arrays |= {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            description = json.loads(file.metadata()["lockstep.model"])
    return arrays, description


def _take_rows(
    arrays: dict[str, NDArray[Any]], description: dict[str, Any], table: str, count: int
) -> NDArray[Any]:
    """A row that the job has dropped is zeros, as it is to the job."""
    endings = (
        [""]
        if f"{table}.ids" in arrays
        else [f".{at}" for at in range(len(arrays)) if f"{table}.ids.{at}" in arrays]
    )
    ids, rows = (
        np.concatenate([arrays.pop(f"{table}.{part}{each}") for each in endings]) for part in ("ids", "rows")
    )
    column = next(layer for layer in description["layers"] if layer["name"] == table)["columns"][0].lower()
    hashed_as = next((each[0] for each in description["schema"].get("shared", ()) if column in each), column)
    wanted = _native.category_ids(hashed_as, range(count))
    if not np.isin(ids, wanted).all():
        raise ValueError(f"the table {table!r} has rows beyond the module's {count:,}")
    is_stored = np.isin(wanted, ids)
    whole = np.zeros((count, rows.shape[1]), np.float32)
    whole[is_stored] = rows[ids.searchsorted(wanted[is_stored])]
    return whole


def trained_state(model: torch.nn.Module, path: str | os.PathLike[str]) -> dict[str, Any]:
    """The model's state_dict(), with the weights of a run or its export. `path` may be their file too."""
    arrays, description = _read(Path(path))
    tables = {layer["name"] for layer in description["layers"] if layer["op"] == "embedding"}
    state = model.state_dict(keep_vars=True)
    trained: dict[int, torch.Tensor] = {}  # By the id of the model's own, which tied weights share.
    for name, own in state.items():
        if name in arrays:
            array = arrays.pop(name)
        elif name + TRANSPOSED in arrays:
            array = arrays.pop(name + TRANSPOSED).T
        elif table_name(name) in tables:
            array = _take_rows(arrays, description, table_name(name), len(own))
        else:
            continue
        trained[id(own)] = torch.from_numpy(array.squeeze() if own.ndim == 0 else array).contiguous()
    if others := [name for name in arrays if not name.startswith(CONSTANT)]:
        raise ValueError(
            f"{path} has {others[0]!r}, which the module lacks; give it the one that was exported"
        )
    for name, own in state.items():
        state[name] = trained.get(id(own), own.detach() if isinstance(own, torch.Tensor) else own)
    return dict(state)
