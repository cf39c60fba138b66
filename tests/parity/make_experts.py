"""Trains experts.toml in PyTorch, and writes the losses and weights that parity_test.cc expects.

Run it again whenever the first weights change:  ./dev build && ./dev python tests/parity/make_experts.py
"""

import argparse
import tomllib
from pathlib import Path

import torch
from make_expected import HERE, TABLE, Batch, first_weights, read_batches
from make_transformers import Model
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional


def loss_of(model: Model, batch: Batch) -> Tensor:
    weights = model.weights
    features = torch.cat([weights[TABLE][batch.rows].flatten(1), batch.numbers], dim=1)
    hidden = functional.linear(
        model.linear("first", features).tanh(), weights["first.weight"], weights["second.bias"]
    )
    shares = model.linear("gate", features).softmax(1)
    answers = torch.einsum("bi,eio->beo", hidden, weights["experts.weight"]).relu()
    scores = model.linear("score", (shares[..., None] * answers).sum(1))
    return (
        functional.binary_cross_entropy_with_logits(scores[:, 0], batch.labels) + 0.5 * shares.square().mean()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=HERE.parents[1] / "build/lockstep")
    start = first_weights(parser.parse_args().program, "experts.toml")
    batches = read_batches(start.pop("embedding.ids").tolist())
    model = Model(tomllib.loads((HERE / "experts.toml").read_text()), start)
    weights = model.train(lambda batch: loss_of(model, batch), batches)
    save_file(weights, HERE / "expected/experts.safetensors", {"settings": ""})


if __name__ == "__main__":
    main()
