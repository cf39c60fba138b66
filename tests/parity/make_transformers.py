"""Trains gpt.toml and encoder.toml in PyTorch, and writes the losses and weights that parity_test.cc expects.

Run it again whenever the first weights change:  ./dev build && ./dev python tests/parity/make_transformers.py
"""

import argparse
import itertools
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from make_expected import HERE, TABLE, Batch, Weights, first_weights, read_batches
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

Job = dict[str, Any]


class Model:
    def __init__(self, job: Job, start: Weights) -> None:
        self.job = job
        self.blocks = [f"blocks.{i}." for i in range(job["model"].get("blocks", 0))]
        self.weights = {name: tensor.requires_grad_() for name, tensor in start.items()}

    def linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def norm(self, name: str, x: Tensor) -> Tensor:
        return functional.layer_norm(
            x, x.shape[-1:], self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        )

    def attention(self, block: str, x: Tensor, *, causal: bool) -> Tensor:
        heads = self.job["model"]["heads"]
        q, k, v = self.linear(block + "qkv", x).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
        return self.linear(block + "out", mixed.transpose(1, 2).flatten(2))

    def gpt_loss(self, windows: Tensor) -> Tensor:
        x = self.weights["tokens.weight"][windows[:, :-1]] + self.weights["tokens.positions"]
        for block in self.blocks:
            x = x + self.attention(block, self.norm(block + "norm1", x), causal=True)
            up = self.linear(block + "up", self.norm(block + "norm2", x))
            x = x + self.linear(block + "down", functional.gelu(up, approximate="tanh"))
        logits = functional.linear(self.norm("norm", x), self.weights["tokens.weight"])
        return functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())

    def encoder_loss(self, batch: Batch) -> Tensor:
        slopes = self.weights["number_vectors.weight"]
        numbers = batch.numbers[..., None] * slopes + self.weights["number_offsets.bias"].view_as(slopes)
        x = torch.cat([self.weights[TABLE][batch.rows], numbers], dim=1)
        for block in self.blocks:
            x = x + self.norm(block + "norm", self.attention(block, x, causal=False))
            x = x + self.linear(block + "down", self.linear(block + "up", x).relu()).relu()
        return functional.binary_cross_entropy_with_logits(self.linear("head", x).amax(1)[:, 0], batch.labels)

    def train(self, loss_of: Callable[[Any], Tensor], batches: Iterable[Any]) -> Weights:
        """Plain SGD, so that the weights move by the gradients themselves."""
        optimizer = torch.optim.SGD(self.weights.values(), self.job["optimizer"]["rate"])
        losses = []
        for batch in itertools.islice(itertools.cycle(batches), self.job["train"]["steps"]):
            optimizer.zero_grad()
            loss = loss_of(batch)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return {name: tensor.detach() for name, tensor in self.weights.items()} | {
            "losses": torch.tensor(losses)
        }


def trained(kind: str, program: Path) -> Weights:
    job = tomllib.loads((HERE / f"{kind}.toml").read_text())
    start = first_weights(program, f"{kind}.toml")
    if kind == "encoder":
        batches = read_batches(start.pop("embedding.ids").tolist())
        model = Model(job, start)
        return model.train(model.encoder_loss, batches)
    context = job["model"]["context"]
    windows = torch.tensor(list((HERE / "clicks.csv").read_bytes())).unfold(0, context + 1, context)
    model = Model(job, start)
    return model.train(model.gpt_loss, windows.split(job["train"]["batch"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=HERE.parents[1] / "build/lockstep")
    for kind in ("encoder", "gpt"):
        weights = trained(kind, parser.parse_args().program)
        save_file(weights, HERE / f"expected/{kind}.safetensors", {"settings": ""})


if __name__ == "__main__":
    main()
