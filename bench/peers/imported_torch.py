"""Others' modules for bench/imported.py: it trains one in PyTorch, or exports it with a job and its data."""

import argparse
import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional
from turns import take_turns

TABLE_ROWS = [10 ** (1 + number % 6) for number in range(26)]
DIM, WIDTH, HEADS, BLOCKS, WORDS = 16, 384, 6, 6, 8192
BATCHES = 4


class Workload(NamedTuple):
    model: nn.Module  # Its output has the loss, as transformers' do.
    batch: Callable[[], dict[str, torch.Tensor]]
    is_ranker: bool = False


class Ranker(nn.Module):
    def __init__(self, crosses: bool) -> None:
        from torchrec.models import dlrm
        from torchrec.modules.crossnet import LowRankCrossNet

        super().__init__()
        count = len(TABLE_ROWS)
        self.tables = nn.ModuleList(nn.Embedding(rows, DIM, sparse=True) for rows in TABLE_ROWS)
        for table in self.tables:
            nn.init.uniform_(table.weight, -0.05, 0.05)
        self.dense = dlrm.DenseArch(13, [512, 256, 64, DIM])
        if crosses:
            self.mix = dlrm.InteractionDCNArch(count, LowRankCrossNet((count + 1) * DIM, 3, 64))
        else:
            self.mix = dlrm.InteractionArch(count)
        self.over = dlrm.OverArch(
            (count + 1) * DIM if crosses else DIM + count * (count + 1) // 2, [512, 256, 1]
        )

    def head(self, dense: torch.Tensor, rows: list[torch.Tensor], labels: torch.Tensor) -> dict[str, Any]:
        logits = self.over(self.mix(self.dense(dense), torch.stack(rows, 1)))[:, 0]
        return {"logits": logits, "loss": functional.binary_cross_entropy_with_logits(logits, labels)}

    def forward(self, dense: torch.Tensor, ids: torch.Tensor, labels: torch.Tensor) -> dict[str, Any]:
        return self.head(dense, [table(ids[:, at]) for at, table in enumerate(self.tables)], labels)


class Encoder(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        block = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout, batch_first=True)
        self.words, self.blocks = nn.Embedding(WORDS, WIDTH), nn.TransformerEncoder(block, BLOCKS)
        self.head = nn.Linear(WIDTH, 2)

    def forward(self, input_ids: torch.Tensor, labels: torch.Tensor) -> dict[str, Any]:
        logits = self.head(self.blocks(self.words(input_ids)).mean(1))
        return {"logits": logits, "loss": functional.cross_entropy(logits, labels)}


def clicks(size: int = 8192) -> dict[str, torch.Tensor]:
    ids = torch.tensor(TABLE_ROWS) ** torch.rand(size, len(TABLE_ROWS), dtype=torch.float64)
    return {"dense": torch.rand(size, 13), "ids": ids.long() - 1, "labels": torch.randint(2, (size,)).float()}


def sentences() -> dict[str, torch.Tensor]:
    return {"input_ids": torch.randint(1, WORDS, (16, 128)), "labels": torch.randint(2, (16,))}


def text() -> dict[str, torch.Tensor]:
    return dict.fromkeys(["input_ids", "labels"], torch.randint(97, 123, (8, 256)))


def workload(name: str, dropout: float) -> Workload:
    if name in ("dlrm", "dcn"):
        return Workload(Ranker(name == "dcn"), clicks, is_ranker=True)
    if name == "encoder":
        return Workload(Encoder(dropout), sentences)
    import transformers

    sizes = {
        "hidden_size": WIDTH,
        "num_attention_heads": HEADS,
        "num_hidden_layers": BLOCKS,
        "use_cache": False,
    }
    if name == "bert":
        drops = dict.fromkeys(["hidden_dropout_prob", "attention_probs_dropout_prob"], dropout)
        config = transformers.BertConfig(vocab_size=WORDS, intermediate_size=4 * WIDTH, **sizes, **drops)
        return Workload(transformers.BertForSequenceClassification(config), sentences)
    sizes |= {"vocab_size": 256, "max_position_embeddings": 256, "bos_token_id": 0, "eos_token_id": 0}
    if name == "gpt2":
        drops = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
        return Workload(transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **drops)), text)
    config = transformers.LlamaConfig(intermediate_size=1024, num_key_value_heads=2, **sizes)
    return Workload(transformers.LlamaForCausalLM(config), text)


def export(work: Workload, folder: Path, precision: str) -> None:
    import lockstep.torch

    batches = [work.batch() for _ in range(BATCHES)]
    columns = {name: torch.cat([each[name] for each in batches]) for name in batches[0]}
    names = {"ids": [f"c{at}" for at in range(len(TABLE_ROWS))]} if work.is_ranker else {}
    lockstep.torch.export(work.model, batches[0], folder / "model.lockstep", columns=names)
    if work.batch is text:
        (folder / "data").write_bytes(bytes([*columns["input_ids"].flatten().tolist(), 0]))
    else:
        columns["label"] = columns.pop("labels")
        if work.is_ranker:
            columns |= dict(zip(names["ids"], columns.pop("ids").T, strict=True))
        with (folder / "data").open("w", newline="") as file:
            csv.writer(file).writerows(
                [columns, *zip(*(each.tolist() for each in columns.values()), strict=True)]
            )
    steps, optimizer = (
        (48, 'kind = "sgd"\nrate = 0.01') if work.is_ranker else (10, 'kind = "adamw"\nrate = 1e-4')
    )
    (folder / "job.toml").write_text(
        '[data]\ntrain = "data"\n[model]\nkind = "torch"\nprogram = "model.lockstep"\n'
        f'[train]\nbatch = {len(batches[0]["labels"])}\nsteps = {steps}\nprecision = "{precision}"\n'
        f"[optimizer]\n{optimizer}\n"
    )


def train(work: Workload, is_compiled: bool, precision: str) -> None:
    model, batches = work.model, [work.batch() for _ in range(BATCHES)]
    if work.is_ranker:
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        if is_compiled:  # The compiler takes no sparse gradients.
            model.head = torch.compile(model.head)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
        model = torch.compile(model) if is_compiled else model

    def step() -> None:
        batches.append(batch := batches.pop(0))
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = model(**batch)["loss"]
        loss.backward()
        optimizer.step()

    take_turns(step, lambda: None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--mode", choices=["eager", "compiled"])
    parser.add_argument("--export", type=Path, metavar="FOLDER")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--no-dropout", action="store_true")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    work = workload(arguments.model, 0 if arguments.no_dropout else 0.1)
    if arguments.export:
        export(work, arguments.export, arguments.precision)
    else:
        train(work, arguments.mode == "compiled", arguments.precision)


if __name__ == "__main__":
    main()
