"""The map from the base's ids to the extended tokenizer's."""

from itertools import islice
from typing import Any

from zenml.enums import ArtifactType

from tokext.artifacts import IdRemap
from tokext.materializers.base import TokextMaterializer
from tokext.materializers.previews import PREVIEW_ROWS, Table
from tokext.storage.digests import json_digest


class IdRemapMaterializer(TokextMaterializer):
    """Stores the map from old ids to new ids, and previews the first that moved."""

    ASSOCIATED_TYPES = (IdRemap,)
    ASSOCIATED_ARTIFACT_TYPE = ArtifactType.DATA

    def save(self, data: IdRemap) -> None:
        self.write_json("id_remap.json.gz", {"new_ids": data.new_ids})

    def load(self, data_type: type[Any]) -> IdRemap:
        return IdRemap({int(old): new for old, new in self.read_json("id_remap.json.gz")["new_ids"].items()})

    def facts(self, data: IdRemap) -> dict[str, Any]:
        return {"survivors": len(data.new_ids), "moved": sum(old != new for old, new in data.new_ids.items())}

    def lead(self, data: IdRemap) -> str:
        counts = self.facts(data)
        fate = "{moved:,} have a new id" if counts["moved"] else "none has a new id"
        return f"Of the {{survivors:,}} base tokens that survive, {fate}.".format_map(counts)

    def previews(self, data: IdRemap) -> list[Table]:
        moved = ({"Old id": str(old), "New id": str(new)} for old, new in data.new_ids.items() if old != new)
        return [("First ids that moved", islice(moved, PREVIEW_ROWS))]

    def compute_content_hash(self, data: IdRemap) -> str:
        return json_digest(data.new_ids)
