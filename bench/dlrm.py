"""Times a DLRM step in Lockstep, PyTorch and TorchRec, in turns on the same cores, and prints JSON lines.

Each contender's step time in a round is its mean after warm-up. A ratio is the median of the rounds' ratios.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from contenders import Contender, comparison, take_rounds
from runs import GPU_STEPS, PROGRAM, ROOT, expect_one, finish, report, run_command


def running(name: str, command: list[str | Path]) -> Contender:
    return Contender(name, lambda: finish(command)[0])


def lockstep(
    name: str, folder: str, arguments: argparse.Namespace, workers: int, threads: int, program: Path = PROGRAM
) -> Contender:
    settings = {"cluster.workers": workers, "cluster.threads": threads, "cluster.device": arguments.device}
    settings |= {"train.precision": arguments.precision, "train.batch": arguments.batch}
    if arguments.device == "cuda":
        settings["train.steps"] = GPU_STEPS
    return running(name, run_command("dlrm.toml", folder, settings, program))


def pytorch(mode: str, arguments: argparse.Namespace) -> Contender:
    flags = [f"--{name}={vars(arguments)[name]}" for name in ("device", "precision", "batch")]
    return running(
        f"pytorch-{mode}", [sys.executable, ROOT / "bench/peers/dlrm_torch.py", f"--mode={mode}", *flags]
    )


def torchrec(arguments: argparse.Namespace) -> Contender:
    flags = [f"--{name}={vars(arguments)[name]}" for name in ("precision", "batch")]
    return running(
        "torchrec", [ROOT / ".deps-torchrec/bin/python", ROOT / "bench/peers/dlrm_torchrec.py", *flags]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--batch", type=int, default=8192)
    parser.add_argument("--only", choices=["peers"], help="leave out the comparison of one worker and two")
    parser.add_argument("--baseline", type=Path, help="another build of the program, to time as a peer")
    arguments = parser.parse_args()
    setting = {"device": arguments.device, "precision": arguments.precision, "batch": arguments.batch}

    with tempfile.TemporaryDirectory() as folder:
        ours = lockstep("lockstep", folder, arguments, workers=1, threads=0)
        peers = [pytorch("stock", arguments), pytorch("tuned", arguments)]
        if arguments.device == "cpu" and (ROOT / ".deps-torchrec").exists():
            peers.append(torchrec(arguments))
        if arguments.baseline:
            peers.insert(0, lockstep("baseline", folder + "/baseline", arguments, 1, 0, arguments.baseline))
        single = lockstep("lockstep-1-worker-1-thread", folder, arguments, workers=1, threads=1)
        double = lockstep("lockstep-2-workers-1-thread", folder, arguments, workers=2, threads=1)
        layouts = [] if arguments.only else [single, double]
        contenders = [ours, *peers, *layouts]
        take_rounds(contenders, arguments.rounds)
    expect_one({each.turns[-1]["fingerprint"] for each in [ours, *layouts]}, "Lockstep's runs")

    for each in contenders:
        step_ms = round(each.step_ms(), 2)
        report("dlrm", **setting, contender=each.name, step_ms=step_ms, peak_bytes=each.peak_bytes())
    for fast, slow in [*((ours, peer) for peer in peers), *([(double, single)] if layouts else [])]:
        report("dlrm", **setting, **comparison(fast, slow))


if __name__ == "__main__":
    main()
