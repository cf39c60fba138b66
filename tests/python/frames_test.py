"""A table gives one model and one set of predictions, however it is saved or handed over."""

import datetime as dt
import json
import os
import random
import tempfile
import unicodedata
import unittest
import uuid
from decimal import Decimal
from pathlib import Path

import lockstep
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.testing import assert_array_equal

ROWS = 120
FIRST_RULE = Path(__file__).resolve().parent / "rule-1"


def random_table(seed):
    rng = random.Random(seed)

    def column(make, kind):
        pool = [make() for _ in range(6)] + [None] * rng.randrange(2)
        return pa.array([rng.choice(pool) for _ in range(ROWS)], kind)

    def moment():
        return dt.datetime(rng.choice([1960, 2024]), 2, 29) + dt.timedelta(
            seconds=rng.choice([0, 3601, 86399.25])
        )

    def word():
        return "".join(rng.choices(["é", "ñ", "ệ", "한", "q", ",", '"', "'", "x\\y", "a b", "😀"], k=3)) + "z"

    unit = rng.choice(["ms", "us", "ns"])
    return pa.table(
        {
            "member": column(lambda: rng.random() < 0.5, pa.bool_()),
            "day": column(lambda: moment().date(), rng.choice([pa.date32(), pa.date64()])),
            "at": column(moment, pa.timestamp(unit, rng.choice([None, "UTC", "Asia/Kolkata"]))),
            "clock": column(lambda: moment().time(), pa.time64("us")),
            "shop_id": column(lambda: rng.randrange(-9, 10**15), pa.int64()),
            "hash_id": pa.array([2**64 - 1 - rng.randrange(6) for _ in range(ROWS)], pa.uint64()),
            "order_id": column(lambda: Decimal(rng.randrange(10**20)), pa.decimal128(30, rng.choice([0, 2]))),
            "tier_id": column(lambda: float(rng.randrange(10**6)), rng.choice([pa.float32(), pa.float64()])),
            "price": column(lambda: Decimal(rng.randrange(-(10**5), 10**5)) / 100, pa.decimal128(9, 2)),
            "score": column(lambda: rng.gauss(0, 1) * 10 ** rng.randrange(-6, 5), pa.float32()),
            "ratio": column(rng.random, pa.float64()),
            "städte": column(word, pa.string()),
            "token": column(lambda: uuid.UUID(int=rng.getrandbits(128)).bytes, pa.uuid()),
            "digest": column(lambda: b"\xff" + rng.randbytes(6) + b" ", pa.binary(8)),
            "seen": column(lambda: rng.sample(range(99), rng.randrange(4)), pa.list_(pa.int32())),
            "tags": column(lambda: [word() for _ in range(rng.randrange(3))], pa.list_(pa.string())),
            "label": pa.array([row % 3 == 0 for row in range(ROWS)]),
        }
    )


def with_columns(table, **columns):
    for name, values in columns.items():
        table = table.set_column(table.column_names.index(name), name, values)
    return table


def with_texts_for_bytes(table):
    return with_columns(
        table,
        token=pa.array([each and str(each).upper() for each in table["token"].to_pylist()]),
        digest=pa.array([each and each.hex() for each in table["digest"].to_pylist()]),
    )


def in_other_types(table):
    apart = [each and unicodedata.normalize("NFD", each) for each in table["städte"].to_pylist()]
    return with_columns(
        table,
        day=table["day"].cast(pa.timestamp("ms")),
        shop_id=table["shop_id"].cast(pa.float64()),
        order_id=table["order_id"].cast(pa.decimal256(50, 4)),
        score=table["score"].cast(pa.float64()),
        städte=pa.array(apart).dictionary_encode(),
        seen=table["seen"].cast(pa.large_list(pa.decimal128(12, 1))),
    ).rename_columns([name.upper() for name in table.column_names])


def save_arrow(path, table, kind=pa.ipc.new_file, rows=50, compression=None):
    with kind(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, max_chunksize=rows)
    return path


def save_every_way(table, folder):
    texts = with_texts_for_bytes(table)
    pq.write_table(table, folder / "arrow.parquet", row_group_size=50)
    pq.write_table(in_other_types(table), folder / "int96.parquet", use_deprecated_int96_timestamps=True)
    pl.from_arrow(texts).write_parquet(folder / "polars.parquet")
    save_arrow(folder / "lz4.feather", in_other_types(table), compression="lz4")
    save_arrow(folder / "stream.arrow", table, pa.ipc.new_stream, compression="zstd")
    pl.from_arrow(texts).write_ipc(folder / "polars.arrow")
    texts.to_pandas().to_csv(folder / "pandas.csv", index=False)
    pd.DataFrame(texts.to_pylist()).to_csv(folder / "python.tsv.gz", sep="\t", index=False, na_rep="NA")
    pl.from_arrow(texts).write_ndjson(folder / "polars.jsonl")
    rows = [{name: value for name, value in row.items() if value is not None} for row in texts.to_pylist()]
    (folder / "python.jsonl").write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))
    return sorted(folder.iterdir())


def in_memory(table):
    texts = with_texts_for_bytes(table)
    return {
        "Arrow": table,
        "Arrow in other types": in_other_types(table),
        "Arrow in slices": pa.concat_tables([table.slice(0, 7), table.slice(7, 0), table.slice(7)]),
        "a reader": table.to_reader(max_chunksize=13),
        "Arrow's columns": dict(zip(table.column_names, table.columns, strict=True)),
        "pandas": table.to_pandas().assign(unread=[1, "a", {}] * (ROWS // 3)),
        "pandas over Arrow": texts.to_pandas(types_mapper=pd.ArrowDtype),
        "Polars": pl.from_arrow(texts).with_columns(pl.col("städte").cast(pl.Categorical)),
        "lists": table.to_pydict(),
        "NumPy": {name: texts[name].to_numpy() for name in table.column_names},
    }


class FramesTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        os.environ["LOCKSTEP_CACHE_DIR"] = str(self.folder / "cache")
        self.job = self.folder / "job.toml"
        self.job.write_text('model.kind = "fm"\ntrain.steps = 8\ncluster.device = "cpu"\n')

    def train(self, path, **keys):
        out = self.folder / "run"
        data = {f"data.{key}": value for key, value in keys.items()}
        lockstep.run(self.job, {"data.train": str(path), **data}, out=out, workers=1, force=True)
        return out / "model.safetensors"

    def test_every_route_gives_one_model_and_its_predictions(self):
        for seed in range(4):
            table = random_table(seed)
            (self.folder / str(seed)).mkdir()
            files = save_every_way(table, self.folder / str(seed))
            expected = self.train(files[0]).read_bytes()
            for file in files[1:]:
                with self.subTest(seed=seed, trained_on=file.name):
                    self.assertTrue(self.train(file).read_bytes() == expected)
            model = lockstep.Model(self.train(files[0]))
            self.assertEqual(len(model.columns), table.num_columns - 1)
            answers = model.predict_file(files[0])
            self.assertGreater(len(set(answers)), ROWS // 2)
            for file in files[1:]:
                with self.subTest(seed=seed, predicted_from=file.name):
                    assert_array_equal(model.predict_file(file), answers)
            for name, frame in in_memory(table).items():
                with self.subTest(seed=seed, predicted_from=name):
                    assert_array_equal(model.predict(frame), answers)

    def test_an_arrow_file_is_read_whole_or_refused(self):
        rng = np.random.default_rng(0)
        count = 20_000  # One batch of them comes in several slices.
        table = pa.table(
            {
                "unread": pa.array([{"a": 1}] * count),
                "word": rng.choice(["to", "be", None, "or not"], count),
                "seen": [list(range(size)) for size in rng.integers(3, size=count)],
                "label": rng.integers(2, size=count),
            }
        )
        pq.write_table(table, self.folder / "rows.parquet")
        expected = self.train(self.folder / "rows.parquet", ignore=["unread"]).read_bytes()
        file = save_arrow(self.folder / "file", table, rows=count)
        stream = save_arrow(self.folder / "stream", table, pa.ipc.new_stream, rows=9000)
        for path in [file, stream]:
            self.assertTrue(self.train(path, ignore=["unread"], format="arrow").read_bytes() == expected)
        model = lockstep.Model(self.folder / "run")
        offsets = table["word"].chunk(0).buffers()[1].to_pybytes()[:64]
        for content, cause in [
            (file.read_bytes()[:-9], "Not an Arrow file"),
            (file.read_bytes().replace(offsets, offsets[:32] + b"\x7f" * 32), "[Oo]ffset"),
            (stream.read_bytes()[:-100], "Expected to be able to read"),
            (stream.read_bytes()[:-8], "may have been cut short"),
            (stream.read_bytes() * 2, "more bytes follow"),
        ]:
            (self.folder / "damaged").write_bytes(content)
            with self.assertRaisesRegex(ValueError, f"damaged.*the Arrow file cannot be read: .*{cause}"):
                model.predict_file(self.folder / "damaged")

    def test_int96_holds_any_year(self):
        ends = [dt.datetime(1, 1, 1), dt.datetime(9999, 12, 31, 23, 59, 59)] * 8
        table = pa.table({"until": ends, "label": [0, 1] * 8})
        pq.write_table(table, self.folder / "old.parquet", use_deprecated_int96_timestamps=True)
        model = lockstep.Model(self.train(self.folder / "old.parquet"))
        answers = model.predict({"until": ["0001-01-01", "9999-12-31T23:59:59Z"]})
        assert_array_equal(answers, model.predict_file(self.folder / "old.parquet")[:2])
        self.assertLess(answers[0], answers[1])

    def test_a_frame_that_pandas_reads_back_is_its_file(self):
        file = self.folder / "waits.csv"
        waits = pd.to_timedelta([60, 90000.5, -5, None] * 4, unit="s")
        frame = pd.DataFrame({"wait": waits, "plan": ["None", "basic"] * 8, "label": [0, 1] * 8})
        frame.to_csv(file, index=False)
        model = lockstep.Model(self.train(file))
        for same in [frame, pa.table(frame), pd.read_csv(file)]:
            assert_array_equal(model.predict(same), model.predict_file(file))

    def test_a_frame_that_has_lost_its_ids_is_refused(self):
        file = self.folder / "shops.csv"
        file.write_text("shop_id,label\n" + "".join(f"{shop:05},{shop % 2}\n" for shop in [1, 2, 3, 4] * 5))
        path = self.train(file)
        with self.assertRaisesRegex(ValueError, 'this is "1", and training had "00001"'):
            lockstep.Model(path).predict(pd.read_csv(file))
        self.assertEqual(
            len(set(lockstep.Model(path, {"data.unseen": "allow"}).predict(pd.read_csv(file)))), 1
        )
        with self.assertRaisesRegex(ValueError, "rows:2: .* saved as a float"):
            lockstep.Model(path).predict({"shop_id": np.array([1, 2**24 + 2], np.float32)})
        with self.assertRaisesRegex(ValueError, 'has the type "struct"'):
            lockstep.Model(path).predict(pa.table({"shop_id": [{"a": 1}]}))

    def test_a_model_of_the_first_rule_predicts_as_it_did(self):
        model = lockstep.Model(FIRST_RULE / "model.safetensors")
        for name, answers in json.loads((FIRST_RULE / "predictions.json").read_text()).items():
            np.testing.assert_allclose(
                model.predict_file(FIRST_RULE / name), answers, rtol=1e-6, err_msg=name
            )


if __name__ == "__main__":
    unittest.main()
