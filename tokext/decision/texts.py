"""A report's evaluation texts as a reader knows them: by language, with how each changed."""

from collections.abc import Mapping
from dataclasses import dataclass

from tokext.artifacts import RETENTION, TARGET, Role, RunReport
from tokext.decision.facts import language_name
from tokext.decision.gates import metric_prefix
from tokext.formats.facts import RunFacts


@dataclass(frozen=True)
class TextChange:
    """A text's relative change against the base, in tokens and in bits per byte. None where it wasn't measured."""

    key: str
    name: str
    role: Role
    tokens: float | None
    bpb: float | None


def text_changes(roles: Mapping[str, Role], names: Mapping[str, str], metrics: Mapping[str, float]) -> list[TextChange]:
    """The change in each text, with the languages that were added first."""
    changes = []
    for key, role in sorted(roles.items(), key=lambda entry: entry[1] != "target"):
        saved, ratio = metrics.get(f"{metric_prefix(key)}token_reduction"), metrics.get(f"{key}_bpb_ratio")
        tokens, bpb = None if saved is None else -saved, None if ratio is None else ratio - 1
        changes.append(TextChange(key, names[key], role, tokens, bpb))
    return changes


def text_names(report: RunReport) -> dict[str, str]:
    """What to call each of a run's texts, by the name that its metrics have."""
    details = report.details
    first = details.language.split(", ")[0] if details else None
    return {key: text_name(key, details.facts if details else None, first) for key in report.texts}


def text_name(key: str, facts: RunFacts | None, first_language: str | None) -> str:
    """What to call one text. A report that was stored without `facts` may not know its language."""
    if facts and key in facts.texts:
        return facts.texts[key].name
    if key == TARGET:
        return language_name(first_language) if first_language else "the new language"
    return "the text to keep" if key == RETENTION else language_name(key)
