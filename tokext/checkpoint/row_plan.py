"""Where each row of the resized model comes from. One plan serves `add`, `replace` and `expand`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from tokext.artifacts import ID_REMAP, SUMMARY
from tokext.errors import TokextError
from tokext.formats import check_format, read_json
from tokext.tokenizer.bpe import Bpe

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
    summary = read_json(folder / SUMMARY) if (folder / SUMMARY).exists() else {}
    if not isinstance(summary, dict):
        raise TokextError("unreadable_file", f"{folder / SUMMARY} is not a JSON object", "Restore or remove the file.")
    check_format(summary, folder / SUMMARY)
    return summary


def choose_numbering(folder: Path, asked: Numbering | None) -> Numbering:
    """How the tokenizer in `folder` numbers the base's tokens. An `arm` that says otherwise is refused."""
    has_remap = (folder / ID_REMAP).exists()
    found: Numbering = "replace" if has_remap or read_summary(folder).get("method") == "replace" else "add"
    if asked == "add" and found == "replace":
        raise TokextError(
            "replace_tokenizer_rejected",
            f"{folder} was made by `replace`, which renumbers tokens, but `arm` is `add`",
            "Set `arm=replace`, or leave it unset.",
        )
    if "replace" in (asked, found) and not has_remap:
        remedy = (
            "Restore the file." if found == "replace" else "For `add` or `expand`, set `arm=add` or leave it unset."
        )
        raise TokextError("missing_id_remap", f"the `replace` arm needs {folder / ID_REMAP}", remedy)
    return found


def plan_rows(base: Bpe, extended: Bpe, new_ids: Mapping[int, int], pad_to_multiple_of: int = 1) -> RowPlan:
    """The plan that moves the base's rows to `new_ids`. Every token is compared, since two bases can have one size."""
    if not new_ids:
        raise row_count_mismatch(f"{ID_REMAP} keeps none of the model's tokens")
    sources = [NEW] * len(extended)
    for old, new in new_ids.items():
        if not 0 <= old < len(base):
            raise row_count_mismatch(f"{ID_REMAP} moves id {old}, but the model's tokenizer has {len(base):,} tokens")
        if not 0 <= new < len(extended) or extended.tokens[new] != base.tokens[old]:
            found = repr(extended.tokens[new]) if 0 <= new < len(extended) else "nothing"
            raise row_count_mismatch(
                f"the model's token {old} is {base.tokens[old]!r}, but the extended tokenizer has {found} at {new}"
            )
        sources[new] = old
    if lost := [base.tokens[id_] for id_ in base.added if base.is_special(id_) and id_ not in new_ids]:
        raise row_count_mismatch(f"{ID_REMAP} has no place for the model's special token {lost[0]!r}")
    if twice := [token for id_, token in enumerate(extended.tokens) if extended.ids[token] != id_]:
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
