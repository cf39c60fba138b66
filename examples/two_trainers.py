"""Trains a PyTorch model in two processes, with its table and its dense weights on three servers.

Halfway through, a server is killed. The result is then compared with that of plain PyTorch in one process.
Run it with a Python that has lockstep and torch: python examples/two_trainers.py
"""

import multiprocessing
import os
import signal
import sys
import time

import lockstep
import lockstep.torch
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

WORDS = 5000
WIDTH = 16
BATCH = 256
STEPS = 200
TRAINERS = 2
TABLE_RATE = 20.0
DENSE_RATE = 0.2
TOLERANCE = 1e-4


class Classifier(nn.Module):
    def __init__(self, bag: nn.Module) -> None:
        super().__init__()
        self.bag = bag
        self.head = nn.Sequential(nn.Linear(WIDTH, 32), nn.Tanh(), nn.Linear(32, 1))

    def loss(self, step: int, part: slice) -> torch.Tensor:
        """This part's share of the batch's mean loss. A text is positive if most of its words are even."""
        random = torch.Generator().manual_seed(step)
        words = torch.randint(1, WORDS, (BATCH, 9), generator=random)
        words[torch.rand(words.shape, generator=random) < 0.3] = 0  # Padding.
        labels = ((words != 0) * (1 - 2 * (words % 2))).sum(1) > 0
        logits = self.head(self.bag(words[part])).squeeze(1)
        return (
            nn.functional.binary_cross_entropy_with_logits(logits, labels[part].float(), reduction="sum")
            / BATCH
        )


def train_a_lane(address: str, token: str, lane: int) -> None:
    torch.set_num_threads(1)
    with lockstep.Client(address, token=token) as client:
        model = Classifier(lockstep.torch.EmbeddingBag(client.open_table("words"), padding_idx=0, lane=lane))
        head = client.open_tensor("head")
        part = slice(lane * BATCH // TRAINERS, (lane + 1) * BATCH // TRAINERS)
        for step in range(STEPS):
            vector_to_parameters(torch.from_numpy(head.pull(step=step)), model.head.parameters())
            model.zero_grad()
            model.loss(step, part).backward()
            head.start_push(
                parameters_to_vector(each.grad for each in model.head.parameters()), step=step, lane=lane
            )
            lockstep.torch.step(model)
        client.barrier(TRAINERS)


def train_alone(model: Classifier) -> list[float]:
    optimizer = torch.optim.SGD(
        [
            {"params": model.bag.parameters(), "lr": TABLE_RATE},
            {"params": model.head.parameters(), "lr": DENSE_RATE},
        ]
    )
    losses = []
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = model.loss(step, slice(None))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> int:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    plain = Classifier(nn.EmbeddingBag(WORDS, WIDTH, padding_idx=0))
    ids = torch.arange(WORDS)
    weights = parameters_to_vector(plain.head.parameters()).detach()
    with lockstep.LocalCluster(servers=3, replicas=2) as cluster:
        client = cluster.connect()
        words = client.table(
            "words",
            WIDTH,
            lockstep.Optimizer("sgd", TABLE_RATE),
            lanes=TRAINERS,
            first_ids=ids,
            first_rows=plain.bag.weight.detach(),
        )
        head = client.tensor(
            "head", len(weights), lockstep.Optimizer("sgd", DENSE_RATE), lanes=TRAINERS, first_values=weights
        )
        spawn = multiprocessing.get_context("spawn")
        trainers = [
            spawn.Process(target=train_a_lane, args=(cluster.address, cluster.token, lane))
            for lane in range(TRAINERS)
        ]
        for trainer in trainers:
            trainer.start()
        while words.step() < STEPS // 2 and all(trainer.is_alive() for trainer in trainers):
            time.sleep(0.005)
        print(f"killing a server at step {words.step()} of {STEPS}")
        os.kill(cluster.server_pids()[0], signal.SIGKILL)
        for trainer in trainers:
            trainer.join()
        if any(trainer.exitcode != 0 for trainer in trainers):
            return 1
        theirs = torch.cat([torch.from_numpy(words.pull(ids)).flatten(), torch.from_numpy(head.pull())])

    losses = train_alone(plain)
    gap = (theirs - parameters_to_vector(plain.parameters())).abs().max().item()
    print(f"the loss fell from {losses[0]:.3f} to {losses[-1]:.3f}")
    print(f"after {STEPS} steps, no weight is further than {gap:.1e} from plain PyTorch's")
    return 0 if gap < TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
