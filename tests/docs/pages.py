"""Reads the manual's Markdown pages, and splits them into prose and fenced code blocks."""

import re
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
FENCE = re.compile(
    r"^(?:<!-- (?P<mark>\w+): (?P<argument>[^\n]+) -->\n)? *```(?P<language>\w*)\n(?P<code>.*?)^ *```$",
    re.M | re.S,
)


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    code: str
    # From a comment on the line above, such as <!-- skip: it needs a GPU --> or <!-- save: job.toml -->.
    mark: str | None
    argument: str | None


@dataclass(frozen=True)
class Page:
    name: str  # Its path from the project's root.
    text: str

    def blocks(self) -> list[Block]:
        return [
            Block(self.text.count("\n", 0, fence.start("code")), **fence.groupdict())
            for fence in FENCE.finditer(self.text)
        ]

    def prose(self) -> str:
        return FENCE.sub("", self.text)


def all_pages() -> list[Page]:
    paths = sorted([*SOURCE.glob("*.md"), *SOURCE.glob("docs/**/*.md")])
    return [Page(str(path.relative_to(SOURCE)), path.read_text()) for path in paths]
