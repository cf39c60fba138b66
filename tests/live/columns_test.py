"""Columns that are added and dropped under model.init."""

import random
import unittest

import numpy as np
from workspace import Workspace, setting

KINDS = {
    "linear": "",
    "fm": "",
    "deepfm": "hidden = [16]",
    "mlp": "hidden = [16], batch_norm = false",
    "dlrm": "bottom = [8], top = [16]",
    "dcn": "hidden = [16], cross = 2",
    "mmoe": "hidden = [8], top = [8], experts = 2",
}
# So low a rate changes no weight that is not zero, and leaves the others as good as zero.
STILL = ["optimizer.rate=1e-30", "optimizer.tables.rate=1e-30"]


class ColumnsTest(Workspace):
    def write_columns(self, name, columns):
        """Only the columns named "b" and "n" tell the label."""
        dice = random.Random(1)
        lines = [",".join(["label", *columns])]
        for _ in range(600):
            cells = {name: f"v{dice.randrange(8)}" for name in "abc"} | {
                name: dice.choice(["", *[f"{dice.random():.3f}"] * 9]) for name in "mno"
            }
            cells |= {"tags": f"t{dice.randrange(5)}|t{dice.randrange(5)}", "b_": cells["b"]}
            cells |= {f"w{at}": f"{dice.gauss(0, 1):.2f}" for at in range(120)}
            label = int(int(cells["b"][1]) % 2 + float(cells["n"] or 0) > 1)
            lines.append(",".join([str(label), *(cells[name] for name in columns)]))
        self.write(name, "\n".join(lines) + "\n")

    def choose(self, kind):
        sizes = ", ".join(
            filter(None, [f'kind = "{kind}"', "dim = 4" if kind != "linear" else "", KINDS[kind]])
        )
        self.write(
            "job.toml",
            f'data.label = "label"\ndata.train = "old.csv"\nmodel = {{ {sizes} }}\n'
            'train = { batch = 50, epochs = 3 }\ncluster = { device = "cpu", threads = 1 }\n',
        )

    def expect_same_start(self, old, new, *more):
        self.write_columns("old.csv", old)
        self.write_columns("new.csv", new)
        self.ask("run", "job.toml", "--out=old", "--force")
        flags = setting("data.train=new.csv", "model.init=old", "train.epochs=1", *STILL, *more)
        self.assertIn(
            "which model.init did not", self.succeed("run", "job.toml", "--out=new", "--force", *flags).stderr
        )
        np.testing.assert_allclose(
            self.predictions("new", "new.csv"), self.predictions("old", "old.csv"), atol=2e-6
        )

    def test_every_kind_starts_from_the_old_predictions(self):
        for kind in KINDS:
            with self.subTest(kind):
                self.choose(kind)
                self.expect_same_start("acmo", [*"abcmno", "tags"], 'data.bags={ tags = "|" }')

    def test_the_first_number_or_category_may_be_added(self):
        for kind in ("deepfm", "dlrm"):
            for old in ("ac", "mo"):
                with self.subTest(kind=kind, old=old):
                    self.choose(kind)
                    self.expect_same_start(old, "abcmno")

    def test_a_broad_factorization_machine_keeps_its_mean_of_buckets(self):
        self.choose("fm")
        wide = [f"w{at}" for at in range(120)]
        self.expect_same_start(["a", *wide], [*"amno", *wide])
        self.assertIn(b"buckets.mean", self.read("new/model.safetensors"))

    def test_added_columns_are_learnt_alike_on_any_workers_and_stay_through_later_runs(self):
        self.choose("deepfm")
        self.write_columns("old.csv", "acmo")
        self.write_columns("new.csv", "abcmno")
        before = self.train("old")
        flags = ["data.train=new.csv", "model.init=old", "optimizer.rate=0.02"]
        self.assertLess(self.train("new", *flags)["train_loss"], 0.7 * before["train_loss"])
        self.train("spread", *flags, "cluster.workers=3")
        self.ask("run", "new/job.toml", "--out=again")
        for other in ("spread", "again"):
            self.assertEqual(self.read(f"{other}/model.safetensors"), self.read("new/model.safetensors"))
        self.train("later", "data.train=new.csv", "model.init=new", *STILL)
        np.testing.assert_allclose(
            self.predictions("later", "new.csv"), self.predictions("new", "new.csv"), atol=1e-6
        )

    def test_a_dropped_column_leaves_what_the_others_have_learnt(self):
        self.write_columns("old.csv", "abcmno")
        self.write_columns("new.csv", "bcno")
        for kind in ("deepfm", "dlrm", "dcn"):
            with self.subTest(kind):
                self.choose(kind)
                self.train(kind, "optimizer.rate=0.02")
                flags = ["run", "job.toml", "--force", *setting(f"model.init={kind}", *STILL)]
                log = self.succeed(*flags, "--out=gone", "--set=data.train=new.csv").stderr
                self.assertIn('no longer reads "m", "a"', log)
                self.succeed(*flags, "--out=ignored", '--set=data.ignore=["a", "m"]')
                self.assertEqual(self.predictions("gone", "new.csv"), self.predictions("ignored", "new.csv"))
                self.assertGreater(self.ask("eval", "gone", "new.csv")["auc"], 0.9)

    def test_what_cannot_carry_over_is_refused(self):
        self.choose("mlp")
        self.write("old.csv", "label,price,user\n1,2.5,a\n0,3.5,b\n")
        self.write("renamed.csv", "label,prices,user\n1,2.5,a\n0,3.5,b\n")
        self.train("old")
        flags = ["check", "job.toml", *setting("model.init=old", "data.train=renamed.csv")]
        self.refused('did you mean "prices"', *flags)
        self.succeed(*flags, '--set=data.numbers=["prices"]')
        self.refused("the same sizes", *flags, '--set=data.numbers=["prices"]', "--set=model.hidden=[8]")


if __name__ == "__main__":
    unittest.main()
