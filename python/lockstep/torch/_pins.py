"""What decides PyTorch's bits: the part that can be pinned, and the part that can only be recorded."""

import hashlib
import os
import platform
import random
from pathlib import Path

import numpy as np
import torch

_PROCESSOR_FIELDS = ("vendor_id", "cpu family", "model", "CPU implementer", "CPU part")
_KERNEL_VARIABLES = (
    "ONEDNN_MAX_CPU_ISA",
    "ONEDNN_DEFAULT_FPMATH_MODE",
    "DNNL_MAX_CPU_ISA",
    "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS",
    "OPENBLAS_CORETYPE",
    "CUBLAS_WORKSPACE_CONFIG",
    "NVIDIA_TF32_OVERRIDE",
)


def pin(threads: int) -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.set_num_threads(threads)
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.backends.cudnn.benchmark = False


def _processor() -> str:
    first = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    fields = (map(str.strip, line.split(":", 1)) for line in first.splitlines())
    return ", ".join(f"{name} {value}" for name, value in fields if name in _PROCESSOR_FIELDS)


def platform_of(device: torch.device) -> dict[str, str]:
    """Two that are equal give the same bits."""
    facts = {
        "PyTorch": f"{torch.__version__} ({torch.version.git_version[:10]})",
        "the processor": f"{platform.machine()}, {_processor()}",
        "the instruction set": torch.backends.cpu.get_cpu_capability(),
        "the device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "oneDNN's use": torch.backends.mkldnn.enabled,
        **{name: os.environ.get(name, "not set") for name in _KERNEL_VARIABLES},
    }
    if device.type == "cuda":
        facts |= {"CUDA": torch.version.cuda, "cuDNN": torch.backends.cudnn.version()}
    return {name: str(value) for name, value in facts.items()}


def seed_for(*path: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(path).encode(), digest_size=8).digest(), "little")


def seed_all(*path: object) -> None:
    """PyTorch's generators, Python's and NumPy's."""
    seed = seed_for(*path)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
    random.seed(seed)
    np.random.seed(divmod(seed, 2**32))
