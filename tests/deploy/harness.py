"""What the checks of deploy/ share. Each is a program that takes the build folder as its argument."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(sys.argv[1]).resolve()
PROGRAM = BUILD / "lockstep"
SKIPPED = 77
PATIENCE_S = 180

os.environ["PATH"] += f":/usr/sbin:/sbin:{SOURCE}/.deps-deploy/bin"
# Meson aims it at the build, whose library would then stand in for the installed one.
os.environ.pop("LD_LIBRARY_PATH", None)

SEGMENT_PROGRAM = """
#include <lockstep/segment.h>
#include <cstdio>
int main() {
  const float values[] = {1, 2, 4};
  const std::int64_t ids[] = {1, 0, 1};
  float sums[2];
  lockstep::segment_sum({values, 3}, lockstep::Segments::from_ids(std::span(ids), 2), {sums, 2});
  std::printf("%g %g", sums[0], sums[1]);
}
"""
SEGMENT_SUMS = "2 5"


def skip(reason: str) -> None:
    print(reason)
    sys.exit(SKIPPED)


def need(package: str, *programs: str) -> None:
    for program in programs:
        if shutil.which(program) is None:
            skip(f"There is no {program}; it comes with {package}.")


def need_namespaces() -> None:
    need("util-linux", "unshare", "nsenter")
    need("iproute2", "ip")
    if (
        os.geteuid() != 0
        or attempt("unshare", "--net", "--uts", "--mount", "--pid", "--fork", "true").returncode
    ):
        skip("It needs root, and the right to make namespaces.")


def isolate() -> None:
    """Starts this program again in namespaces of its own, so that it can neither touch the machine's network
    nor leave a process, a mount or an interface behind."""
    if "LOCKSTEP_TEST_ISOLATED" not in os.environ:
        need_namespaces()
        os.environ["LOCKSTEP_TEST_ISOLATED"] = "1"
        namespaces = ["--net", "--uts", "--ipc", "--pid", "--mount-proc", "--fork", "--kill-child"]
        # The shell is process 1, and reaps orphans.
        os.execvp(
            "unshare", ["unshare", *namespaces, "sh", "-c", '"$@"; exit $?', "sh", sys.executable, *sys.argv]
        )
    run("ip", "link", "set", "lo", "up")


def attempt(
    *command: object, cwd: Path | None = None, timeout: float = PATIENCE_S
) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    return subprocess.run(
        words, cwd=cwd, timeout=timeout, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


def run(*command: object, cwd: Path | None = None, timeout: float = PATIENCE_S) -> str:
    result = attempt(*command, cwd=cwd, timeout=timeout)
    assert result.returncode == 0, f"{result.args} gave {result.returncode}:\n{result.stdout}{result.stderr}"
    return result.stdout


def wait_until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    print(what, flush=True)


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder that goes away. After a failure, its logs are shown first."""
    with tempfile.TemporaryDirectory(prefix="lockstep-test-") as name:
        folder = Path(name).resolve()
        os.environ["LOCKSTEP_CACHE_DIR"] = str(folder / "cache")
        try:
            yield folder
        except BaseException:
            for log in sorted(folder.glob("*.log")):
                print(f"--- {log.name}", *log.read_text().splitlines()[-25:], sep="\n", flush=True)
            raise


def debian_tree(name: str, packages: str) -> Path:
    """A plain Debian 12 with these packages. It takes minutes to make, and so is kept."""
    tree, partial = BUILD / name, BUILD / f"{name}.partial"
    if not tree.exists():
        shutil.rmtree(partial, ignore_errors=True)
        command = ["debootstrap", "--variant=minbase", f"--include={packages}", "bookworm", partial]
        run("unshare", "--mount", *command, timeout=3600)
        partial.rename(tree)
    return tree


def write_job(folder: Path, epochs: int) -> Path:
    """The example, at 25 steps an epoch."""
    shutil.copy(SOURCE / "examples/clicks.csv", folder)
    job = folder / "job.toml"
    job.write_text(
        '[data]\ntrain = "clicks.csv"\nlabel = "clicked"\nholdout = 0.2\n[model]\nkind = "deepfm"\n'
        f'[train]\nbatch = 128\nepochs = {epochs}\n[cluster]\nthreads = 1\ndevice = "cpu"\n'
    )
    return job


def model_of(out: Path) -> bytes:
    return (out / "model.safetensors").read_bytes()


def plain_run(job: Path) -> bytes:
    run(PROGRAM, "run", job, "--out", job.parent / "plain")
    return model_of(job.parent / "plain")


def logged_step(out: Path) -> int:
    log = out / "metrics.jsonl"
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return json.loads(lines[-1])["step"] if lines else 0


def check_flags(words: list[str]) -> None:
    """That the program has this command, and each of its flags."""
    known = run(PROGRAM, words[0], "--help").split()
    for word in words[1:]:
        assert not word.startswith("--") or word in known, f"lockstep {words[0]} has no {word}"
