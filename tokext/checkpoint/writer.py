"""Writing safetensors files without holding them in memory, which the safetensors library can't do.

The headers are written first. A background thread then copies the untouched tensors while the new rows are computed.
"""

import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

import torch
from safetensors import TensorSpec

from tokext.checkpoint.weights import StoredTensor, Weights, dtype_name, raw_bytes
from tokext.errors import TokextError
from tokext.formats import write_json
from tokext.storage.weight_files import INDEX_SUFFIX, SAFETENSORS

# Each step ends in a wait for the GIL, which the tokenizers library holds for up to a second.
_KERNEL_STEP_BYTES = 512 << 20
_BUFFER_BYTES = 32 << 20

_BLOCK_VALUES = 8 << 20


@dataclass(frozen=True)
class Copy:
    """`count` bytes to copy from `start` in `source` to `offset` in `target`."""

    source: Path
    start: int
    target: Path
    offset: int
    count: int

    def follows(self, other: "Copy") -> bool:
        """Whether this range starts where `other` ends, in both files."""
        same_files = self.source == other.source and self.target == other.target
        return same_files and self.start == other.start + other.count and self.offset == other.offset + other.count


class Copier:
    """Copies byte ranges on one background thread, inside the kernel where it can."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._started: list[Future[None]] = []
        self._stopped = Event()

    def start(self, copies: Iterable[Copy]) -> None:
        for copy in _joined(copies):
            self._started.append(self._thread.submit(self._run, copy))

    def wait(self) -> None:
        for future in self._started:
            future.result()

    def stop(self) -> None:
        """Drop what is left to do. Nothing is written once this returns."""
        self._stopped.set()
        self._thread.shutdown(cancel_futures=True)

    def _run(self, copy: Copy) -> None:
        in_kernel = hasattr(os, "copy_file_range")
        start, offset, count = copy.start, copy.offset, copy.count
        with copy.source.open("rb", buffering=0) as reader, copy.target.open("r+b", buffering=0) as writer:
            source, target = reader.fileno(), writer.fileno()
            while count and not self._stopped.is_set():
                done = 0
                if in_kernel:
                    # It fails between some file systems. A real fault, such as a full disk, recurs below.
                    with suppress(OSError):
                        done = os.copy_file_range(source, target, min(count, _KERNEL_STEP_BYTES), start, offset)
                if not done:
                    in_kernel = False
                    done = os.pwrite(target, os.pread(source, min(count, _BUFFER_BYTES), start), offset)
                if not done:
                    raise TokextError("unreadable_weights", f"{copy.source} shrank while it was read", "Run again.")
                start += done
                offset += done
                count -= done


def _joined(copies: Iterable[Copy]) -> list[Copy]:
    """`copies`, with each run of adjacent ranges as one."""
    joined: list[Copy] = []
    for copy in copies:
        if joined and copy.follows(joined[-1]):
            joined[-1] = replace(joined[-1], count=joined[-1].count + copy.count)
        else:
            joined.append(copy)
    return joined


@dataclass(frozen=True)
class OutputTensor:
    """A tensor to be written, without its values."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    source: StoredTensor
    """The tensor that it is made from, and whose shard it goes into."""
    rebuilt: bool = False
    """Whether its values are given to `WeightWriter.write`. If not, it has the source's."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def stored_as_is(self) -> bool:
        """Whether the source's values can be copied as bytes."""
        return self.dtype == self.source.dtype and self.source.offset is not None


@dataclass(frozen=True)
class WeightWriter:
    """Writes tensors' values into safetensors files whose headers are in place."""

    places: dict[str, tuple[Path, int]]
    """Each tensor's file, and where it starts there."""
    copier: Copier

    def write(self, tensor: OutputTensor, blocks: Iterable[torch.Tensor], kept_bytes: int = 0) -> None:
        """Write a tensor: `kept_bytes` copied from the start of its source, and then `blocks`."""
        file, offset = self.places[tensor.name]
        if kept_bytes:
            self.copier.start([self.raw_copy(tensor, kept_bytes)])
        with file.open("r+b") as target:
            target.seek(offset + kept_bytes)
            for block in blocks:
                target.write(raw_bytes(_cast(block, tensor)))
            if target.tell() != offset + tensor.nbytes:
                raise RuntimeError(f"{tensor.name} came to {target.tell() - offset} bytes, not {tensor.nbytes}")

    def raw_copy(self, tensor: OutputTensor, count: int) -> Copy:
        assert tensor.source.offset is not None
        return Copy(tensor.source.file, tensor.source.offset, *self.places[tensor.name], count)


@contextmanager
def writing_weights(folder: Path, base: Weights, tensors: Sequence[OutputTensor]) -> Iterator[WeightWriter]:
    """Write one safetensors file for each of the base's files, and an index if there are several.

    The block must write each rebuilt tensor. Meanwhile the disk copies the untouched ones.
    """
    shards: dict[Path, list[OutputTensor]] = {}
    for tensor in tensors:
        shards.setdefault(tensor.source.file, []).append(tensor)
    places: dict[str, tuple[Path, int]] = {}
    for number, shard in enumerate(shards.values(), 1):
        name = SAFETENSORS if len(shards) == 1 else f"model-{number:05d}-of-{len(shards):05d}.safetensors"
        places |= _start_file(folder / name, shard)

    writer = WeightWriter(places, Copier())
    untouched = [tensor for tensor in tensors if not tensor.rebuilt]
    try:
        writer.copier.start(writer.raw_copy(tensor, tensor.nbytes) for tensor in untouched if tensor.stored_as_is)
        yield writer
        for tensor in untouched:
            if not tensor.stored_as_is:
                writer.write(tensor, base.read(tensor.source.name).reshape(-1).split(_BLOCK_VALUES))
        writer.copier.wait()
    finally:
        writer.copier.stop()

    if len(shards) > 1:
        metadata = {**base.index_metadata, "total_size": sum(tensor.nbytes for tensor in tensors)}
        if "total_parameters" in metadata:
            metadata["total_parameters"] += sum(math.prod(tensor.shape) for tensor in tensors)
            metadata["total_parameters"] -= sum(math.prod(tensor.shape) for tensor in base.tensors.values())
        weight_map = {name: file.name for name, (file, _) in sorted(places.items())}
        write_json(folder / (SAFETENSORS + INDEX_SUFFIX), {"metadata": metadata, "weight_map": weight_map})


def _start_file(file: Path, tensors: list[OutputTensor]) -> dict[str, tuple[Path, int]]:
    """Write the header, and say where each tensor goes."""
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    starts = []
    end = 0
    # Widest dtype first keeps each tensor aligned, since the format allows no gaps.
    for tensor in sorted(tensors, key=lambda tensor: -tensor.dtype.itemsize):
        start, end = end, end + tensor.nbytes
        spec = TensorSpec(dtype=dtype_name(tensor.dtype), shape=tensor.shape, data_ptr=0, data_len=0)
        header[tensor.name] = {"dtype": spec.dtype, "shape": spec.shape, "data_offsets": [start, end]}
        starts.append((tensor, start))
    encoded = json.dumps(header, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % 8)
    file.write_bytes(len(encoded).to_bytes(8, "little") + encoded)
    return {tensor.name: (file, 8 + len(encoded) + start) for tensor, start in starts}


def _cast(block: torch.Tensor, tensor: OutputTensor) -> torch.Tensor:
    cast = block.to(tensor.dtype)
    # Old GPT checkpoints store -1e9 as `masked_bias`, where it stands for minus infinity anyway.
    can_overflow = cast is not block and cast.dtype == torch.float16 and not tensor.name.endswith("masked_bias")
    if can_overflow and bool((cast.isinf() & block.isfinite()).any()):
        raise TokextError(
            "dtype_overflow", f"{tensor.name} holds values too large for float16", "Use `dtype=bfloat16` or `float32`."
        )
    return cast
