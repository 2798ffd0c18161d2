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
from tokext.corpus.formats import check_no_twins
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
            by_split = self._split_files(datasets.load_dataset_builder(**self._arguments()))
        # The card can hold the builder's options.
        card = [self.folder / "README.md"] if self.folder else []
        return [file for files in by_split.values() for file in files] + [str(path) for path in card if path.is_file()]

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
        if self._is_saved():
            saved = datasets.load_from_disk(str(self.folder))
            if isinstance(saved, datasets.DatasetDict) and split not in saved:
                raise ValueError(f"no split `{split}` among {', '.join(saved)}")
            return saved[split] if isinstance(saved, datasets.DatasetDict) else saved
        builder = datasets.load_dataset_builder(**self._arguments())
        for name in re.findall(r"[\w.]+", split):
            check_no_twins(map(redact, (builder.config.data_files or {}).get(name, ())))
        if self.config.streaming:
            return builder.as_streaming_dataset(split)
        # `load_dataset` would build every split, and then check each against the sizes on the card, even absent ones.
        if not builder.config.data_files:  # offline, with a copy that `datasets` built earlier
            return datasets.load_dataset(**self._arguments(), split=split)
        files = self._split_files(builder)
        if "[" in split:  # a slice needs the count of rows
            patterns = {name: [glob.escape(file) for file in paths] for name, paths in files.items()}
            arguments = self._arguments() | {"name": builder.config.name, "data_files": patterns}
            return datasets.load_dataset(**arguments, split=split, verification_mode="no_checks")
        # Streaming from the downloaded files keeps the shards, and so the sample, that `streaming: true` gives.
        builder.config.data_files = datasets.DownloadManager().download(files)
        return builder.as_streaming_dataset(split)

    def _split_files(self, builder: Any) -> dict[str, list[str]]:
        """The files of each split that `hf_split` mentions, as `train[:10%]+test` does two."""
        split, by_split = self.config.hf_split, builder.config.data_files
        names = list(by_split) if split == "all" else re.findall(r"[\w.]+", split)
        files = {str(name): list(by_split[name]) for name in names if name in by_split}
        if files:
            return files
        raise ValueError(f"no split `{split}` among {', '.join(map(str, by_split))}")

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
