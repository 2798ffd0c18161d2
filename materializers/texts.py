"""Word counts and evaluation text."""

import heapq
from dataclasses import fields
from typing import Any, ClassVar

from zenml.enums import ArtifactType

from tokext.artifacts import Documents, NamedTexts, PartCounts, WordCounts
from tokext.materializers.base import PREVIEW_ROWS, Table, TokextMaterializer
from tokext.storage.digests import json_digest

_PREVIEW_CHARS = 200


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

    def previews(self, data: WordCounts) -> list[Table]:
        return [("Most frequent words", heapq.nlargest(PREVIEW_ROWS, data.counts.items(), key=lambda item: item[1]))]

    def compute_content_hash(self, data: WordCounts) -> str:
        return json_digest([data.counts, data.stats])


class PartCountsMaterializer(_FieldsMaterializer):
    """Stores the word counts that one counting step made of its share of a corpus."""

    ASSOCIATED_TYPES = (PartCounts,)
    FILE = "part_counts.json.gz"

    def facts(self, data: PartCounts) -> dict[str, Any]:
        return {**data.stats, "distinct_words": len(data.counts), "files_read": len(data.progress["files"])}

    def compute_content_hash(self, data: PartCounts) -> str:
        return json_digest(vars(data))


class DocumentsMaterializer(_FieldsMaterializer):
    """Stores a list of documents, and previews their openings."""

    ASSOCIATED_TYPES = (Documents,)
    FILE = "documents.json.gz"

    def facts(self, data: Documents) -> dict[str, Any]:
        return {**data.source, "docs": len(data.texts), "chars": sum(map(len, data.texts))}

    def previews(self, data: Documents) -> list[Table]:
        return [("First documents", [(text[:_PREVIEW_CHARS],) for text in data.texts[:PREVIEW_ROWS]])]

    def compute_content_hash(self, data: Documents) -> str:
        return json_digest([data.texts, data.source])


class NamedTextsMaterializer(_FieldsMaterializer):
    """Stores evaluation texts by name, and previews the opening of each."""

    ASSOCIATED_TYPES = (NamedTexts,)
    FILE = "texts.json.gz"

    def facts(self, data: NamedTexts) -> dict[str, Any]:
        return {name: f"{data.roles[name]}, {len(texts):,} documents" for name, texts in data.texts.items()}

    def previews(self, data: NamedTexts) -> list[Table]:
        return [("First documents", [(name, texts[0][:_PREVIEW_CHARS]) for name, texts in data.texts.items()])]

    def compute_content_hash(self, data: NamedTexts) -> str:
        return json_digest(vars(data))
