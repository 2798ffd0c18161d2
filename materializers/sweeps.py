"""The artifacts of a sweep."""

from collections.abc import Mapping
from typing import Any

from zenml.enums import ArtifactType

from tokext.artifacts import ExtendedTokenizer, Report
from tokext.materializers.folders import FolderMaterializer
from tokext.materializers.previews import Table, boxed
from tokext.materializers.reports import ReportMaterializer
from tokext.sweep.artifacts import (
    ArmFolders,
    ArmMeasurements,
    BaseMeasurement,
    BlockScores,
    Choice,
    Measurement,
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

    ASSOCIATED_TYPES = (ArmMeasurements, BaseMeasurement, BlockScores, Choice, SweepReport)

    def facts(self, data: Report) -> dict[str, Any]:
        if isinstance(data, ArmMeasurements):
            return {each.arm.name: each.summary["tokens_spliced"] for each in data.arms}
        if isinstance(data, BlockScores):
            return {f"{text}_bpb": data.bpb(text) for text in data.bits}
        return data.model_dump(include={"words", "chars", "arm", "engine", "reasons"})

    def lead(self, data: Report) -> str:
        if isinstance(data, Choice):
            return " ".join([f"The sweep chose {data.arm}.", *data.reasons.values()])
        if isinstance(data, BlockScores):
            return "How well a model predicts each text. Fewer bits per byte is better."
        return super().lead(data)

    def previews(self, data: Report) -> list[Table]:
        rows: list[dict[str, Any]] = []
        match data:
            case ArmMeasurements():
                rows = [_arm_row(each.arm.name, each.summary) | _token_totals(each.measurement) for each in data.arms]
            case BaseMeasurement():
                sentences = [(boxed(tokens),) for tokens in data.measurement.use.sentences]
                return [("The base", [_token_totals(data.measurement)]), ("Sentences", sentences)]
            case BlockScores():
                return [("Scores", [{"Text": text, "Bits per byte": data.bpb(text)} for text in data.bits])]
            case Choice():
                rows = [
                    {"Arm": arm.name, "New tokens": arm.tokens_spliced, "Tokens per word": arm.fertility}
                    for arm in data.arms
                ]
        return [("Arms", rows)]

    def page(self, data: Any) -> str:
        from tokext.report.pages import sweep_page

        return sweep_page(data) if isinstance(data, SweepReport) else super().page(data)


def _arm_row(name: str, summary: Mapping[str, Any]) -> dict[str, Any]:
    return {"Arm": name, "New tokens": summary["tokens_spliced"], "Ids": summary["final_vocab_size"]}


def _token_totals(measurement: Measurement) -> dict[str, Any]:
    return {f"Tokens on the {text} text": sum(counts) for text, counts in measurement.tokens.items()}
