"""Gives the Python package its binaries, with private copies of the libraries that they load from a prefix.

A Python process may hold another libstdc++, OpenSSL, OpenMP or Arrow, loaded before ours or after. The loader
would mix theirs with ours by a file's name, by a symbol's version or by a unique symbol, so the copies share
none of the three. auditwheel would see only to the first, and only in the wheels that it is run on.

Usage: private_copies.py PREFIX PACKAGE_DIR EXTENSION PROGRAM LIBRARY PARQUET_MODULE
"""

import os
import re
import shutil
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bundle import OPENED, copy_all_licenses, loaded_by, relocated

# Where the package will lie is not known, and the libraries must not look for their modules anywhere else.
NOWHERE = b"/nonexistent"
# The C library unwinds a thread's stack with this one, so a process must have just one.
UNWINDER = "libgcc_s.so.1"

SHT_DYNAMIC, SHT_DYNSYM, SHT_GNU_VERDEF, SHT_GNU_VERNEED = 6, 11, 0x6FFFFFFD, 0x6FFFFFFE
DT_RPATH, DT_RUNPATH = 15, 29
STB_WEAK, STB_GNU_UNIQUE = 2, 10


class Section(NamedTuple):
    kind: int
    offset: int
    size: int
    link: int  # The section of its strings.


class Elf:
    """A 64-bit little-endian binary. Every edit is in place, so nothing in it moves."""

    def __init__(self, content: bytes) -> None:
        self.content = bytearray(content)
        table, stride, count = struct.unpack_from("<40xQ10xHH", content)
        self.sections = [
            Section(*struct.unpack_from("<4xI16xQQI", content, table + i * stride)) for i in range(count)
        ]

    def _of_kind(self, kind: int) -> Iterator[Section]:
        return (section for section in self.sections if section.kind == kind)

    def _word(self, at: int) -> int:
        return int.from_bytes(self.content[at : at + 4], "little")

    def _string(self, section: Section, index: int) -> slice:
        start = self.sections[section.link].offset + index
        return slice(start, self.content.index(0, start))

    def _chain(self, at: int, next_field: int) -> Iterator[int]:
        yield at
        while step := self._word(at + next_field):
            at += step
            yield at

    def weaken_unique_symbols(self) -> None:
        """The loader keeps one of each for the whole process, such as the id of a locale's facet."""
        weakened = bytes(
            STB_WEAK << 4 | info & 0xF if info >> 4 == STB_GNU_UNIQUE else info for info in range(256)
        )
        for symbols in self._of_kind(SHT_DYNSYM):
            infos = slice(symbols.offset + 4, symbols.offset + symbols.size, 24)
            self.content[infos] = self.content[infos].translate(weakened)

    def mark_versions(self, libraries: set[str], *, its_own: bool) -> None:
        """Versions match by their hash as well as their name, and no ordinary hash has its top bit set."""
        hashes = []
        for defined in self._of_kind(SHT_GNU_VERDEF) if its_own else ():
            hashes += [version + 8 for version in self._chain(defined.offset, 16)]
        for needed in self._of_kind(SHT_GNU_VERNEED):
            for library in self._chain(needed.offset, 12):
                if self.content[self._string(needed, self._word(library + 4))].decode() in libraries:
                    hashes += self._chain(library + self._word(library + 8), 12)
        for at in hashes:
            self.content[at + 3] |= 0x80

    def rename_runtime_versions(self) -> None:
        """Their usual names would say that the system needs so new a libstdc++, and set the wheel's tag."""
        for symbols in self._of_kind(SHT_DYNSYM):
            strings = self.sections[symbols.link]
            place = slice(strings.offset, strings.offset + strings.size)
            self.content[place] = re.sub(rb"\0(GLIBCXX|CXXABI)_", rb"\0\1-", self.content[place])

    def set_search_path(self, path: str) -> None:
        for dynamic in self._of_kind(SHT_DYNAMIC):
            entries = self.content[dynamic.offset : dynamic.offset + dynamic.size]
            for tag, index in struct.iter_unpack("<qQ", entries):
                if tag in (DT_RPATH, DT_RUNPATH):
                    old = self._string(dynamic, index)
                    room = old.stop - old.start
                    if len(path) > room:
                        sys.exit(f"private_copies: a binary has no room for the search path {path}")
                    self.content[old] = path.encode().ljust(room, b"\0")


def renamed(content: bytes, names: dict[str, str]) -> bytes:
    """Wherever a library is named, since some are opened as the program runs."""

    def rename(found: re.Match[bytes]) -> bytes:
        name = found[0].decode()
        return names.get(name, name).encode()

    return re.sub(rb"lib[\w+.-]+(?=\0)", rename, content)


def is_for_rdma(path: Path) -> bool:
    """Its drivers are found through the prefix's own path, which the package does not have."""
    return re.search("ibverbs|_ib[._]|rdmacm", f"{path.parent.name}/{path.name}") is not None


def main(prefix: Path, package: Path, extension: Path, program: Path, library: Path, parquet: Path) -> None:
    install = package / "_install"
    opened = [path for pattern in OPENED for path in prefix.glob(pattern) if not is_for_rdma(path)]
    modules = [path for path in opened if ".so" in path.suffixes]
    borrowed = {*opened, *loaded_by([program, library, parquet, *modules], prefix)}
    names = {path.name: path.name.replace(".so", ".ls") for path in borrowed if path.name != UNWINDER}
    names[library.name] = "liblockstep.so.p"  # It tells that it is a library by the ".so".

    def copy(source: Path, target: Path, *, is_ours: bool) -> None:
        content = source.read_bytes()
        if content.startswith(b"\x7fELF") and source.name != UNWINDER:
            elf = Elf(content)
            elf.weaken_unique_symbols()
            elf.mark_versions(set(names), its_own=source.name in names)
            elf.rename_runtime_versions()
            if is_ours:
                elf.set_search_path(f"$ORIGIN/{os.path.relpath(install / 'lib', target.parent)}")
            content = renamed(bytes(elf.content), names)
        for old in {prefix, prefix.resolve()}:
            content = relocated(content, os.fsencode(old), NOWHERE)
        target = target.with_name(names.get(target.name, target.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)  # A process may have it mapped.
        target.write_bytes(content)
        shutil.copymode(source, target)

    shutil.rmtree(install, ignore_errors=True)
    for path in borrowed:
        copy(path, install / path.relative_to(prefix), is_ours=False)
    copy(program, install / "bin" / program.name, is_ours=True)
    copy(library, install / "lib" / library.name, is_ours=True)
    copy(parquet, install / "lib/lockstep" / parquet.name, is_ours=True)
    copy(extension, package / "_native.abi3.so", is_ours=True)
    (install / "licenses").mkdir()
    copy_all_licenses({str(path.relative_to(prefix)) for path in borrowed}, prefix, install / "licenses")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
