"""A Trainer's tables. Every process has their summed gradients, and the first one speaks to the servers."""

from collections.abc import Sequence
from typing import Any

from torch.optim import Optimizer

from ._checkpoints import Checkpoint
from ._gradients import Weight, is_copy
from ._layers import accept_all
from ._processes import Processes


class Tables:
    def __init__(self, weights: list[Weight], optimizers: Sequence[Optimizer], processes: Processes) -> None:
        self._weights, self._optimizers, self._processes = weights, optimizers, processes
        self.clients = list(dict.fromkeys(each.gradient.table._client for each in weights))
        self._first_rates = {weight: float(group["lr"]) for weight, group in self._groups().items()}
        self._loaded_at: list[int] | None = None

    def _groups(self) -> dict[Weight, dict[str, Any]]:
        groups = (group for optimizer in self._optimizers for group in optimizer.param_groups)
        return {each: group for group in groups for each in group["params"] if isinstance(each, Weight)}

    def refuse_to_share(self) -> None:
        own = {each.gradient.table.name for each in self._weights}
        for name in (name for client in self.clients for name in client.names()):
            if name not in own and not is_copy(name):
                raise ValueError(
                    f"the cluster also has {name!r}, which a resume would take back too; "
                    "give the Trainer a cluster of its own"
                )

    def _changes(self) -> list[int]:
        return [client._changes for client in self.clients]

    def load(self, checkpoint: Checkpoint) -> None:
        """Unless they are as it left them."""

        def load_all() -> None:
            before = [set(client.names()) for client in self.clients]
            checkpoint.load_tables(self.clients)
            for client, names in zip(self.clients, before, strict=True):
                for name in set(client.names()) - names:  # A copy that an earlier process made.
                    client.drop(name)

        if any(self._processes.gather(self._loaded_at != self._changes())):
            self._processes.on_first(load_all)
            for client in self.clients:
                client.names()  # It has then heard of the load.
                client._next_steps.clear()
            self._loaded_at = self._changes()

    def _rate_factor(self, weight: Weight, group: dict[str, Any] | None) -> float:
        """What the schedule has made of the rate that the optimizer was given."""
        if group is None:
            return 1
        given = float(group.get("max_lr", group.get("initial_lr", self._first_rates[weight])))
        return float(group["lr"]) / given if given > 0 else 1

    def push(self) -> None:
        def push_all() -> None:
            groups = self._groups()
            pushes = [
                each.gradient.start_whole_step(self._rate_factor(each, groups.get(each))) for each in weights
            ]
            for ticket in (ticket for tickets in pushes for ticket in tickets):
                ticket.wait()

        if weights := self._weights:
            accept_all(weights)
            self._processes.on_first(push_all)
        for weight in weights:
            weight.gradient.note_whole_step()
        for weight in weights:
            weight.gradient.end_step()
