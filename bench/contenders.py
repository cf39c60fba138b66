"""Programs that take turns on the same cores."""

import contextlib
import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Contender:
    name: str
    take_turn: Callable[[], dict[str, Any]]
    turns: list[dict[str, Any]] = field(default_factory=list)

    def times(self) -> list[float]:
        return [turn["step_ms"] for turn in self.turns]

    def step_ms(self) -> float:
        return statistics.median(self.times())

    def peak_bytes(self) -> int:
        return max(int(turn["peak_bytes"]) for turn in self.turns)


@contextlib.contextmanager
def waiting_peer(name: str, command: Sequence[str | Path], seconds: float) -> Iterator[Contender]:
    """The command ends in peers/turns.py's take_turns()."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def take_turn(seconds: float = seconds) -> dict[str, Any]:
            assert process.stdin and process.stdout
            print(seconds, file=process.stdin, flush=True)
            return dict(json.loads(process.stdout.readline() or sys.exit(f"{name} failed")))

        take_turn(0.001)  # It compiles now, and not during another's turn.
        yield Contender(name, take_turn)


def take_rounds(contenders: list[Contender], rounds: int) -> None:
    for each in contenders * rounds:
        each.turns.append(each.take_turn())
        print(f"{each.name}: {each.times()[-1]:.1f} ms", file=sys.stderr)


def comparison(fast: Contender, slow: Contender) -> dict[str, object]:
    ratios = sorted(round(b / a, 3) for a, b in zip(fast.times(), slow.times(), strict=True))
    speedup = round(statistics.median(ratios), 3)
    return {"contender": fast.name, "against": slow.name, "speedup": speedup, "rounds": ratios}
