"""Comparing two registered versions by the tokens that they spend on each other's evaluation texts."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Literal

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from tokext.artifacts import Check, Checkpoint
from tokext.errors import TokextError
from tokext.formats.summaries import from_ranges, new_row_ranges
from tokext.languages.scripts import script_name
from tokext.registry.lineage import compatible, failing_loaders
from tokext.registry.texts import EvaluationText, stored_texts, unreadable
from tokext.registry.versions import SCORE_TAG, fetch_tokenizer
from tokext.storage.digests import json_digest
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.digest import read_bpe
from tokext.tokenizer.usage import ChunkedDocuments

# Two tokenizers that learned from nearly the same text differ by a fraction of this, either way.
_MAX_LOSS = 0.01
_SAMPLE_CHARS = 100_000
_MIN_SCRIPT_SHARE = 0.1


@dataclass(frozen=True)
class Ruling:
    """The outcome of the gate `min_gain_over_ready`, and its metrics."""

    status: Literal["pass", "fail", "skip"]
    detail: str
    metrics: dict[str, float] = field(default_factory=dict)

    @property
    def check(self) -> Check:
        """The gate's line in the run's report."""
        return Check(name="min_gain_over_ready", status=self.status, detail=self.detail)


@dataclass
class Contender:
    """A registered version, whose tokenizer and evaluation texts are fetched when they are first needed."""

    client: MlflowClient
    version: ModelVersion
    measured_on: Mapping[str, EvaluationText] | None = None
    """The texts of the present run, which stand in for the stored ones."""
    folder: Path | None = None
    """The files of a tokenizer that isn't registered. Its `version` is then a blank."""

    @property
    def number(self) -> str:
        """The version's number."""
        return str(self.version.version)

    @cached_property
    def texts(self) -> Mapping[str, EvaluationText]:
        """Its evaluation texts by name. Empty for a version that was registered without them."""
        return self.measured_on or stored_texts(self.client, self.version)

    def tokens_on(self, documents: list[str]) -> int:
        """How many tokens its tokenizer makes of the documents."""
        # A losing candidate comes back on every scheduled run, which shouldn't fetch the holder's files each time.
        key = json_digest(documents)
        scored_on, _, known = self.version.tags.get(SCORE_TAG, "").partition(":")
        if scored_on == key:
            return int(known)
        tokens = int(ChunkedDocuments(documents).count(self._bpe).by_document.sum())
        if not self.folder:
            self.client.set_model_version_tag(self.version.name, self.number, SCORE_TAG, f"{key}:{tokens}")
        return tokens

    def keeps_ids_of(self, version: ModelVersion) -> bool:
        """Whether each id of the version has the same text here. False if that can no longer be told."""
        return bool(compatible(self.client, self._bpe, [version]))

    @cached_property
    def is_portable(self) -> bool:
        """Whether transformers 4.57 and every 5.x can load its tokenizer."""
        with self._files() as folder:
            return not failing_loaders(folder)

    def was_extended_for(self, text: EvaluationText) -> bool:
        """Whether its summary names the text's language, and its new tokens are in the text's script.

        The script is needed too, since a run that leaves `language` unset records the default for any corpus.
        """
        with self._files() as folder:
            summary = Checkpoint(folder).summary
        if summary["language"] != text.language:
            return False
        learned = _letters_by_script(self._bpe.backend.decode(from_ranges(new_row_ranges(summary))))
        main = _letters_by_script("".join(text.documents)[:_SAMPLE_CHARS]).most_common(1)
        return all(learned[script] > _MIN_SCRIPT_SHARE * learned.total() for script, _ in main)

    @cached_property
    def _bpe(self) -> Bpe:
        with self._files() as folder:
            return read_bpe(folder)

    @contextmanager
    def _files(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="tokext-") as scratch:
            if not self.folder and not fetch_tokenizer(self.client, self.version, Path(scratch)):
                raise unreadable(f"the tokenizer of version {self.number} is gone, altered or not from tokext")
            yield self.folder or Path(scratch)


def challenge(challenger: Contender, holder: Contender, margin: float) -> Ruling:
    """Whether the challenger saves `margin` of the holder's tokens on its own texts, and holds up on the holder's."""
    try:
        own = [text for text in challenger.texts.values() if not text.inherited]
        if not own:
            return Ruling("fail", f"version {challenger.number} has no evaluation text")
        counts = [holder.tokens_on(text.documents) for text in own]
        gain = fmean((tokens - text.tokens) / tokens for text, tokens in zip(own, counts, strict=True))
        metrics = {"ready_version": int(holder.number), "ready_tokens": sum(counts), "gain_over_ready": gain}
        detail = f"{abs(gain):.2%} {'more' if gain < 0 else 'fewer'} tokens than version {holder.number}"
        if 0 <= gain < margin and _mends(challenger, holder):
            return Ruling("pass", f"the ids of version {holder.number}, in files that older transformers load", metrics)
        if gain >= margin and (objection := _objection(challenger, holder)):
            return Ruling("fail", f"{objection}; give this model a `registry.name` of its own", metrics)
        return Ruling("pass" if gain >= margin else "fail", f"{detail}; needs {margin:.2%} fewer", metrics)
    except TokextError as error:
        if error.name != "checkpoint_corrupt":
            raise
        return Ruling("fail", f"{error.cause}; restore it, remove its alias, or turn this gate off")


def _mends(challenger: Contender, holder: Contender) -> bool:
    """Whether the challenger only makes the holder portable, which costs the holder's users nothing."""
    return challenger.keeps_ids_of(holder.version) and not holder.is_portable and challenger.is_portable


def _objection(challenger: Contender, holder: Contender) -> str | None:
    """Why the challenger can't serve the holder's users, if it can't."""
    own = challenger.texts.values()
    if not (holder.texts or challenger.keeps_ids_of(holder.version) or any(map(holder.was_extended_for, own))):
        return f"version {holder.number} was extended for another language"
    for text in holder.texts.values():
        known = next((each.tokens for each in own if each.documents == text.documents), None)
        loss = (known or challenger.tokens_on(text.documents)) / text.tokens - 1
        if loss > _MAX_LOSS:
            where = f"on that version's own {text.language} text"
            return f"{loss:.2%} more tokens than version {holder.number} {where}, and {_MAX_LOSS:.0%} is allowed"
    return None


def _letters_by_script(text: str) -> Counter[str]:
    letters = Counter[str]()
    for letter, count in Counter(filter(str.isalpha, text)).items():
        letters[script_name(letter)] += count
    return letters
