"""Runs the code blocks of every page, in order, as a reader would. CONTRIBUTING.md gives the rules.

usage: examples_test.py BUILD_DIR [PAGE]...
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import tomllib
import unittest
from collections.abc import Iterator
from pathlib import Path

from pages import SOURCE, Block, Page, all_pages

BUILD = Path(sys.argv[1]).resolve()
CHOSEN_PAGES = sys.argv[2:]
TIMEOUT_S = 300
SKIPPED = 77

# A Python block runs in the environment that has what it imports. `./dev test` makes both.
PYTHON_WITH = {"torch": SOURCE / ".deps-torch/bin/python", "pandas": SOURCE / ".deps-test/bin/python"}
# A TOML block need show only the keys that it is about.
DEFAULT_DATA = {"train": "clicks.csv", "label": "clicked"}
DEFAULT_MODEL = {"kind": "deepfm"}
DISPLAY_ONLY = {"", "text", "yaml", "json", "capnp"}
LOOPBACK_ADDRESS = re.compile(r"127\.0\.0\.1:\d+")
DECIMAL = re.compile(r"(-?\d+\.\d+)")
# Processors round differently, so their losses and predictions differ a little.
TOLERANCE = 0.005


def toml_of(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml_of(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml_of, value)) + "]"
    return json.dumps(value)


def whole_job(fragment: str) -> str:
    job = tomllib.loads(fragment)
    data = job.get("data", {})
    if "synthetic" not in data and data.get("train", DEFAULT_DATA["train"]) == DEFAULT_DATA["train"]:
        job["data"] = DEFAULT_DATA | data
    job["model"] = DEFAULT_MODEL | job.get("model", {})
    return "".join(f"{key} = {toml_of(value)}\n" for key, value in job.items())


def line_matches(expected: str, printed: str) -> bool:
    parts = DECIMAL.split(expected.strip())
    texts = [".*".join(map(re.escape, text.split("..."))) for text in parts[::2]]
    match = re.fullmatch(DECIMAL.pattern.join(texts), printed.strip())
    return match is not None and all(
        abs(float(wanted) - float(got)) <= TOLERANCE
        for wanted, got in zip(parts[1::2], match.groups(), strict=True)
    )


def has_lines(expected: str, printed: str) -> bool:
    """Whether the expected lines were printed in their order, perhaps with others between them."""
    remaining = iter(printed.splitlines())
    return all(any(line_matches(line, each) for each in remaining) for line in expected.splitlines())


@contextlib.contextmanager
def reserved_address() -> Iterator[str]:
    """A bound socket that does not listen keeps its port from others, but lets a daemon listen there."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


class Session:
    """One shell, in a folder that looks like a checkout, so that a page's blocks build on each other."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        for name in ("examples", "docs"):
            shutil.copytree(SOURCE / name, folder / name, ignore=shutil.ignore_patterns("runs", ".*"))
        (folder / "build").symlink_to(BUILD)
        (folder / "printed").mkdir()

    def command_for(self, block: Block) -> str:
        if block.mark == "save":
            return f"printf %s {shlex.quote(block.code)} >{block.argument}"
        assert block.mark is None, f'line {block.line}: the mark "{block.mark}" is neither skip nor save'
        stem = f"block_{block.line}"
        match block.language:
            case "sh":
                return block.code
            case "toml":
                (self.folder / f"examples/{stem}.toml").write_text(whole_job(block.code))
                return f"lockstep check examples/{stem}.toml"
            case "python":
                (self.folder / f"{stem}.py").write_text(block.code)
                needed = (python for package, python in PYTHON_WITH.items() if package in block.code)
                return shlex.join([str(next(needed, sys.executable)), f"{stem}.py"])
            case "cpp":
                (self.folder / f"{stem}.cc").write_text(block.code)
                compiler = os.environ["COMPILER"].split("\n")
                libraries = os.environ["LIBRARIES"].split("\n")
                return f"{shlex.join([*compiler, f'{stem}.cc', '-o', stem, *libraries])}\n./{stem}"
        raise AssertionError(f'line {block.line}: a "{block.language}" block must be saved or skipped')

    def run(self, blocks: list[Block]) -> int:
        script = "".join(
            f"{{\n{self.command_for(block)}\n}} >{shlex.quote(str(self.log_of(block)))} 2>&1\n"
            for block in blocks
        )
        # Nothing of the caller's, such as the address of a real cluster, may reach the examples.
        folders = BUILD, Path(sys.executable).parent, os.environ["PATH"], PYTHON_WITH["torch"].parent
        environment = {
            "PATH": os.pathsep.join(map(str, folders)),
            "HOME": str(self.folder),
            "PYTHONPATH": str(BUILD / "python"),
            "CUDA_VISIBLE_DEVICES": "",
        }
        with contextlib.ExitStack() as ports:
            shown = set(LOOPBACK_ADDRESS.findall(script))
            free = {address: ports.enter_context(reserved_address()) for address in shown}
            script = LOOPBACK_ADDRESS.sub(lambda address: free[address[0]], script)
            with subprocess.Popen(
                ["bash", "-euo", "pipefail", "-c", script],
                cwd=self.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            ) as shell:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    shell.wait(TIMEOUT_S)
                # This ends the daemons that the page left running.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        return shell.returncode

    def log_of(self, block: Block) -> Path:
        return self.folder / "printed" / str(block.line)


def check(page: Page) -> None:
    shown = [block for block in page.blocks() if block.language not in DISPLAY_ONLY or block.mark]
    blocks = [block for block in shown if block.mark != "skip" and block.language != "output"]
    with tempfile.TemporaryDirectory(prefix="lockstep-test-", ignore_cleanup_errors=True) as folder:
        session = Session(Path(folder).resolve())
        status = session.run(blocks)
        started = [block for block in blocks if session.log_of(block).exists()]
        printed = {block: session.log_of(block).read_text(errors="replace") for block in started}
    if status != 0:
        last = blocks[max(len(started) - 1, 0)]
        raise AssertionError(f"{page.name}:{last.line}: the exit status is {status}\n{printed.get(last, '')}")
    for before, block in zip([None, *shown], shown, strict=False):
        if block.language == "output":
            assert before in printed, f"{page.name}:{block.line}: this output follows nothing that runs"
            assert has_lines(block.code, printed[before]), (
                f"{page.name}:{block.line}: the real output is\n{printed[before]}"
            )


class Examples(unittest.TestCase):
    def test_every_page_does_what_it_shows(self) -> None:
        pages = {page.name: page for page in all_pages()}
        for name in CHOSEN_PAGES or pages:
            with self.subTest(name):
                check(pages[name])

    def test_a_wrong_page_is_caught(self) -> None:
        for text, complaint in [
            ("```sh\ntrue\n```\n```sh\nfalse\ntrue\n```", "page:4: the exit status is 1"),
            ("```sh\necho loss 0.51\n```\n```output\nloss 0.52\n```", "page:4: the real output is"),
            ("```sh\necho a; echo b\n```\n```output\nb\na\n```", "page:4: the real output is"),
            ("```toml\n[train]\nlanes = 3\n```", "power of two"),
            ("```python\nraise SystemExit(3)\n```", "the exit status is 3"),
            ("```cpp\nint main() { return 4; }\n```", "the exit status is 4"),
            ("```bash\ntrue\n```", "must be saved or skipped"),
        ]:
            with self.subTest(text), self.assertRaisesRegex(AssertionError, complaint):
                check(Page("page", text))


if __name__ == "__main__":
    for python in PYTHON_WITH.values():
        if not python.exists():
            print(f"There is no {python}; ./dev test makes it.")
            sys.exit(SKIPPED)
    unittest.main(argv=sys.argv[:1])
