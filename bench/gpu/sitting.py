"""What the parts of the GPU check share: running a command before a deadline, and the figures they give."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TextIO

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
WORKLOADS = ["dlrm", "encoder", "gpt"]
FALLBACK = re.compile(r'warning: ([^"\n]*; falling back to [^"\n]*)')

Command = list[str | Path]
Settings = Mapping[str, object]
Verdict = Literal["met", "MISSED", "FAILED", "NOT RUN", "reported", "rehearsed"]


@dataclass
class Figure:
    name: str
    value: str
    target: str
    verdict: Verdict


def judged(name: str, value: str, target: str, *, met: bool) -> Figure:
    return Figure(name, value, target, "met" if met else "MISSED")


def verified(name: str, value: str, target: str, *, holds: bool) -> Figure:
    """For what must hold on any machine, and so in a rehearsal too."""
    return Figure(name, value, target, "met" if holds else "FAILED")


def on_first_gpu() -> Command:
    """Before a command, it makes all of its workers share one GPU."""
    return ["env", "CUDA_VISIBLE_DEVICES=" + os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]]


class PartError(Exception):
    """A check cannot go on. The log has the rest."""


@dataclass
class Running:
    process: subprocess.Popen[bytes]
    streams: Path

    def read(self, stream: Literal["out", "err"]) -> str:
        return (self.streams / stream).read_text(errors="replace")


@dataclass
class Finished:
    out: str
    err: str

    def json(self) -> dict[str, Any]:
        return dict(json.loads(self.out))


@dataclass
class Sitting:
    rehearsal: bool
    device: str
    program: Path
    real_jobs: Path
    out: Path
    scratch: Path
    log: TextIO
    deadline: float = 0
    fallbacks: list[str] = field(default_factory=list)

    def attempt(self, name: str, figures: Iterable[Figure]) -> Iterator[Figure]:
        """An error or a fallback becomes a failed figure, since later checks are still worth their time."""
        try:
            yield from figures
        except Exception as error:
            traceback.print_exc(file=self.log)
            self.log.flush()
            print(*Path(self.log.name).read_text().splitlines()[-30:], sep="\n", file=sys.stderr)
            yield Figure(name, str(error) if isinstance(error, PartError) else repr(error), "", "FAILED")
        warnings, self.fallbacks = list(dict.fromkeys(self.fallbacks)), []
        if warnings:
            more = f" (and {len(warnings) - 1} more)" if warnings[1:] else ""
            yield Figure(f"{name}: fallbacks", warnings[0] + more, "none", "FAILED")

    @contextlib.contextmanager
    def started(self, command: Command) -> Iterator[Running]:
        """Nothing that it starts outlives it, and all that it has printed goes to the log."""
        streams = Path(tempfile.mkdtemp(dir=self.scratch))
        began = time.monotonic()
        with (streams / "out").open("w") as out, (streams / "err").open("w") as err:
            running = Running(
                subprocess.Popen(command, stdout=out, stderr=err, start_new_session=True), streams
            )
        try:
            yield running
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(running.process.pid, signal.SIGKILL)
            printed = running.read("err") + running.read("out")
            self.fallbacks += FALLBACK.findall(printed)
            self.log.write(
                f"$ {' '.join(map(str, command))}  # {time.monotonic() - began:.1f} s\n{printed}\n"
            )
            self.log.flush()

    def wait_for(self, running: Running, *, check: bool = True) -> Finished:
        try:
            status = running.process.wait(max(0, self.deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            raise PartError("its time ran out") from None
        finished = Finished(running.read("out"), running.read("err"))
        if check and status != 0:
            errors = re.findall(r"error: (.*)", finished.err)
            raise PartError(errors[0] if errors else f"exit status {status}")
        return finished

    def run(self, command: Command, *, check: bool = True) -> Finished:
        with self.started(command) as running:
            return self.wait_for(running, check=check)

    def training(self, job: Path, folder: Path, settings: Settings, *flags: str) -> Command:
        pairs = {"cluster.device": self.device, **settings}.items()
        sets = [word for key, value in pairs for word in ("--set", f"{key}={value}")]
        return [self.program, "run", job, "--json", "--out", folder, *sets, *(flags or ["--force"])]

    def train(self, command: Command) -> Finished:
        """A run outlives its workers, so one that has died must be looked for."""
        finished = self.run(command)
        if lost := re.search(r"warning: (lost worker.*|.*; starting another)", finished.err):
            raise PartError(lost[1])
        return finished

    def workload(self, name: str) -> tuple[Path, dict[str, object]]:
        """A benchmark's job, and what makes it tiny in a rehearsal."""
        tiny: dict[str, object] = {"train.batch": 8, "data.samples": 8}
        if name == "dlrm":
            tiny |= {"model.bottom": [8], "model.top": [8]}
        else:
            tiny |= {
                "model.blocks": 1,
                "model.heads": 2,
                "model.feed": 16,
                "model.context": 8,
                "model.width": 16,
            }
        return ROOT / f"bench/jobs/{name}.toml", tiny if self.rehearsal else {}
