"""Builds the kernels' tests with no library, and runs them: bare_build.py FOLDER RUNNER COMPILER...

conda-forge's libraries are for the host, so this is how the arithmetic is checked on another processor.
"""

import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
GOOGLETEST = Path("/usr/src/googletest/googletest")
FLAGS = [
    "-std=c++20",
    "-ffp-contract=off",
    "-ffunction-sections",
    "-DFMT_HEADER_ONLY",
    "-DLOCKSTEP_PLAIN_THREADS",
    '-DLOCKSTEP_VERSION="bare"',
    f"-I{ROOT}",
    f"-I{ROOT}/include",
    f"-isystem{GOOGLETEST}",
    f"-isystem{GOOGLETEST}/include",
    f"-isystem{ROOT}/.deps/include",
]
CUDA_ON_HOST = ["linear", "no_cuda", "product", "queue_kernels", "recorder"]
KERNEL_TESTS = ["suite", "back_ends", "layer_test", "owner_test", "segment_test", "sequence_test"]
# Highway's library chooses between instruction sets, and this build has only one.
ONE_TARGET = """#include <hwy/targets.h>
int64_t hwy::SupportedTargets() { return HWY_STATIC_TARGET; }
void hwy::SetSupportedTargetsForTest(int64_t) {}
"""
# Each is compiled as one, with that optimisation.
UNITS = [
    ("-O2", ["base/*.cc", "base/numeric/*.cc"]),
    ("-O0", ["devices/cpu_device.cc", "devices/no_cuda.cc", "devices/thread_pool.cc", "devices/cgroup.cc"]),
    ("-O2", ["ops/kernels/reference/*.cc", "ops/kernels/cpu/*.cc"]),
    ("-O0", [f"ops/kernels/cuda/{name}.cc" for name in CUDA_ON_HOST]),
    ("-O0", [f"ops/{name}/*.cc" for name in ("graph", "primitives", "fused", "compiler", "model", "layers")]),
    ("-O0", ["store/*.cc", "store/tables/*.cc", "store/optimizers/*.cc"]),
    ("-O0", ["worker/trainer/self_test.cc", "job/keys/write_job.cc"]),
    ("-O1", [f"tests/ops/kernels/{name}.cc" for name in ("cuda_on_host", "trial")]),
    ("-O0", [f"tests/ops/kernels/{name}.cc" for name in KERNEL_TESTS]),
    ("-O0", ["tests/arithmetic/known_answers_test.cc", "tests/base/numeric/numeric_test.cc"]),
]


def ninja_file(folder: Path, compiler: list[str]) -> str:
    simd = sorted(ROOT.glob("ops/kernels/cpu/*_simd.cc"))
    units = [("-O2", [source]) for source in simd]
    for level, patterns in UNITS:
        units.append(
            (level, [path for each in patterns for path in sorted(ROOT.glob(each)) if path not in simd])
        )
    units.append(("-O0", [GOOGLETEST / "src/gtest-all.cc", GOOGLETEST / "src/gtest_main.cc"]))
    (folder / "one_target.cc").write_text(ONE_TARGET)
    units.append(("-O0", [(folder / "one_target.cc").resolve()]))
    text = f"""rule compile
  command = {shlex.join(compiler + FLAGS)} $level -MD -MF $out.d -c $in -o $out
  depfile = $out.d
rule link
  command = {shlex.join(compiler)} -static -Wl,--gc-sections $in -o $out
"""
    for number, (level, sources) in enumerate(units):
        unit = folder / f"{number}.cc"
        includes = "".join(f'#include "{source}"\n' for source in sources)
        if not unit.exists() or unit.read_text() != includes:
            unit.write_text(includes)
        text += f"build {number}.o: compile {number}.cc\n  level = {level}\n"
    return text + f"build tests: link {' '.join(f'{number}.o' for number in range(len(units)))}\n"


def main() -> None:
    folder, runner, compiler = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
    folder.mkdir(exist_ok=True)
    (folder / "build.ninja").write_text(ninja_file(folder, compiler))
    subprocess.run(["ninja", "-C", folder], check=True)
    subprocess.run([runner, folder / "tests", "--gtest_filter=-*/cuda*", "--gtest_brief=1"], check=True)


if __name__ == "__main__":
    main()
