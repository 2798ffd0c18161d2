"""Reports, and the fingerprints of inputs."""

from collections import Counter
from collections.abc import Mapping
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
from tokext.materializers.previews import NO_FURTHER_TEXTS, Table, boxed

_NOT_METADATA = {"checksums", "stamp", "file_stamps", "details", "before", "after"}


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
        facts = flatten(data.model_dump(mode="json", exclude=_NOT_METADATA))
        return {key: value for key, value in facts if not key.endswith("checks")}

    def lead(self, data: Report) -> str:
        match data:
            case Fingerprint(pinned=pinned) if not pinned:
                return "No file, corpus or model is pinned here. Most engines need only the base and the tokenizer."
            case Fingerprint(pinned=pinned):
                name = pinned.get("model_id") or pinned.get("path") or pinned.get("hf_dataset") or "the engine's inputs"
                return f"The fingerprint of {name}: a digest by which the cache knows the contents."
            case NamedFertility(pairs=named) | NamedBpb(reports=named) if not named:
                return NO_FURTHER_TEXTS
            case CheckReport(checks=checks):
                counts = Counter(check.status for check in checks)
                return f"Checks: {counts['pass']} passed, {counts['fail']} failed and {counts['skip']} were skipped."
            case FertilityReport() | NamedFertility():
                return "How many tokens a tokenizer spends on a text. Fewer tokens per word is better."
            case BpbReport() | NamedBpb():
                return "How well a model predicts a text. Fewer bits per byte is better."
        return super().lead(data)

    def previews(self, data: Report) -> list[Table]:
        match data:
            case CheckReport():
                checks = sorted(data.checks, key=lambda check: not check.is_unmet)
                return [("Checks", [(check.name, check.status, check.detail) for check in checks])]
            case FertilityReport():
                return [("Tokens", [_fertility_row(data)])]
            case NamedFertility():
                return [(name, map(_fertility_row, pair)) for name, pair in data.pairs.items()]
            case BpbReport():
                return _bpb_tables({"Bits per byte": data})
            case NamedBpb():
                return _bpb_tables(data.reports)
            case TokenStudy():
                return _study_tables(data)
        return []

    def page(self, data: Report) -> str:
        from tokext.report.pages import run_page

        return run_page(data) if isinstance(data, RunReport) and data.details else super().page(data)

    def compute_content_hash(self, data: Report) -> str | None:
        """A fingerprint's own digest, so that an unchanged input keeps later steps cached. None for other reports."""
        return data.digest if isinstance(data, Fingerprint) else None


def _fertility_row(report: FertilityReport) -> dict[str, Any]:
    figures = {"Tokens per word": report.metrics.fertility, "Characters per token": report.metrics.chars_per_token}
    return {"Tokenizer": report.label, **figures, "Words": report.totals.words}


def _bpb_tables(reports: Mapping[str, BpbReport]) -> list[Table]:
    tables: list[Table] = []
    for title, report in reports.items():
        results = report.results.items()
        rows = [{"Model": name, "Bits per byte": each.bpb, "Bytes scored": each.num_bytes} for name, each in results]
        curves = [
            {"Model": name, "Step": point.step, "Bits per byte": point.bpb}
            for name, each in results
            for point in each.probe_curve
        ]
        tables += [(title, rows), (f"{title}, in the training probe", curves)]
    return tables


def _study_tables(study: TokenStudy) -> list[Table]:
    pairs = zip(study.before.sentences, study.after.sentences, strict=True)
    cuts = [row for old, new in pairs for row in (("Base", boxed(old)), ("Extended", boxed(new)))]
    use = study.after.new_tokens
    groups = {"Most used": use.most, "Least used": use.least, "Never seen": use.unseen} if use else {}
    return [("Sentences", cuts), ("New tokens", [(name, boxed(tokens)) for name, tokens in groups.items() if tokens])]
