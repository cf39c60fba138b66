"""A trained model, for serving."""

import contextlib
import datetime
import json
import os
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import Array, as_numpy


class ArrowTable(Protocol):
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


def _key(name: object) -> str:
    return unicodedata.normalize("NFC", str(name)).strip().lower()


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
    if hasattr(values, "__arrow_c_stream__") and not isinstance(getattr(values, "dtype", None), np.dtype):
        with contextlib.suppress(ImportError):  # pandas needs PyArrow for it.
            return values.__arrow_c_stream__()
        return _objects(values)
    if hasattr(values, "to_pylist"):
        return _objects(values.to_pylist())
    if isinstance(values, list | tuple):
        return _objects(values)
    array = as_numpy(values)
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
    """

    def __init__(self, path: str | os.PathLike[str], overrides: Mapping[str, str] | None = None) -> None:
        assignments = [f"{key}={json.dumps(value)}" for key, value in (overrides or {}).items()]
        self._native = _native.Model(os.fspath(path), assignments)
        self.task = self._native.task()
        self.classes = self._native.classes()
        self.columns = self._native.columns()
        self._keys = {_key(name) for name in self.columns}

    def predict(self, columns: Mapping[str, Array] | ArrowTable) -> NDArray[np.float64]:
        """From a mapping of columns, or an Arrow, pandas or Polars table. None, NaN and "" are missing."""
        # pandas goes a column at a time, since Arrow cannot hold one of mixed types, read or not.
        if not hasattr(columns, "items"):
            if not hasattr(columns, "__arrow_c_stream__"):
                raise TypeError(f"a {type(columns).__name__} is no table, and no mapping of columns")
            return self._shaped(self._native.predict_arrow(columns.__arrow_c_stream__()))
        given = [(str(name), values) for name, values in columns.items()]
        read = [(name, values) for name, values in given if _key(name) in self._keys]
        if len(read) < len(self._keys) or not read:
            read = given  # So that the error can suggest one.
        names = [name for name, _ in read]
        return self._shaped(self._native.predict(names, [_column(name, values) for name, values in read]))

    def predict_file(self, path: str | os.PathLike[str]) -> NDArray[np.float64]:
        return self._shaped(self._native.predict_file(os.fspath(path)))

    def _shaped(self, answers: NDArray[np.float64]) -> NDArray[np.float64]:
        return answers.reshape(-1, self._native.outputs()) if self.task == "multiclass" else answers
