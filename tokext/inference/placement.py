"""Choosing where a model runs, and in what precision."""

import gc
from dataclasses import dataclass

import torch

from tokext.errors import TokextError


@dataclass(frozen=True)
class Placement:
    device: str
    dtype: str

    @property
    def on_gpu(self) -> bool:
        return self.device.startswith("cuda")

    def release(self) -> None:
        """Call once a model is dropped: it holds reference cycles, and the next is placed by the GPUs' free memory."""
        gc.collect()
        if self.on_gpu:
            torch.cuda.empty_cache()


def choose_placement(device: str = "auto", dtype: str = "auto") -> Placement:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    device = device if device != "auto" else "cuda" if gpus else "cpu"
    kind, _, index = device.partition(":")
    if (kind == "cuda" and int(index or 0) >= gpus) or (kind == "mps" and not torch.backends.mps.is_available()):
        raise TokextError("device_unavailable", f"torch finds no device `{device}`", "Set `device=auto`.")
    if dtype != "auto":
        return Placement(device, dtype)
    has_bfloat16 = kind == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return Placement(device, "bfloat16" if has_bfloat16 else "float32")
