"""The wheel of `./dev wheel` installs in a new environment on a plain Debian 12, which has no compiler, and
runs the examples of the PyTorch guides there."""

import shutil
import socket
import sys
import time
from pathlib import Path

from harness import SOURCE, debian_tree, need, need_namespaces, run, scratch

sys.path.append(str(SOURCE / "tests/docs"))
from pages import all_pages

HOUR_S = 3600
GUIDES = ["pytorch-trainer", "pytorch-export", "pytorch-tables"]

need("debootstrap", "debootstrap")
need("python3-venv", "/usr/bin/python3")
need_namespaces()

wheel = Path(run(SOURCE / "dev", "wheel", timeout=HOUR_S).strip())
assert "-cp311-abi3-manylinux_" in wheel.name, wheel
root = debian_tree("debian-12-python", "python3-venv")
assert not list(root.glob("usr/bin/*cc")), "it has a compiler"
# Debian's installer writes this, but debootstrap does not.
(root / "etc/hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")

with scratch() as folder:
    download = ["download", "-q", f"--dest={folder}/wheels", "--python-version=3.11", "--only-binary=:all:"]
    run("/usr/bin/python3", "-m", "venv", folder / "downloader")
    run(folder / "downloader/bin/pip", *download, wheel, "torch", timeout=HOUR_S)
    shutil.copytree(SOURCE / "examples", folder / "examples")

    def inside(command):
        enter = f"""cd {root}; mount --rbind /dev dev; mount -t proc proc proc; mount --bind {folder} mnt
            exec chroot . env -i HOME=/mnt PATH=/mnt/venv/bin:/usr/bin sh -c "cd /mnt && $0" """
        return run("unshare", "--mount", "sh", "-ec", enter, command, timeout=HOUR_S)

    inside("/usr/bin/python3 -m venv venv")
    began = time.monotonic()
    inside("pip install --no-index --find-links wheels lockstep")
    print(f"{wheel.name}, of {wheel.stat().st_size >> 20} MiB, installs in {time.monotonic() - began:.0f} s")
    print(inside("lockstep doctor"))
    inside("pip install --no-index --find-links wheels torch")
    for page in (page for page in all_pages() if Path(page.name).stem in GUIDES):
        for block in page.blocks():
            if block.mark == "save":
                (folder / block.argument).write_text(block.code)
            elif block.mark is None and block.language in ("python", "sh"):
                (folder / "block").write_text(block.code)
                print(page.name, inside("python block" if block.language == "python" else "sh -e block"))
