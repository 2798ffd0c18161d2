"""Corpora that the `datasets` library reads: a Hub dataset, a dataset's folder, or a builder with data files."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tokext.config.corpus import CorpusConfig
from tokext.corpus.files import absolute
from tokext.corpus.records import Shard, Tally, columns_for, texts_in
from tokext.errors import TokextError, first_line
from tokext.storage.urls import is_url, redact

_BUILDERS = {"arrow", "csv", "json", "pandas", "parquet", "text", "webdataset", "xml"}
# A saved dataset, or a slice of a split, is one table. Equal runs of its rows serve as shards.
_SLICES = 100


class HfDataset:
    """The dataset that `hf_dataset` names. Building one checks the local disk, and leaves the Hub alone."""

    def __init__(self, config: CorpusConfig) -> None:
        name = str(config.hf_dataset)
        self.is_builder = name in _BUILDERS
        self.folder = None if self.is_builder else _local_folder(name)
        self.on_hub = not self.is_builder and self.folder is None
        files = _patterns(config)[:1] if self.is_builder else []
        parts = [name.rstrip("/"), config.hf_name or config.hf_config, config.hf_data_dir, *files, config.hf_split]
        self.label = redact("/".join(filter(None, parts)))
        if self.folder:
            config = config.model_copy(update={"hf_dataset": str(self.folder)})
        self.config = _with_absolute_files(config) if self.is_builder else config

    def shards(self) -> list[Shard]:
        """A reader for each file of the split, or for each slice of a dataset that is one table."""
        with self._errors():
            dataset = self._load()
            if dataset.column_names:
                dataset = dataset.select_columns(columns_for(self.config.text_field, dataset.column_names, self.label))
            count = min(len(dataset), _SLICES) if hasattr(dataset, "__len__") else dataset.num_shards
        return [partial(self._read, dataset, count, index) for index in range(count)]

    def data_files(self) -> list[str]:
        """The files that decide the documents, for a source that is not on the Hub."""
        import datasets

        with self._errors():
            if self._is_saved():
                return [file["filename"] for file in self._load().cache_files]
            by_split = datasets.load_dataset_builder(**self._arguments()).config.data_files
        # `train[:10%]` and `train+test` are splits too.
        names = [name for name in re.findall(r"[\w.]+", self.config.hf_split) if name in by_split] or list(by_split)
        # The card can hold the builder's options.
        card = [self.folder / "README.md"] if self.folder else []
        return [file for name in names for file in by_split[name]] + [str(path) for path in card if path.is_file()]

    def commit(self) -> str:
        """The Hub commit that `hf_revision` names now."""
        from huggingface_hub import HfApi

        revision = self.config.hf_revision
        if revision and re.fullmatch(r"[0-9a-f]{40}", revision):
            return revision
        with self._errors():
            return str(HfApi().dataset_info(str(self.config.hf_dataset), revision=revision, expand=["sha"]).sha)

    def _is_saved(self) -> bool:
        """Whether `save_to_disk` wrote the folder, which `load_dataset` can't read."""
        return bool(self.folder and any((self.folder / name).exists() for name in ("state.json", "dataset_dict.json")))

    def _arguments(self) -> dict[str, Any]:
        config = self.config
        return {
            "path": config.hf_dataset,
            "name": config.hf_name or config.hf_config,
            "data_dir": config.hf_data_dir,
            "data_files": config.hf_data_files,
            "revision": config.hf_revision,
        }

    def _load(self) -> Any:
        import datasets

        split = self.config.hf_split
        if not self._is_saved():
            return datasets.load_dataset(**self._arguments(), split=split, streaming=self.config.streaming)
        saved = datasets.load_from_disk(str(self.folder))
        if isinstance(saved, datasets.DatasetDict) and split not in saved:
            raise ValueError(f"no split `{split}` among {', '.join(saved)}")
        return saved[split] if isinstance(saved, datasets.DatasetDict) else saved

    def _read(self, dataset: Any, count: int, index: int, tally: Tally) -> Iterator[str]:
        name = f"{self.label}, shard {index + 1} of {count}"
        with self._errors(name):
            rows = enumerate(dataset.shard(count, index, contiguous=True), 1)
            yield from texts_in(rows, self.config.text_field, name, "row", tally)

    @contextmanager
    def _errors(self, name: str | None = None) -> Iterator[None]:
        from datasets.exceptions import DatasetGenerationError
        from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError, RevisionNotFoundError

        try:
            yield
        except TokextError:
            raise
        except Exception as error:  # `datasets` passes on the errors of every library under it
            missing = (FileNotFoundError, HFValidationError, RepositoryNotFoundError, RevisionNotFoundError)
            reason = first_line(error.__cause__ or error if isinstance(error, DatasetGenerationError) else error)
            raise TokextError(
                "missing_data_file" if isinstance(error, missing) else "unreadable_corpus",
                f"can't read the dataset {name or self.label}: {redact(reason)}",
                "Check `hf_dataset`, `hf_name`, `hf_split` and `hf_revision`; for a gated dataset, set HF_TOKEN.",
            ) from None


def _local_folder(name: str) -> Path | None:
    path = Path(absolute(name))
    if path.is_dir():
        return path
    if path.exists() or name.startswith((".", "/", "~")):
        raise TokextError("missing_data_file", f"{name} is not a dataset's folder", "Check it; for files, use `path`.")
    return None


def _patterns(config: CorpusConfig) -> list[str]:
    return [config.hf_data_files] if isinstance(config.hf_data_files, str) else config.hf_data_files or []


def _with_absolute_files(config: CorpusConfig) -> CorpusConfig:
    folder = config.hf_data_dir and absolute(config.hf_data_dir)
    patterns = [
        absolute(f"{folder}/{pattern}" if folder and not (is_url(pattern) or pattern[:1] in "/~") else pattern)
        for pattern in _patterns(config)
    ]
    # With neither, `datasets` would read whatever the working folder holds.
    if not patterns and not folder:
        raise TokextError(
            "missing_data_file", f"the builder `{config.hf_dataset}` has no files", "Set `hf_data_files`."
        )
    for pattern in patterns or [str(folder)]:
        if not (is_url(pattern) or Path(pattern).exists() or any(glob.iglob(pattern, recursive=True))):  # noqa: PTH207
            raise TokextError(
                "missing_data_file", f"nothing matches {pattern}", "Check `hf_data_files`, `hf_data_dir`."
            )
    pinned = {"hf_data_dir": folder, "hf_data_files": patterns}
    return config.model_copy(update={key: value for key, value in pinned.items() if value})
