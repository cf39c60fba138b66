"""The processes that train together: those of torch.distributed, or just this one."""

import atexit
import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import distributed

from .._kv import Client, LocalCluster

T = TypeVar("T")


def _join() -> None:
    """torchrun's store outlives a restart, so each attempt meets under keys of its own."""
    store, rank, size = next(distributed.rendezvous("env://"))
    store = distributed.PrefixStore(f"lockstep/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
    atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())


class Processes:
    """Each call must be made by all of them."""

    def __init__(self) -> None:
        if not distributed.is_initialized() and int(os.environ.get("WORLD_SIZE", 1)) > 1:
            _join()
        self.rank: int = distributed.get_rank() if distributed.is_initialized() else 0
        self.count: int = distributed.get_world_size() if distributed.is_initialized() else 1

    def gather(self, own: T) -> list[T]:
        everyones = [own] * self.count
        if self.count > 1:
            distributed.all_gather_object(everyones, own)
        return everyones

    def on_first(self, work: Callable[[], T]) -> T:
        """Runs it in the first process, and gives all of them its result or its error."""
        if self.count == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = work()
            except Exception as error:
                outcome[1] = error
        distributed.broadcast_object_list(outcome, 0)
        if outcome[1] is not None:
            raise outcome[1]
        result: T = outcome[0]
        return result

    def copy_first(self, tensors: list[torch.Tensor]) -> None:
        for tensor in tensors if self.count > 1 else ():
            packed = tensor.detach().contiguous()
            distributed.broadcast(packed.view(-1).view(torch.uint8), 0)
            tensor.detach().copy_(packed)

    def swap(self, sent: list[tuple[int, torch.Tensor]], received: list[tuple[int, torch.Tensor]]) -> None:
        """By rank. Those between two processes pair up in order."""
        moves = [distributed.P2POp(distributed.irecv, tensor, rank) for rank, tensor in received]
        moves += [distributed.P2POp(distributed.isend, tensor, rank) for rank, tensor in sent]
        for move in distributed.batch_isend_irecv(moves) if moves else ():
            move.wait()


def connect(servers: int = 1, *, timeout: float = 60) -> Client:
    """For all of torchrun's processes, a client of the cluster that $LOCKSTEP_COORDINATOR names.

    Without that, the first process starts so many servers, which only this machine can reach.
    """
    processes = Processes()
    if os.environ.get("LOCKSTEP_COORDINATOR"):
        return Client(timeout=timeout)
    if int(os.environ.get("LOCAL_WORLD_SIZE", processes.count)) < processes.count:
        raise ValueError("processes on several machines need a cluster; set LOCKSTEP_COORDINATOR")
    started: list[LocalCluster] = []

    def start() -> tuple[str, str]:
        started.append(LocalCluster(servers))
        return started[0].address, started[0].token

    address, token = processes.on_first(start)
    return started[0].connect(timeout=timeout) if started else Client(address, token=token, timeout=timeout)
