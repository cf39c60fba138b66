"""Trains ranker.toml and retriever.toml in PyTorch, and writes the results that parity_test.cc expects.

Run it again whenever the first weights change:  ./dev build && ./dev python tests/parity/make_recommenders.py
"""

import argparse
import collections
import csv
import itertools
import json
import random
import sys
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
import xxhash
from make_expected import HERE, Weights, first_weights
from safetensors.torch import save_file
from torch import Tensor

sys.path.append(str(HERE.parents[1] / "bench/peers"))
from recommenders_torch import Histories, Ranker, Retriever, Rows, Twin, padded, ranking_loss

Job = dict[str, Any]

BLOCKS = {"model.width": 8, "model.heads": 2, "model.blocks": 2}
TOWERS = {"model.kind": "two_tower", "model.dim": 8, "model.hidden": [12], "optimizer.rate": 2}
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "dcn": ("ranker", {"model.cross": 2}),
    "dcn_batch_norm": ("ranker", {"model.cross": 1, "model.batch_norm": True, "optimizer.rate": 0.1}),
    "din": ("ranker", {"model.kind": "din", "optimizer.rate": 3}),
    "mmoe": (
        "ranker",
        {
            "model.kind": "mmoe",
            "model.experts": 3,
            "model.top": [4],
            "data.label": ["click", "stay"],
            "data.ignore": [],
            "model.tasks.stay.weight": 0.5,
        },
    ),
    "two_tower": ("retriever", TOWERS),
    "two_tower_in_batch": ("retriever", TOWERS | {"model.negatives": "batch"}),
    "sasrec": ("retriever", BLOCKS | {"model.feed": 12}),
    "hstu": ("retriever", BLOCKS | {"model.kind": "hstu"}),
}


def write_visits() -> None:
    """Histories run from empty to longer than the context, and a fifth of the stays are missing."""
    rng = random.Random(2)
    had = collections.defaultdict[int, list[str]](list)
    lines = ["click,stay,x,user,item,history"]
    for _ in range(200):
        x, user = rng.random(), int(24 * rng.random() ** 2)
        item = (user + len(had[user]) + int(3 * rng.random())) % 15
        stay = "" if rng.random() < 0.2 else f"{10 * x + item / 4:.2f}"
        click = int(x + item % 2 + rng.random() > 1.5)
        lines.append(f"{click},{stay},{x:.2f},u{user},i{item},{'|'.join(had[user][-7:])}")
        had[user].append(f"i{item}")
    (HERE / "visits.csv").write_text("\n".join(lines) + "\n")


def id_of(column: str, text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(), seed=xxhash.xxh3_64_intdigest(column.encode()))


def ranker_batches(job: Job, visits: list[dict[str, str]], ids: list[int]) -> list[Rows]:
    labels = torch.tensor([[float(each[name] or "nan") for name in ("click", "stay")] for each in visits])
    stays = labels[:, 1][~labels[:, 1].isnan()]
    labels[:, 1] = (labels[:, 1] - stays.mean()) / stays.std(correction=0)
    histories = [each["history"].split("|")[-job["model"]["context"] :] for each in visits]
    whole = Rows(
        torch.tensor([[ids.index(id_of(name, each[name])) for name in ("item", "user")] for each in visits]),
        torch.tensor([[float(each["x"])] for each in visits]),
        padded([[ids.index(id_of("item", text)) for text in history if text] for history in histories]),
        labels[:, : 2 if job["model"]["kind"] == "mmoe" else 1],
    )
    return [
        Rows(*parts) for parts in zip(*(part.split(job["train"]["batch"]) for part in whole), strict=True)
    ]


def retriever_batches(
    job: Job, visits: list[dict[str, str]], ids: dict[str, list[int]]
) -> list[tuple[Histories, Tensor]]:
    """Users come in the order of their ids. The last of a user's windows is a full one."""
    context = job["model"]["context"]
    step = 1 if job["model"]["kind"] == "two_tower" else context
    by_user = collections.defaultdict(list)
    for each in visits:
        by_user[id_of("user", each["user"])].append(ids["item"].index(id_of("item", each["item"])))
    samples = [
        (user, items[:end][-context - 1 :])
        for user, items in sorted(by_user.items())
        for end in range((len(items) - 2) % step + 2, len(items) + 1, step)
    ]
    batches = []
    for first in range(0, len(samples), job["train"]["batch"]):
        users, runs = zip(*samples[first : first + job["train"]["batch"]], strict=True)
        rows = torch.tensor([ids["user_id"].index(user) if step == 1 else -1 for user in users])
        lengths = torch.tensor([len(run) - 1 for run in runs])
        histories = Histories(rows, padded([run[:-1] for run in runs]), None, lengths)
        batches.append((histories, padded([run[-1:] if step == 1 else run[1:] for run in runs])))
    return batches


def next_item_loss(twin: Retriever, histories: Histories, targets: Tensor, shares: Tensor) -> Tensor:
    is_tower = twin.settings["kind"] == "two_tower"
    queries = twin.two_tower(histories)[:, None] if is_tower else twin.at_each_position(histories)
    scores, targets = twin.scores(queries[targets >= 0]), targets[targets >= 0]
    own = scores.gather(1, targets[:, None])[:, 0]
    if twin.settings.get("negatives") != "batch":
        return (scores.logsumexp(1) - own).mean()
    chances = 1 - (1 - shares) ** len(targets)
    return ((scores - chances.log())[:, targets.unique()].logsumexp(1) - own).mean()


def train(job: Job, twin: Twin, loss_of: Callable[[Any], Tensor], batches: Iterable[Any]) -> Weights:
    learnt = [each for each in twin.weights.values() if each.requires_grad]
    optimizer = torch.optim.SGD(learnt, job["optimizer"]["rate"])
    losses = []
    for batch in itertools.islice(itertools.cycle(batches), job["train"]["steps"]):
        optimizer.zero_grad()
        loss = loss_of(batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return {name: each.detach() for name, each in twin.weights.items()} | {"losses": torch.tensor(losses)}


def trained(name: str, changes: dict[str, Any], program: Path) -> Weights:
    job = tomllib.loads((HERE / f"{name}.toml").read_text())
    for key, value in changes.items():
        table, rest = key.split(".", 1)
        job[table][rest] = value
    start = first_weights(program, f"{name}.toml", assignments(changes))
    ids = {key[:-4]: start.pop(key).tolist() for key in list(start) if key.endswith(".ids")}
    start = {key: each for key, each in start.items() if "running" not in key}  # These move at any rate.
    sizes = {table: len(each) for table, each in ids.items()}
    visits = list(csv.DictReader((HERE / "visits.csv").read_text().splitlines()))
    if name == "ranker":
        ranker = Ranker(job["model"], sizes, start)
        ranker.lane_rows = job["train"]["batch"] // job["train"]["lanes"]
        rows = ranker_batches(job, visits, ids["embedding"])
        return train(
            job, ranker, lambda batch: ranking_loss(ranker.scores(batch, 0), batch.labels, 0.5), rows
        )
    retriever = Retriever(job["model"], sizes, start)
    batches = retriever_batches(job, visits, ids)
    counts = torch.cat([targets[targets >= 0] for _, targets in batches]).bincount(minlength=sizes["item"])
    return train(
        job, retriever, lambda batch: next_item_loss(retriever, *batch, counts / counts.sum()), batches
    )


def assignments(changes: dict[str, Any]) -> list[str]:
    return [f"{key}={json.dumps(value)}" for key, value in changes.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=HERE.parents[1] / "build/lockstep")
    write_visits()
    for case, (job, changes) in CASES.items():
        weights = trained(job, changes, parser.parse_args().program)
        save_file(
            weights, HERE / f"expected/{case}.safetensors", {"settings": "\n".join(assignments(changes))}
        )


if __name__ == "__main__":
    main()
