"""The step of `meson install` that copies what the programs load from a conda prefix, and its licences.

Usage: bundle.py CONDA_PREFIX BUNDLE_DIR LICENSE_DIR (BINARY ITS_DIR)...; folders are relative to the install.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# What the libraries open by name as they run.
OPENED = [
    "lib/ucx/libuc[mt]_*.so.0",
    "lib/libibverbs/*.so",
    "lib/libdnnl.so.3",
    "lib/libtbbmalloc.so.2",
    "etc/ucx/ucx.conf",
    "etc/libibverbs.d/*",
]
# These are compiled into the programs, so only their licences are copied.
HEADER_ONLY = {"cli11", "fast_float", "libboost-headers", "nlohmann_json", "tomlplusplus", "xxhash"}
# A folder of these alone, so that a user's program gets no other library of ours in place of the system's.
CXX_RUNTIME = {
    "libstdc++.so": "libstdc++.so.6",
    "libstdc++.so.6": "libstdc++.so.6",
    "libgcc_s.so.1": "libgcc_s.so.1",
}


def loaded_by(binaries: list[Path], conda: Path) -> Iterator[Path]:
    listing = subprocess.run(["ldd", *binaries], check=True, capture_output=True, text=True).stdout
    for found in re.findall(r" => (/.+) \(0x", listing):
        path = Path(found).parent.resolve() / Path(found).name
        if path.is_relative_to(conda.resolve()):
            yield conda / path.relative_to(conda.resolve())


def with_link_targets(path: Path) -> Iterator[Path]:
    yield path
    if path.is_symlink():
        yield from with_link_targets(Path(os.path.normpath(path.parent / path.readlink())))


def relocated(content: bytes, old: bytes, new: bytes) -> bytes:
    """Conda writes its prefix into a library's C strings, and pads them with zeros so that it can change."""

    def replace(string: re.Match[bytes]) -> bytes:
        text = string[0].rstrip(b"\0").replace(old, new)
        if len(text) >= len(string[0]):
            sys.exit(f"bundle: {os.fsdecode(new)} is too long for the libraries; use a shorter --prefix")
        return text.ljust(len(string[0]), b"\0")

    return re.sub(re.escape(old + b"/") + rb"[^\0]*\0+", replace, content)


def copy(source: Path, target: Path, conda: Path, home: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        target.symlink_to(source.readlink())
        return
    content = source.read_bytes()
    # Otherwise UCX and libibverbs would go on loading modules from the checkout, whoever owns that by then.
    for old in {conda, conda.resolve()}:
        content = relocated(content, os.fsencode(old), os.fsencode(home))
    target.write_bytes(content)


def forget_checkout(installed: Path, conda: Path) -> None:
    """Meson leaves the build's own -rpath in what it installs, when that lies within the checkout."""
    entry = re.escape(os.fsencode(conda / "lib"))
    content = installed.read_bytes()
    installed.write_bytes(re.sub(b":" + entry + rb"(?=\0)", lambda found: bytes(len(found[0])), content))


def copy_licenses(package: dict[str, Any], conda: Path, folder: Path) -> None:
    texts = [conda / name for name in package["files"] if name.startswith("share/licenses/")]
    if cached := package.get("extracted_package_dir"):
        texts += Path(cached, "info/licenses").rglob("*")
    texts = [text for text in texts if text.is_file()]
    for text in texts:
        (folder / package["name"]).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(text, folder / package["name"] / text.name)


def copy_libraries(binaries: list[Path], conda: Path, bundle: Path, home: Path) -> set[str]:
    """Returns the names, within the prefix, of what it has copied."""
    opened = [path for pattern in OPENED for path in conda.glob(pattern)]
    loaded = loaded_by([*binaries, *(path for path in opened if ".so" in path.suffixes)], conda)
    names = {str(each.relative_to(conda)) for path in [*opened, *loaded] for each in with_link_targets(path)}
    for name in sorted(names):
        copy(conda / name, bundle / name, conda, home)
    return names


def copy_all_licenses(names: set[str], conda: Path, licenses: Path) -> None:
    index = []
    for record in sorted(conda.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if package["name"] in HEADER_ONLY or not names.isdisjoint(package["files"]):
            copy_licenses(package, conda, licenses)
            index.append("{name}\t{version}\t{build}\t{license}\n".format_map(package))
    (licenses / "packages.tsv").write_text("".join(index))


def main(conda: Path, bundle_dir: str, license_dir: str, binaries: dict[Path, str]) -> None:
    os.umask(0o022)
    home = Path(os.environ["MESON_INSTALL_PREFIX"], bundle_dir)
    staging = Path(os.environ["MESON_INSTALL_DESTDIR_PREFIX"])
    bundle, licenses = staging / bundle_dir, staging / license_dir
    for folder in (bundle / "lib", bundle / "etc", bundle / "cxx", licenses):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)

    names = copy_libraries(list(binaries), conda, bundle, home)
    for link, library in CXX_RUNTIME.items():
        (bundle / "cxx" / link).symlink_to(f"../lib/{library}")

    for binary, its_dir in binaries.items():
        forget_checkout(staging / its_dir / binary.name, conda)

    copy_all_licenses(names, conda, licenses)


if __name__ == "__main__":
    main(
        Path(sys.argv[1]),
        sys.argv[2],
        sys.argv[3],
        dict(zip(map(Path, sys.argv[4::2]), sys.argv[5::2], strict=True)),
    )
