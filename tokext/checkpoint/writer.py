"""Writing safetensors files without holding them in memory, which the safetensors library can't do."""

import json
import math
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from tokext.checkpoint.weights import DTYPES, INDEX_SUFFIX, SAFETENSORS, StoredTensor, Weights, raw_bytes
from tokext.errors import TokextError
from tokext.outputs import write_json

_DTYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}
_COPY_BYTES = 32 << 20


@dataclass(frozen=True)
class OutputTensor:
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    source: StoredTensor
    """The tensor that it is made from, and whose shard it goes into."""
    blocks: Callable[[], Iterable[torch.Tensor]] | None = None
    """Makes its values, in order, when their turn comes. Without this it has the source's values."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def write_weights(folder: Path, base: Weights, tensors: Sequence[OutputTensor]) -> None:
    """Write one safetensors file for each of the base's files, and an index if there are several."""
    shards: dict[Path, list[OutputTensor]] = {}
    for tensor in tensors:
        shards.setdefault(tensor.source.file, []).append(tensor)
    places: list[tuple[OutputTensor, Path, int]] = []
    for number, shard in enumerate(shards.values(), 1):
        name = SAFETENSORS if len(shards) == 1 else f"model-{number:05d}-of-{len(shards):05d}.safetensors"
        places += _start_file(folder / name, shard)

    # The disk copies the untouched tensors while this thread computes the others.
    copier = ThreadPoolExecutor(1)
    try:
        copies: list[Future[None]] = []
        computed = []
        for tensor, file, offset in places:
            source = tensor.source
            if tensor.blocks is None and tensor.dtype == source.dtype and source.offset is not None:
                copies.append(copier.submit(_copy_range, source.file, source.offset, file, offset, source.nbytes))
            else:
                computed.append((tensor, file, offset))
        for tensor, file, offset in computed:
            _write_values(tensor, base, file, offset)
        for copy in copies:
            copy.result()
    finally:
        copier.shutdown(cancel_futures=True)

    if len(shards) > 1:
        metadata = {**base.index_metadata, "total_size": sum(tensor.nbytes for tensor in tensors)}
        if "total_parameters" in metadata:
            metadata["total_parameters"] += sum(math.prod(tensor.shape) for tensor in tensors)
            metadata["total_parameters"] -= sum(math.prod(tensor.shape) for tensor in base.tensors.values())
        weight_map = dict(sorted((tensor.name, file.name) for tensor, file, _ in places))
        write_json(folder / (SAFETENSORS + INDEX_SUFFIX), {"metadata": metadata, "weight_map": weight_map})


def _start_file(file: Path, tensors: list[OutputTensor]) -> list[tuple[OutputTensor, Path, int]]:
    """Write the header, and say where each tensor goes."""
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    starts = []
    end = 0
    # Widest dtype first keeps each tensor aligned, since the format allows no gaps.
    for tensor in sorted(tensors, key=lambda tensor: -tensor.dtype.itemsize):
        start, end = end, end + tensor.nbytes
        header[tensor.name] = {"dtype": _DTYPE_CODES[tensor.dtype], "shape": tensor.shape, "data_offsets": [start, end]}
        starts.append((tensor, start))
    encoded = json.dumps(header, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % 8)
    file.write_bytes(len(encoded).to_bytes(8, "little") + encoded)
    return [(tensor, file, 8 + len(encoded) + start) for tensor, start in starts]


def _write_values(tensor: OutputTensor, base: Weights, file: Path, offset: int) -> None:
    blocks = tensor.blocks() if tensor.blocks else base.read(tensor.source.name).reshape(-1).split(_COPY_BYTES // 4)
    with file.open("r+b") as target:
        target.seek(offset)
        for block in blocks:
            target.write(raw_bytes(_cast(block, tensor)))
        if target.tell() != offset + tensor.nbytes:
            raise RuntimeError(f"{tensor.name} came to {target.tell() - offset} bytes, not {tensor.nbytes}")


def _cast(block: torch.Tensor, tensor: OutputTensor) -> torch.Tensor:
    cast = block.to(tensor.dtype)
    # Old GPT checkpoints store -1e9 as `masked_bias`, where it stands for minus infinity anyway.
    can_overflow = cast is not block and cast.dtype == torch.float16 and not tensor.name.endswith("masked_bias")
    if can_overflow and bool((cast.isinf() & block.isfinite()).any()):
        raise TokextError(
            "dtype_overflow", f"{tensor.name} holds values too large for float16", "Use `dtype=bfloat16` or `float32`."
        )
    return cast


def _copy_range(source_file: Path, start: int, file: Path, offset: int, count: int) -> None:
    in_kernel = hasattr(os, "copy_file_range")
    with source_file.open("rb", buffering=0) as source, file.open("r+b", buffering=0) as target:
        while count:
            step = min(count, _COPY_BYTES)
            done = 0
            if in_kernel:
                # It fails between some file systems. A real fault, such as a full disk, recurs below.
                with suppress(OSError):
                    done = os.copy_file_range(source.fileno(), target.fileno(), step, start, offset)
            if not done:
                in_kernel = False
                done = os.pwrite(target.fileno(), os.pread(source.fileno(), step, start), offset)
            if not done:
                raise TokextError("unreadable_weights", f"{source_file} shrank while it was read", "Run again.")
            start, offset, count = start + done, offset + done, count - done
