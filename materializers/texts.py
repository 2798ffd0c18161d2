"""Word counts and evaluation text."""

import heapq
from dataclasses import fields
from typing import Any

from zenml.enums import ArtifactType

from tokext.artifacts import Documents, PartCounts, WordCounts
from tokext.materializers.base import PREVIEW_ROWS, Table, TokextMaterializer
from tokext.storage.digests import json_digest

_PREVIEW_CHARS = 200


class WordCountsMaterializer(TokextMaterializer):
    ASSOCIATED_TYPES = (WordCounts,)
    ASSOCIATED_ARTIFACT_TYPE = ArtifactType.DATA

    def save(self, data: WordCounts) -> None:
        self.write_json("word_counts.json.gz", {"stats": data.stats, "counts": data.counts})

    def load(self, data_type: type[Any]) -> WordCounts:
        stored = self.read_json("word_counts.json.gz")
        return WordCounts(stored["counts"], stored["stats"])

    def facts(self, data: WordCounts) -> dict[str, Any]:
        return data.stats

    def previews(self, data: WordCounts) -> list[Table]:
        return [("Most frequent words", heapq.nlargest(PREVIEW_ROWS, data.counts.items(), key=lambda item: item[1]))]

    def compute_content_hash(self, data: WordCounts) -> str:
        return json_digest([data.counts, data.stats])


class PartCountsMaterializer(TokextMaterializer):
    ASSOCIATED_TYPES = (PartCounts,)
    ASSOCIATED_ARTIFACT_TYPE = ArtifactType.DATA

    def save(self, data: PartCounts) -> None:
        self.write_json("part_counts.json.gz", vars(data))

    def load(self, data_type: type[Any]) -> PartCounts:
        stored = self.read_json("part_counts.json.gz")
        return PartCounts(*(stored[field.name] for field in fields(PartCounts)))

    def facts(self, data: PartCounts) -> dict[str, Any]:
        return {**data.stats, "distinct_words": len(data.counts), "files_read": len(data.progress["files"])}

    def compute_content_hash(self, data: PartCounts) -> str:
        return json_digest(vars(data))


class DocumentsMaterializer(TokextMaterializer):
    ASSOCIATED_TYPES = (Documents,)
    ASSOCIATED_ARTIFACT_TYPE = ArtifactType.DATA

    def save(self, data: Documents) -> None:
        self.write_json("documents.json.gz", {"source": data.source, "texts": data.texts})

    def load(self, data_type: type[Any]) -> Documents:
        stored = self.read_json("documents.json.gz")
        return Documents(stored["texts"], stored["source"])

    def facts(self, data: Documents) -> dict[str, Any]:
        return {**data.source, "docs": len(data.texts), "chars": sum(map(len, data.texts))}

    def previews(self, data: Documents) -> list[Table]:
        return [("First documents", [(text[:_PREVIEW_CHARS],) for text in data.texts[:PREVIEW_ROWS]])]

    def compute_content_hash(self, data: Documents) -> str:
        return json_digest([data.texts, data.source])
