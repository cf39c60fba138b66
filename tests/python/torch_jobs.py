"""Trains a module as a job and in PyTorch, on one batch again and again."""

import csv
import json
import os
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import lockstep
import lockstep.torch
import torch

STEPS = 20


def _rows_of(column):
    return column if isinstance(column, list) else (column.flatten(1) if column.ndim > 2 else column).tolist()


def write_table(path, columns):
    """A column of several elements has a list in each cell."""
    cells = [[json.dumps(cell) for cell in (_rows_of(each))] for each in columns.values()]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*cells, strict=True)])


class JobCase(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        torch.set_num_threads(1)
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(mock.patch.dict(os.environ, LOCKSTEP_CACHE_DIR=str(self.folder / "cache")))
        self.program = self.folder / "model.lockstep"
        self.run_folder = self.folder / "run"

    def train(self, batch, file="rows.csv", workers=1, **keys):
        (self.folder / "job.toml").write_text(
            f'data.train = "{file}"\nmodel = {{ kind = "torch", program = "model.lockstep" }}\n'
            f'train = {{ batch = {batch}, steps = {STEPS}, lanes = 2 }}\ncluster.device = "cpu"\n'
            'optimizer = { kind = "sgd", rate = 0.05 }\n'
        )
        keys = {key.replace("__", "."): value for key, value in keys.items()}
        with mock.patch("sys.stderr"):
            return lockstep.run(
                self.folder / "job.toml", keys, out=self.run_folder, workers=workers, force=True
            )

    def stored_layers(self):
        from safetensors import safe_open

        with safe_open(self.program, "numpy") as file:
            return [layer["op"] for layer in json.loads(file.metadata()["lockstep.program"])["layers"]]

    def assert_follows(self, model, loss_of, optimizer=None, tolerance=2e-5):
        """The run must have the weights that PyTorch comes to, which must be other than the first."""
        optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.05)
        first = {name: each.clone() for name, each in model.state_dict().items()}
        for _ in range(STEPS):
            optimizer.zero_grad()
            loss_of().backward()
            optimizer.step()
        expected = {
            name: each.clone() for name, each in model.state_dict().items() if each.is_floating_point()
        }
        self.assertGreater(
            max((each - first[name]).abs().max() for name, each in expected.items()), 50 * tolerance
        )
        model.load_state_dict(first)
        model.load_state_dict(lockstep.torch.trained_state(model, self.run_folder))
        found = {name: model.state_dict()[name] for name in expected}
        torch.testing.assert_close(found, expected, atol=tolerance, rtol=0)
        return max(float((found[name] - each).abs().max()) for name, each in expected.items())

    def follow_table(self, model, inputs, label, loss, *, table=None, columns=None, own_loss=True, **keys):
        write_table(self.folder / "rows.csv", {**(table or inputs), "label": label})
        given = {"loss": loss, "labels": label} if own_loss else {}
        lockstep.torch.export(model, inputs, self.program, columns=columns, **given)
        self.train(len(label), **keys)
        return self.assert_follows(model, lambda: loss(model(**inputs), label))

    def follow_text(self, model, context, example_of, loss_of, file="text.txt"):
        """`example_of` and `loss_of` take the tokens, and the next ones."""
        text = torch.randint(97, 110, (4 * context + 1,))
        text.numpy().astype("<u2" if file.endswith(".bin") else "u1").tofile(self.folder / file)
        tokens, following = text[:-1].view(4, -1), text[1:].view(4, -1)
        lockstep.torch.export(model, example_of(tokens, following), self.program)
        self.train(4, file, data__shuffle=False)
        return self.assert_follows(model, lambda: loss_of(tokens, following))
