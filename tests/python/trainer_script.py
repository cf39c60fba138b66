"""A user's training script, for trainer_test.py: trainer_script.py OUT [STEP AT WHICH RANK 1 IS KILLED].

It trains each model in turn, and each process leaves its fingerprints in OUT.
"""

import json
import os
import signal
import sys
from pathlib import Path

import lockstep
import lockstep.torch
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

SAMPLES = 44


class Noisy(torch.utils.data.Dataset):
    def __init__(self, shape):
        self.x = torch.randn(SAMPLES, *shape)

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        return self.x[index] + 0.1 * torch.rand(()) + 0.1 * np.random.rand(), index % 3


class Ranker(nn.Module):
    """Tables, a sparse gradient, and a weight that only some lanes use."""

    def __init__(self, client):
        super().__init__()
        rule = lockstep.Optimizer("adagrad", 0.1)
        tables = {
            "a": client.table("a", 4, rule, init_scale=0.1),
            "b": client.table("b", 4, rule, lanes=2, min_count=2),
        }
        self.tables = lockstep.torch.EmbeddingBagCollection(tables)
        self.sparse, self.rare, self.head = nn.Embedding(50, 4, sparse=True), nn.Linear(4, 4), nn.Linear(4, 3)

    def forward(self, x):
        ids = (x.abs() * 10).long().clamp(max=49)
        y = sum(self.tables({"a": ids << 40, "b": ids}).values()) + self.sparse(ids[:, 0])
        return self.head(self.rare(y) if x[0, 0] > 1 else y)


def transformer():
    block = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.2, batch_first=True)
    return nn.Sequential(nn.TransformerEncoder(block, 2), nn.Flatten(), nn.Linear(96, 3))


def convolutional():
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3)
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def train(model, shape, out, fatal_step):
    dataset = Noisy(shape)
    optimizer = (
        torch.optim.SGD(model.parameters(), 0.05, 0.9)
        if isinstance(model, Ranker)
        else torch.optim.AdamW(model.parameters())
    )
    by_step = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: np.cos(step / 20))
    by_epoch = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    clip = (
        {}
        if isinstance(model, Ranker)
        else {"clip_norm": 0.5, "scaler": torch.amp.GradScaler("cpu", growth_interval=2)}
    )
    trainer = lockstep.torch.Trainer(model, optimizer, lanes=8, seed=3, out=out, checkpoint_every=2, **clip)

    def loss_of(lane):
        if trainer.steps == fatal_step and trainer.rank == 1 and not (out / "killed").exists():
            (out / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        with torch.autocast("cpu", enabled=trainer.steps % 2 == 0):
            return F.cross_entropy(model(lane[0]), lane[1])

    for _ in range(3):
        for batch in trainer.batches(dataset, batch_size=16):
            trainer.step(batch, loss_of)
            by_step.step()
        by_epoch.step()
    return trainer.fingerprint()


def main(out, fatal_step):
    client = lockstep.torch.connect()
    fingerprints = {}
    for name, make, shape in [
        ("transformer", transformer, (6, 16)),
        ("convolutional", convolutional, (2, 6, 6)),
        ("ranker", lambda: Ranker(client), (3,)),
    ]:
        torch.manual_seed(0)
        fingerprints[name] = train(make(), shape, out / name, fatal_step)
    (out / f"fingerprints-{os.environ.get('RANK', 0)}.json").write_text(json.dumps(fingerprints))
    if torch.distributed.is_initialized():
        torch.distributed.barrier()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else None)
