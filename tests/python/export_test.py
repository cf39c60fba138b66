"""Exported programs against PyTorch."""

import json
import subprocess
import sys
import unittest

import lockstep
import lockstep.torch
import torch
from lockstep.torch import Unsupported
from torch import nn
from torch.nn import functional as F
from torch_jobs import JobCase, write_table

ROWS = 16


def binary(scores, label):
    return F.binary_cross_entropy_with_logits(scores.flatten(), label)


def labels():
    return (torch.arange(ROWS) % 3 == 0).float()


def assigned(x):
    y = x.clone()
    y[:, 1] = x[:, 0] * 2
    y[:, :, 2:4] += 1
    return y.relu_()


# Each takes [batch, 4, 6], and the module that holds it.
OPS = {
    "arithmetic": lambda x, m: 1 - x / (x * x + 2) + 3 / (x.abs() + 1) - torch.add(x, m.matrix, alpha=2) * -x,
    "powers": lambda x, m: (
        x**3 + (x.square() + 1) ** -1.5 + (x.exp() + 1).log().sqrt() + (x * x).log1p().add(1).rsqrt()
    ),
    "activations": lambda x, m: (
        F.silu(x) + F.gelu(x) + F.elu(x) + F.leaky_relu(x) + F.relu6(9 * x) + x.tanh()
    ),
    "smooth": lambda x, m: (
        F.softplus(x, 2) + F.logsigmoid(x) + F.prelu(x, m.matrix[:, 0]) + x.clamp(-0.3, 0.4)
    ),
    "a written GELU": lambda x, m: 0.5 * x * (1 + torch.tanh(0.7978845608028654 * (x + 0.044715 * x**3))),
    "truths": lambda x, m: (
        torch.where((x > 0) & ~(x >= 1) | (x < -1), x, 0.5).masked_fill(m.mask, 2) * (x != 0).float()
    ),
    "integers": lambda x, m: x * (3 * x).long() + torch.maximum(x, m.matrix) + x.detach().bool(),
    "views": lambda x, m: (
        x.permute(2, 0, 1).reshape(3, -1, 4).unflatten(1, (2, -1)).movedim(2, 0)[:, 1:, :, ::2] * 2
    ),
    "merged batch": lambda x, m: (x.transpose(0, 1).reshape(-1, 6) @ m.square).view(4, -1, 6).transpose(0, 1),
    "pieces": lambda x, m: torch.cat(
        [*reversed(x.chunk(3, -1)), x[:, :, :1].expand(-1, -1, 3), x.flip(1).roll(1, 2)], 2
    ),
    "stacks": lambda x, m: torch.stack(
        [x.unbind(1)[2], m.matrix[0].expand(len(x), -1), x.new_ones(len(x), 6)], -1
    ),
    "picks": lambda x, m: (
        x[:, [0, 3, 3], [5, 1, 2]] + x.tril(1).sum((1, 2))[:, None] + x.repeat(1, 2, 1)[:, 5, :3]
    ),
    "padding": lambda x, m: F.pad(x, (1, 2, 0, 1), value=0.5),
    "in place": lambda x, m: assigned(x),
    "reductions": lambda x, m: (
        x.mean(1) + x.amax(1) + x.max(1).values + x.var(1) + x.std(1) + x.logsumexp(1) + x.amin(1)
    ),
    "softmaxes": lambda x, m: x.softmax(1) + x.log_softmax(-1) + x.cumsum(2) + x.any(1, keepdim=True),
    "unit vectors": lambda x, m: (
        F.normalize(x, dim=-1) + F.cosine_similarity(x, m.matrix[None], 2)[..., None]
    ),
    "products": lambda x, m: (x @ x.mT) @ m.matrix + (m.square @ x.mT).mT + (x @ m.matrix[0])[..., None],
    "einsums": lambda x, m: (
        torch.einsum("...ij,kj,ik->...k", x, m.square, m.matrix) + torch.einsum("bij,bkj->bj", x, x)
    ),
    "a weight both ways": lambda x, m: F.linear(x @ m.square, m.square, m.matrix[1]),
    "norms": lambda x, m: (
        F.layer_norm(x, (4, 6), m.matrix) + F.layer_norm(x, (6,), eps=0.1) + F.rms_norm(x, (6,), m.gain)
    ),
    "a written RMS norm": lambda x, m: m.gain * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)),
    "data as indices": lambda x, m: (
        x[torch.arange(len(x)), x[:, :, 0].argmax(1)]
        + x.gather(2, x.argmax(2, keepdim=True)).sum(1)
        + m.square[x[:, 0].argmax(1) - 6]
    ),
    "attention": lambda x, m: F.scaled_dot_product_attention(
        x.view(-1, 4, 2, 3).transpose(1, 2),
        x[:, None, :, :3],
        x[:, None, :, 3:],
        scale=0.3,
        is_causal=True,
        enable_gqa=True,
    ),
    "masked attention": lambda x, m: F.scaled_dot_product_attention(
        x[:, :2], x, x, x[:, None, :, 0] > x[:, :1, :1] - 0.1
    ),
}


class Through(nn.Module):
    """Gradients pass through each op to a weight before it, and its result has a head of its own."""

    def __init__(self, ops):
        super().__init__()
        self.ops = ops
        self.matrix, self.square = nn.Parameter(torch.randn(4, 6) / 2), nn.Parameter(torch.randn(6, 6) / 2)
        self.gain = nn.Parameter(torch.rand(6))
        self.register_buffer("mask", torch.rand(4, 6) < 0.3)
        self.firsts = nn.ModuleDict({name: nn.Linear(6, 6) for name in ops})
        widths = {name: op(torch.randn(2, 4, 6), self)[0].numel() for name, op in ops.items()}
        self.heads = nn.ModuleDict({name: nn.Linear(width, 1) for name, width in widths.items()})

    def forward(self, x):
        results = (
            self.heads[name](op(self.firsts[name](x), self).flatten(1)) for name, op in self.ops.items()
        )
        return sum(results) / len(self.ops)


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items, self.fields = nn.Embedding(9, 4), nn.Embedding(30, 4), nn.Embedding(5, 4)
        self.tags, self.padded = nn.EmbeddingBag(12, 4, mode="mean"), nn.Embedding(4, 4, padding_idx=0)
        self.frozen = nn.Linear(3, 4).requires_grad_(False)
        self.top = nn.Sequential(
            nn.Linear(32, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1), nn.Sigmoid()
        )

    def forward(self, user, item, last, fields, tags, offsets, kind, dense):
        parts = [self.users(user), self.items(item) * self.items(last), self.fields(fields).flatten(1)]
        return self.top(
            torch.cat([*parts, self.tags(tags, offsets), self.padded(kind), self.frozen(dense)], 1)
        )[:, 0]


class Gpt(nn.Module):
    """As nanoGPT has it."""

    def __init__(self, causal=True, dropout=0.0, vocabulary=256):
        super().__init__()
        self.causal, self.dropout = causal, dropout
        self.tokens, self.positions = nn.Embedding(vocabulary, 16), nn.Embedding(12, 16)
        self.norm, self.qkv, self.head = (
            nn.LayerNorm(16, bias=False),
            nn.Linear(16, 48),
            nn.Linear(16, vocabulary, bias=False),
        )
        self.head.weight = self.tokens.weight
        nn.init.normal_(self.tokens.weight, std=0.1)

    def forward(self, ids, targets):
        x = self.tokens(ids) + self.positions(torch.arange(ids.shape[1]))
        parts = (each.unflatten(2, (2, 8)).transpose(1, 2) for each in self.qkv(self.norm(x)).split(16, 2))
        mixed = F.scaled_dot_product_attention(
            *parts, is_causal=self.causal, dropout_p=self.dropout * self.training
        )
        logits = self.head(x + mixed.transpose(1, 2).flatten(2))
        return logits, F.cross_entropy(logits.view(-1, logits.shape[-1]), targets.reshape(-1))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.first = nn.Embedding(20, 16), nn.Parameter(torch.randn(1, 1, 16))
        block = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, activation="gelu", batch_first=True)
        self.blocks, self.head = nn.TransformerEncoder(block, 2), nn.Linear(16, 4)

    def forward(self, words):
        x = torch.cat([self.first.expand(len(words), -1, -1), self.tokens(words)], 1)
        return self.head(self.blocks(x, src_key_padding_mask=F.pad(words == 0, (1, 0)))[:, 0])


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.linear, self.function = nn.Linear(3, 3), function

    def forward(self, x):
        return self.function(self.linear(x))


class Follows(JobCase):
    def test_every_op(self):
        chosen = {name: op for name, op in OPS.items() if not sys.argv[2:] or name in sys.argv[2:]}
        self.follow_table(Through(chosen), {"x": torch.randn(ROWS, 4, 6)}, labels(), binary, own_loss=False)

    def test_losses(self):
        def of_classes(scores, label):
            weight = torch.tensor([1, 2, 0.5])
            each = F.cross_entropy(scores, label, reduction="none")
            return (
                F.cross_entropy(scores, label, ignore_index=1)
                + 0.5 * F.cross_entropy(scores, label, weight, label_smoothing=0.1)
                + F.nll_loss(scores.log_softmax(1), label) / 3
                + (each * (label > 0)).sum() / (label > 0).sum()
                + 0.01 * model.linear.weight.square().sum()
            )

        def of_amounts(y, label):
            losses = (F.mse_loss, F.l1_loss, F.huber_loss, F.smooth_l1_loss)
            return 0.1 * sum(each(y, label) for each in losses)

        def of_flags(y, label):
            return F.binary_cross_entropy_with_logits(y, label, pos_weight=torch.tensor(3.0))

        for loss, label, output in [
            (of_classes, torch.arange(ROWS) % 3, lambda y: y),
            (of_amounts, 5 + torch.randn(ROWS), lambda y: y.sum(1)),
            (of_flags, labels(), lambda y: y[:, 0]),
        ]:
            with self.subTest(loss.__name__):
                model, inputs = Calls(output), {"x": torch.randn(ROWS, 3)}
                self.follow_table(model, inputs, label, loss, train__lanes=1)
                predicted = lockstep.Model(self.run_folder).predict_file(self.folder / "rows.csv")
                link = {of_classes: lambda y: y.softmax(1), of_amounts: lambda y: y, of_flags: torch.sigmoid}[
                    loss
                ]
                torch.testing.assert_close(torch.tensor(predicted).float(), link(model(**inputs)).detach())

    def test_a_ranker_has_tables_and_predicts_as_the_module_does(self):
        bags = [torch.randint(12, (size % 4,)).tolist() for size in range(ROWS)]
        ids = {
            name: torch.randint(count, (ROWS,))
            for name, count in [("user", 9), ("item", 30), ("last", 30), ("kind", 4)]
        }
        fields, dense = torch.randint(5, (ROWS, 3)), 3 * torch.randn(ROWS, 3)
        columns = {"fields": ["C3", "C1", "C2"], "dense": ["b", "a", "c"]}
        table = ids | dict(zip(columns["fields"] + columns["dense"], [*fields.T, *dense.T], strict=True))
        inputs = ids | {
            "fields": fields,
            "dense": dense,
            "tags": torch.tensor([id for bag in bags for id in bag]),
        }
        inputs["offsets"] = torch.tensor([0, *map(len, bags[:-1])]).cumsum(0)
        model = Ranker()
        table |= {"tags": bags, "unread": ["text"] * ROWS}
        self.follow_table(model, inputs, labels(), nn.BCELoss(), table=table, columns=columns, train__lanes=1)
        self.assertEqual(self.stored_layers().count("embedding"), 5)

        program = [lockstep._jobs.program()]
        subprocess.run([*program, "export", self.run_folder], check=True, capture_output=True)
        predicted = lockstep.Model(self.run_folder / "export").predict_file(self.folder / "rows.csv")
        torch.testing.assert_close(torch.tensor(predicted).float(), model.eval()(**inputs).detach())
        fingerprints = {self.train(ROWS, workers=workers)["fingerprint"] for workers in (1, 2)}
        again = lockstep.run(self.run_folder / "job.toml", out=self.folder / "again")
        self.assertEqual(fingerprints, {again["fingerprint"]})

        for value in (30, -1, 1.5, "", "007"):
            write_table(self.folder / "rows.csv", table | {"label": labels()})
            lines = (self.folder / "rows.csv").read_text().splitlines()
            user, _, rest = lines[3].split(",", 2)
            (self.folder / "rows.csv").write_text(
                "\n".join([*lines[:3], f"{user},{value},{rest}", *lines[4:]])
            )
            message = 'rows.csv:4.*column "item" as indices from 0 to 29'
            self.assertRaisesRegex(
                ValueError, message, lockstep.Model(self.run_folder).predict_file, self.folder / "rows.csv"
            )
            self.assertRaisesRegex(ValueError, message, self.train, ROWS)

    def test_an_encoder_with_padding_and_a_class_that_no_row_has(self):
        label = torch.tensor([0, 1, 3, 3] * 4)
        self.follow_table(
            Encoder(), {"words": torch.randint(5, (ROWS, 6))}, label, F.cross_entropy, own_loss=False
        )
        write_table(self.folder / "rows.csv", {"words": torch.randint(5, (ROWS, 6)), "label": label + 1})
        self.assertRaisesRegex(
            ValueError, 'rows.csv:4.*"4" is not one of the program\'s classes', self.train, ROWS
        )
        write_table(self.folder / "rows.csv", {"words": torch.full((ROWS, 6), 20), "label": label})
        self.assertRaisesRegex(ValueError, "rows.csv:2.*indices from 0 to 19", self.train, ROWS)
        write_table(self.folder / "rows.csv", {"word": torch.ones(ROWS, 6), "label": label})
        self.assertRaisesRegex(ValueError, 'model.program names "words"', self.train, ROWS)

    def test_a_language_model_is_fused(self):
        model = Gpt()
        self.follow_text(model, 8, lambda *both: both, lambda *both: model(*both)[1])
        moves = {"transpose", "concat", "einsum", "softmax"}
        self.assertEqual(moves & set(self.stored_layers()), set())

    def test_a_language_model_of_tokens(self):
        model = Gpt(vocabulary=1100)
        self.follow_text(model, 8, lambda *both: both, lambda *both: model(*both)[1], "ids.bin")

    def test_dropout_gives_one_model_on_any_workers(self):
        (self.folder / "text.txt").write_text("to be, or not to be: " * 20)
        fingerprints = []
        for dropout, workers in [(0, 1), (0.3, 1), (0.3, 2)]:
            torch.manual_seed(0)
            lockstep.torch.export(Gpt(dropout=dropout), tuple(torch.randint(256, (2, 2, 8))), self.program)
            fingerprints.append(self.train(4, "text.txt", workers)["fingerprint"])
        self.assertEqual([fingerprints.count(each) for each in fingerprints], [1, 2, 2])


class Refuses(JobCase):
    def test_an_op_that_is_lacking_with_its_line(self):
        with self.assertRaisesRegex(
            Unsupported, r"(?s)aten\.sort.*export_test\.py:\d+: .*Calls\(lambda y: y\.sort"
        ):
            lockstep.torch.export(Calls(lambda y: y.sort().values), torch.randn(2, 3), self.program)
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_what_would_give_another_model(self):
        x, label = torch.randn(4, 3), torch.randn(4, 3)
        for message, function, loss in [
            ("mixes the samples", lambda y: y - y.mean(0), None),
            ("mixes the samples", lambda y: y @ y.T, None),
            ("mixes the samples", lambda y: y + y.roll(1, 0), None),
            ("mixes the samples", lambda y: y * torch.arange(len(y))[:, None], None),
            ("mixes the samples", lambda y: y[:, 0] - y[:, :1], None),
            ("only be scaled", lambda y: y, lambda y, label: F.mse_loss(y, label).sqrt()),
            ("must be a mean", lambda y: y, nn.MSELoss(reduction="sum")),
            ("one label for each sample", lambda y: y, F.mse_loss),
            ("randn_like", lambda y: y + torch.randn_like(y), None),
        ]:
            with self.subTest(message), self.assertRaisesRegex(Unsupported, message):
                lockstep.torch.export(
                    Calls(function), x, self.program, loss=loss, labels=label if loss else None
                )
        example = tuple(torch.randint(100, (2, 2, 8)))
        self.assertRaisesRegex(
            Unsupported, "its own labels", lockstep.torch.export, Gpt(causal=False), example, self.program
        )

    def test_a_program_that_does_not_fit_its_job(self):
        from safetensors.numpy import load_file, save_file

        write_table(self.folder / "rows.csv", {"x": torch.randn(ROWS, 3), "label": torch.arange(ROWS) % 3})
        self.assertRaisesRegex(ValueError, "job.toml:2.*which is no file", self.train, ROWS)
        lockstep.torch.export(Calls(lambda y: y), torch.randn(1, 3), self.program)
        self.assertRaisesRegex(ValueError, "takes numbers as they are", self.train, ROWS, data__scale="log")
        self.assertRaisesRegex(
            ValueError, "whose task is multiclass", self.train, ROWS, model__task="regression"
        )
        self.train(ROWS)
        self.assertRaisesRegex(
            ValueError, "which the module lacks", lockstep.torch.trained_state, Gpt(), self.run_folder
        )
        lockstep.torch.export(Calls(lambda y: y), torch.randn(1, 3), self.program)
        with self.assertRaisesRegex(ValueError, "model.program holds other weights"):
            lockstep.run(self.folder / "job.toml", out=self.run_folder, resume=True)
        weights = load_file(self.program)
        for message, program in [
            ("no program", None),
            ("later version", {"version": 2}),
            ("cannot be read", {"version": 1}),
        ]:
            save_file(weights, self.program, program and {"lockstep.program": json.dumps(program)})
            self.assertRaisesRegex(ValueError, message, self.train, ROWS)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:2])
