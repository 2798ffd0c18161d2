"""Word counts and evaluation text."""

from dataclasses import fields
from typing import Any, ClassVar

from zenml.enums import ArtifactType

from tokext.artifacts import Documents, NamedTexts, PartCounts, WordCounts
from tokext.materializers.base import TokextMaterializer
from tokext.materializers.previews import PREVIEW_ROWS, Table, frequent_words, opening
from tokext.measurements import EvalSet
from tokext.storage.digests import json_digest


class _FieldsMaterializer(TokextMaterializer):
    """Stores a dataclass's fields as one compressed JSON file."""

    SKIP_REGISTRATION: ClassVar[bool] = True
    ASSOCIATED_ARTIFACT_TYPE = ArtifactType.DATA
    FILE: ClassVar[str]

    def save(self, data: Any) -> None:
        self.write_json(self.FILE, vars(data))

    def load(self, data_type: type[Any]) -> Any:
        stored = self.read_json(self.FILE)
        return data_type(*(stored[field.name] for field in fields(data_type)))


class WordCountsMaterializer(_FieldsMaterializer):
    """Stores a corpus's word counts, and previews the most frequent words."""

    ASSOCIATED_TYPES = (WordCounts,)
    FILE = "word_counts.json.gz"

    def facts(self, data: WordCounts) -> dict[str, Any]:
        return data.stats

    def lead(self, data: WordCounts) -> str:
        return "How often each word occurs in the text that tokens are learned from."

    def previews(self, data: WordCounts) -> list[Table]:
        return [frequent_words(data.counts)]

    def compute_content_hash(self, data: WordCounts) -> str:
        return json_digest([data.counts, data.stats])


class PartCountsMaterializer(_FieldsMaterializer):
    """Stores the word counts that one counting step made of its share of a corpus."""

    ASSOCIATED_TYPES = (PartCounts,)
    FILE = "part_counts.json.gz"

    def facts(self, data: PartCounts) -> dict[str, Any]:
        return {**data.stats, "distinct_words": len(data.counts), "files_read": len(data.progress["files"])}

    def lead(self, data: PartCounts) -> str:
        return "How often each word occurs in one part of the corpus."

    def previews(self, data: PartCounts) -> list[Table]:
        return [frequent_words(data.counts)]

    def compute_content_hash(self, data: PartCounts) -> str:
        return json_digest(vars(data))


class DocumentsMaterializer(_FieldsMaterializer):
    """Stores a list of documents, and previews their openings."""

    ASSOCIATED_TYPES = (Documents,)
    FILE = "documents.json.gz"

    def facts(self, data: Documents) -> dict[str, Any]:
        return {**data.source, "docs": len(data.texts), "chars": sum(map(len, data.texts))}

    def lead(self, data: Documents) -> str:
        source = data.source.get("path") or data.source.get("hf_dataset") or "a corpus"
        return f"Text {'held out of' if 'held_out' in data.source else 'from'} {source}."

    def previews(self, data: Documents) -> list[Table]:
        return [("First documents", [(opening(text),) for text in data.texts[:PREVIEW_ROWS]])]

    def compute_content_hash(self, data: Documents) -> str:
        return json_digest([data.texts, data.source])


class EvalSetMaterializer(TokextMaterializer):
    """Stores a run's evaluation texts, and previews the opening of each."""

    ASSOCIATED_TYPES = (EvalSet,)
    ASSOCIATED_ARTIFACT_TYPE = ArtifactType.DATA

    def save(self, data: EvalSet) -> None:
        self.write_json("texts.json.gz", data.model_dump(mode="json"))

    def load(self, data_type: type[Any]) -> EvalSet:
        return EvalSet.model_validate(self.read_json("texts.json.gz"))

    def facts(self, data: EvalSet) -> dict[str, Any]:
        return {key: f"{text.role}, {len(text.documents):,} documents" for key, text in data.texts.items()}

    def lead(self, data: EvalSet) -> str:
        return "The texts that the run is measured on."

    def previews(self, data: EvalSet) -> list[Table]:
        return [("First documents", [(key, opening(text.documents[0])) for key, text in data.texts.items()])]

    def compute_content_hash(self, data: EvalSet) -> str:
        """A digest without the paths, so that the same text in another place keeps later steps cached."""
        return json_digest([[key, text.role, text.documents] for key, text in data.texts.items()])


class NamedTextsMaterializer(_FieldsMaterializer):
    """Opens the further evaluation texts that 0.1.0 stored."""

    ASSOCIATED_TYPES = (NamedTexts,)
    FILE = "texts.json.gz"

    def facts(self, data: NamedTexts) -> dict[str, Any]:
        return dict(data.roles)
