"""`meson install` gives a program that trains, and a library that links, with nothing of the checkout."""

import json
import os
import re
import shlex
from pathlib import Path

from harness import (
    BUILD,
    SEGMENT_PROGRAM,
    SEGMENT_SUMS,
    SOURCE,
    model_of,
    need,
    plain_run,
    run,
    scratch,
    write_job,
)

need("Meson", "meson")
need("pkgconf", "pkg-config")
options = {
    each["name"]: each["value"] for each in json.loads(run("meson", "introspect", "--buildoptions", BUILD))
}
conda = SOURCE / options["deps"]

with scratch() as folder:
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", folder / "root")
    prefix = folder / "root" / Path(options["prefix"]).relative_to("/")
    program = prefix / options["bindir"] / "lockstep"
    job = write_job(folder, epochs=1)
    run(program, "run", job, "--workers", 2, "--out", "installed", cwd=folder)
    assert model_of(folder / "installed") == plain_run(job)

    os.environ["PKG_CONFIG_PATH"] = str(prefix / options["libdir"] / "pkgconfig")
    flags = run("pkg-config", f"--define-variable=prefix={prefix}", "--cflags", "--libs", "lockstep")
    (folder / "sums.cc").write_text(SEGMENT_PROGRAM)
    sanitizers = [] if not options["b_sanitize"] else ["-fsanitize=" + ",".join(options["b_sanitize"])]
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    run(*compiler, "-std=c++20", *sanitizers, "sums.cc", "-o", "sums", *shlex.split(flags), cwd=folder)
    assert run(folder / "sums") == SEGMENT_SUMS
    for page, expected in {"reference/mesh": "8, and ", "guides/parameter-server": "-3 -4"}.items():
        example = re.findall(r"```cpp\n(.*?)```", (SOURCE / f"docs/{page}.md").read_text(), re.S)[0]
        (folder / "example.cc").write_text(example)
        run(
            *compiler,
            "-std=c++20",
            *sanitizers,
            "example.cc",
            "-o",
            "example",
            *shlex.split(flags),
            cwd=folder,
        )
        assert run(folder / "example", cwd=folder).startswith(expected)

    if (conda / "conda-meta").is_dir():
        modules = sorted(prefix.glob("lib/lockstep/lib/ucx/libuct_[ir]*.so.0"))
        loaded = run("ldd", program, folder / "sums", *(path for path in modules if "gda" not in path.name))
        assert "libibverbs" in loaded and "not found" not in loaded and str(conda) not in loaded, loaded
        for file in [program, *prefix.glob("lib*/**/*.so*")]:
            assert os.fsencode(conda / "lib") not in file.read_bytes(), (
                f"{file} names the checkout's libraries"
            )
