"""Checks that the links, paths, types, commands and flags that the manual names all exist.

usage: names_test.py PROGRAM
"""

import functools
import re
import subprocess
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path

from pages import SOURCE, Page, all_pages

PROGRAM = sys.argv[1]
PAGES = all_pages()
INLINE_CODE = re.compile(r"`([^`]+)`")
SOURCE_SUFFIXES = {".h", ".cc", ".cu", ".capnp", ".py"}
# The folders that hold the project's own files, and not those of a build or a run.
FOLDERS = [
    *(path.parent for path in SOURCE.glob("*/meson.build")),
    *(SOURCE / name for name in ("include", "bench", "examples", "docs", "deps", ".ci", ".github")),
]
FILES = [path for folder in FOLDERS for path in folder.rglob("*") if path.is_file()]
CODE = {path: path.read_text() for path in FILES if path.suffix in SOURCE_SUFFIXES}


def links(page: Page) -> Iterator[tuple[Path, str]]:
    """The file and the anchor of each link within the project."""
    here = SOURCE / page.name
    for target in re.findall(r"\]\(([^)]+)\)", INLINE_CODE.sub("", page.prose())):
        if "://" not in target:
            file, _, anchor = target.partition("#")
            yield (here.parent / file).resolve() if file else here, anchor


def anchors(page: Page) -> set[str]:
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)$", page.prose(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def inline_code(page: Page) -> list[str]:
    return [" ".join(code.split()) for code in INLINE_CODE.findall(page.prose())]


def command_lines(page: Page) -> list[str]:
    """This includes the blocks that CI cannot run."""
    blocks = [block.code for block in page.blocks() if block.language in ("", "sh")]
    return inline_code(page) + [line.split(" #")[0] for code in blocks for line in code.splitlines()]


@functools.cache
def help_of(*command: object) -> str:
    return subprocess.check_output([*command, "--help"], text=True)


def listed_commands(program: object) -> set[str]:
    return set(re.findall(r"^  ([a-z][\w-]*) ", help_of(program), re.M))


def flags_in(text: str) -> set[str]:
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text))


class Names(unittest.TestCase):
    maxDiff = None

    def test_links_lead_somewhere(self) -> None:
        known = {SOURCE / page.name: anchors(page) for page in PAGES}
        broken = [
            f"{page.name}: {file}#{anchor}"
            for page in PAGES
            for file, anchor in links(page)
            if not file.exists() or (anchor and anchor not in known.get(file, ()))
        ]
        self.assertEqual(broken, [])

    def test_the_contents_list_every_page(self) -> None:
        (contents,) = [page for page in PAGES if page.name == "docs/README.md"]
        listed = {file for file, _ in links(contents)} | {SOURCE / contents.name}
        self.assertEqual(set(SOURCE.glob("docs/**/*.md")) - listed, set())

    def test_pages_name_real_files(self) -> None:
        def is_missing(name: str) -> bool:
            if "/" in name and SOURCE / name.split("/")[0] in FOLDERS:
                return not any(SOURCE.glob(name))
            return Path(name).suffix in SOURCE_SUFFIXES and not any(file.match(name) for file in FILES)

        # Capitals are a placeholder, as in NAME.cc.
        names = [(page.name, code) for page in PAGES for code in inline_code(page)]
        paths = [(page, code) for page, code in names if re.fullmatch(r"[a-z.*][a-z\d./*_-]*", code)]
        self.assertEqual([(page, path) for page, path in paths if is_missing(path)], [])

    def test_the_code_names_real_pages(self) -> None:
        texts = CODE | {path: path.read_text() for path in SOURCE.glob("deploy/systemd/*")}
        named = [
            (path, page) for path, text in texts.items() for page in re.findall(r"docs/[\w/-]+\.md", text)
        ]
        self.assertEqual([(path, page) for path, page in named if not (SOURCE / page).exists()], [])

    def test_pages_for_contributors_name_real_types(self) -> None:
        words = {word for text in CODE.values() for word in re.findall(r"\w+", text)}
        unknown = [
            (page.name, name)
            for page in PAGES
            if page.name.startswith(("docs/internals/", "CONTRIBUTING"))
            for code in inline_code(page)
            for name in re.findall(r"\bk?(?:[A-Z][a-z]+)+\b", code)
            if name not in words
        ]
        self.assertEqual(unknown, [])

    def test_commands_and_flags_exist(self) -> None:
        for page in PAGES:
            for line in command_lines(page):
                with self.subTest(page.name, line=line):
                    for command, rest in re.findall(r"(?:^|\$\(|build/|-- )lockstep ([a-z]+)([^&;)]*)", line):
                        self.assertIn(command, listed_commands(PROGRAM))
                        self.assertLessEqual(flags_in(rest), flags_in(help_of(PROGRAM, command)))
                    for command in re.findall(r"\./dev ([a-z][\w-]*)", line):
                        self.assertIn(command, listed_commands(SOURCE / "dev"))
                    for name in re.findall(r"\./dev bench ([a-z][\w-]*)", line):
                        self.assertTrue(any(SOURCE.glob(f"bench/{name.replace('-', '_')}.*")))

    def test_the_reference_has_every_command_and_flag(self) -> None:
        reference = "".join(page.text for page in PAGES if page.name.startswith("docs/reference/"))
        commands = listed_commands(PROGRAM)
        self.assertIn("run", commands)
        for command in commands:
            with self.subTest(command):
                self.assertTrue(f"lockstep {command}" in reference)
                # The reference gives the short forms of these.
                unlisted = {"--help", "--output", "--follow"}
                self.assertEqual(flags_in(help_of(PROGRAM, command)) - flags_in(reference) - unlisted, set())


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
