"""A Trainer's folder. docs/reference/stored-formats.md describes it."""

import fcntl
import hashlib
import io
import json
import os
import re
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from .._kv import Client

FORMAT = {"format": "lockstep-trainer", "version": 1}

# Schedules are often written with NumPy, whose numbers then end up in the optimizer.
_NUMPY_NUMBERS = [
    np.dtype,
    np.float64(0).__reduce__()[0],
    *(type(np.dtype(kind)) for kind in (np.float64, np.float32, np.int64)),
]


class Checkpoint(NamedTuple):
    folder: Path
    facts: dict[str, Any]
    content: bytes

    def state(self) -> dict[str, Any]:
        with torch.serialization.safe_globals(_NUMPY_NUMBERS):
            return dict(torch.load(io.BytesIO(self.content), map_location="cpu", weights_only=True))

    def load_tables(self, clients: Sequence[Client]) -> None:
        for number, client in enumerate(clients):
            client.load(self.folder / f"tables-{number}")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest_of(facts: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def _sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class _Damaged(Exception):
    pass


def _read(folder: Path) -> Checkpoint:
    try:
        manifest = dict(json.loads((folder / "trainer.json").read_bytes()))
        if manifest.pop("checksum", None) != _digest_of(manifest):
            raise _Damaged("trainer.json does not match its checksum")
        for name, digest in manifest["files"].items():
            if _digest(folder / name) != digest:
                raise _Damaged(f"{name} does not match its checksum")
    except (FileNotFoundError, ValueError, TypeError) as error:
        raise _Damaged(error) from error
    if {key: manifest[key] for key in FORMAT} != FORMAT:
        raise ValueError(f"{folder} is from a later version of Lockstep")
    return Checkpoint(folder, manifest, (folder / "state.pt").read_bytes())


class Checkpoints:
    """Only the first process has one. It holds the folder's lock until it is closed."""

    def __init__(self, out: Path, keep: int) -> None:
        self._folder, self._keep = out / "checkpoints", keep
        if any(self._folder.glob("step-*/manifest.json")):
            raise ValueError(f"{out} holds the run of a job; use another folder")
        self._folder.mkdir(parents=True, exist_ok=True)
        self._lock = (out / "trainer.lock").open("w")
        try:
            # Unlike flock's, this lock does not pass to a DataLoader's workers, which may outlive a kill.
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self._lock.close()
            raise RuntimeError(f"another Trainer is using {out}") from None

    def __del__(self) -> None:
        if hasattr(self, "_lock"):
            self._lock.close()

    def _newest_first(self) -> list[Path]:
        folders = (each for each in self._folder.iterdir() if re.fullmatch(r"step-\d+", each.name))
        return sorted(folders, key=lambda each: -int(each.name.removeprefix("step-")))

    def latest(self) -> Checkpoint | None:
        """The newest that is whole. Damaged ones are then set aside, and never deleted."""
        damaged: dict[Path, str] = {}
        for folder in self._newest_first():
            try:
                found = _read(folder)
            except _Damaged as damage:
                damaged[folder] = f"{folder} is damaged: {damage}"
                continue
            for each, text in damaged.items():
                warnings.warn(f"{text}; going back to {folder.name}", stacklevel=2)
                each.rename(each.with_name(f"damaged-{each.name}-{os.urandom(4).hex()}"))
            return found
        if damaged:
            raise ValueError(f"{next(iter(damaged.values()))}; no checkpoint is whole, so use another folder")
        return None

    def write(self, facts: dict[str, Any], state: dict[str, Any], clients: Sequence[Client]) -> None:
        draft = self._folder / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        torch.save(state, draft / "state.pt")
        with torch.serialization.safe_globals(_NUMPY_NUMBERS):
            if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(draft / "state.pt"):
                raise TypeError(
                    f"the state has a {unsafe[0]}, which torch.load would refuse; "
                    "allow it with torch.serialization.add_safe_globals"
                )
        for number, client in enumerate(clients):
            client.save(draft / f"tables-{number}")
        files = sorted(path for path in draft.rglob("*") if path.is_file())
        manifest = FORMAT | facts | {"files": {str(path.relative_to(draft)): _digest(path) for path in files}}
        (draft / "trainer.json").write_text(
            json.dumps(manifest | {"checksum": _digest_of(manifest)}, indent=2)
        )
        _sync(draft / "state.pt", draft / "trainer.json", draft)
        draft.rename(self._folder / f"step-{facts['steps']}")
        _sync(self._folder)
        for old in self._newest_first()[self._keep :]:
            shutil.rmtree(old.rename(draft))
