"""The layers against PyTorch's own, and the example."""

import copy
import gc
import itertools
import os
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import lockstep
import lockstep.torch
import torch
from torch import nn

ROWS = 12
WIDTH = 5
OFFSETS = torch.tensor([0, 3, 3, 4, 9])


class Layers(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        cls.client = cls.enterClassContext(lockstep.LocalCluster(2)).connect()
        torch.manual_seed(0)

    def table_like(
        self, layer: torch.nn.Module, optimizer: lockstep.Optimizer, lanes: int = 1
    ) -> lockstep.Table:
        self.client.drop("rows")
        weight = layer.weight.detach()
        return self.client.table(
            "rows", WIDTH, optimizer, lanes=lanes, first_ids=torch.arange(ROWS), first_rows=weight
        )

    def assert_same_rows(self, table: lockstep.Table, layer: torch.nn.Module) -> None:
        rows = torch.empty(ROWS, WIDTH)
        table.pull(torch.arange(ROWS), out=rows)
        torch.testing.assert_close(rows, layer.weight.detach())

    def test_bags_follow_pytorchs(self) -> None:
        for mode, form, padding, weighted in itertools.product(
            ["sum", "mean", "max"], ["matrix", "offsets", "last"], [None, 2], [False, True]
        ):
            if weighted and mode != "sum":
                continue
            with self.subTest(mode=mode, form=form, padding=padding, weighted=weighted):
                options = {"mode": mode, "padding_idx": padding, "include_last_offset": form == "last"}
                theirs = torch.nn.EmbeddingBag(ROWS, WIDTH, **options)
                optimizer = torch.optim.SGD(theirs.parameters(), 0.1)
                ours = lockstep.torch.EmbeddingBag(
                    self.table_like(theirs, lockstep.Optimizer("sgd", 0.1)), **options
                )
                for _ in range(3):
                    ids = torch.randint(ROWS, (3, 3) if form == "matrix" else (9,), dtype=torch.int32)
                    ids.view(-1)[3] = 2
                    offsets = None if form == "matrix" else OFFSETS[: 5 if form == "last" else 4].int()
                    weights = torch.rand(ids.shape)
                    results = []
                    for layer in (ours, theirs):
                        own = weights.clone().requires_grad_() if weighted else None
                        output = layer(ids, offsets, own)
                        output.sin().sum().backward()
                        results.append((output, own.grad if weighted else None))
                    torch.testing.assert_close(*results)
                    lockstep.torch.step(ours)
                    optimizer.step()
                    optimizer.zero_grad()
                self.assert_same_rows(ours.table, theirs)

    def test_layers_that_share_a_table_make_one_step(self) -> None:
        for kind, rule, lanes in [
            ("adagrad", torch.optim.Adagrad, 1),
            ("adam", torch.optim.SparseAdam, 1),
            ("sgd", torch.optim.SGD, 0),
        ]:
            with self.subTest(kind):
                theirs = torch.nn.Embedding(ROWS, WIDTH, padding_idx=0, sparse=True)
                optimizer = rule(theirs.parameters(), lr=0.1)
                table = self.table_like(theirs, lockstep.Optimizer(kind, 0.1), lanes)
                ours = torch.nn.ModuleList(lockstep.torch.Embedding(table, padding_idx=0) for _ in range(2))
                for _ in range(5):
                    left, right = torch.randint(ROWS, (2, 4, 6))
                    for first, second in (ours, (theirs, theirs)):
                        (first(left).relu_() * second(right) + first(right)).sum().backward()
                    lockstep.torch.step(ours)
                    optimizer.step()
                    optimizer.zero_grad()
                self.assert_same_rows(table, theirs)

    def test_rmsprop_follows_pytorchs_in_a_table_and_in_a_job(self) -> None:
        for own, pytorchs in [
            ({}, {}),
            (
                {"betas": (0, 0.9), "momentum": 0.8, "epsilon": 1e-3, "weight_decay": 0.1},
                {"alpha": 0.9, "momentum": 0.8, "eps": 1e-3, "weight_decay": 0.1},
            ),
        ]:
            with self.subTest("a table", **own):
                theirs = torch.nn.Embedding(ROWS, WIDTH)
                optimizer = torch.optim.RMSprop(theirs.parameters(), 0.01, **pytorchs)
                table = self.table_like(theirs, lockstep.Optimizer("rmsprop", 0.01, **own))
                for step in range(50):
                    theirs.weight.grad = torch.randn(ROWS, WIDTH)
                    table.push(torch.arange(ROWS), theirs.weight.grad, step=step)
                    optimizer.step()
                self.assert_same_rows(table, theirs)
            with self.subTest("a job", **own):
                self.assert_job_follows({"kind": "rmsprop", **own}, torch.optim.RMSprop, **pytorchs)

    def assert_job_follows(
        self, keys: dict[str, object], rule: type[torch.optim.Optimizer], **options
    ) -> None:
        """Trains a logistic regression on one batch, again and again."""
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(mock.patch.dict(os.environ, LOCKSTEP_CACHE_DIR=str(folder / "cache")))
        x = torch.randn(32, 2)
        y = (x[:, 0] + torch.randn(32) > 0).float()
        rows = (f"{a},{b},{label:.0f}\n" for (a, b), label in zip(x.tolist(), y.tolist(), strict=True))
        (folder / "rows.csv").write_text("a,b,label\n" + "".join(rows))
        (folder / "job.toml").write_text(
            'data = {train = "rows.csv", scale = {"*" = "none"}}\n'
            'model.kind = "linear"\ntrain = {batch = 32, steps = 30}\ncluster.device = "cpu"\n'
        )

        def scores(rate: float) -> torch.Tensor:
            settings = {f"optimizer.{key}": value for key, value in (keys | {"rate": rate}).items()}
            lockstep.run(folder / "job.toml", settings, out=folder / "run", workers=2, force=True)
            return torch.tensor(lockstep.Model(folder / "run").predict_file(folder / "rows.csv")).logit()

        inputs = torch.cat([x, torch.ones(32, 1)], 1)
        weights = torch.linalg.lstsq(inputs, scores(0).float()).solution.requires_grad_()
        optimizer = rule([weights], 0.01, **options)
        for _ in range(30):
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(inputs @ weights, y).backward()
            optimizer.step()
        torch.testing.assert_close(scores(0.01).float(), (inputs @ weights).detach(), atol=1e-4, rtol=0)

    def test_a_gradient_that_is_not_finite_is_never_pushed(self) -> None:
        theirs = torch.nn.Embedding(ROWS, WIDTH)
        ours = lockstep.torch.Embedding(self.table_like(theirs, lockstep.Optimizer()))
        (ours(torch.tensor([1])) * torch.inf).sum().backward()
        with self.assertRaisesRegex(ValueError, "infinity"):
            lockstep.torch.step(ours)
        lockstep.torch.step(ours)
        self.assertEqual(ours.table.step(), 0)
        self.assert_same_rows(ours.table, theirs)

    def test_the_example_follows_one_process_through_a_kill(self) -> None:
        subprocess.run([sys.executable, Path(__file__).parents[2] / "examples/two_trainers.py"], check=True)


RATE = 0.1


class Model(nn.Module):
    """Two layers share the rows."""

    def __init__(self, first: nn.Module, second: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.first, self.second, self.head = first, second, head

    def forward(self, seed: int) -> torch.Tensor:
        left, right = torch.randint(ROWS, (2, 5), generator=torch.Generator().manual_seed(seed))
        return self.head(self.first(left) * self.second(right)).square().mean()


def twins(client: lockstep.Client, kind: str = "sgd", lanes: int = 1, lane: int | None = None) -> list[Model]:
    """One on a table, and one on nn.Embedding."""
    torch.manual_seed(0)
    plain, head = nn.Embedding(ROWS, WIDTH, sparse=kind == "adam"), nn.Linear(WIDTH, 1)
    first = {"first_ids": torch.arange(ROWS), "first_rows": plain.weight.detach()}
    table = client.table("rows", WIDTH, lockstep.Optimizer(kind, RATE), lanes=lanes, **first)
    layers = [lockstep.torch.Embedding(table, lane=lane) for _ in range(2)]
    return [Model(*layers, head), Model(plain, plain, copy.deepcopy(head))]


def assert_alike(ours: Model, theirs: Model) -> None:
    rows = torch.from_numpy(ours.first.table.pull(torch.arange(ROWS), step=ours.first.next_step))
    torch.testing.assert_close(rows, theirs.first.weight.detach())
    torch.testing.assert_close(ours.head.state_dict(), theirs.head.state_dict())


def train_a_replica(rank: int, address: str, token: str, meeting: str) -> None:
    torch.distributed.init_process_group("gloo", f"file://{meeting}", world_size=2, rank=rank)
    with lockstep.Client(address, token=token) as client:
        models = twins(client, lanes=2, lane=rank)
        for model in models:
            replica, scaler = nn.parallel.DistributedDataParallel(model), torch.amp.GradScaler("cpu")
            optimizer = torch.optim.SGD(model.parameters(), RATE)
            for step in range(6):
                optimizer.zero_grad()
                loss = replica(2 * step + rank)
                if step < 2:
                    loss.backward()
                    optimizer.step()
                else:
                    scaler.scale(loss * (torch.inf if (step, rank) == (3, 1) else 1)).backward()
                    scaler.unscale_(optimizer)
                    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                    scaler.step(optimizer)
                    scaler.update()
                lockstep.torch.step(model, scale=1 / 2)
        assert_alike(*models)
        narrow = lockstep.torch.Embedding(client.table("one lane", WIDTH, lanes=1))
        with unittest.TestCase().assertRaisesRegex(ValueError, "a lane of its own"):
            nn.parallel.DistributedDataParallel(narrow)(torch.tensor([1]))
        client.barrier(2)
    torch.distributed.destroy_process_group()


class Training(unittest.TestCase):
    """Each loop runs on both twins. On nn.Embedding, lockstep.torch.step() does nothing."""

    @classmethod
    def setUpClass(cls) -> None:
        cls.cluster = cls.enterClassContext(lockstep.LocalCluster(2))
        cls.client = cls.cluster.connect()

    def twins(self, *args: object, **kwargs: object) -> list[Model]:
        self.client.drop("rows")
        return twins(self.client, *args, **kwargs)

    def assert_follows(self, loop: Callable[[Model, torch.optim.Optimizer, int], object], **options) -> None:
        """Also compares what the loop returns."""
        for lanes in (0, 1):
            models = self.twins(lanes=lanes)
            results = []
            for model in models:
                optimizer = torch.optim.SGD(model.parameters(), RATE, **options)
                results.append([loop(model, optimizer, step) for step in range(5)])
            torch.testing.assert_close(*results, equal_nan=True)
            assert_alike(*models)

    def test_any_order_of_the_steps_and_zero_grad(self) -> None:
        for order, to_none in itertools.product(["OPZ", "OZP", "POZ", "OMP", "OPPZ"], [True, False]):

            def loop(model, optimizer, step, order=order, to_none=to_none) -> None:
                calls = {
                    "O": optimizer.step,
                    "P": lambda: lockstep.torch.step(model),
                    "Z": lambda: optimizer.zero_grad(to_none),
                    "M": lambda: model.zero_grad(to_none),
                }
                model(100 + step).backward()
                calls["ZM"[step % 2]]()
                model(step).backward()
                torch.autograd.grad(model(200 + step), list(model.parameters()))
                model(300 + step).backward()
                for letter in order:
                    calls[letter]()

            with self.subTest(order=order, to_none=to_none):
                self.assert_follows(loop)

    def test_a_closure(self) -> None:
        def loop(model, optimizer, step) -> None:
            optimizer.zero_grad()
            if step % 2:
                optimizer.step(lambda: model(step).backward())
            else:
                optimizer.step(closure=lambda: model(step).backward())
            lockstep.torch.step(model)

        self.assert_follows(loop)

    def test_freezing_and_thawing(self) -> None:
        def loop(model, optimizer, step) -> bool:
            model.first.requires_grad_(step in (0, 3))
            optimizer.zero_grad()
            model(step).backward()
            optimizer.step()
            lockstep.torch.step(model)
            return model.second(torch.tensor([1])).requires_grad

        self.assert_follows(loop)

    def test_clipping_and_other_changes_to_grad(self) -> None:
        def halve(parameters) -> None:
            for each in parameters:
                each.grad = each.grad / 2

        for name, change in {
            "2": lambda each: nn.utils.clip_grad_norm_(each, 0.1),
            "1": lambda each: nn.utils.clip_grad_norm_(each, 0.1, 1, foreach=True),
            "inf": lambda each: nn.utils.clip_grad_norm_(each, 0.1, torch.inf),
            "value": lambda each: nn.utils.clip_grad_value_(each, 0.02),
            "halve": halve,
        }.items():

            def loop(model, optimizer, step, change=change) -> list[object]:
                optimizer.zero_grad()
                norms = []
                for seed in (step, step + 100):
                    model(seed).backward()
                    norms.append(change(model.parameters()))
                optimizer.step()
                lockstep.torch.step(model)
                return norms

            with self.subTest(name):
                self.assert_follows(loop)

    def test_a_scaler_unscales_and_skips(self) -> None:
        for fused, clips in itertools.product([False, True], repeat=2):
            scalers = {}

            def loop(model, optimizer, step, scalers=scalers, clips=clips) -> float:
                scaler = scalers.setdefault(model, torch.amp.GradScaler("cpu"))
                optimizer.zero_grad()
                loss = model(step)
                # One step overflows everywhere, and one only outside the table.
                loss = {1: loss * 1e38, 3: loss + 1e38 * model.head.bias.sum()}.get(step, loss)
                scaler.scale(loss).backward()
                if clips:
                    scaler.unscale_(optimizer)
                    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                scaler.step(optimizer)
                lockstep.torch.step(model)
                scaler.update()
                return scaler.get_scale()

            with self.subTest(fused=fused, clips=clips):
                self.assert_follows(loop, fused=fused)

    def test_adam_counts_no_step_that_had_no_gradient_and_moves_no_row_that_was_cleared(self) -> None:
        ours, theirs = self.twins("adam")
        optimizer = torch.optim.SparseAdam(theirs.first.parameters(), RATE)
        for step in range(6):
            for model in (ours, theirs):
                model(100 + step).backward()
                model.zero_grad(set_to_none=step % 2 == 0)
                if step != 2:
                    model(step).backward()
            optimizer.step()
            lockstep.torch.step(ours)
        assert_alike(ours, theirs)

    def test_replicas_clip_and_skip_alike(self) -> None:
        self.client.drop("rows")
        meeting = Path(self.enterContext(tempfile.TemporaryDirectory()), "meeting")
        torch.multiprocessing.spawn(train_a_replica, (self.cluster.address, self.cluster.token, meeting), 2)

    def test_layers_that_step_apart_lose_no_push(self) -> None:
        self.client.drop("rows")
        table = self.client.table("rows", 1, lockstep.Optimizer("sgd", 1), lanes=2)
        for step in range(2):
            layer = lockstep.torch.Embedding(self.client.open_table("rows"), lane=0)
            self.assertEqual(layer.next_step, step or None)
            layer.eval()(torch.tensor([7])).sum().backward()
            lockstep.torch.step(layer)
            table.push([], [], step=step, lane=1)
        self.assertEqual(table.pull([7], step=2), -2)

    def test_a_load_loses_no_push(self) -> None:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.client.drop("rows")
        table = self.client.table("rows", 1, lockstep.Optimizer("sgd", 1), lanes=1)
        layer = lockstep.torch.Embedding(table)
        for step in range(3):
            self.client.save(folder / str(step))
            layer(torch.tensor([7])).sum().backward()
            lockstep.torch.step(layer)
        self.client.load(folder / "0")
        layer(torch.tensor([7])).sum().backward()
        self.cluster.connect().load(folder / "2")
        self.client.names()  # It has heard of the load.
        lockstep.torch.step(layer)
        self.assertEqual((table.step(), table.pull([7])), (3, -3))

    def test_orders_that_would_lose_or_spoil_a_push_are_refused(self) -> None:
        def scaled_and_pushed(model, optimizer) -> None:
            scaler = torch.amp.GradScaler("cpu")
            scaler.scale(model(0)).backward()
            scaler.step(optimizer)
            lockstep.torch.step(model)

        def cleared_and_pushed(model, optimizer) -> None:
            model(0).backward()
            optimizer.step()
            model.zero_grad()
            lockstep.torch.step(model)

        def never_pushed(model, optimizer) -> None:
            for step in range(2):
                model(step).backward()
                optimizer.step()

        for message, mistake, part in [
            ("GradScaler has scaled", scaled_and_pushed, "head"),
            ("cleared the gradient", cleared_and_pushed, "head"),
            ("never pushed", never_pushed, ""),
        ]:
            with self.subTest(message):
                model, _ = self.twins()
                optimizer = torch.optim.SGD(model.get_submodule(part).parameters(), RATE)
                self.assertRaisesRegex(RuntimeError, message, mistake, model, optimizer)
                self.assertEqual(model.first.table.step(), 0)
        self.client.drop("rows")
        with self.assertRaisesRegex(RuntimeError, "never pushed"), self.cluster.connect() as client:
            model, _ = twins(client)
            model(0).backward()
            torch.optim.SGD(model.parameters(), RATE).step()

    def test_any_optimizer_leaves_them_to_the_servers(self) -> None:
        ours, _ = self.twins()
        ours.load_state_dict(ours.double().float().state_dict())
        optimizer = torch.optim.AdamW(ours.parameters())
        ours(0).backward()
        optimizer.step()
        lockstep.torch.step(ours)
        self.assertEqual((len(optimizer.state), ours.first.table.step()), (2, 1))


class Native(unittest.TestCase):
    def setUp(self) -> None:
        torch.manual_seed(0)
        self.client = self.enterContext(lockstep.LocalCluster(2, replicas=2)).connect()

    def layer(self, name="rows", **options) -> lockstep.torch.Embedding:
        return lockstep.torch.Embedding(
            self.client.table(name, WIDTH, lockstep.Optimizer("sgd", 1), **options)
        )

    def learn(self, layer: nn.Module, *ids: int) -> None:
        layer(torch.tensor(ids)).sum().backward()
        lockstep.torch.step(layer)

    def test_a_collection_follows_separate_bags_whatever_is_prefetched(self) -> None:
        for mode, lanes in [("sum", 0), ("mean", 1), ("max", 0)]:
            widths = {"items": 4, "user.id": 2, "tags": 4}
            theirs = {name: nn.EmbeddingBag(ROWS, width, mode=mode) for name, width in widths.items()}
            rule = lockstep.Optimizer("sgd", RATE)
            tables = {
                name: self.client.table(mode + name, width, rule, lanes=lanes)
                for name, width in widths.items()
            }
            ours = lockstep.torch.EmbeddingBagCollection(tables, mode=mode)
            for name, bag in theirs.items():
                ours[name].load_state_dict(bag.state_dict())
            optimizer = torch.optim.SGD([bag.weight for bag in theirs.values()], RATE)
            batches = [
                {"items": (torch.randint(ROWS, (4, 3)),), "user.id": (torch.randint(ROWS, (4, 1)),)}
                | {"tags": (torch.randint(ROWS, (9,)), OFFSETS[:4])}
                for _ in range(7)
            ]
            given = [
                {name: each if len(each) > 1 else each[0] for name, each in batch.items()}
                for batch in batches
            ]
            for step, batch in enumerate(batches[:-1]):
                if step % 3 == 0:
                    ours.prefetch(given[step + 1])  # Too early, so that a push makes it stale.
                with mock.patch.object(ours, "_start", wraps=ours._start) as pulled:
                    results = ours(given[step]), {name: bag(*batch[name]) for name, bag in theirs.items()}
                self.assertEqual(pulled.called, step == 0 or step % 3 == 1)
                if step % 3 > 0:
                    ours.prefetch(given[step + 1])
                torch.testing.assert_close(*results)
                optimizer.zero_grad()
                sum(each.sin().sum() for result in results for each in result.values()).backward()
                optimizer.step()
                lockstep.torch.step(ours)
            torch.testing.assert_close(lockstep.torch.for_serving(ours)(given[0]), ours(given[0]))
        self.assertRaisesRegex(KeyError, "lack 'items'", ours, {"tags": None})

    def test_with_staleness_a_prefetch_is_for_the_next_step(self) -> None:
        ours = lockstep.torch.EmbeddingBagCollection({"a": self.layer(lanes=1, staleness=1).table})
        features, read = {"a": torch.tensor([3])}, []
        for _ in range(4):
            read.append(ours(features)["a"].sum())
            ours.prefetch(features)
            read[-1].backward()
            lockstep.torch.step(ours)
        self.assertEqual([each.item() / WIDTH for each in read], [0, 0, -1, -2])

    def test_the_rate_can_change(self) -> None:
        for lanes in (0, 1):
            layer = self.layer(f"with {lanes}", lanes=lanes)
            for layer.table.rate in (1, 0.25, 0):
                self.learn(layer, 7)
            self.assertEqual(layer.table.pull([7]).tolist(), [[-1.25] * WIDTH])
        with self.assertRaisesRegex(ValueError, "rate is -1"):
            layer.table.rate = -1

    def test_a_state_dict_brings_back_just_its_rows(self) -> None:
        layer, ids = self.layer(init_scale=1, lanes=1), torch.tensor([-1, 3, 9])
        self.learn(layer, 3, -1)
        state, before = layer.state_dict(), layer(ids)
        self.assertEqual(layer.table.ids().tolist(), [3, 2**64 - 1])
        self.learn(layer, 3, 9)
        layer.load_state_dict({})
        self.assertEqual(layer.table.size(), 3)
        layer.load_state_dict(state)
        self.assertEqual(layer.table.size(), 2)
        self.assertTrue(layer(ids).equal(before))
        self.assertRaisesRegex(ValueError, "one id twice", layer.table.assign, [1, 1], torch.ones(2, WIDTH))

    def test_a_deep_copy_has_rows_of_its_own(self) -> None:
        layer, ids = self.layer(init_scale=1), torch.tensor([1, 2, 3])
        self.learn(layer, 1)
        twin, before = copy.deepcopy(layer), layer(ids).detach()
        self.learn(layer, 2)
        self.learn(twin, 3)
        torch.testing.assert_close(twin(ids), before - torch.tensor([[0], [0], [1]]))
        torch.testing.assert_close(layer(ids), before - torch.tensor([[0], [1], [0]]))
        del twin
        gc.collect()
        self.assertEqual(self.client.names(), ["rows"])

    def test_compiled_in_bfloat16_with_unsigned_ids(self) -> None:
        bag = lockstep.torch.EmbeddingBag(self.layer().table, mode="sum")
        model = nn.Sequential(bag, nn.Linear(WIDTH, 1)).to(torch.bfloat16)
        nn.init.ones_(model[1].weight)
        compiled = torch.compile(model, backend="aot_eager")
        for dtype, id in [(torch.uint64, 2**64 - 2), (torch.uint32, 2**32 - 2), (torch.uint8, 254)]:
            result = compiled(torch.tensor([[id, id]], dtype=dtype))
            self.assertEqual(result.dtype, torch.bfloat16)
            result.sum().backward()
            lockstep.torch.step(model)
            self.assertEqual(bag.table.pull([id]).tolist(), [[-2] * WIDTH])

    def test_a_model_for_serving_needs_no_server(self) -> None:
        layer = self.layer(init_scale=1)
        self.learn(layer, 5, -3, 0, 2**63 - 1)
        model = nn.Sequential(lockstep.torch.EmbeddingBag(layer.table, padding_idx=0), nn.Linear(WIDTH, 2))
        ids = torch.tensor([[5, 0], [-3, 2**63 - 1]])
        expected, served = model(ids), lockstep.torch.for_serving(model)
        self.client.close()
        torch.testing.assert_close(torch.export.export(served, (ids,)).module()(ids), expected)
        self.assertFalse(served[0](torch.tensor([[4, 6]])).any())


if __name__ == "__main__":
    unittest.main()
