"""Reports, and the fingerprints of inputs."""

from collections import Counter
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
from tokext.materializers.base import TokextMaterializer
from tokext.materializers.previews import Table, boxed
from tokext.measurements import Measurement
from tokext.storage.digests import json_digest

_NOT_METADATA = {
    "checksums",
    "stamp",
    "file_stamps",
    "details",
    "comparison",
    "before",
    "after",
    "counts",
    "scores",
    "use",
    "trained",
    "writing",
}


class ReportMaterializer(TokextMaterializer):
    """Stores a report as `report.json`, and shows its fields as metadata."""

    ASSOCIATED_TYPES: ClassVar[tuple[type[Any], ...]] = (
        BpbReport,
        CheckReport,
        FertilityReport,
        Fingerprint,
        Measurement,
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
        facts = flatten(data.model_dump(mode="json", exclude=_NOT_METADATA))
        return {key: value for key, value in facts if not key.endswith("checks")}

    def lead(self, data: Report) -> str:
        match data:
            case Fingerprint(pinned=pinned):
                name = pinned.get("model_id") or pinned.get("path") or pinned.get("hf_dataset") or "the engine's inputs"
                return f"The fingerprint of {name}: a digest by which the cache knows the contents."
            case CheckReport(checks=checks):
                counts = Counter(check.status for check in checks)
                return f"Checks: {counts['pass']} passed, {counts['fail']} failed and {counts['skip']} were skipped."
            case Measurement():
                return "What a model spends on each text. Fewer tokens per word and fewer bits per byte are better."
        return super().lead(data)

    def previews(self, data: Report) -> list[Table]:
        if isinstance(data, CheckReport):
            checks = sorted(data.checks, key=lambda check: not check.is_unmet)
            return [("Checks", [(check.name, check.status, check.detail) for check in checks])]
        return _measurement_tables(data) if isinstance(data, Measurement) else []

    def page(self, data: Report) -> str:
        from tokext.report.pages import run_page, trained_page

        if isinstance(data, RunReport) and data.trained:
            return trained_page(data.trained)
        return run_page(data) if isinstance(data, RunReport) and data.comparison else super().page(data)

    def compute_content_hash(self, data: Report) -> str | None:
        """A digest that leaves out paths and timings, so that an unchanged input keeps later steps cached."""
        if isinstance(data, Measurement):
            tokens = {key: counts.tokens for key, counts in data.counts.items()}
            bits = {key: scores.bits for key, scores in data.scores.items()}
            return json_digest([data.label, tokens, bits, [writing.answers for writing in data.writing.values()]])
        return data.digest if isinstance(data, Fingerprint) else None


def _measurement_tables(measurement: Measurement) -> list[Table]:
    tokens, bits, curves = [], [], []
    for key, counts in measurement.counts.items():
        tokens.append(
            {"Text": key, "Tokens per word": sum(counts.tokens) / sum(counts.words), "Words": sum(counts.words)}
        )
    for key, scores in measurement.scores.items():
        bits.append({"Text": key, "Bits per byte": scores.bpb, "Bytes scored": sum(scores.num_bytes)})
        curve = scores.report.results[measurement.label].probe_curve
        curves += [{"Text": key, "Step": point.step, "Bits per byte": point.bpb} for point in curve]
    tables: list[Table] = [("Tokens", tokens), ("Bits per byte", bits), ("In the training probe", curves)]
    tables.append(("Sentences", [(boxed(sentence),) for sentence in measurement.use.sentences]))
    use = measurement.use.new_tokens
    if use:
        groups = {"Most used": use.most, "Least used": use.least, "Never seen": use.unseen}
        tables.append(("New tokens", [(name, boxed(listed)) for name, listed in groups.items() if listed]))
    return tables
