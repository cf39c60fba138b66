"""Downloads real models and holds them to transformers: their loss, greedy text, AdamW and the export.

./dev build && ./dev python tests/parity/check_pretrained.py [NAME]...
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from make_hub import HERE, loss_of, train
from transformers import AutoModelForCausalLM, AutoTokenizer

MODELS = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M")
CONTEXT, BATCH, WINDOWS = 64, 2, 8
RATE = 5e-5
PROMPT = "The capital of France is"


def lockstep(*words: str | Path) -> Any:
    command = [HERE.parents[1] / "build/lockstep", *words, "--json"]
    environment = os.environ | {"LOCKSTEP_PYTHON": sys.executable}
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=True).stdout)


def check(name: str, folder: Path) -> dict[str, float]:
    """Returns the differences."""
    source = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(source)
    text = (HERE.parents[1] / "README.md").read_text()
    tokens = tokenizer(text, return_tensors="pt").input_ids[0, : WINDOWS * CONTEXT + 1]
    tokens.numpy().astype("<u2").tofile(data := folder / "tokens.bin")
    windows = tokens.unfold(0, CONTEXT + 1, CONTEXT)

    def gap(ours: str | Path, theirs: torch.nn.Module) -> float:
        loss = lockstep("eval", ours, data, f"--set=model.context={CONTEXT}")["loss"]
        return abs(float(loss) - loss_of(theirs, windows).item())

    prompt = tokenizer(PROMPT, return_tensors="pt")
    greedy = model.generate(**prompt, max_new_tokens=64, do_sample=False)[0, prompt.input_ids.shape[1] :]
    continued = lockstep("generate", source, "--prompt", PROMPT, "--length=64", "--temperature=0")
    assert [continued["tokens"], continued["text"]] == [greedy.tolist(), tokenizer.decode(greedy)], continued
    gaps = {"loss": gap(source, model)}

    keys = {"data.train": data, "model.init": source, "model.context": CONTEXT, "train.batch": BATCH}
    flags = [f"--set={key}={value}" for key, value in (keys | {"optimizer.rate": RATE}).items()]
    lockstep("run", HERE / "hub.toml", "--out", folder / "run", *flags)
    steps = (folder / "run/metrics.jsonl").read_text().splitlines()
    losses = zip(steps, train(model, windows.split(BATCH), RATE), strict=True)
    gaps["step_loss"] = max(abs(json.loads(step)["loss"] - loss) for step, loss in losses)

    lockstep("export", folder / "run", "--format=hf", "--output", folder / "tuned")
    tuned = AutoModelForCausalLM.from_pretrained(folder / "tuned")
    assert AutoTokenizer.from_pretrained(folder / "tuned")(text).input_ids == tokenizer(text).input_ids
    gaps["exported_loss"] = gap(folder / "run", tuned)
    weights = zip(tuned.parameters(), model.parameters(), strict=True)
    return gaps | {"weights": max((ours - theirs).abs().max().item() for ours, theirs in weights)}


def main() -> None:
    for name in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            gaps = check(name, Path(folder))
        print(json.dumps({"model": name, **gaps}), flush=True)
        assert max(gaps.values()) < 1e-4


if __name__ == "__main__":
    main()
