"""Choosing where a model runs, and in what precision."""

import gc
import os
from dataclasses import dataclass

import torch

from tokext.errors import TokextError, first_line


@dataclass(frozen=True)
class Placement:
    """The device that a model runs on, and its dtype. `cuda` with no index is all visible GPUs."""

    device: str
    dtype: str

    def free_gpu_memory(self) -> dict[int, int] | None:
        """Free bytes by GPU, if a model is to be sharded over them."""
        if self.device != "cuda":
            return None
        return {index: torch.cuda.mem_get_info(index)[0] for index in range(torch.cuda.device_count())}

    def release(self) -> None:
        """Free a dropped model's memory: it holds reference cycles, and the next is placed by what is free."""
        gc.collect()
        if self.device.startswith("cuda"):
            torch.cuda.empty_cache()


def choose_placement(device: str = "auto", dtype: str = "auto") -> Placement:
    """The placement that the keys `device` and `dtype` ask for. `TOKEXT_REQUIRE_GPU=1` makes a missing GPU an error."""
    if os.environ.get("TOKEXT_REQUIRE_GPU") == "1" and (fault := _cuda_fault()):
        raise TokextError(
            "device_unavailable",
            f"this step was given a GPU (TOKEXT_REQUIRE_GPU=1), but {fault}",
            "Use a CUDA build of torch and an NVIDIA driver that supports it, or request no GPU.",
        )
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    device = device if device != "auto" else "cuda" if gpus else "cpu"
    kind, _, index = device.partition(":")
    if (kind == "cuda" and int(index or 0) >= gpus) or (kind == "mps" and not torch.backends.mps.is_available()):
        reason = f": {fault}" if kind == "cuda" and (fault := _cuda_fault()) else ""
        raise TokextError("device_unavailable", f"torch finds no device `{device}`{reason}", "Set `device=auto`.")
    if dtype != "auto":
        return Placement(device, dtype)
    has_bfloat16 = kind == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return Placement(device, "bfloat16" if has_bfloat16 else "float32")


def _cuda_fault() -> str | None:
    """Why CUDA can't be used, if it can't. A kernel is run, since torch also lists GPUs that it has no code for."""
    try:
        torch.ones(1, device="cuda").item()
    except (AssertionError, RuntimeError) as error:
        build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU"
        return f"torch {torch.__version__}, built for {build}, can't use CUDA ({first_line(error)})"
    return None
