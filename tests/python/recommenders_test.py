"""Histories, tasks and retrieval give one answer from a file and from a data frame."""

import os
import tempfile
import unittest
from pathlib import Path

import lockstep
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from numpy.testing import assert_allclose, assert_array_equal

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
VISITS = EXAMPLES / "visits.csv"


def typed_visits():
    frame = pd.read_csv(VISITS, parse_dates=["time"])
    frame["history"] = [each.split("|") if isinstance(each, str) else [] for each in frame["history"]]
    frame["picture"] = [np.array(each.split(), np.float32) for each in frame["picture"]]
    return frame


class RecommendersTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        os.environ["LOCKSTEP_CACHE_DIR"] = str(self.folder / "cache")

    def train(self, example, data=VISITS):
        out = self.folder / data.suffix[1:]
        changes = {"data.train": str(data), "train.steps": 20, "cluster.device": "cpu"}
        lockstep.run(EXAMPLES / f"{example}.toml", changes, out=out, force=True)
        return out

    def test_parquet_trains_the_model_of_the_csv_file(self):
        typed_visits().to_parquet(self.folder / "visits.parquet")
        for example in ("histories", "two-tasks", "two-towers"):
            with self.subTest(example):
                runs = self.train(example), self.train(example, self.folder / "visits.parquet")
                first, second = (lockstep.Model(run).embed(VISITS, "features")["vector"] for run in runs)
                assert_array_equal(first, second)

    def test_each_task_has_its_predictions_from_any_table(self):
        model = lockstep.Model(self.train("two-tasks"))
        self.assertEqual(model.tasks, {"clicked": ("binary", ["0", "1"]), "seconds": ("regression", [])})
        expected = model.predict_file(VISITS)
        self.assertAlmostEqual(expected["seconds"].mean(), 30, delta=5)
        frame = typed_visits()
        for table in (frame, pa.table(frame), pl.from_pandas(frame)):
            for task, answers in model.predict(table).items():
                assert_array_equal(answers, expected[task])

    def test_a_matrix_is_a_column_of_vectors(self):
        model = lockstep.Model(self.train("histories"))
        frame = typed_visits()
        columns = {name: frame[name] for name in frame} | {"picture": np.stack(frame["picture"])}
        assert_array_equal(model.predict(columns), model.predict_file(VISITS))

    def test_recommendations_are_the_largest_products_of_the_vectors(self):
        model = lockstep.Model(self.train("two-towers"))
        frame = typed_visits()
        best = pd.DataFrame(model.recommend(frame, top=3))
        pd.testing.assert_frame_equal(best, pd.DataFrame(model.recommend(VISITS, top=3)))
        items = frame["item"].unique()
        users = model.embed(pa.table(frame), "user")
        scores = users["vector"] @ model.embed({"item": list(items)}, "item")["vector"].T
        for user, row in zip(users["user"], scores, strict=True):
            unseen = row[~np.isin(items, frame["item"][frame["user"] == user])]
            assert_allclose(best["score"][best["user"] == user], np.sort(unseen)[:-4:-1], atol=1e-5)
        self.assertEqual(set(model.recommend(frame, items=["i3"])["item"]), {"i3"})
        with self.assertRaisesRegex(ValueError, "use recommend"):
            model.predict(frame)


if __name__ == "__main__":
    unittest.main()
