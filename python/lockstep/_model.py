"""A trained model, for serving."""

import contextlib
import datetime
import functools
import json
import os
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import Array, as_numpy


class ArrowTable(Protocol):
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


Rows = Mapping[str, Array] | ArrowTable | str | os.PathLike[str]
# An array, or with several tasks a dict of them. Only the model knows which.
Predictions: TypeAlias = Any

_NATIVE_TYPES = {np.dtype(each) for each in (np.float64, np.float32, np.int64)}


class Task(NamedTuple):
    kind: str
    classes: list[str]


@functools.lru_cache(maxsize=4096)
def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().lower()


def _is_missing(value: object) -> bool:
    # NaN and NaT differ from themselves, and pandas.NA cannot say whether it does.
    differs = value != value
    return value is None or not isinstance(differs, bool | np.bool_) or bool(differs)


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | np.ndarray):
        return json.dumps([_text(item) for item in value], ensure_ascii=False)
    if isinstance(value, Mapping | set | frozenset):
        raise TypeError(f"a {type(value).__name__} is no value of a column")
    if _is_missing(value):
        return ""
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return str(np.timedelta64(value) / np.timedelta64(1, "s"))
    return value.decode() if isinstance(value, bytes) else str(value)


def _objects(values: Iterable[object]) -> list[str] | list[bytes]:
    values = list(values)
    if any(isinstance(value, bytes) for value in values):
        return [value if isinstance(value, bytes) else _text(value).encode() for value in values]
    return [_text(value) for value in values]


def _column(name: str, given: Array) -> object:
    """An Arrow stream, an array of numbers, or a list of texts or of bytes. None loses a digit."""
    values: Any = given
    # These need no change, and for a single row the questions below take longer than the model does.
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype in _NATIVE_TYPES:
        return np.ascontiguousarray(values)
    if type(values) is list and set(map(type, values)) == {str}:
        return values
    if hasattr(values, "__arrow_c_stream__") and not isinstance(getattr(values, "dtype", None), np.dtype):
        with contextlib.suppress(ImportError):  # pandas needs PyArrow for it.
            return values.__arrow_c_stream__()
        return _objects(values)
    if hasattr(values, "to_pylist"):
        return _objects(values.to_pylist())
    if isinstance(values, list | tuple):
        return _objects(values)
    array = as_numpy(values)
    if array.ndim == 2 and array.shape[1] > 1:  # A vector, or a list of ids, for each row.
        return _objects(array)
    if array.ndim != 1:
        raise ValueError(f"the column {name!r} has the shape {array.shape}, and not one value for each row")
    if array.dtype.kind == "f":
        return np.ascontiguousarray(array, np.float32 if array.dtype == np.float32 else np.float64)
    if array.dtype.kind in "iu" and array.dtype != np.uint64:
        return np.ascontiguousarray(array, np.int64)
    if array.dtype.kind in "mM" and np.datetime_data(array.dtype)[0] == "ns":
        array = array.astype(f"{array.dtype.kind}8[us]")  # Python's own times hold no more.
    return _objects(array.tolist())


class Model:
    """From an export's folder, a run's folder or a model.safetensors. Any thread may use it.

    `overrides` are those that `lockstep predict` takes after --set, such as {"data.unseen": "allow"}.
    A prediction is the value, the probability of a positive, or a row with each class's probability.
    With several tasks, the predictions are a dict with an array for each.
    """

    def __init__(self, path: str | os.PathLike[str], overrides: Mapping[str, str] | None = None) -> None:
        assignments = [f"{key}={json.dumps(value)}" for key, value in (overrides or {}).items()]
        self._native = _native.Model(os.fspath(path), assignments)
        self.task = self._native.task()
        self.classes = self._native.classes()
        self.tasks = {name: Task(kind, classes) for name, kind, classes, _ in self._native.tasks()}
        self.columns = self._native.columns()
        self._keys = {_key(name) for name in self.columns}

    def predict(self, columns: Mapping[str, Array] | ArrowTable) -> Predictions:
        """From a mapping of columns, or an Arrow, pandas or Polars table. None, NaN and "" are missing."""
        return self._shaped(self._native.predict(self._table(columns)))

    def predict_file(self, path: str | os.PathLike[str]) -> Predictions:
        return self._shaped(self._native.predict(os.fspath(path)))

    def recommend(self, events: Rows, top: int = 10, items: Iterable[object] | None = None) -> dict[str, Any]:
        """The columns that `lockstep recommend` writes, from a table or a file of events."""
        among = None if items is None else [_text(item) for item in items]
        columns = self._native.recommend(self._rows(events), top, among)
        return dict(zip(("user", "rank", "item", "score"), columns, strict=True))

    def embed(self, rows: Rows, layer: str) -> dict[str, Any]:
        """A layer's `vector` for each row, as a matrix, or for each `user` as `lockstep embed` has it."""
        width, values, users = self._native.embed(self._rows(rows), layer)
        return ({"user": users} if users else {}) | {"vector": values.reshape(-1, width)}

    def _rows(self, rows: Rows) -> object:
        return os.fspath(rows) if isinstance(rows, str | os.PathLike) else self._table(rows)

    def _table(self, columns: Mapping[str, Array] | ArrowTable) -> object:
        # pandas goes a column at a time, since Arrow cannot hold one of mixed types, read or not.
        if not hasattr(columns, "items"):
            if not hasattr(columns, "__arrow_c_stream__"):
                raise TypeError(f"a {type(columns).__name__} is no table, and no mapping of columns")
            return columns.__arrow_c_stream__()
        given = [(str(name), values) for name, values in columns.items()]
        read = [(name, values) for name, values in given if _key(name) in self._keys]
        if len(read) < len(self._keys) or not read:
            read = given  # So that the error can suggest one.
        return [name for name, _ in read], [_column(name, values) for name, values in read]

    def _shaped(self, answers: NDArray[np.float64]) -> Predictions:
        if self.task in ("binary", "regression"):
            return answers
        tasks = self._native.tasks()
        ends = np.cumsum([outputs for *_, outputs in tasks])
        parts = np.split(answers.reshape(-1, ends[-1]), ends[:-1], axis=1)
        by_task = {
            name: part if kind == "multiclass" else part[:, 0]
            for (name, kind, *_), part in zip(tasks, parts, strict=True)
        }
        return by_task if len(tasks) > 1 else by_task[tasks[0][0]]
