"""The build's package, packed as a wheel and installed by pip, works beside each test environment's."""

import os
import runpy
import sys

from harness import BUILD, SOURCE, run, scratch, skip

pythons = [SOURCE / name / "bin/python" for name in (".deps-test", ".deps-torch")]
if not all(python.exists() for python in pythons):
    skip("There are no test environments; ./dev test makes them.")

with scratch() as folder:
    wheel = runpy.run_path(str(SOURCE / "python/backend.py"))["pack"](BUILD, folder)
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", folder / "site", wheel)
    package = folder / "site/lockstep"
    binaries = [package / "_native.so", package / "_install/bin/lockstep", *package.rglob("*-parquet.so")]
    loaded = run("ldd", *binaries)
    assert len(binaries) == 3 and not any(word in loaded for word in ("not found", ".deps", str(BUILD))), (
        loaded
    )

    os.environ["PYTHONPATH"] = str(folder / "site")
    for python in pythons:
        run(python, SOURCE / "tests/python/imports_test.py", cwd=folder)
