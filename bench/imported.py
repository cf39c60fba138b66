"""Times others' PyTorch modules as exported jobs, beside eager and compiled PyTorch, as JSON lines."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from contenders import Contender, comparison, take_rounds, waiting_peer
from runs import ROOT, build, finish, report, run_command

OF_TORCHREC = ("dlrm", "dcn")
MODELS = (*OF_TORCHREC, "encoder", "gpt2", "bert", "llama")
PEER_SECONDS = 3


def race(model: str, folder: Path, arguments: argparse.Namespace) -> None:
    python = ROOT / ".deps-torchrec/bin/python" if model in OF_TORCHREC else sys.executable
    script: list[str | Path] = [python, ROOT / "bench/peers/imported_torch.py", model]
    script += [f"--precision={arguments.precision}", *(["--no-dropout"] if arguments.no_dropout else [])]
    subprocess.run([*script, f"--export={folder}"], check=True)
    command = run_command(str(folder / "job.toml"), str(folder / "run"), {})
    ours = Contender("lockstep", lambda: finish(command)[0])
    with contextlib.ExitStack() as stack:
        peers = [
            stack.enter_context(waiting_peer(mode, [*script, f"--mode={mode}"], PEER_SECONDS))
            for mode in ("eager", "compiled")
        ]
        take_rounds([ours, *peers], arguments.rounds)
    report(
        f"imported-{model}",
        step_ms={each.name: round(each.step_ms(), 1) for each in (ours, *peers)},
        peak_bytes={each.name: each.peak_bytes() for each in (ours, *peers)},
        **comparison(ours, min(peers, key=Contender.step_ms)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", choices=MODELS, nargs="+", default=MODELS)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--no-dropout", action="store_true", help="in place of each model's default")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    build("python-package")
    os.environ["PYTHONPATH"] = str(ROOT / "build/python")
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            race(model, Path(folder), arguments)


if __name__ == "__main__":
    main()
