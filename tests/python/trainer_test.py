"""The Trainer against a plain loop, and against itself on other processes."""

import copy
import json
import math
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import lockstep
import lockstep.torch
import torch
from lockstep.torch import Trainer
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

SCRIPT = Path(__file__).with_name("trainer_script.py")


class Case(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.dataset = TensorDataset(torch.randn(21, 4), torch.randn(21, 1))


class Processes(Case):
    def launch(self, name, processes, *arguments, restarts=0):
        """The fingerprints, or None if it failed."""
        torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        torchrun += [f"--nproc-per-node={processes}", f"--max-restarts={restarts}"]
        command = [
            sys.executable,
            *(torchrun if processes > 1 else []),
            SCRIPT,
            self.folder / name,
            *arguments,
        ]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=400, env=environment, check=False
        )
        self.log = done.stderr
        if done.returncode != 0:
            return None
        files = [self.folder / name / f"fingerprints-{rank}.json" for rank in range(processes)]
        (text,) = {each.read_text() for each in files}
        return json.loads(text)

    def test_the_same_bytes_on_any_count_through_kills_and_resizes(self):
        alone = self.launch("alone", 1)
        self.assertIsNotNone(alone, self.log)
        # One model is killed at each launch, and goes on in the next with another count.
        for processes, name in [(4, "transformer"), (2, "convolutional")]:
            self.assertIsNone(self.launch("killed", processes, "5"))
            self.assertTrue((self.folder / "killed" / name / "killed").exists(), self.log)
        self.assertEqual(self.launch("killed", 3, "5", restarts=1), alone, self.log)
        self.assertIn("ranker/checkpoints/step-4", self.log)


class Alone(Case):
    def train(self, epochs=2, stop_at=None, rate=0.1, batch_size=8, **options):
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 1))
        optimizer = torch.optim.Adam(self.model.parameters(), rate)
        trainer = Trainer(self.model, optimizer, **{"out": self.folder, "checkpoint_every": 1} | options)
        self.enterContext(mock.patch("sys.stderr"))
        for batch in trainer.batches(self.dataset, batch_size, epochs):
            if trainer.steps == stop_at:
                break
            trainer.step(batch, lambda lane: F.mse_loss(self.model(lane[0]), lane[1]))
        return trainer.fingerprint()

    def test_it_follows_a_plain_loop_with_uneven_lanes_and_tables(self):
        client = self.enterContext(lockstep.LocalCluster()).connect()
        theirs = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 1))
        rows = lockstep.torch.Embedding(client.table("rows", 4, lockstep.Optimizer("sgd", 0.3)))
        ours = nn.Sequential(rows, nn.Linear(4, 1))
        ours.load_state_dict(theirs.state_dict())
        optimizers = [torch.optim.SGD(each.parameters(), 0.3) for each in (ours, theirs)]
        schedulers = [torch.optim.lr_scheduler.ExponentialLR(each, 0.7) for each in optimizers]
        trainer = Trainer(ours, optimizers[0], lanes=4, clip_norm=0.5)
        for size in (13, 2, 8):
            batch = {"ids": torch.randint(9, (size,)), "y": torch.randn(size, 1)}
            loss = F.mse_loss(theirs(batch["ids"]), batch["y"])
            self.assertAlmostEqual(
                trainer.step(batch, lambda lane: F.mse_loss(ours(lane["ids"]), lane["y"])), loss.item(), 5
            )
            optimizers[1].zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
            optimizers[1].step()
            for each in schedulers:
                each.step()
        torch.testing.assert_close(ours(torch.arange(9)), theirs(torch.arange(9)))
        client.table("another's", 4)
        self.assertRaisesRegex(
            ValueError, "a cluster of its own", Trainer, ours, optimizers[0], out=self.folder
        )

    def test_a_buffer_is_the_mean_of_the_lanes(self):
        model = nn.BatchNorm1d(4)
        x = self.dataset.tensors[0][:11]
        Trainer(model, torch.optim.SGD(model.parameters()), lanes=2).step(
            x, lambda lane: model(lane).sin().mean()
        )
        torch.testing.assert_close(model.running_mean, 0.1 * x.mean(0))
        torch.testing.assert_close(model.running_var, 0.9 + 0.1 * (6 * x[:6].var(0) + 5 * x[6:].var(0)) / 11)
        self.assertEqual(model.num_batches_tracked, 1)

    def test_each_sample_comes_once_an_epoch_through_a_resume(self):
        def epochs(out, stop_at=None, workers=0):
            model, seen = nn.Linear(1, 1), []
            trainer = Trainer(model, torch.optim.SGD(model.parameters()), out=out, checkpoint_every=1)
            for batch in trainer.batches(range(21), 8, 2, num_workers=workers):
                if trainer.steps == stop_at:
                    break
                trainer.step(batch, lambda lane: seen.extend(lane.tolist()) or model.bias.sum())
            return seen

        whole = epochs(None)
        self.assertEqual([sorted(whole[:21]), sorted(whole[21:])], [list(range(21))] * 2)
        self.assertNotEqual(whole[:21], whole[21:])
        self.assertEqual(epochs(self.folder, 4) + epochs(self.folder, workers=1), whole)

    def test_a_loop_over_its_own_batches_skips_what_was_done(self):
        def losses(out, steps):
            torch.manual_seed(0)
            model = nn.Linear(4, 1)
            average = copy.deepcopy(model)
            trainer = Trainer(
                model,
                torch.optim.Adam(model.parameters()),
                out=out,
                checkpoint_every=2,
                state={"average": average},
            )
            found = []
            for x in self.dataset.tensors[0].split(3)[:steps]:
                found.append(
                    trainer.step(x, lambda lane: (model(lane) * average.bias.detach()).square().mean())
                )
                average.bias.data += 1
            return found

        whole = losses(None, 7)
        losses(self.folder, 5)
        resumed = losses(self.folder, 7)
        self.assertEqual((all(map(math.isnan, resumed[:4])), resumed[4:]), (True, whole[4:]))

    def test_a_run_goes_on_for_more_epochs_and_past_damage(self):
        whole = self.train(3, out=None)
        self.assertNotEqual(self.train(2), whole)
        checkpoints = self.folder / "checkpoints"
        self.assertEqual(sorted(each.name for each in checkpoints.iterdir()), ["step-5", "step-6"])
        (checkpoints / "step-6/state.pt").write_bytes(b"")
        with self.assertWarnsRegex(UserWarning, "step-6 is damaged"):
            self.assertEqual(self.train(3), whole)
        self.assertEqual(self.train(3), whole)
        for each in checkpoints.glob("step-*/trainer.json"):
            each.write_text(each.read_text().replace('"taken": ', '"taken": 1'))
        self.assertRaisesRegex(ValueError, "no checkpoint is whole", self.train, 3)

    def test_a_resume_that_would_give_other_bytes_is_refused(self):
        self.train(stop_at=4)
        for message, options in [
            ("lanes is 4 here, but 8", {"lanes": 4}),
            ("lr of optimizer 0 is 0.2", {"rate": 0.2}),
            ("batch_size is 4", {"batch_size": 4}),
            ("4 were done", {"epochs": 1}),
        ]:
            self.assertRaisesRegex(ValueError, message, self.train, **options)
        with mock.patch("torch.__version__", "1.0"):
            self.assertRaisesRegex(ValueError, "PyTorch is 1.0.*mixed=True", self.train)
            self.train(mixed=True)

    def test_mistakes(self):
        model = nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters())
        self.assertRaisesRegex(ValueError, "power of two", Trainer, model, optimizer, lanes=3)
        self.assertRaisesRegex(ValueError, "the model lacks", Trainer, nn.Linear(1, 1), optimizer)
        trainer = Trainer(model, optimizer)
        self.assertRaisesRegex(TypeError, "mean loss", trainer.step, torch.ones(16, 4), model)
        self.assertRaisesRegex(
            ValueError, "a row for each sample", trainer.step, (torch.ones(2), torch.ones(3)), model
        )
        self.assertRaisesRegex(
            TypeError, "DataLoader", next, trainer.batches(torch.utils.data.DataLoader(range(3)), 2)
        )


if __name__ == "__main__":
    unittest.main()
