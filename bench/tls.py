"""Times a DLRM step between two network namespaces, over TLS and with `--network trusted`."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from runs import CORES, JOBS, ROOT, expect_one, finish, report

PROGRAM = ROOT / "build/lockstep"
COORDINATOR = "10.77.0.1:7700"


def start(stack: ExitStack, command: list[str | Path], **options: Any) -> subprocess.Popen[bytes]:  # noqa: ANN401
    process = stack.enter_context(subprocess.Popen(command, **options))
    stack.callback(process.kill)
    return process


def add_far_host(stack: ExitStack) -> list[str]:
    """Returns the words that run a command there."""
    holder = start(
        stack,
        ["unshare", "--net", "--mount", "sh", "-c", "echo; exec sleep infinity"],
        stdout=subprocess.PIPE,
    )
    assert holder.stdout is not None
    holder.stdout.readline()
    far = ["nsenter", f"--target={holder.pid}", "--net", "--mount"]
    subprocess.run(
        ["ip", "link", "add", "eth0", "type", "veth", "peer", "eth0", "netns", str(holder.pid)], check=True
    )
    for number, enter in enumerate([[], far], start=1):
        # UCX finds interfaces in /sys.
        script = (
            f"mount -t sysfs sysfs /sys; ip address add 10.77.0.{number}/24 dev eth0; ip link set eth0 up"
        )
        subprocess.run([*enter, "sh", "-ec", f"{script}; ip link set lo up"], check=True)
    return far


def train(far: list[str], network: str, steps: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        token = Path(folder, "token")
        token.write_text(os.urandom(16).hex())
        shared = [f"--root={folder}", f"--token-file={token}"]
        coordinator = ["coordinator", f"--listen={COORDINATOR}", f"--state={folder}/state", f"--root={JOBS}"]
        start(stack, [PROGRAM, *coordinator, f"--network={network}", *shared], stderr=subprocess.DEVNULL)
        for enter in ([], far):
            worker = [
                "worker",
                "--device=cpu",
                f"--threads={max(1, CORES // 2)}",
                f"--coordinator={COORDINATOR}",
                *shared,
            ]
            start(stack, [*enter, PROGRAM, *worker], stderr=subprocess.DEVNULL)
        job = [
            "--workers=2",
            "--set=cluster.min_workers=2",
            f"--set=train.steps={steps}",
            f"--out={folder}/out",
        ]
        return finish(
            [
                PROGRAM,
                "submit",
                JOBS / "dlrm.toml",
                *job,
                "--wait",
                "--json",
                f"--coordinator={COORDINATOR}",
                shared[1],
            ]
        )[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--steps", type=int, default=64)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.isolated:
        os.environ["PATH"] += ":/usr/sbin"
        isolate = ["unshare", "--map-root-user", "--net", "--mount"]
        os.execvp("unshare", [*isolate, sys.executable, *sys.argv, "--isolated"])
    with ExitStack() as stack:
        far = add_far_host(stack)
        networks = ("untrusted", "trusted")
        rounds = [
            [train(far, network, arguments.steps) for network in networks] for _ in range(arguments.rounds)
        ]
    expect_one({summary["fingerprint"] for pair in rounds for summary in pair}, "the runs")
    ratios = sorted(round(tls["step_ms"] / trusted["step_ms"], 3) for tls, trusted in rounds)
    report(
        "tls",
        step_ms={
            network: round(statistics.median(pair[place]["step_ms"] for pair in rounds), 1)
            for place, network in enumerate(networks)
        },
        tls_over_trusted=statistics.median(ratios),
        rounds=ratios,
    )


if __name__ == "__main__":
    main()
