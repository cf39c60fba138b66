"""An epoch of SASRec with a softmax over all items in PyTorch, on a file of lines `USER ITEM`."""

import argparse
import collections
import gzip
import json
import resource
import time
import tomllib
from pathlib import Path

import torch
from recommenders_torch import Histories, Retriever, padded
from torch import Tensor
from torch.nn import functional

JOB = tomllib.loads((Path(__file__).parent.parent / "jobs/next-item.toml").read_text())


def read_histories(path: str) -> tuple[list[list[int]], int]:
    """Without each user's last two events, which are held out. Also returns the count of items."""
    rows: dict[str, int] = {}
    by_user = collections.defaultdict(list)
    with gzip.open(path, "rt") if path.endswith(".gz") else Path(path).open() as lines:
        for user, item in map(str.split, lines):
            by_user[user].append(rows.setdefault(item, len(rows)))
    return [items[:-2][-JOB["model"]["context"] - 1 :] for items in by_user.values() if len(items) > 3], len(
        rows
    )


def softmax_loss(queries: Tensor, items: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(queries @ items.T, targets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events")
    parser.add_argument("--mode", choices=["eager", "compiled"], required=True)
    arguments = parser.parse_args()
    histories, items = read_histories(arguments.events)
    twin = Retriever(JOB["model"] | {"dropout": 0.5}, {"item": items})
    # Nearly all of a step is here, and the blocks' shapes change with every batch.
    loss_of = torch.compile(softmax_loss, dynamic=True) if arguments.mode == "compiled" else softmax_loss

    def backward(chosen: Tensor) -> None:
        runs = [histories[at] for at in chosen.tolist()]
        targets = padded([run[1:] for run in runs])
        inputs = Histories(chosen, padded([run[:-1] for run in runs]), None, (targets >= 0).sum(1))
        queries = twin.at_each_position(inputs)[targets >= 0]
        loss_of(queries, twin.weights["item.rows"], targets[targets >= 0]).backward()

    batches = torch.randperm(len(histories)).split(JOB["train"]["batch"])
    for chosen in batches[:2]:  # These make the weights, and compile.
        backward(chosen)
    optimizer = torch.optim.Adam(twin.weights.values(), 1e-3, fused=True)
    start = time.perf_counter()
    for chosen in batches:
        optimizer.zero_grad()
        backward(chosen)
        optimizer.step()
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps({"epoch_s": time.perf_counter() - start, "peak_bytes": peak_bytes}))


if __name__ == "__main__":
    main()
