"""An epoch of SASRec against PyTorch, and a step with sampled negatives as the catalogue grows."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from runs import CORES, ROOT, finish, report, run_command


def write_events(path: Path, users: int, items: int) -> None:
    """A user has about nine events, as in Amazon Beauty. Every item occurs, and a few occur often."""
    rng = np.random.default_rng(1)
    owners = np.repeat(np.arange(users), 4 + rng.geometric(1 / 4.8, users))
    chosen = (items ** rng.random(len(owners))).astype(np.int64) - 1
    chosen[rng.choice(len(owners), items, replace=False)] = np.arange(items)
    np.savetxt(path, np.stack([owners, chosen], 1), fmt="%d")


def train(folder: str, events: Path, settings: dict[str, object]) -> dict[str, Any]:
    command = run_command("next-item.toml", f"{folder}/run", {"data.train": events, **settings})
    return finish(command, LOCKSTEP_CACHE_DIR=f"{folder}/cache")[0]


def time_epochs(folder: str, events: Path, modes: list[str]) -> None:
    ours = train(folder, events, {})
    seconds = ours["samples"] / ours["samples_per_s"]
    for mode in modes:
        peer, _ = finish([sys.executable, ROOT / "bench/peers/next_item_torch.py", events, "--mode", mode])
        report(
            "next-item",
            case="an epoch over all items",
            cores=CORES,
            peer=f"pytorch {mode}",
            lockstep_s=round(seconds, 1),
            peer_s=round(peer["epoch_s"], 1),
            ratio=round(peer["epoch_s"] / seconds, 2),
            lockstep_mb=round(ours["peak_bytes"] / 1e6),
            peer_mb=round(peer["peak_bytes"] / 1e6),
        )


def time_catalogues(folder: str, rounds: int) -> None:
    logs = {items: Path(folder, f"{items}.txt") for items in (50_000, 1_000_000)}
    for items, path in logs.items():
        write_events(path, 300_000, items)
    # Nothing is held out, since ranking a million items would take longer than the steps.
    settings: dict[str, object] = {"model.negatives": 2048, "data.split": "tail"}
    steps = [[train(folder, path, settings)["step_ms"] for path in logs.values()] for _ in range(rounds)]
    ratios = [large / small for small, large in steps]
    report(
        "next-item",
        case="a step with 2,048 sampled negatives",
        cores=CORES,
        ms_at_50_000=round(statistics.median(small for small, _ in steps), 2),
        ms_at_1_000_000=round(statistics.median(large for _, large in steps), 2),
        ratio=round(statistics.median(ratios), 2),
        range=[round(min(ratios), 2), round(max(ratios), 2)],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--events", type=Path, help="lines of USER ITEM (default: made up, at Beauty's sizes)"
    )
    parser.add_argument("--modes", nargs="*", default=["eager", "compiled"], help="of PyTorch")
    parser.add_argument("--rounds", type=int, default=3, help="of the steps with sampled negatives")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        events = arguments.events or Path(folder, "events.txt")
        if not arguments.events:
            write_events(events, 40_226, 54_542)
        if arguments.modes:
            time_epochs(folder, events.resolve(), arguments.modes)
        if arguments.rounds > 0:
            time_catalogues(folder, arguments.rounds)


if __name__ == "__main__":
    main()
