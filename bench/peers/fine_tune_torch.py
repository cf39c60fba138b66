"""A pretrained model of transformers for bench/fine_tune.py: it trains on a text, or continues a prompt."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from turns import take_turns

BATCH = 4


def training(model: Any, tokens: torch.Tensor, length: int, is_compiled: bool) -> Callable[[], None]:
    """The model stays in eval mode, which turns its dropout off, as the job's is."""
    batches = list(tokens[0].unfold(0, BATCH * length, BATCH * length).view(-1, BATCH, length))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    forward = torch.compile(model) if is_compiled else model

    def step() -> None:
        batches.append(batch := batches.pop(0))
        optimizer.zero_grad()
        forward(batch, labels=batch, use_cache=False).loss.backward()
        optimizer.step()

    return step


def generation(model: Any, prompt: torch.Tensor, length: int, is_compiled: bool) -> Callable[[], object]:
    if is_compiled:
        model.generation_config.cache_implementation = "static"
        model.forward = torch.compile(model.forward, fullgraph=True)
    return lambda: model.generate(prompt, min_new_tokens=length, max_new_tokens=length, do_sample=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("length", type=int)
    parser.add_argument("--mode", choices=["eager", "compiled"], required=True)
    parser.add_argument("--text", type=Path)
    parser.add_argument("--prompt")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer(arguments.prompt or arguments.text.read_text(), return_tensors="pt").input_ids
    work = generation if arguments.prompt else training
    take_turns(work(model, tokens, arguments.length, arguments.mode == "compiled"), lambda: None)


if __name__ == "__main__":
    main()
