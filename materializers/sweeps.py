"""The artifacts of a sweep."""

from collections.abc import Mapping
from typing import Any

from zenml.enums import ArtifactType

from tokext.artifacts import ExtendedTokenizer, Report
from tokext.materializers.folders import FolderMaterializer
from tokext.materializers.previews import Table
from tokext.materializers.reports import ReportMaterializer
from tokext.sweep.artifacts import (
    ArmFolders,
    ArmMeasurements,
    BaseMeasurement,
    BlockScores,
    BuiltArms,
    Choice,
    SweepReport,
)


class ArmFoldersMaterializer(FolderMaterializer):
    """Stores the tokenizer folders of a sweep's arms."""

    ASSOCIATED_TYPES = (ArmFolders,)
    ASSOCIATED_ARTIFACT_TYPE = ArtifactType.MODEL

    def facts(self, data: ArmFolders) -> dict[str, Any]:
        return {"arms": sorted(path.name for path in data.path.iterdir() if path.is_dir())}

    def previews(self, data: ArmFolders) -> list[Table]:
        summaries = {name: ExtendedTokenizer(data.path / name).summary for name in self.facts(data)["arms"]}
        return [("Tokenizers", [_arm_row(name, summary) for name, summary in summaries.items()])]


class SweepMaterializer(ReportMaterializer):
    """Stores a sweep's measurements and reports, and shows the final one as `report.html`."""

    ASSOCIATED_TYPES = (ArmMeasurements, BaseMeasurement, BlockScores, BuiltArms, Choice, SweepReport)

    def facts(self, data: Report) -> dict[str, Any]:
        if isinstance(data, BuiltArms):
            return {each.arm.name: each.summary["tokens_spliced"] for each in data.arms} | data.refused
        return data.model_dump(include={"format_version", "arm", "engine", "reasons"})

    def lead(self, data: Report) -> str:
        if isinstance(data, Choice):
            return " ".join([f"The sweep chose {data.arm}.", *data.reasons.values()])
        return super().lead(data)

    def previews(self, data: Report) -> list[Table]:
        rows = []
        if isinstance(data, BuiltArms):
            for each in data.arms:
                totals = {f"Tokens on the {key} text": sum(own.tokens) for key, own in each.measurement.counts.items()}
                rows.append(_arm_row(each.arm.name, each.summary) | totals)
        if isinstance(data, Choice):
            for arm in data.arms:
                rows.append({"Arm": arm.name, "New tokens": arm.tokens_spliced, "Tokens per word": arm.fertility})
        return [("Arms", rows)]

    def page(self, data: Any) -> str:
        from tokext.report.pages import sweep_page

        return sweep_page(data) if isinstance(data, SweepReport) and data.comparison else super().page(data)


def _arm_row(name: str, summary: Mapping[str, Any]) -> dict[str, Any]:
    return {"Arm": name, "New tokens": summary["tokens_spliced"], "Ids": summary["final_vocab_size"]}
