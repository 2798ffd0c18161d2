"""Reports, and the fingerprints of inputs."""

from typing import Any, ClassVar

from zenml.enums import ArtifactType

from tokext.artifacts import (
    BpbReport,
    CheckReport,
    FertilityReport,
    Fingerprint,
    NamedBpb,
    NamedFertility,
    Report,
    RunReport,
    TokenStudy,
)
from tokext.formats import flatten
from tokext.materializers.base import Table, TokextMaterializer


class ReportMaterializer(TokextMaterializer):
    """Stores a report as `report.json`, and shows its fields as metadata."""

    ASSOCIATED_TYPES: ClassVar[tuple[type[Any], ...]] = (
        BpbReport,
        CheckReport,
        FertilityReport,
        Fingerprint,
        NamedBpb,
        NamedFertility,
        RunReport,
        TokenStudy,
    )
    ASSOCIATED_ARTIFACT_TYPE = ArtifactType.DATA_ANALYSIS

    def save(self, data: Report) -> None:
        self.write_json("report.json", data.model_dump(mode="json"))

    def load(self, data_type: type[Any]) -> Any:
        return data_type.model_validate(self.read_json("report.json"))

    def facts(self, data: Report) -> dict[str, Any]:
        facts = flatten(data.model_dump(mode="json", exclude={"checksums", "stamp", "details", "before", "after"}))
        return {key: value for key, value in facts if not key.endswith("checks")}

    def previews(self, data: Report) -> list[Table]:
        if not isinstance(data, CheckReport):
            return []
        return [("Checks", [(check.name, check.status, check.detail) for check in data.checks])]

    def page(self, data: Report) -> str:
        from tokext.report.pages import run_page

        return run_page(data) if isinstance(data, RunReport) and data.details else super().page(data)

    def compute_content_hash(self, data: Report) -> str | None:
        """A fingerprint's own digest, so that an unchanged input keeps later steps cached. None for other reports."""
        return data.digest if isinstance(data, Fingerprint) else None
