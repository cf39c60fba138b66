"""Times a transformer's step in Lockstep, PyTorch and JAX, in turns on the same cores, and prints JSON lines.

Each contender's step time in a round is its mean after warm-up. A ratio is the median of the rounds' ratios.
"""

import argparse
import contextlib
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contenders import Contender, comparison, take_rounds, waiting_peer
from runs import GPU_STEPS, JOBS, PROGRAM, ROOT, Settings, build, expect_one, finish, report, run_command

PEERS = [("torch", "eager"), ("torch", "compiled"), ("jax", "threefry2x32"), ("jax", "rbg")]
DETERMINISTIC_PEERS = [("torch", "deterministic-eager"), ("torch", "deterministic-compiled")]
PEER_SECONDS = 3
CPU_BATCH_DIVISOR = 8


@dataclass
class Contest:
    workload: str
    precision: str
    device: str
    rounds: int
    folder: str
    tiny: bool

    def __post_init__(self) -> None:
        job = tomllib.loads((JOBS / f"{self.workload}.toml").read_text())
        self.model: dict[str, Any] = job["model"]
        self.batch: int = job["train"]["batch"] // (CPU_BATCH_DIVISOR if self.device == "cpu" else 1)
        if self.tiny:
            self.batch, self.model["blocks"] = 1, 1

    def flops(self) -> float:
        """Of a step's products: three times the forward pass's, less the half that a causal mask hides."""
        model, causal = self.model, self.workload == "gpt"
        width, context = model["width"], model["context"]
        inner = model["heads"] * model.get("head_dim", width // model["heads"])
        block = 2 * width * (4 * inner + 2 * model["feed"]) + (2 if causal else 4) * context * inner
        return float(
            3 * self.batch * context * (model["blocks"] * block + 2 * width * (256 if causal else 10))
        )

    def lockstep(self, name: str, changes: Settings, program: Path = PROGRAM) -> Contender:
        settings = {"train.batch": self.batch, "data.samples": self.batch, "train.precision": self.precision}
        settings |= {"model.blocks": self.model["blocks"], "cluster.device": self.device}
        if self.device == "cuda":
            settings["train.steps"] = GPU_STEPS
        command = run_command(
            f"{self.workload}.toml", f"{self.folder}/{name}", {**settings, **changes}, program
        )
        return Contender(name, lambda: finish(command)[0])

    def peer(self, library: str, mode: str) -> contextlib.AbstractContextManager[Contender]:
        command = [sys.executable, str(ROOT / f"bench/peers/transformer_{library}.py"), self.workload]
        command += [f"--mode={mode}", f"--precision={self.precision}", f"--device={self.device}"]
        command += [f"--batch={self.batch}", *(f"--{key}={self.model[key]}" for key in ("blocks", "dropout"))]
        return waiting_peer(f"{library}-{mode}", command, 0.01 if self.tiny else PEER_SECONDS)

    def report(self, **fields: object) -> None:
        report(self.workload, device=self.device, precision=self.precision, batch=self.batch, **fields)

    def race(self, contenders: list[Contender]) -> None:
        take_rounds(contenders, self.rounds)
        for each in contenders:
            self.report(contender=each.name, step_ms=round(each.step_ms(), 2), peak_bytes=each.peak_bytes())

    def compare(self, fast: Contender, slow: Contender) -> None:
        self.report(**comparison(fast, slow))

    def against_peers(self, modes: list[tuple[str, str]], baseline: Path | None) -> None:
        ours = self.lockstep("lockstep", {})
        earlier = [self.lockstep("baseline", {}, baseline)] if baseline else []
        with contextlib.ExitStack() as stack:
            peers = [stack.enter_context(self.peer(*each)) for each in modes]
            self.race([ours, *earlier, *peers])
        for peer in [min(peers, key=Contender.step_ms), *earlier]:
            self.compare(ours, peer)
        if self.device == "cpu" and not self.tiny:
            peak = finish([build("ops/product_rate"), self.precision])[0]["gflops"]
            rate = self.flops() / ours.step_ms() / 1e6
            self.report(
                contender=ours.name, gflops=round(rate), peak_gflops=peak, share=round(rate / peak, 2)
            )

    def against_itself(self) -> None:
        """What dropout costs, and what a second worker gains."""
        layouts = [("1-worker", 1), ("2-workers", 2)]
        short = {"cluster.threads": 1, "train.steps": 10} if self.device == "cpu" else {}
        drop = [self.lockstep(name, short | {"cluster.workers": count}) for name, count in layouts]
        keep = [
            self.lockstep(f"{name}-no-dropout", short | {"cluster.workers": count, "model.dropout": 0})
            for name, count in layouts
        ]
        self.race([drop[0], keep[0], drop[1], keep[1]])
        expect_one({turn["fingerprint"] for each in drop for turn in each.turns}, "one worker and two")
        for fast, slow in [(keep[0], drop[0]), (keep[1], drop[1]), (drop[1], drop[0])]:
            self.compare(fast, slow)


def main(workload: str) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["fp32", "tf32", "bf16"], nargs="+", default=["fp32", "bf16"])
    parser.add_argument(
        "--only",
        choices=["peers", "workers", "deterministic"],
        help="one comparison; the last is run only if named",
    )
    parser.add_argument("--tiny", action="store_true", help="one block and one sample, to try the scripts")
    parser.add_argument("--baseline", type=Path, help="another build of the program, to time as a peer")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for precision in arguments.precision:
            contest = Contest(workload, precision, arguments.device, arguments.rounds, folder, arguments.tiny)
            if arguments.only != "workers":
                contest.against_peers(
                    DETERMINISTIC_PEERS if arguments.only == "deterministic" else PEERS, arguments.baseline
                )
            if arguments.only in (None, "workers"):
                contest.against_itself()
