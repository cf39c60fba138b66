"""Times lockstep.torch.Trainer beside DistributedDataParallel on the same micro-batches, as JSON lines.

The two take turns, a step at a time, in the same processes. A ratio is the median of those pairs' ratios.
"""

import argparse
import contextlib
import copy
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch
from runs import ROOT, build, report
from torch import nn
from torch.nn import functional

LANES = 8
WARM_UP = 3


def transformer() -> tuple[nn.Module, torch.Tensor]:
    block = nn.TransformerEncoderLayer(256, 4, 1024, dropout=0.1, batch_first=True)
    layers = nn.Embedding(1000, 256), nn.TransformerEncoder(block, 4), nn.Flatten(), nn.Linear(64 * 256, 10)
    return nn.Sequential(*layers), torch.randint(1000, (32, 64))


def convolutional() -> tuple[nn.Module, torch.Tensor]:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in [(3, 32, 1), (32, 64, 2), (64, 64, 1), (64, 128, 2), (128, 128, 1)]:
        layers += nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)), torch.randn(
        128, 3, 32, 32
    )


def race(make: Callable[[], tuple[nn.Module, torch.Tensor]], steps: int) -> None:
    import lockstep.torch

    torch.manual_seed(0)
    model, x = make()
    y, twin = torch.randint(10, (len(x),)), copy.deepcopy(model)
    trainer = lockstep.torch.Trainer(model, torch.optim.AdamW(model.parameters()), lanes=LANES)
    replica = nn.parallel.DistributedDataParallel(twin, gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(twin.parameters())
    own = list(zip(x.chunk(LANES), y.chunk(LANES), strict=True))[trainer.rank :: trainer.processes]

    def ours() -> None:
        torch.use_deterministic_algorithms(True)
        trainer.step((x, y), lambda lane: functional.cross_entropy(model(lane[0]), lane[1]))

    def theirs() -> None:
        torch.use_deterministic_algorithms(False)
        optimizer.zero_grad()
        for number, (inputs, labels) in enumerate(own, start=1):
            with replica.no_sync() if number < len(own) else contextlib.nullcontext():
                (functional.cross_entropy(replica(inputs), labels) / len(own)).backward()
        optimizer.step()

    def timed(step: Callable[[], None]) -> float:
        torch.distributed.barrier()
        began = time.perf_counter()
        step()
        return 1e3 * (time.perf_counter() - began)

    pairs = [(timed(ours), timed(theirs)) for _ in range(WARM_UP + steps)][WARM_UP:]
    if trainer.rank == 0:
        trainer_ms, ddp_ms = (round(statistics.median(each), 1) for each in zip(*pairs, strict=True))
        ratio = round(statistics.median(one / other for one, other in pairs), 3)
        report(
            f"trainer-{make.__name__}",
            processes=trainer.processes,
            trainer_ms=trainer_ms,
            ddp_ms=ddp_ms,
            ratio=ratio,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, choices=[2, 4, 8], default=2)
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()
    if "RANK" in os.environ:
        for make in (transformer, convolutional):
            race(make, arguments.steps)
        return
    build("python-package")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "build/python"), "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(
        [*torchrun, f"--nproc-per-node={arguments.processes}", *sys.argv], env=environment, check=True
    )


if __name__ == "__main__":
    main()
