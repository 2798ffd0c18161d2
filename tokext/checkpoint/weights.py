"""A checkpoint's tensors, listed from the files' headers and read one at a time."""

import math
import mmap
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import TensorSpec, safe_open

from tokext.errors import first_line
from tokext.storage.weight_files import missing_weights, unreadable_weights, weight_files_and_index

_DTYPE_NAMES = (
    "float64 float32 float16 bfloat16 complex64 bool int64 int32 int16 int8 uint64 uint32 uint16 uint8 "
    "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2"
)
_DTYPES = {
    TensorSpec(dtype=name, shape=[0], data_ptr=0, data_len=0).dtype: getattr(torch, name)
    for name in _DTYPE_NAMES.split()
}
"""torch's dtypes by their codes in a safetensors header."""
_MAX_MAPPED_BYTES = 256 << 20


@dataclass(frozen=True)
class StoredTensor:
    """A tensor's entry in a weight file, without its values."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    file: Path
    offset: int | None
    """Where its bytes start in a safetensors file; None in a pickle."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Weights:
    """The weights that transformers would load from `folder`."""

    def __init__(self, folder: Path) -> None:
        self.tensors: dict[str, StoredTensor] = {}
        self._pickle = _PickleReader()
        names, index = weight_files_and_index(folder)
        if not names:
            raise missing_weights(folder)
        self.index_metadata: dict[str, Any] = index.get("metadata") or {}
        for name in names:
            file = folder / name
            for tensor in _list(file, self._pickle):
                if tensor.name in self.tensors:
                    raise unreadable_weights(file, f"{tensor.name} is also in {self.tensors[tensor.name].file.name}")
                self.tensors[tensor.name] = tensor
        missing = sorted(index.get("weight_map", {}).keys() - self.tensors.keys())
        if missing:
            raise unreadable_weights(folder, f"the index lists {missing[0]}, which no shard holds")

    def read(self, name: str) -> torch.Tensor:
        """The tensor, read into memory."""
        stored = self.tensors[name]
        if stored.offset is None:
            return self._pickle.read(stored)
        # Not through safetensors, whose private mapping of a file larger than memory can be refused.
        tensor = torch.empty(stored.shape, dtype=stored.dtype)
        with stored.file.open("rb") as source:
            source.seek(stored.offset)
            if source.readinto(raw_bytes(tensor)) != stored.nbytes:
                raise unreadable_weights(stored.file, "it is cut short")
        return tensor

    def view(self, name: str) -> torch.Tensor:
        """Like `read`, but backed by the page cache where it can be, which saves a copy. The file must not change."""
        stored = self.tensors[name]
        if stored.offset is None or stored.offset % stored.dtype.itemsize or not stored.nbytes:
            return self.read(name)
        lead = stored.offset % mmap.ALLOCATIONGRANULARITY
        try:
            with stored.file.open("rb") as source:
                size, start = lead + stored.nbytes, stored.offset - lead
                pages = mmap.mmap(source.fileno(), size, access=mmap.ACCESS_COPY, offset=start)
        except (OSError, ValueError):  # a file system that can't map, or a file that is cut short
            return self.read(name)
        return torch.frombuffer(pages, dtype=stored.dtype, offset=lead).view(stored.shape)

    def same_values(self, first: str, second: str) -> bool:
        """Whether two tensors have equal shapes and values."""
        if self.tensors[first].shape != self.tensors[second].shape:
            return False
        return torch.equal(self.read(first), self.read(second))


def list_tensors(file: Path) -> list[StoredTensor]:
    """The tensors in one weight file."""
    return _list(file, _PickleReader())


def _list(file: Path, pickles: "_PickleReader") -> list[StoredTensor]:
    try:
        if file.suffix == ".safetensors":
            return _list_safetensors(file)
        return pickles.list(file)
    except Exception as error:  # a damaged pickle can raise anything
        raise unreadable_weights(file, f"{first_line(error)}; it may be cut short, or a Git LFS pointer") from None


def raw_bytes(tensor: torch.Tensor) -> memoryview:
    """The tensor's bytes in storage order. They are shared with it if it is contiguous."""
    return tensor.contiguous().reshape(-1).view(torch.uint8).numpy().data


def dtype_name(dtype: torch.dtype) -> str:
    """The dtype as a config spells it, such as `bfloat16`."""
    return str(dtype).removeprefix("torch.")


def _list_safetensors(file: Path) -> list[StoredTensor]:
    """The file's tensors in stored order. The library has checked that they end the file, and leave no gaps."""
    tensors, end = [], file.stat().st_size
    with safe_open(file, "pt", backend="pread") as source:
        for name in reversed(source.offset_keys()):
            entry = source.get_slice(name)
            dtype, shape = _DTYPES[entry.get_dtype()], entry.get_shape()
            if dtype == torch.float4_e2m1fn_x2:  # the header counts values, and torch counts pairs of them
                shape[-1] //= 2
            end -= math.prod(shape) * dtype.itemsize
            tensors.append(StoredTensor(name, dtype, tuple(shape), file, end))
    return sorted(tensors, key=lambda tensor: (tensor.offset, tensor.nbytes, tensor.name))  # empty ones can tie


class _PickleReader:
    """Reads `pytorch_model.bin` files, one at a time. It maps a file afresh now and then, to free the pages read."""

    def __init__(self) -> None:
        self._file: Path | None = None
        self._state: dict[str, torch.Tensor] = {}
        self._mapped = False
        self._bytes_read = 0

    def list(self, file: Path) -> list[StoredTensor]:
        state = self._open(file)
        return [StoredTensor(name, tensor.dtype, tuple(tensor.shape), file, None) for name, tensor in state.items()]

    def read(self, stored: StoredTensor) -> torch.Tensor:
        tensor = self._open(stored.file)[stored.name].detach()
        self._bytes_read += stored.nbytes
        if self._mapped and self._bytes_read > _MAX_MAPPED_BYTES:
            self._file, self._state = None, {}
        return tensor

    def _open(self, file: Path) -> dict[str, torch.Tensor]:
        if file != self._file:
            self._file, self._state, self._bytes_read = None, {}, 0
            self._mapped = zipfile.is_zipfile(file)  # files from before torch 1.6 can only be read whole
            self._state = torch.load(file, map_location="cpu", weights_only=True, mmap=self._mapped)
            self._file = file
        return self._state
