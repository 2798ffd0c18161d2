"""Where each row of the resized model comes from. One plan serves every method, with or without pruning."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, cast

from tokext.artifacts import ID_REMAP, INIT_SUMMARY, SUMMARY, IdRemap, ModelRef
from tokext.errors import TokextError
from tokext.formats import check_format, read_json
from tokext.formats.summaries import InitSummary, from_ranges, new_row_ranges
from tokext.storage.hub import local_folder
from tokext.tokenizer.as_written import tokenizer_file
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.load import read_id_remap

Numbering = Literal["add", "replace"]
"""The values of the key `arm`: whether the base's tokens keep their ids, or `id_remap.json` moves them."""
NEW = -1


@dataclass(frozen=True)
class RowPlan:
    """For each id of the extended tokenizer, the base's row that it takes, or that it is new."""

    sources: list[int]
    """For each id of the extended tokenizer, the base's id of that token, or `NEW`."""
    base_vocab_size: int
    padded_vocab_size: int

    @property
    def vocab_size(self) -> int:
        return len(self.sources)

    def within(self, base_rows: int) -> "RowPlan":
        """The plan for a base with this many rows. A token that had none gets a new row."""
        return replace(self, sources=[source if source < base_rows else NEW for source in self.sources])

    @cached_property
    def new_ids(self) -> list[int]:
        return [id_ for id_, source in enumerate(self.sources) if source == NEW]

    @cached_property
    def unmoved(self) -> int:
        """How many leading ids keep the base's rows."""
        return next((id_ for id_, source in enumerate(self.sources) if source != id_), self.vocab_size)

    @cached_property
    def survivors(self) -> dict[int, int]:
        """Old id to new id."""
        return {source: id_ for id_, source in enumerate(self.sources) if source != NEW}


def read_summary(folder: Path) -> dict[str, Any]:
    """A tokenizer folder's `summary.json`; empty if the tool that made the folder wrote none."""
    if not (folder / SUMMARY).exists():
        return {}
    summary = read_json(folder / SUMMARY)
    if not isinstance(summary, dict):
        raise TokextError("unreadable_file", f"{folder / SUMMARY} is not a JSON object", "Restore or remove the file.")
    check_format(summary, folder / SUMMARY)
    return summary


def extension_ids(folder: Path, size: int) -> list[int]:
    """The ids of the new tokens in a folder from `extend`, whose tokenizer has `size` ids."""
    remap = read_id_remap(folder)
    if remap:
        return sorted(set(range(size)) - set(remap.new_ids.values()))
    return list(range(read_summary(folder).get("base_vocab_size", size), size))


def earlier_ids(base: ModelRef, size: int) -> list[int]:
    """The ids, among the base's `size`, of the tokens that earlier runs added to it.

    Other programs write files with the names of our summaries, and those say nothing.
    """
    folder = local_folder(base)
    of_checkpoint, of_tokenizer = _record(tokenizer_file(base, INIT_SUMMARY)), _record(folder and folder / SUMMARY)
    ids = []
    if "new_rows" in of_checkpoint:
        ids = from_ranges(
            of_checkpoint.get("earlier_row_ranges", []) + new_row_ranges(cast(InitSummary, of_checkpoint))
        )
    elif folder and "tokens_spliced" in of_tokenizer:
        ids = from_ranges(of_tokenizer.get("earlier_row_ranges", [])) + extension_ids(folder, size)
    return [id_ for id_ in ids if id_ < size]


def _record(path: Path | None) -> dict[str, Any]:
    with suppress(TokextError):
        content = read_json(path) if path else None
        if isinstance(content, dict):
            return content
    return {}


def stay_in_place(survivors: Mapping[int, int], size: int) -> bool:
    """Whether each survivor whose old id is below `size` still has it, as under `vocab_size`."""
    return all(old == new for old, new in survivors.items() if old < size)


def choose_numbering(folder: Path, asked: Numbering | None) -> Numbering:
    """How the tokenizer in `folder` numbers the base's tokens. An `arm` that says otherwise is refused."""
    has_remap = (folder / ID_REMAP).exists()
    summary = read_summary(folder)
    is_replace = has_remap or summary.get("method") == "replace" or "removed" in summary
    needs_remap = f"the `replace` arm needs {folder / ID_REMAP}"
    if not is_replace:
        if asked == "replace":
            raise TokextError(
                "missing_id_remap", needs_remap, "For `add` or `expand`, set `arm=add` or leave it unset."
            )
        return "add"
    if asked == "add":
        raise TokextError(
            "replace_tokenizer_rejected",
            f"{folder} was made by `replace` or with `vocab_size`, which remove tokens, but `arm` is `add`",
            "Set `arm=replace`, or leave it unset.",
        )
    if not has_remap:
        raise TokextError("missing_id_remap", needs_remap, "Restore the file.")
    return "replace"


def surviving_ids(base: Bpe, remap: IdRemap | None) -> dict[int, int]:
    """The new id of each of the base's tokens that survives. With no `remap`, all keep their ids."""
    if remap:
        return remap.new_ids
    return {id_: id_ for id_ in range(len(base))}


def plan_rows(base: Bpe, extended: Bpe, new_ids: Mapping[int, int], pad_to_multiple_of: int = 1) -> RowPlan:
    """The plan that moves the base's rows to `new_ids`. Every token is compared, since two bases can have one size."""
    if not new_ids:
        raise row_count_mismatch(f"{ID_REMAP} keeps none of the model's tokens")
    sources = [NEW] * len(extended)
    for old, new in new_ids.items():
        if not 0 <= old < len(base):
            raise row_count_mismatch(f"{ID_REMAP} moves id {old}, but the model's tokenizer has {len(base):,} tokens")
        in_range = 0 <= new < len(extended)
        if not in_range or extended.tokens[new] != base.tokens[old]:
            found = repr(extended.tokens[new]) if in_range else "nothing"
            raise row_count_mismatch(
                f"the model's token {old} is {base.tokens[old]!r}, but the extended tokenizer has {found} at {new}"
            )
        sources[new] = old
    lost = [base.tokens[id_] for id_ in base.added if base.is_special(id_) and id_ not in new_ids]
    if lost:
        raise row_count_mismatch(f"{ID_REMAP} has no place for the model's special token {lost[0]!r}")
    twice = [token for id_, token in enumerate(extended.tokens) if extended.ids[token] != id_]
    if twice:
        raise row_count_mismatch(f"the model's special token {twice[0]!r} has another id in the extended tokenizer")
    return RowPlan(sources, len(base), padded(len(extended), pad_to_multiple_of))


def padded(vocab_size: int, multiple: int) -> int:
    """`vocab_size`, rounded up to a multiple."""
    return vocab_size + -vocab_size % multiple


def row_count_mismatch(cause: str) -> TokextError:
    """The error for a model that doesn't go with the tokenizer's base."""
    return TokextError(
        "row_count_mismatch",
        cause,
        "Give the model and revision whose tokenizer was extended, or extend this model's own.",
    )
