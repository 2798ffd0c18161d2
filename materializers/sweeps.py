"""The artifacts of a sweep."""

from typing import Any

from zenml.enums import ArtifactType

from tokext.artifacts import Report
from tokext.materializers.folders import FolderMaterializer
from tokext.materializers.reports import ReportMaterializer
from tokext.sweep.artifacts import ArmFolders, ArmMeasurements, BaseMeasurement, BlockScores, Choice, SweepReport


class ArmFoldersMaterializer(FolderMaterializer):
    """Stores the tokenizer folders of a sweep's arms."""

    ASSOCIATED_TYPES = (ArmFolders,)
    ASSOCIATED_ARTIFACT_TYPE = ArtifactType.MODEL

    def facts(self, data: ArmFolders) -> dict[str, Any]:
        return {"arms": sorted(path.name for path in data.path.iterdir() if path.is_dir())}


class SweepMaterializer(ReportMaterializer):
    """Stores a sweep's measurements and reports, and shows the final one as `report.html`."""

    ASSOCIATED_TYPES = (ArmMeasurements, BaseMeasurement, BlockScores, Choice, SweepReport)

    def facts(self, data: Report) -> dict[str, Any]:
        if isinstance(data, ArmMeasurements):
            return {each.arm.name: each.summary["tokens_spliced"] for each in data.arms}
        if isinstance(data, BlockScores):
            return {f"{text}_bpb": data.bpb(text) for text in data.bits}
        return data.model_dump(include={"words", "chars", "arm", "engine", "reasons"})

    def page(self, data: Any) -> str:
        from tokext.report.pages import sweep_page

        return sweep_page(data) if isinstance(data, SweepReport) else super().page(data)
