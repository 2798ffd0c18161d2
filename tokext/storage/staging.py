"""Output that appears whole or not at all, and never takes the place of files that aren't ours."""

import ctypes
import errno
import glob
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from tokext.errors import TokextError
from tokext.formats import FORMAT_VERSION, check_format, read_json, write_json
from tokext.storage.paths import output_path
from tokext.storage.urls import redact_values
from tokext.storage.weight_files import is_weight_file

MANIFEST = "tokext.json"
_MAX_REPORT_BYTES = 2**24


def list_files(folder: Path) -> list[str]:
    """The sorted relative paths of all files under a folder."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())


def check_report_path(path: str | None, telltale: str) -> None:
    """Refuse a path that holds anything but an empty file or an earlier report, known by the field `telltale`."""
    if path is None:
        return
    target = output_path(path)
    check_parent(target)
    if target.is_dir():
        raise TokextError("output_not_writable", f"{path} is a folder", "Name a file, such as `report.json`.")
    if target.exists() and not (target.is_file() and _is_empty_or_report(target, telltale)):
        raise TokextError("output_exists", f"{path} exists, and is not such a report", "Choose another name.")


def _is_empty_or_report(path: Path, telltale: str) -> bool:
    size = path.stat().st_size
    if size == 0:
        return True
    if size > _MAX_REPORT_BYTES:
        return False
    try:
        earlier = json.loads(path.read_bytes())
    except ValueError:
        return False
    return isinstance(earlier, dict) and telltale in earlier


def write_report(path: str, report: Any) -> None:
    """Write JSON without its credentials, replacing the file in one step."""
    target = output_path(path)
    with staging_beside(target) as staging:
        write_json(staging / target.name, redact_values(report))
        (staging / target.name).replace(target)


def check_replaceable(folder: Path, kind: str) -> None:
    """Refuse a folder that can't be written, or that holds anything but what tokext wrote there as a `kind`."""
    check_parent(folder)
    if not folder.exists():
        return
    if not folder.is_dir():
        raise TokextError("output_not_writable", f"{folder} is a file", "Choose another `output_dir`.")
    if os.path.ismount(folder.resolve()):
        raise TokextError("output_not_writable", f"{folder} is a mount point", "Use a folder inside it.")
    manifest = read_json(folder / MANIFEST) if (folder / MANIFEST).exists() else {}
    check_format(manifest, folder)
    ours = {MANIFEST, *manifest["files"]} if manifest.get("kind") == kind else set()
    others = [name for name in list_files(folder) if name not in ours]
    if others:
        raise TokextError(
            "output_dir_not_empty",
            f"{folder} holds files that are not part of a {kind} from tokext, such as {others[0]}",
            "Move them away, or choose another `output_dir`.",
        )
    # The manifest is written last, so weights that are newer are a trainer's, under the names that ours had.
    for name in filter(is_weight_file, list_files(folder)):
        path = folder / name
        if path.stat().st_size and path.stat().st_mtime_ns > (folder / MANIFEST).stat().st_mtime_ns:
            cause = f"{path} has changed since tokext wrote it, so it may hold trained weights"
            raise TokextError("output_dir_not_empty", cause, "Move or delete the folder, or choose another one.")


@contextmanager
def staged_folder(folder: Path, kind: str, *, replace: bool = True) -> Iterator[Path]:
    """Yield an empty folder to fill, which takes `folder`'s place if the block succeeds.

    Without `replace`, `folder` must be absent or empty at that moment, so that of two writers only one succeeds.
    """
    folder = output_path(folder)
    check_replaceable(folder, kind)
    with staging_beside(folder) as staging:
        new = staging / folder.name
        new.mkdir()
        yield new
        write_manifest(new, kind)
        check_replaceable(folder, kind)
        _move_into_place(new, folder, replace)


def write_manifest(folder: Path, kind: str) -> None:
    """Write `tokext.json`, which lists the folder's files and marks them as ours to replace."""
    files = [name for name in list_files(folder) if name != MANIFEST]
    write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, "kind": kind, "files": files})


def is_disk_full(error: Exception) -> bool:
    """Whether an error means that a disk, a quota or a limit on file size ran out."""
    # By the text, since the Rust libraries raise a plain Exception.
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))


@contextmanager
def disk_errors(target: Path) -> Iterator[None]:
    """A context that names the errors of a full or read-only disk, met on the way to writing `target`."""
    try:
        yield
    except Exception as error:
        if is_disk_full(error):
            raise TokextError("disk_full", f"no room to write {target}", "Free some space and run again.") from None
        if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EROFS, errno.EBUSY, errno.ENOTDIR):
            raise TokextError("output_not_writable", f"can't write {target}: {error}", "Choose another path.") from None
        raise


def check_parent(target: Path) -> None:
    """Refuse a path that can't be created."""
    nearest = next(filter(os.path.exists, target.resolve().parents), target)  # pathlib's raises in a closed folder
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise TokextError("output_not_writable", f"can't create {target} in {nearest}", "Choose another output path.")


@contextmanager
def staging_beside(target: Path) -> Iterator[Path]:
    """A scratch folder on `target`'s file system. It first clears away those that killed processes left."""
    new_parents = [parent for parent in target.parents if not parent.exists()]
    prefix = f".{target.name}.partial-"
    staging = target.with_name(prefix + uuid.uuid4().hex[:8])
    try:
        with disk_errors(target):
            # A lock dies with its process, which tells a killed run's leftovers from a live run's work.
            # `files` is made under the lock, so a folder without it may be that of a run about to take its lock.
            for files in target.parent.glob(glob.escape(prefix) + "*/files"):
                with suppress(OSError), FileLock(files.with_name("lock"), timeout=0):
                    shutil.rmtree(files.parent)
            staging.mkdir(parents=True)
            with FileLock(staging / "lock"):
                (staging / "files").mkdir()
                yield staging / "files"
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        for parent in new_parents:
            with suppress(OSError):
                parent.rmdir()


def _move_into_place(new: Path, folder: Path, replace: bool) -> None:
    try:
        new.rename(folder)  # fails if `folder` holds anything
        return
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
    if not replace:
        raise TokextError(
            "output_dir_not_empty", f"another process has filled {folder}", "Choose another `output_dir`."
        )
    if not _exchange(new, folder):
        # Outside the staging folder, so that no clean-up removes it if we are killed between the renames.
        previous = folder.with_name(f"{folder.name}.previous-{uuid.uuid4().hex[:8]}")
        folder.rename(previous)
        new.rename(folder)
        shutil.rmtree(previous)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where Linux and the file system can."""
    at_working_directory, rename_exchange = -100, 2
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    arguments = (at_working_directory, bytes(first), at_working_directory, bytes(second), rename_exchange)
    return renameat2 is not None and renameat2(*arguments) == 0
