"""A pretrained model of transformers for bench/fine_tune.py: it trains on a text, or continues a prompt."""

import argparse
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from transformers import PreTrainedModel
from turns import take_turns

BATCH = 4


def training(
    model: PreTrainedModel, tokens: torch.Tensor, arguments: argparse.Namespace
) -> Callable[[], None]:
    """The model stays in eval mode, which turns its dropout off, as the job's is."""
    length = arguments.length
    batches = list(tokens[0].unfold(0, BATCH * length, BATCH * length).view(-1, BATCH, length))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    forward = torch.compile(model) if arguments.mode == "compiled" else model

    def step() -> None:
        batches.append(batch := batches.pop(0))
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=arguments.precision == "bf16"):
            loss = forward(batch, labels=batch, use_cache=False).loss
        loss.backward()
        optimizer.step()

    return step


def generation(
    model: PreTrainedModel, prompt: torch.Tensor, arguments: argparse.Namespace
) -> Callable[[], object]:
    length = arguments.length
    if arguments.mode == "compiled":
        model.generation_config.cache_implementation = "static"
        model.forward = torch.compile(model.forward, fullgraph=True)
    return lambda: model.generate(prompt, min_new_tokens=length, max_new_tokens=length, do_sample=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("length", type=int)
    parser.add_argument("--mode", choices=["eager", "compiled"], required=True)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--text", type=Path)
    parser.add_argument("--prompt")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer(arguments.prompt or arguments.text.read_text(), return_tensors="pt").input_ids
    work = generation if arguments.prompt else training
    take_turns(work(model, tokens, arguments), lambda: None)


if __name__ == "__main__":
    main()
