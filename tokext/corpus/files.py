"""Which files a `path` means, in a fixed order, and which it passes over."""

import copy
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import glob_translate

from tokext.errors import TokextError, did_you_mean, first_line
from tokext.storage.paths import expand_home
from tokext.storage.urls import is_url, redact

SAMPLE_PREFIX = "sample:"
SAMPLES = Path(__file__).parent.parent / "samples"

_WILDCARD = re.compile(r"[*?\[]")
_HIDDEN = (".", "_", "~$")
_HOUSEKEEPING = re.compile(
    r"(read[ _]?me|licen[cs]e)([-_ ][^.]*|\.\w\w)?(\.txt)?"
    r"|(copying|notice|changelog|citation|authors|requirements|checksums?|(md5|sha\d+)sums?)(\.txt)?"
    r"|(dataset_infos?|dataset_dict|dataset-metadata|state|manifest|metadata|tokext)\.json|thumbs\.db|icon\r|.*~"
    r"|cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow",  # what `Dataset.map` leaves in a saved dataset's folder
    re.IGNORECASE | re.DOTALL,
)
_NOT_DATA = re.compile(
    r"\.(md|rst|html|pdf|png|jpe?g|gif|svg|py|pyc|ipynb|sh|ya?ml|toml|ini|cfg|cff|log|lock|bak|crc|md5|sha\d+)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class DataFile:
    """A file on an fsspec file system."""

    fs: Any
    path: str
    span: tuple[int, int] | None = None
    """The bytes to read, or a Parquet file's row groups. None is the whole file."""
    _listed_by: int = field(default_factory=os.getpid, compare=False)

    def open(self, **options: Any) -> Any:
        """The whole file's bytes as a stream. A forked process makes a client of its own for the store."""
        return (self.fs if os.getpid() == self._listed_by else copy.copy(self.fs)).open(self.path, "rb", **options)

    @property
    def is_later_span(self) -> bool:
        """Whether this is a span after the first, whose start says nothing about the file's format."""
        return bool(self.span and self.span[0])

    @property
    def is_local(self) -> bool:
        """Whether the file is on this machine's disk."""
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        """The file's path or URL as messages show it, without credentials."""
        return self.path if self.is_local else redact(self.fs.unstrip_protocol(self.path))


@dataclass(frozen=True)
class Listing:
    """The shards that a `path` means, and the names of the strays beside them."""

    files: list[DataFile]
    ignored: list[str]
    whole_folder: bool = False


def absolute(path: str) -> str:
    """The same `path` from any working folder. Links stay, since a link's target may lack the extension."""
    if is_url(path) or path.startswith(SAMPLE_PREFIX):
        return path
    return str(expand_home(path).absolute())


@contextmanager
def storage_errors(name: str) -> Iterator[None]:
    """A context that turns a store's exceptions into named errors about the file `name`."""
    try:
        yield
    except TokextError:
        raise
    except FileNotFoundError:
        raise TokextError("missing_data_file", f"{name} does not exist", "Check the path.") from None
    except Exception as error:  # each store's client has exceptions of its own
        raise TokextError(
            "unreadable_corpus",
            f"can't read {name}: {redact(first_line(error))}",
            "Check the path and your access to it.",
        ) from None


def list_corpus(path: str, glob: str | None = None, split: str = "train") -> Listing:
    """The files at `path`, in order of name. Of a saved `DatasetDict`, only those of `split`."""
    if path.startswith(SAMPLE_PREFIX):
        return Listing([_sample(path.removeprefix(SAMPLE_PREFIX))], [])
    name = redact(path)
    with storage_errors(name):
        fs, location = url_to_fs(path) if is_url(path) else (LocalFileSystem(), absolute(path))
        fs.invalidate_cache()  # fsspec keeps listings for the life of the process, which would hide a new shard
        if fs.isfile(location):
            return Listing([DataFile(fs, location)], [])
        if fs.isdir(location):
            folder, pattern = location.rstrip("/"), glob
            name += f" (glob `{glob}`)" if glob else ""
            if not glob and fs.isfile(f"{folder}/dataset_dict.json"):
                return list_corpus(f"{path.rstrip('/')}/{split}")
        else:
            folder, pattern = _split_pattern(fs, location)
        names = sorted(_matches(fs, folder, pattern or "**"))

    strays = {found for found in names if _is_stray(found, pattern or "")}
    if len(strays) == len(names):
        passed_over = f", only strays such as {names[0]}" if names else ""
        raise TokextError(
            "missing_data_file", f"{name} has no data files{passed_over}", "Check `path` and `glob`, or name one file."
        )
    files = [DataFile(fs, f"{folder}/{found}") for found in names if found not in strays]
    return Listing(files, sorted(strays), whole_folder=not pattern)


def _sample(name: str) -> DataFile:
    known = {path.stem: path for path in sorted(SAMPLES.iterdir()) if path.suffix in (".txt", ".jsonl")}
    if name not in known:
        remedy = f"{did_you_mean(name, known)}Samples: {', '.join(known)}."
        raise TokextError("missing_data_file", f"there is no sample `{name}`", remedy)
    return DataFile(LocalFileSystem(), str(known[name]))


def _split_pattern(fs: Any, location: str) -> tuple[str, str]:
    """A folder that exists is taken by its name, even if that has brackets in it."""
    parts = location.split("/")
    for index, part in enumerate(parts):
        if _WILDCARD.search(part) and not fs.isdir("/".join(parts[: index + 1])):
            return "/".join(parts[:index]), "/".join(parts[index:])
    raise FileNotFoundError(location)


def _matches(fs: Any, folder: str, pattern: str) -> Iterator[str]:
    pattern = re.sub(r"\*\*(?=[^/])", "**/*", pattern.removeprefix("./"))
    depth = None if "**" in pattern else pattern.count("/") + 1
    if not isinstance(fs, LocalFileSystem):
        names = [path.removeprefix(folder).lstrip("/") for path in fs.find(folder, maxdepth=depth)]
    else:
        names = list(_walk(Path(folder or "/"), depth, set()))
    matches = re.compile(glob_translate(pattern)).match
    for name in names:
        # `*.jsonl` also finds `B.JSONL`.
        if name and (matches(name) or matches(re.sub(r"\.[^/]*$", lambda suffixes: suffixes[0].lower(), name))):
            yield name


def _walk(folder: Path, depth: int | None, above: set[Path]) -> Iterator[str]:
    """Unlike fsspec's walk, this follows links to folders and fails on a folder that it can't list."""
    if folder.resolve() in above:
        return
    for entry in folder.iterdir():
        if not entry.is_dir():
            yield entry.name
        elif depth != 1:
            inner = _walk(entry, depth and depth - 1, above | {folder.resolve()})
            yield from (f"{entry.name}/{name}" for name in inner)


def _is_stray(name: str, pattern: str) -> bool:
    """A pattern that spells out a name or an extension asks for it."""
    path = PurePosixPath(name)
    asked = pattern.split("/")
    hidden = any(
        part.startswith(_HIDDEN) and not any(want.startswith(_HIDDEN) and fnmatchcase(part, want) for want in asked)
        for part in path.parts
    )
    housekeeping = _HOUSEKEEPING.fullmatch(path.name) and path.name not in asked
    not_data = _NOT_DATA.search(name) and not pattern.lower().endswith(path.suffix.lower())
    return bool(hidden or housekeeping or not_data)
