"""Tables and dense tensors that live on servers, with their optimizers."""

from __future__ import annotations

import atexit
import contextlib
import math
import operator
import os
import weakref
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import Array, Floats, as_floats, as_ids, as_output

Result = TypeVar("Result", covariant=True)
Native = TypeVar("Native", _native.Table, _native.Tensor)


def _count(name: str, value: int, bits: int = 64) -> int:
    if not 0 <= operator.index(value) < 1 << bits:
        raise ValueError(f"{name} is {value}, which is out of range")
    return value


def _step(step: int | None) -> int | None:
    return None if step is None else _count("step", step)


@dataclass(frozen=True)
class Optimizer:
    """As a job's [optimizer] has them, with the same kinds.

    None, and an epsilon of 0, stand for the kind's own default.
    """

    kind: str = "sgd"
    rate: float = 0.01
    _: KW_ONLY
    momentum: float = 0
    betas: tuple[float, float] | None = None
    epsilon: float = 0
    weight_decay: float | None = None
    l1: float = 0
    l2: float = 0


def _options(
    rule: Optimizer,
    lanes: int,
    staleness: int,
    init_scale: float,
    seed: int,
    min_count: int = 0,
    expire_after: int = 0,
    max_rows: int = 0,
) -> dict[str, Any]:
    first, second = (_native.DEFAULT_DECAY, _native.DEFAULT_DECAY) if rule.betas is None else rule.betas
    return {
        "optimizer": {
            **vars(rule),
            "beta1": first,
            "beta2": second,
            "weight_decay": _native.DEFAULT_DECAY if rule.weight_decay is None else rule.weight_decay,
        },
        "lanes": _count("lanes", lanes, 32),
        "staleness": _count("staleness", staleness, 32),
        "init_scale": init_scale,
        "seed": _count("seed", seed),
        "min_count": _count("min_count", min_count),
        "expire_after": _count("expire_after", expire_after),
        "max_rows": _count("max_rows", max_rows),
    }


class Ticket(Generic[Result]):
    """A pull or a push that is on its way. Dropping it cancels a pull; a push goes on."""

    def __init__(self, native: _native.Ticket, result: Result) -> None:
        self._native = native
        self._result = result

    def ready(self) -> bool:
        """Whether wait() would return or raise at once."""
        return self._native.ready()

    def wait(self) -> Result:
        """Returns a pull's values. After a TimeoutError it may be called again."""
        self._native.wait()
        return self._result


class _Stored(Generic[Native]):
    def __init__(self, native: Native, client: Client) -> None:
        self._native: Native = native
        self._client = client
        self._options = native.options()
        self.name = native.name()
        self.lanes: int = self._options["lanes"]
        self.staleness: int = self._options["staleness"]

    @property
    def rate(self) -> float:
        """The learning rate of this handle's pushes. A step has that of its first lane's push."""
        return float(self._native.options()["optimizer"]["rate"])

    @rate.setter
    def rate(self, rate: float) -> None:
        self._native = self._native.at_rate(rate)

    def step(self) -> int:
        """With lanes: how many steps have been applied, and so the number of the next."""
        return self._native.step()

    def _lane(self, lane: int | None) -> int:
        if lane is None and self.lanes > 1:
            raise ValueError(f"{self.name!r} has {self.lanes} lanes, so a push names its step and its lane")
        if lane is not None and self.lanes == 0:
            raise ValueError(f"{self.name!r} has no lanes")
        return _count("lane", lane or 0, 32)


class Table(_Stored[_native.Table]):
    """A row of float32 for every 64-bit id. Ids may have any shape and order, and may repeat."""

    def __init__(self, native: _native.Table, client: Client) -> None:
        super().__init__(native, client)
        self.width = native.width()

    def size(self) -> int:
        """How many rows are stored. A pull adds none."""
        return self._native.size()

    def ids(self) -> NDArray[np.uint64]:
        """Of the rows that are stored, in ascending order."""
        return self._native.ids()

    def assign(self, ids: Array, rows: Array) -> None:
        """Replaces all rows by these, whose ids are distinct. Their optimizer's state starts afresh."""
        keys = as_ids(ids)
        self._native.assign(keys.ravel(), as_floats(rows, (*keys.shape, self.width)).ravel())
        self._client._changes += 1

    def copy(self, name: str) -> Table:
        """A new table with the same options, rows and initial values, but no optimizer's state."""
        return Table(self._native.copy(name), self._client)

    def pull(self, ids: Array, *, step: int | None = None, out: Array | None = None) -> Floats:
        """With a step it waits for the values that that step reads; without, it reads the latest."""
        return self.start_pull(ids, step=step, out=out).wait()

    def push(self, ids: Array, gradients: Array, *, step: int | None = None, lane: int | None = None) -> None:
        """Returns once the servers have the gradient. If the table has lanes, name the step and the lane."""
        self.start_push(ids, gradients, step=step, lane=lane).wait()

    def start_pull(self, ids: Array, *, step: int | None = None, out: Array | None = None) -> Ticket[Floats]:
        keys = as_ids(ids)
        shape = (*keys.shape, self.width)
        rows = np.empty(shape, np.float32) if out is None else as_floats(as_output(out), shape)
        return Ticket(self._native.start_pull(keys.ravel(), rows.ravel(), _step(step)), rows)

    def start_push(
        self, ids: Array, gradients: Array, *, step: int | None = None, lane: int | None = None
    ) -> Ticket[None]:
        keys = as_ids(ids)
        rows = as_floats(gradients, (*keys.shape, self.width))
        return Ticket(
            self._native.start_push(keys.ravel(), rows.ravel(), _step(step), self._lane(lane)), None
        )


class Tensor(_Stored[_native.Tensor]):
    """A vector of float32 that is pulled and pushed whole, and otherwise as a Table is."""

    def size(self) -> int:
        return self._native.size()

    def pull(self, *, step: int | None = None, out: Array | None = None) -> Floats:
        return self.start_pull(step=step, out=out).wait()

    def push(self, gradient: Array, *, step: int | None = None, lane: int | None = None) -> None:
        self.start_push(gradient, step=step, lane=lane).wait()

    def start_pull(self, *, step: int | None = None, out: Array | None = None) -> Ticket[Floats]:
        values = np.empty(self.size(), np.float32) if out is None else as_output(out)
        return Ticket(self._native.start_pull(values.ravel(), _step(step)), values)

    def start_push(
        self, gradient: Array, *, step: int | None = None, lane: int | None = None
    ) -> Ticket[None]:
        return Ticket(
            self._native.start_push(as_floats(gradient).ravel(), _step(step), self._lane(lane)), None
        )


_SGD = Optimizer()
_open_clients: weakref.WeakSet[Client] = weakref.WeakSet()


def _close_all(clients: weakref.WeakSet[Client]) -> None:
    with contextlib.ExitStack() as closing:
        for client in list(clients):
            closing.callback(client.close)


# A client that is never destroyed would look to the others as if it had died.
atexit.register(_close_all, _open_clients)


class Client:
    """A connection to a cluster, which any thread may use. No call waits for more than `timeout` seconds.

    The address and the token's file default to $LOCKSTEP_COORDINATOR and $LOCKSTEP_TOKEN_FILE.
    """

    def __init__(
        self,
        coordinator: str | None = None,
        *,
        token: str | None = None,
        token_file: str | os.PathLike[str] | None = None,
        timeout: float = 60,
    ) -> None:
        milliseconds = math.ceil(min(timeout, 1e12) * 1000)
        self._native = _native.Client(
            coordinator or "", token or "", os.fspath(token_file or ""), milliseconds
        )
        self._cluster: LocalCluster | None = None
        # What the layers of lockstep.torch share, by table and lane.
        self._weights: weakref.WeakValueDictionary[tuple[str, int], Any] = weakref.WeakValueDictionary()
        self._next_steps: dict[tuple[str, int], int | None] = {}
        self._unpushed: set[tuple[str, int]] = set()
        self._changes = 0  # Counts what makes their prefetched rows stale, other than pushes.
        _open_clients.add(self)

    def table(
        self,
        name: str,
        width: int,
        optimizer: Optimizer = _SGD,
        *,
        lanes: int = 0,
        staleness: int = 0,
        init_scale: float = 0,
        seed: int = 0,
        min_count: int = 0,
        expire_after: int = 0,
        max_rows: int = 0,
        first_ids: Array = (),
        first_rows: Array = (),
    ) -> Table:
        """Creates it, or opens it if it exists with just these options. Only a new one takes first rows."""
        options = _options(optimizer, lanes, staleness, init_scale, seed, min_count, expire_after, max_rows)
        ids = as_ids(first_ids)
        rows = as_floats(first_rows, (*ids.shape, width))
        return Table(
            self._native.table(name, _count("width", width), options, ids.ravel(), rows.ravel()), self
        )

    def tensor(
        self,
        name: str,
        size: int,
        optimizer: Optimizer = _SGD,
        *,
        lanes: int = 0,
        staleness: int = 0,
        init_scale: float = 0,
        seed: int = 0,
        first_values: Array = (),
    ) -> Tensor:
        """As table(), for a dense tensor."""
        options = _options(optimizer, lanes, staleness, init_scale, seed)
        return Tensor(
            self._native.tensor(name, _count("size", size), options, as_floats(first_values).ravel()), self
        )

    def open_table(self, name: str) -> Table:
        return Table(self._native.open_table(name), self)

    def open_tensor(self, name: str) -> Tensor:
        return Tensor(self._native.open_tensor(name), self)

    def names(self) -> list[str]:
        """Of the cluster's tables and tensors."""
        return self._native.names()

    def servers(self) -> list[str]:
        """The names of those that hold them."""
        return self._native.servers()

    def load(self, folder: str | os.PathLike[str]) -> None:
        """Creates or replaces what a save holds, on any number of servers."""
        self._native.load(os.fspath(folder))
        self._next_steps.clear()
        self._changes += 1

    def drop(self, name: str) -> None:
        self._native.drop(name)
        for key in {*self._weights, *self._next_steps, *self._unpushed}:
            if key[0] == name:
                self._weights.pop(key, None)
                self._next_steps.pop(key, None)
                self._unpushed.discard(key)

    def flush(self) -> None:
        """Waits for this client's pushes, and raises if one has failed unnoticed. So do those below."""
        self._native.flush()

    def barrier(self, clients: int, name: str = "") -> None:
        """Returns once so many clients wait at a barrier of this name."""
        self._native.barrier(_count("clients", clients), name)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Every table and tensor, with its optimizer's state and its step."""
        self._native.save(os.fspath(folder))

    def close(self) -> None:
        self._native.close()
        if self._unpushed:
            (name, _), self._unpushed = min(self._unpushed), set()
            raise RuntimeError(
                f"the last gradient of {name!r} was never pushed; "
                "call lockstep.torch.step(model) after each step of the optimizer"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()


class LocalCluster:
    """A coordinator on a thread of this process, and servers as its children. It replaces one that is killed.

    A process on this machine reaches it with `Client(cluster.address, token=cluster.token)`.
    """

    def __init__(self, servers: int = 1, replicas: int = 1) -> None:
        native = _native.LocalCluster(_count("servers", servers), _count("replicas", replicas))
        self._native: _native.LocalCluster | None = native
        self._clients: weakref.WeakSet[Client] = weakref.WeakSet()
        self.address = native.address()
        self.token = native.token()

    def connect(self, *, timeout: float = 60) -> Client:
        """A client, which keeps the cluster alive."""
        client = Client(self.address, token=self.token, timeout=timeout)
        client._cluster = self
        self._clients.add(client)
        return client

    def server_pids(self) -> list[int]:
        return self._native.server_pids() if self._native else []

    def close(self) -> None:
        """Closes the clients that connect() gave, and ends the servers with all that they hold."""
        try:
            _close_all(self._clients)
        finally:
            self._native = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()
