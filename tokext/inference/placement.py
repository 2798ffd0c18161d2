"""Choosing where a model runs, and in what precision."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from tokext.errors import TokextError, first_line


@dataclass(frozen=True)
class Placement:
    """The device that a model runs on, and its dtype. `cuda` with no index is all visible GPUs."""

    device: str
    dtype: str
    reserved: tuple[int, ...] = ()
    """For each GPU, the bytes that sharding leaves free."""

    @property
    def on_cuda(self) -> bool:
        return self.device.startswith("cuda")

    @property
    def first_device(self) -> str:
        """The device, or the first of several GPUs."""
        return "cuda:0" if self.device == "cuda" else self.device

    @property
    def device_map(self) -> str | None:
        """The `device_map` for transformers. Its even shares would strand memory if the GPUs' reserves differ."""
        if self.device == "cpu":
            return None
        if self.device == "cuda":
            return "sequential" if self.reserved else "auto"
        return self.device

    def memory(self) -> dict[int, int]:
        """The free bytes of each GPU in use, by index."""
        if not self.on_cuda:
            return {}
        index = self.device.partition(":")[2]
        gpus = [int(index)] if index else range(torch.cuda.device_count())
        return {gpu: torch.cuda.mem_get_info(gpu)[0] for gpu in gpus}

    def free_gpu_memory(self) -> dict[int, int] | None:
        """Free bytes by GPU, if a model is to be sharded over them."""
        if self.device != "cuda":
            return None
        reserved = dict(enumerate(self.reserved))
        return {gpu: max(free - reserved.get(gpu, 0), 0) for gpu, free in self.memory().items()}

    def release(self) -> None:
        """Free a dropped model's memory: it holds reference cycles, and the next is placed by what is free."""
        gc.collect()
        if self.on_cuda:
            torch.cuda.empty_cache()


def upload(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`values` on `device`, copied asynchronously: a plain copy would wait for all of the GPU's queued work."""
    if device.type == "cuda" and values.is_cpu:
        return values.contiguous().pin_memory().to(device, non_blocking=True)
    return values.to(device)


@contextmanager
def tensor_cores() -> Iterator[None]:
    """A context in which CUDA's float32 products round their factors to TF32, which holds any bfloat16 exactly."""
    matmul = torch.backends.cuda.matmul
    # Not `allow_tf32`, which can't be read once anything in the process has used this newer switch.
    before = matmul.fp32_precision
    matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        matmul.fp32_precision = before


def choose_placement(device: str = "auto", dtype: str = "auto") -> Placement:
    """The placement that the keys `device` and `dtype` ask for. `TOKEXT_REQUIRE_GPU=1` makes a missing GPU an error."""
    if device != "cpu" and os.environ.get("TOKEXT_REQUIRE_GPU") == "1":
        _require_cuda()
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if device == "auto":
        device = "cuda" if gpus else "cpu"
    kind, _, index = device.partition(":")
    if kind == "cuda" and int(index or 0) >= gpus:
        raise _no_device(device, _cuda_fault())
    if kind == "mps" and not torch.backends.mps.is_available():
        raise _no_device(device, None)
    if dtype == "auto":
        has_bfloat16 = kind == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        dtype = "bfloat16" if has_bfloat16 else "float32"
    return Placement(device, dtype)


def _require_cuda() -> None:
    fault = _cuda_fault()
    if fault:
        raise TokextError(
            "device_unavailable",
            f"this step was given a GPU (TOKEXT_REQUIRE_GPU=1), but {fault}",
            "Use a CUDA build of torch and an NVIDIA driver that supports it, or request no GPU.",
        )


def _no_device(device: str, fault: str | None) -> TokextError:
    cause = f"torch finds no device `{device}`"
    if fault:
        cause += f": {fault}"
    return TokextError("device_unavailable", cause, "Set `device=auto`.")


def _cuda_fault() -> str | None:
    """Why CUDA can't be used, if it can't. A kernel is run, since torch also lists GPUs that it has no code for."""
    try:
        torch.ones(1, device="cuda").item()
    except (AssertionError, RuntimeError) as error:
        build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU"
        return f"torch {torch.__version__}, built for {build}, can't use CUDA ({first_line(error)})"
    return None
