"""Trains job.toml's model in PyTorch, and writes the losses and weights that parity_test.cc expects.

Run it again whenever the first weights change:  ./dev build && ./dev python tests/parity/make_expected.py
"""

import argparse
import csv
import json
import os
import random
import subprocess
import tempfile
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import xxhash
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional
from torch.optim import lr_scheduler

HERE = Path(__file__).resolve().parent
JOB = tomllib.loads((HERE / "job.toml").read_text())
STEPS = JOB["train"]["steps"]
NUMBERS = ["x", "y"]
CATEGORIES = ["item", "user"]  # Sorted by name, as features are.
TABLE = "embedding.rows"

Settings = dict[str, Any]  # The keys of [optimizer].
Weights = dict[str, Tensor]

CASES: dict[str, Settings] = {
    "start": {"kind": "sgd", "rate": 0.0},
    "sgd": {"kind": "sgd", "rate": 0.3},
    "sgd_momentum": {"kind": "sgd", "rate": 0.1, "momentum": 0.9, "weight_decay": 0.01},
    "sgd_clip_linear": {"kind": "sgd", "rate": 0.5, "clip": 0.15, "schedule": "linear", "final_rate": 0.1},
    "adagrad": {"kind": "adagrad", "rate": 0.02},
    "adam": {"kind": "adam", "rate": 0.005, "betas": [0.9, 0.999]},
    "adamw_clip_cosine": {
        "kind": "adamw",
        "rate": 0.01,
        "betas": [0.8, 0.99],
        "weight_decay": 0.1,
        "clip": 0.15,
        "warmup": 4,
        "schedule": "cosine",
        "final_rate": 0.001,
    },
}


class Batch(NamedTuple):
    numbers: Tensor
    rows: Tensor  # Of the table.
    labels: Tensor


def write_data() -> None:
    """An epoch ends with a short batch, and some users are rare enough to be absent from a step."""
    rng = random.Random(1)
    lines = ["click,x,y,user,item"]
    for _ in range(200):
        x, y, user, item = rng.random(), rng.random(), int(20 * rng.random() ** 3), int(5 * rng.random())
        lines.append(f"{int(x + user % 2 + rng.random() > 1.5)},{x:.2f},{2 * y - 1:.2f},u{user},i{item}")
    (HERE / "clicks.csv").write_text("\n".join(lines) + "\n")


def assignments(settings: Settings) -> list[str]:
    return [f"optimizer.{key}={json.dumps(value)}" for key, value in settings.items()]


def first_weights(program: Path, job: str = "job.toml", changes: Sequence[str] = ()) -> Weights:
    flags = [f"--set={assignment}" for assignment in [*changes, *assignments(CASES["start"])]]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [program, "run", HERE / job, "--out", folder, *flags],
            env=os.environ | {"LOCKSTEP_CACHE_DIR": f"{folder}/cache"},
            check=True,
        )
        return {name: tensor.clone() for name, tensor in load_file(f"{folder}/model.safetensors").items()}


def read_batches(ids: list[int]) -> list[Batch]:
    def table_row(column: str, text: str) -> int:
        seed = xxhash.xxh3_64_intdigest(column.encode())
        return ids.index(xxhash.xxh3_64_intdigest(text.encode(), seed=seed))

    samples = list(csv.DictReader((HERE / "clicks.csv").read_text().splitlines()))
    whole = Batch(
        torch.tensor([[float(sample[name]) for name in NUMBERS] for sample in samples]),
        torch.tensor([[table_row(name, sample[name]) for name in CATEGORIES] for sample in samples]),
        torch.tensor([float(sample["click"]) for sample in samples]),
    )
    return [
        Batch(*parts) for parts in zip(*(part.split(JOB["train"]["batch"]) for part in whole), strict=True)
    ]


def loss_of(weights: Weights, batch: Batch) -> Tensor:
    def linear(name: str, x: Tensor) -> Tensor:
        return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    bottom = linear("bottom.1", linear("bottom.0", batch.numbers).relu()).relu()
    vectors = torch.cat([bottom[:, None], functional.embedding(batch.rows, weights[TABLE])], dim=1)
    i, j = torch.tril_indices(vectors.shape[1], vectors.shape[1], offset=-1)
    features = torch.cat([bottom, (vectors @ vectors.mT)[:, i, j]], dim=1)
    scores = linear("top.2", linear("top.1", linear("top.0", features).relu()).relu())
    return functional.binary_cross_entropy_with_logits(scores[:, 0], batch.labels)


def make_optimizer(settings: Settings, weights: list[Tensor], *, for_table: bool) -> torch.optim.Optimizer:
    kind, rate = settings["kind"], settings["rate"]
    options = {key: settings[key] for key in ("momentum", "betas", "weight_decay") if key in settings}
    if for_table and kind in ("adam", "adamw"):
        return torch.optim.SparseAdam(weights, rate, settings["betas"])
    optim = torch.optim
    kinds = {"sgd": optim.SGD, "adagrad": optim.Adagrad, "adam": optim.Adam, "adamw": optim.AdamW}
    return kinds[kind](weights, rate, **options)


def make_schedule(settings: Settings, optimizer: torch.optim.Optimizer) -> lr_scheduler.LRScheduler:
    match settings.get("schedule"):
        case "linear":
            return lr_scheduler.LinearLR(optimizer, 1, settings["final_rate"] / settings["rate"], STEPS)
        case "cosine":
            warmup = settings["warmup"]
            rise = lr_scheduler.LinearLR(optimizer, 1 / warmup, 1, warmup - 1)
            fall = lr_scheduler.CosineAnnealingLR(optimizer, STEPS - warmup, settings["final_rate"])
            return lr_scheduler.SequentialLR(optimizer, [rise, fall], [warmup])
    return lr_scheduler.ConstantLR(optimizer, 1)


@torch.no_grad()
def step_table(settings: Settings, optimizer: torch.optim.Optimizer, table: Tensor, touched: Tensor) -> None:
    """Only the rows that a step touches move, and so it is with their state."""
    if "momentum" in settings:
        # With a sparse gradient, PyTorch's momentum would keep every row moving.
        state = optimizer.state[table]
        kept = table[~touched], state.get("momentum_buffer", torch.zeros_like(table))[~touched]
        optimizer.step()
        table[~touched], state["momentum_buffer"][~touched] = kept
        return
    if settings["kind"] == "adamw":  # There is no sparse AdamW.
        table[touched] *= 1 - optimizer.param_groups[0]["lr"] * settings["weight_decay"]
    table.grad = torch.sparse_coo_tensor(touched.nonzero().T, table.grad[touched], table.shape)
    optimizer.step()


def train(settings: Settings, start: Weights, batches: list[Batch]) -> Weights:
    weights = {name: tensor.clone().requires_grad_() for name, tensor in start.items()}
    table = weights[TABLE]
    dense = make_optimizer(
        settings, [each for each in weights.values() if each is not table], for_table=False
    )
    lazy = make_optimizer(settings, [table], for_table=True)
    schedules = [make_schedule(settings, optimizer) for optimizer in (dense, lazy)]
    losses = []
    for step in range(STEPS):
        batch = batches[step % len(batches)]
        dense.zero_grad()
        lazy.zero_grad()
        loss = loss_of(weights, batch)
        loss.backward()
        losses.append(loss.item())
        if "clip" in settings:
            torch.nn.utils.clip_grad_norm_(weights.values(), settings["clip"])
        dense.step()
        step_table(settings, lazy, table, torch.isin(torch.arange(len(table)), batch.rows))
        for schedule in schedules:
            schedule.step()
    return {name: tensor.detach() for name, tensor in weights.items()} | {"losses": torch.tensor(losses)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=HERE.parents[1] / "build/lockstep")
    program = parser.parse_args().program
    torch.sparse.check_sparse_tensor_invariants.enable()
    write_data()
    start = first_weights(program)
    batches = read_batches(start.pop("embedding.ids").tolist())
    (HERE / "expected").mkdir(exist_ok=True)
    for name, settings in CASES.items():
        metadata = {"settings": "\n".join(assignments(settings))}
        save_file(train(settings, start, batches), HERE / f"expected/{name}.safetensors", metadata)


if __name__ == "__main__":
    main()
