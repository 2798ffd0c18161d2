"""The record of a folder of token files. The files themselves stay where they were written."""

from typing import Any

from zenml.enums import ArtifactType

from tokext.materializers.base import PREVIEW_ROWS, Table, TokextMaterializer
from tokext.storage.digests import json_digest
from tokext.token_files.manifest import TOKENS_JSON, TokenFiles


class TokenFilesMaterializer(TokextMaterializer):
    """Stores a copy of `tokens.json`, and lists the first shards."""

    ASSOCIATED_TYPES = (TokenFiles,)
    ASSOCIATED_ARTIFACT_TYPE = ArtifactType.DATA

    def save(self, data: TokenFiles) -> None:
        self.write_json(TOKENS_JSON, data.model_dump(mode="json"))

    def load(self, data_type: type[Any]) -> TokenFiles:
        return TokenFiles.model_validate(self.read_json(TOKENS_JSON))

    def facts(self, data: TokenFiles) -> dict[str, Any]:
        facts = data.model_dump(exclude={"format_version", "corpus", "blend", "validation_blend", "validation_shards"})
        return facts | {"shards": len(data.shards)}

    def previews(self, data: TokenFiles) -> list[Table]:
        shards = data.shards[:PREVIEW_ROWS]
        return [
            ("Shards", [(each.name, f"{each.documents:,} documents", f"{each.tokens:,} tokens") for each in shards])
        ]

    def compute_content_hash(self, data: TokenFiles) -> str:
        """A digest without the version that they were written for, so that the same files keep training cached."""
        return json_digest([data.path, [shard.sha256 for shard in data.shards]])
