"""Lockstep shares a process with those of the other libraries that this Python has, whichever came first."""

import ctypes
import importlib.util
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PARQUET = Path(__file__).resolve().parents[1] / "data/formats/parquet/snappy.parquet"
JOB = f'[data]\ntrain = "{PARQUET}"\nlabel = "label"\n[model]\nkind = "deepfm"\n[train]\nsteps = 5\n'
ROWS = 60


def use_lockstep() -> None:
    import lockstep
    import numpy as np

    with lockstep.LocalCluster() as cluster:
        table = cluster.connect().table("rows", 16, lockstep.Optimizer("sgd", 1))
        ids = np.arange(100_000)
        table.push(ids, np.ones((len(ids), 16)))
        assert (table.pull(ids) == -1).all()
    unittest.TestCase().assertRaises(ValueError, lockstep.Model, PARQUET)
    print(lockstep.Model("run").predict_file(PARQUET).tolist())


def use_torch() -> None:
    is_first_use = "torch" not in sys.modules
    import torch

    if is_first_use:
        torch.set_num_threads(3)
    assert (torch.ones(64, 64) @ torch.ones(64, 64)).sum() == 64**3
    assert torch.get_num_threads() == 3  # Lockstep's OpenMP has one thread.
    unittest.TestCase().assertRaisesRegex(RuntimeError, r"\(3\)", torch.add, torch.ones(3), torch.ones(4))


def use_pyarrow() -> None:
    from pyarrow import parquet

    assert "Zürich" in str(parquet.read_table(PARQUET)["city"])


def use_pandas() -> None:
    import pandas

    assert len(pandas.read_parquet(PARQUET)) == ROWS


def use_polars() -> None:
    import polars

    assert len(polars.read_parquet(PARQUET)) == ROWS


def use_system() -> None:
    """As PyPI's PyTorch does, it puts the system's libraries before all others in the search for a symbol."""
    cache = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True)
    for word in cache.split():
        if word.endswith(("/libstdc++.so.6", "/libgomp.so.1")) and "64" in word:
            ctypes.CDLL(word, ctypes.RTLD_GLOBAL)


class Imports(unittest.TestCase):
    def test_any_order_gives_the_same_predictions(self) -> None:
        import lockstep

        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / "job.toml").write_text(JOB)
        lockstep.run(folder / "job.toml", out=folder / "run")

        def predictions_after(*order: str) -> set[str]:
            printed = subprocess.check_output(
                [sys.executable, __file__, "use", *order], cwd=folder, text=True
            )
            return set(printed.splitlines())

        alone = predictions_after("lockstep")
        others = [name for name in ("torch", "pyarrow", "pandas", "polars") if importlib.util.find_spec(name)]
        self.assertTrue(others)
        orders = [[name, "lockstep", name] for name in others]
        orders.append(["lockstep", *others, "lockstep"])
        # conda-forge's packages cannot run on the system's C++ library, with Lockstep or without.
        if not Path(sys.prefix, "conda-meta").exists():
            orders.append(["system", *others, "lockstep", *others])
        for order in orders:
            with self.subTest(order):
                self.assertEqual(predictions_after(*order), alone)


if __name__ == "__main__":
    if sys.argv[1:2] == ["use"]:
        for name in sys.argv[2:]:
            globals()[f"use_{name}"]()
    else:
        unittest.main()
