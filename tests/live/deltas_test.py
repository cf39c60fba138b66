"""Exports of any checkpoint, deltas between them, and smaller rows."""

import json
import shutil
import unittest

import numpy as np
from workspace import SOURCE, Workspace, table


class DeltasTest(Workspace):
    def setUp(self):
        super().setUp()
        # Items come and go, so that rows expire.
        parts = [table(150, part, first_item=100 * part).partition("\n") for part in range(4)]
        self.write("train.csv", parts[0][0] + "\n" + "".join(part[2] for part in parts))
        self.train(
            "run",
            "train.epochs=1",
            "data.shuffle=false",
            "tables.expire_after=3",
            "output.checkpoint_every=4",
            "output.keep=9",
        )

    def described(self, folder):
        return json.loads(self.read(f"{folder}/model.json"))

    def test_a_base_with_its_deltas_is_the_whole_export(self):
        for rows in ("f32", "f16", "int8"):
            with self.subTest(rows):
                self.ask("export", "run", "--step=4", "--rows", rows, "-o", f"{rows}/a")
                self.ask("export", "run", "--step=8", "--since", f"{rows}/a", "-o", f"{rows}/b")
                self.ask("export", "run", "--since", f"{rows}/b", "-o", f"{rows}/c")
                self.ask("export", "run", "--rows", rows, "-o", "whole")
                self.ask("apply", f"{rows}/a", f"{rows}/b", f"{rows}/c", "-o", "applied")
                self.assertEqual(self.files("applied"), self.files("whole"))
                delta = self.described(f"{rows}/c")
                self.assertEqual(delta["parent"], self.described(f"{rows}/b")["model_checksum"])
                self.assertGreater(delta["removed_rows"], 0)

    def test_a_delta_holds_only_what_has_changed(self):
        self.ask("export", "run")
        delta = self.described(self.ask("export", "run", "--since", "run/export")["folder"])
        self.assertEqual(
            [delta[key] for key in ("changed_rows", "removed_rows", "changed_parameters")], [0, 0, 0]
        )

    def test_a_delta_may_follow_any_model(self):
        self.ask("export", "run", "-o", "whole")
        self.train("other", "model.kind=dlrm", "model.dim=8")
        self.ask("export", "other", "--rows=int8", "-o", "packed")
        for parent in ("other", "packed", SOURCE / "tests/cli/export-version-1"):
            self.ask("export", "run", "--since", parent, "--rows=f32", "-o", "delta")
            self.ask("apply", parent, "delta", "-o", "applied")
            self.assertEqual(self.files("applied"), self.files("whole"))

    def test_gaps_and_damage_are_refused(self):
        self.ask("export", "run", "--step=4", "-o", "a")
        self.ask("export", "run", "--step=8", "--since=a", "-o", "b")
        self.ask("export", "run", "--since=b", "-o", "c")
        self.refused("give every delta since the export, in order", "apply", "a", "c", "-o", "out")
        self.refused("this is not a delta", "apply", "a", "a", "-o", "out")
        self.refused("would overwrite", "apply", "a", "b", "-o", "a")
        self.refused("would overwrite", "export", "run", "--since=a", "-o", "a")
        self.refused("this is a delta", "predict", "b", "train.csv")
        self.refused("the latest are of steps 4, 8, 12", "export", "run", "--step=5")
        self.succeed("verify", "b")
        sound = self.read("b/delta.safetensors")
        (self.folder / "b/delta.safetensors").write_bytes(sound[:-1] + bytes([sound[-1] ^ 1]))
        self.refused("does not match its checksum", "apply", "a", "b", "c", "-o", "out")
        self.assertIn("does not match its checksum", self.call("verify", "b").stdout)
        shutil.rmtree(self.folder / "b")
        self.refused("put its parents beside it", "export", "run", "--since=c")
        self.assertFalse((self.folder / "out").exists())

    def test_smaller_rows_predict_nearly_the_same_and_can_be_trained_on(self):
        exact = self.predictions("run")
        for rows, tolerance in (("f16", 1e-4), ("int8", 1e-3)):
            self.ask("export", "run", "--rows", rows, "--tables", "--max-file-size=2KB", "-o", rows)
            self.assertEqual(self.described(rows)["tables"]["embedding"]["type"], rows)
            self.assertNotEqual(self.predictions(rows), exact)
            np.testing.assert_allclose(self.predictions(rows), exact, atol=tolerance)
            self.train(
                f"from-{rows}",
                f"model.init={rows}",
                "optimizer.rate=1e-30",
                "optimizer.tables.rate=1e-30",
                "train.epochs=1",
            )
            known = slice(-100, None)  # Ids that had expired get new rows.
            np.testing.assert_allclose(
                self.predictions(f"from-{rows}")[known], self.predictions(rows)[known], atol=1e-6
            )

    def test_a_series_goes_on_through_a_resume_and_is_cleared_with_its_run(self):
        flags = ["run", "job.toml", "--out=series", "--set=output.export_every=1"]
        self.ask(*flags, "--set=train.epochs=1")
        self.ask(*flags, "--set=train.epochs=7", "--resume")
        names = sorted(path.name for path in (self.folder / "series/exports").iterdir())
        self.assertEqual(
            [name for name in names if "whole" in name], ["00000033-step-34-whole", "00000066-step-67-whole"]
        )
        self.assertEqual(len(names), 84 - 33)
        self.ask("apply", *(f"series/exports/{name}" for name in names[33:]), "-o", "applied")
        self.ask("export", "series")
        self.assertEqual(self.files("applied"), self.files("series/export"))
        self.write("series/exports/notes.txt", "mine")
        self.ask("run", "job.toml", "--out=series", "--force")
        self.assertEqual(list(self.files("series/exports")), ["notes.txt"])


if __name__ == "__main__":
    unittest.main()
