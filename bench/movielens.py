"""The scores of four kinds on MovieLens with a split by time, beside those of their twins in PyTorch."""

import argparse
import collections
import csv
import gzip
import math
import statistics
import sys
import tempfile
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from runs import ROOT, finish, report, run_command
from torch import Tensor
from torch.nn import functional

sys.path.append(str(ROOT / "bench/peers"))
from recommenders_torch import Histories, Ranker, Retriever, Rows, Twin, padded, ranking_loss

CONTEXT = 32
HELD_OUT = 0.1
Job = dict[str, Any]  # With every default, as a run stores it.


class Rating(NamedTuple):
    time: int
    user: str
    movie: str
    stars: float


def read_ratings(paths: list[Path]) -> list[Rating]:
    ratings = []
    for path in paths:
        with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as lines:
            ratings += [
                Rating(int(row["timestamp"]), row["userId"], row["movieId"], float(row["rating"]))
                for row in csv.DictReader(lines)
            ]
    return sorted(ratings, key=lambda each: each.time)


def histories_of(ratings: list[Rating]) -> list[list[Rating]]:
    """For each rating, the last few before it of its user."""
    by_user = collections.defaultdict[str, list[Rating]](list)
    histories = []
    for each in ratings:
        histories.append(by_user[each.user][-CONTEXT:])
        by_user[each.user].append(each)
    return histories


def write_table(path: Path, ratings: list[Rating], histories: list[list[Rating]]) -> None:
    with path.open("w") as file:
        print("liked,stars,user,movie,history,time", file=file)
        for each, history in zip(ratings, histories, strict=True):
            movies = "|".join(earlier.movie for earlier in history)
            print(
                int(each.stars >= 4), each.stars, each.user, each.movie, movies, each.time, sep=",", file=file
            )


def numbered(keys: list[str]) -> Callable[[str], int]:
    """An id that training has not seen has no row. It is -2, to tell it from padding."""
    rows = {key: row for row, key in enumerate(dict.fromkeys(keys))}
    return lambda key: rows.get(key, -2)


def touched_rows(gradient: Tensor) -> Tensor:
    rows = gradient.any(1).nonzero().T
    return torch.sparse_coo_tensor(rows, gradient[rows[0]], gradient.shape, check_invariants=False)


def fit(job: Job, twin: Twin, count: int, loss_of: Callable[[Tensor], Tensor]) -> None:
    loss_of(torch.arange(2))  # It makes the weights.
    tables = [each for name, each in twin.weights.items() if name.endswith(".rows")]
    dense = [each for name, each in twin.weights.items() if not name.endswith(".rows")]
    optimizers = [
        torch.optim.Adam(dense, job["optimizer"]["rate"]),
        torch.optim.SparseAdam(tables, job["optimizer"]["tables"]["rate"]),
    ]
    for _ in range(job["train"]["epochs"]):
        for chosen in torch.randperm(count).split(job["train"]["batch"]):
            loss_of(chosen).backward()
            for table in tables:
                table.grad = None if table.grad is None else touched_rows(table.grad)
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
    twin.training = False


def auc_of(scores: Tensor, labels: Tensor) -> float:
    ranks = scores.argsort().argsort().double()[labels == 1]
    return float((ranks.mean() - (len(ranks) - 1) / 2) / (len(labels) - len(ranks)))


def twin_auc(job: Job, ratings: list[Rating], histories: list[list[Rating]], count: int) -> float:
    row = numbered([key for each in ratings[:count] for key in (each.movie, "user " + each.user)])
    times = torch.tensor([each.time for each in ratings])
    age = ((times[count - 1] - times) / (times[count - 1] - times[0])).clamp(min=0)
    clock = [
        functional.one_hot(times // 3600 % 24, 24),
        functional.one_hot(times // 86400 % 7, 7),
        age[:, None],
    ]
    stars = torch.tensor([each.stars for each in ratings])
    labels = torch.stack([stars >= 4, (stars - stars[:count].mean()) / stars[:count].std()], 1)
    rows = Rows(
        torch.tensor([[row(each.movie), row("user " + each.user)] for each in ratings]),
        torch.cat(clock, 1),
        padded([[row(each.movie) for each in history] for history in histories]),
        labels[:, : 2 if job["model"]["kind"] == "mmoe" else 1],
    )
    twin = Ranker(job["model"], {"embedding": int(rows.categories.max()) + 1})

    def scores_of(chosen: Tensor) -> Tensor:
        return twin.scores(Rows(*(part[chosen] for part in rows)), 0)

    fit(job, twin, count, lambda chosen: ranking_loss(scores_of(chosen), rows.labels[chosen]))
    return auc_of(scores_of(torch.arange(count, len(ratings)))[:, 0].detach(), labels[count:, 0])


def twin_hit_rate(job: Job, ratings: list[Rating], histories: list[list[Rating]], count: int) -> float:
    """The catalogue is the whole file's, and a user's first rating is not predicted."""
    item, user = numbered([each.movie for each in ratings]), numbered([each.user for each in ratings[:count]])
    gap = {history[-1]: 0 for history in histories if len(history) == 1}
    gap |= {
        each: 1 + int(math.log2(1 + each.time - history[-1].time))
        for each, history in zip(ratings, histories, strict=True)
        if history
    }
    kept = [at for at, history in enumerate(histories) if history]
    recent = [histories[at] for at in kept]
    users = torch.tensor([user(ratings[at].user) for at in kept])
    items = padded([[item(each.movie) for each in history] for history in recent])
    gaps = padded([[gap[each] for each in history] for history in recent])
    targets = torch.tensor([item(ratings[at].movie) for at in kept])
    sizes = {"item": len({each.movie for each in ratings}), "sides.0": 32, "user_id": int(users.max()) + 1}
    twin = Retriever(job["model"], sizes)

    def scores_of(chosen: Tensor) -> Tensor:
        lengths = (items[chosen] >= 0).sum(1)
        return twin.scores(twin.two_tower(Histories(users[chosen], items[chosen], gaps[chosen], lengths)))

    trained = sum(at < count for at in kept)
    fit(job, twin, trained, lambda chosen: functional.cross_entropy(scores_of(chosen), targets[chosen]))
    had = collections.defaultdict(list)
    for number, each in enumerate(ratings):
        had[each.user].append((number, item(each.movie)))
    hits = 0
    for chosen in torch.arange(trained, len(kept)).split(512):
        scores = scores_of(chosen).detach()
        for own, at in zip(scores, chosen.tolist(), strict=True):
            own[[row for number, row in had[ratings[kept[at]].user] if number < kept[at]]] = -torch.inf
        hits += int(((scores >= scores.gather(1, targets[chosen, None])).sum(1) <= 10).sum())
    return hits / (len(kept) - trained)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "ratings", type=Path, nargs="+", help="files of userId, movieId, rating and timestamp"
    )
    parser.add_argument("--kinds", nargs="+", default=["dcn", "din", "mmoe", "two_tower"])
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # The steps are too small to share.
    ratings = read_ratings(arguments.ratings)
    histories = histories_of(ratings)
    count = len(ratings) - round(HELD_OUT * len(ratings))
    with tempfile.TemporaryDirectory() as folder:
        write_table(Path(folder, "ratings.csv"), ratings, histories)
        for kind in arguments.kinds:
            retrieves = kind == "two_tower"
            name, metric = ("retriever", "hit_rate_at_10") if retrieves else ("ranker", "auc")
            settings = {"data.train": f"{folder}/ratings.csv", "model.kind": kind, "model.context": CONTEXT}
            if kind == "mmoe":
                settings |= {
                    "data.label": '["liked", "stars"]',
                    "data.ignore": "[]",
                    "model.tasks.stars.task": "regression",
                }
            ours, twins = [], []
            for seed in range(arguments.seeds):
                command = run_command(f"movielens-{name}.toml", f"{folder}/run", settings | {"seed": seed})
                test = finish(command, LOCKSTEP_CACHE_DIR=f"{folder}/cache")[0]["test"]
                ours.append((test["tasks"]["liked"] if kind == "mmoe" else test)[metric])
                job = tomllib.loads(Path(folder, "run/job.toml").read_text())
                torch.manual_seed(seed)
                twins.append((twin_hit_rate if retrieves else twin_auc)(job, ratings, histories, count))
            report(
                "movielens",
                kind=kind,
                metric=metric,
                lockstep=round(statistics.mean(ours), 4),
                pytorch=round(statistics.mean(twins), 4),
                lockstep_range=[round(min(ours), 4), round(max(ours), 4)],
                pytorch_range=[round(min(twins), 4), round(max(twins), 4)],
            )


if __name__ == "__main__":
    main()
