"""Counts the CPU time of a step of 26 tables through a local server, beside nn.EmbeddingBag(sparse=True).

A step is the lookups, their backward pass and the update. Lockstep's time is that of all this process's
threads and of the server's. PyTorch has one thread, with which it takes the least. It prints JSON lines.
"""

import argparse
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from runs import ROOT, build, report

TABLES, ROWS = 26, 100_000
RULES = {"sgd": torch.optim.SGD, "adagrad": torch.optim.Adagrad}

Batch = dict[str, tuple[torch.Tensor, torch.Tensor]]


def cpu_ms(step: Callable[[Batch], None], batches: Sequence[Batch], servers: Sequence[int] = ()) -> float:
    def now() -> float:
        threads = (each for pid in servers for each in Path(f"/proc/{pid}/task").glob("*/schedstat"))
        return time.process_time() + sum(int(each.read_text().split()[0]) for each in threads) / 1e9

    began = now()
    for batch in batches:
        step(batch)
    return 1e3 * (now() - began) / len(batches)


def race(kind: str, size: int, width: int, bag: int, rounds: int) -> None:
    import lockstep.torch

    names = [f"table-{number}" for number in range(TABLES)]
    offsets = torch.arange(size) * bag
    batches = [{name: (torch.randint(ROWS, (size * bag,)), offsets) for name in names} for _ in range(32)]
    gradients = list(torch.randn(TABLES, size, width))
    bags = torch.nn.ModuleDict(
        {name: torch.nn.EmbeddingBag(ROWS, width, mode="sum", sparse=True) for name in names}
    )
    optimizer = RULES[kind](bags.parameters(), 0.01)

    def theirs(batch: Batch) -> None:
        optimizer.zero_grad()
        torch.autograd.backward([layer(*batch[name]) for name, layer in bags.items()], gradients)
        optimizer.step()

    with lockstep.LocalCluster() as cluster:
        client = cluster.connect()
        tables = {name: client.table(name, width, lockstep.Optimizer(kind, 0.01)) for name in names}
        collection = lockstep.torch.EmbeddingBagCollection(tables)
        collection.tables.load_state_dict(bags.state_dict())

        def ours(batch: Batch) -> None:
            torch.autograd.backward(list(collection(batch).values()), gradients)
            lockstep.torch.step(collection)

        pairs = [
            (cpu_ms(ours, batches, cluster.server_pids()), cpu_ms(theirs, batches)) for _ in range(rounds + 1)
        ][1:]
        torch.testing.assert_close(
            collection[names[0]].state_dict()["rows"], bags[names[0]].weight, atol=1e-3, rtol=0
        )
    ours_ms, theirs_ms = (round(statistics.median(each), 2) for each in zip(*pairs, strict=True))
    ratio = round(statistics.median(one / other for one, other in pairs), 2)
    report(
        "collection",
        optimizer=kind,
        batch=size,
        width=width,
        bag=bag,
        cpu_ms=ours_ms,
        peer_cpu_ms=theirs_ms,
        ratio=ratio,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--optimizers", choices=RULES, nargs="+", default=list(RULES))
    parser.add_argument("--batches", type=int, nargs="+", default=[2048, 8192])
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--bag", type=int, default=1, help="ids in each")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    build("python-package")
    sys.path.append(str(ROOT / "build/python"))
    torch.set_num_threads(1)
    for kind, size in itertools.product(arguments.optimizers, arguments.batches):
        race(kind, size, arguments.width, arguments.bag, arguments.rounds)


if __name__ == "__main__":
    main()
