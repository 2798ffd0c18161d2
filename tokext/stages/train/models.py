"""The model that a run trains, and which of its rows train."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tokext.artifacts import INIT_SUMMARY, Checkpoint, ModelRef
from tokext.checkpoint.model import StoredModel, open_model
from tokext.errors import TokextError
from tokext.formats.summaries import from_ranges, new_row_ranges
from tokext.inference.loading import CheckedModel, check_model
from tokext.languages import Language, resolve_language
from tokext.storage.hub import fetch_model
from tokext.storage.urls import redact
from tokext.tokenizer.as_written import load_as_written
from tokext.tokenizer.load import LoadedTokenizer
from tokext.training.rows import Ancestry, ancestry_of


@dataclass(frozen=True)
class Subject:
    """An extended checkpoint to train or, in its place and on its text, the `control`: the unextended base."""

    checkpoint: ModelRef
    control: ModelRef | None = None

    def fetched(self) -> "Subject":
        """The same with local folders. It is refused unless `init_embeddings` wrote the checkpoint."""
        folder = fetch_model(self.checkpoint)
        if not (folder / INIT_SUMMARY).exists():
            cause = f"{redact(self.checkpoint.model_id)} has no {INIT_SUMMARY}, which says which rows are new"
            raise TokextError("not_extended", cause, "Give a checkpoint from `init_embeddings` or from a hand-off.")
        return Subject(self.checkpoint.at(folder), self.control and self.control.at(fetch_model(self.control)))

    @property
    def source(self) -> ModelRef:
        """The model that trains."""
        return self.control or self.checkpoint

    @cached_property
    def vocabulary(self) -> LoadedTokenizer:
        """The tokenizer of the token files."""
        return load_as_written(self.checkpoint)

    @cached_property
    def checked(self) -> CheckedModel:
        """The model that trains, with its own tokenizer."""
        return check_model(self.source, load_as_written(self.control) if self.control else self.vocabulary)

    @cached_property
    def stored(self) -> StoredModel:
        """Its files. A quantized model is refused."""
        model = open_model(Path(self.source.model_id), self.source.trust_remote_code)
        if model.quantization:
            raise TokextError("quantized_model", "a quantized model can't be trained", "Extend the unquantized model.")
        return model

    @cached_property
    def language(self) -> Language:
        """The scripts that the checkpoint was extended for."""
        summary = Checkpoint(Path(self.checkpoint.model_id)).summary
        if "remove_script" in summary:
            return resolve_language(None, remove_script=summary["remove_script"])
        return resolve_language(None if summary["language"] == "devanagari" else summary["language"])

    @cached_property
    def new_ids(self) -> list[int]:
        """The ids that the base did not have."""
        return [] if self.control else from_ranges(new_row_ranges(Checkpoint(Path(self.checkpoint.model_id)).summary))

    @cached_property
    def ancestry(self) -> Ancestry:
        """The rows that train: the new ones or, in a control, those that the base has for the language."""
        bpe, language = self.checked.tokenizer.bpe, self.language
        if not self.control:
            return ancestry_of(bpe, self.new_ids)
        ids = range(min(len(bpe), self.stored.layout.rows)) if language.has_own_script else ()
        return {id_: {} for id_ in ids if id_ not in bpe.added and language.owns(bpe.token_bytes(id_))}
