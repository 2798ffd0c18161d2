"""Refusing work that the disk has no room for."""

import shutil
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from tokext.errors import TokextError
from tokext.storage.paths import expand_home

Need = tuple[Path, int, str]
"""A folder, which needn't exist yet; the bytes to be written there; and what they are."""


def device_of(folder: Path) -> int:
    """The file system that `folder` is on, or would be made on."""
    return _nearest(folder).stat().st_dev


def free_bytes(folder: Path) -> int:
    """The room on the file system that `folder` is on, or would be made on."""
    return shutil.disk_usage(_nearest(folder)).free


def require_space(needs: Iterable[Need]) -> None:
    """Raise `not_enough_disk` unless each file system has room for the sum of the needs on it."""
    by_device: dict[int, list[Need]] = defaultdict(list)
    for folder, size, what in needs:
        if size:
            by_device[device_of(folder)].append((folder, size, what))
    for shared in by_device.values():
        first_folder, _, _ = shared[0]
        free = free_bytes(first_folder)
        if sum(size for _, size, _ in shared) > free:
            wanted = " and ".join(f"{size / 1e9:.3g} GB for {what} in {folder}" for folder, size, what in shared)
            raise TokextError(
                "not_enough_disk",
                f"this needs {wanted}, but {free / 1e9:.3g} GB is free",
                "Free some space (`tokext clean` lists old checkpoints), or use a larger disk.",
            )


def _nearest(folder: Path) -> Path:
    folder = expand_home(folder).resolve()
    return next(path for path in (folder, *folder.parents) if path.exists())
