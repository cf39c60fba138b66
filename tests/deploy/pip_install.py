"""`pip install` works with -e, and from a git URL gives a package that needs nothing of its checkout.

It installs what is committed, with $PYTHON or else the system's Python, whose C++ library is older than ours.
Beside it go PyPI's latest PyTorch and data frames.
"""

import os
import re
import shutil

from harness import SOURCE, need, run, scratch

need("Git", "git")
python = os.environ.get("PYTHON", "/usr/bin/python3")
need("python3-venv and python3-dev", python)


def check_editable(folder):
    """A change to the checkout shows at the next import, once PyTorch has loaded the system's C++ library."""
    run(python, "-m", "venv", folder / "editable")
    run(folder / "editable/bin/pip", "install", "--editable", folder / "clone", timeout=3000)
    with (folder / "clone/python/lockstep/__init__.py").open("a") as file:
        file.write("CHANGED = 7\n")
    (site,) = folder.glob("venv/lib/*/site-packages")
    code = f"import sys; sys.path.append('{site}'); import torch, lockstep; lockstep.LocalCluster()"
    assert run(folder / "editable/bin/python", "-c", code + "; print(lockstep.CHANGED)") == "7\n"


with scratch() as folder:
    run("git", "clone", "--quiet", SOURCE, folder / "clone")
    run(python, "-m", "venv", folder / "venv")
    tools = folder / "venv/bin"
    run(tools / "pip", "install", f"git+file://{folder}/clone", "mypy", timeout=3000)
    run(tools / "pip", "install", "torch", "pyarrow", "pandas", "polars", timeout=3000)
    check_editable(folder)
    shutil.rmtree(folder / "clone")

    (package,) = folder.glob("venv/lib/*/site-packages/lockstep")
    modules = [*package.glob("_native.abi3.so"), *package.rglob("lockstep-parquet.so")]
    loaded = run("ldd", package / "_install/bin/lockstep", *modules)
    assert len(modules) == 2 and not re.search("not found|torch|[.]deps", loaded), loaded

    example = re.findall(
        r"```python\n(.*?)```", (SOURCE / "docs/guides/parameter-server.md").read_text(), re.S
    )[0]
    (folder / "example.py").write_text(example)
    run(tools / "mypy", "--strict", "example.py", cwd=folder)
    run(tools / "python", "example.py", cwd=folder)
    assert run(tools / "lockstep", "--version").startswith("lockstep ")
    for test in sorted(SOURCE.glob("tests/python/*_test.py")):
        run(tools / "python", test, cwd=folder, timeout=600)
