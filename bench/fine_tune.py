"""Times pretrained language models beside eager and compiled transformers, as JSON lines.

It downloads the models from Hugging Face.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from contenders import Contender, comparison, take_rounds, waiting_peer
from huggingface_hub import snapshot_download
from runs import JOBS, PROGRAM, ROOT, expect_one, finish, report, run_command

MODELS = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M")
PARTS = ("fp32", "bf16", "generate", "memory")  # The first two are steps.
TEXT = ROOT / "docs/reference/job-file.md"
PROMPT = "Once upon a time, there was a"
TOKENS = 256
PEER_SECONDS = 5


def note_peaks(pid: int, peaks: dict[int, int]) -> None:
    """The most memory that a process, and each of its children, has had so far."""
    with contextlib.suppress(OSError, IndexError):  # It has ended.
        process = Path(f"/proc/{pid}")
        peaks[pid] = 1024 * int((process / "status").read_text().split("VmHWM:")[1].split()[0])
        for task in (process / "task").iterdir():
            for child in (task / "children").read_text().split():
                note_peaks(int(child), peaks)


def watch(process: subprocess.Popen[bytes]) -> dict[int, int]:
    peaks: dict[int, int] = {}
    while process.poll() is None:
        note_peaks(process.pid, peaks)
        time.sleep(0.02)
    if process.returncode != 0:
        sys.exit(f"{process.args!r} failed")
    return peaks


def generation(model: str) -> Callable[[], dict[str, Any]]:
    """The clock starts once the model is loaded and the prompt is shown. The memory counts the tokenizer."""
    command = [str(PROGRAM), "generate", model, "--prompt", PROMPT, f"--length={TOKENS}", "--temperature=0"]
    if len(finish([*command, "--json"])[0]["tokens"]) != TOKENS:
        sys.exit(f"{model} ends its text early")

    def take_turn() -> dict[str, Any]:
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout
            process.stdout.read(len(PROMPT))
            start = time.perf_counter()
            peaks = watch(process)
        return {"step_ms": 1e3 * (time.perf_counter() - start), "peak_bytes": sum(peaks.values())}

    return take_turn


def training(model: str, precision: str, folder: Path) -> Callable[[], dict[str, Any]]:
    (folder / "job.toml").write_text(
        f'data = {{ train = "{TEXT}" }}\nmodel = {{ init = "{model}", context = {TOKENS} }}\n'
        f'train = {{ batch = 4, lanes = 4, steps = 8, precision = "{precision}" }}\n'
        'optimizer = { kind = "adamw", rate = 1e-5 }\n'
    )
    return lambda: finish(run_command(str(folder / "job.toml"), str(folder / "run"), {}))[0]


def race(part: str, name: str, folder: Path, rounds: int) -> None:
    model = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    ours = Contender("lockstep", generation(model) if part == "generate" else training(model, part, folder))
    script: list[str | Path] = [sys.executable, ROOT / "bench/peers/fine_tune_torch.py", model, str(TOKENS)]
    script += [f"--prompt={PROMPT}"] if part == "generate" else [f"--text={TEXT}", f"--precision={part}"]
    with contextlib.ExitStack() as stack:
        peers = [
            stack.enter_context(waiting_peer(mode, [*script, f"--mode={mode}"], PEER_SECONDS))
            for mode in ("eager", "compiled")
        ]
        take_rounds([ours, *peers], rounds)
    report(
        f"fine-tune-{part}",
        model=name,
        ms={each.name: round(each.step_ms()) for each in (ours, *peers)},
        peak_bytes={each.name: each.peak_bytes() for each in (ours, *peers)},
        **comparison(ours, min(peers, key=Contender.step_ms)),
    )


def weigh(folder: Path) -> None:
    """What a dense weight costs the largest worker, with all else that its process holds."""
    weights = finish([PROGRAM, "check", JOBS / "dense.toml", "--json"])[0]["dense_weights"]
    scaling = finish([PROGRAM, "plan", JOBS / "dense.toml", "--json", "--set=cluster.device=cpu"])[0][
        "scaling"
    ]
    fingerprints = set()
    for planned in scaling[:4]:
        command = run_command("dense.toml", str(folder / "run"), {"cluster.workers": planned["workers"]})
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            peaks = watch(process)
            fingerprints.add(json.loads(process.communicate()[0])["fingerprint"])
        del peaks[process.pid]
        report(
            "fine-tune-memory",
            workers=planned["workers"],
            bytes_a_weight=round(max(peaks.values()) / weights, 1),
            planned=round(planned["worker_bytes"] / weights, 1),
        )
    expect_one(fingerprints, "the numbers of workers")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--parts", choices=PARTS, nargs="+", default=PARTS)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    os.environ["LOCKSTEP_PYTHON"] = sys.executable
    with tempfile.TemporaryDirectory() as folder:
        for part in arguments.parts:
            if part == "memory":
                weigh(Path(folder))
                continue
            for name in arguments.models:
                race(part, name, Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
