"""Writes two tiny models in Hugging Face's layout, and what transformers makes of them, for hub_test.cc.

./dev python tests/parity/make_hub.py
"""

import json
import tomllib
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

HERE = Path(__file__).resolve().parent
JOB = tomllib.loads((HERE / "hub.toml").read_text())
VOCABULARY = 1030  # Enough for the loss to work out its own scores.
CONTEXT = JOB["model"]["context"]
PROMPT, GENERATED = 9, 66
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 8,
    "num_hidden_layers": 2,
    "max_position_embeddings": 80,
    "bos_token_id": None,
    "eos_token_id": None,
}


def configs() -> dict[str, transformers.PretrainedConfig]:
    drops = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    rope = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 32}
    return {
        "gpt2": transformers.GPT2Config(num_attention_heads=2, n_inner=20, **SIZES, **drops),
        "llama": transformers.LlamaConfig(
            num_attention_heads=4,
            num_key_value_heads=2,
            head_dim=12,
            intermediate_size=20,
            rope_parameters=rope | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
            **SIZES,
        ),
    }


def loss_of(model: torch.nn.Module, windows: Tensor) -> Tensor:
    return functional.cross_entropy(model(windows[:, :-1]).logits.flatten(0, 1), windows[:, 1:].flatten())


def train(model: torch.nn.Module, batches: Sequence[Tensor], rate: float) -> list[float]:
    settings = JOB["optimizer"]
    groups = [
        {"params": [each for each in model.parameters() if (each.ndim > 1) == decays], "weight_decay": decay}
        for decays, decay in [(True, settings["weight_decay"]), (False, 0)]
    ]
    optimizer = torch.optim.AdamW(groups, rate, tuple(settings["betas"]), settings["epsilon"])
    losses = []
    for step in range(JOB["train"]["steps"]):
        optimizer.zero_grad()
        loss = loss_of(model, batches[step % len(batches)])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    torch.manual_seed(0)
    tokens = (VOCABULARY ** torch.rand(2 * JOB["train"]["batch"] * CONTEXT + 1)).long()
    windows = tokens.unfold(0, CONTEXT + 1, CONTEXT)
    for name, config in configs().items():
        folder = HERE / "hub" / name
        model = transformers.AutoModelForCausalLM.from_config(config)
        for weight in model.parameters():
            weight.data += 0.4 * torch.randn_like(weight)
        model.to(torch.bfloat16).save_pretrained(folder)
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        greedy = model.generate(tokens[None, :PROMPT], max_new_tokens=GENERATED, do_sample=False)[0].tolist()
        facts = {
            "loss": loss_of(model, windows).item(),
            "prompt": " ".join(map(str, greedy[:PROMPT])),
            "greedy": greedy[PROMPT:],
            "losses": train(model, windows.split(JOB["train"]["batch"]), JOB["optimizer"]["rate"]),
        }
        weights = {key: weight.data for key, weight in model.named_parameters()}
        save_file(weights, HERE / f"expected/hub_{name}.safetensors", {"facts": json.dumps(facts)})
    tokens.numpy().astype("<u2").tofile(HERE / "hub/tokens.bin")


if __name__ == "__main__":
    main()
