"""A step's outputs in one line, with a count of what it read."""

from collections.abc import Mapping
from typing import Any

from tokext.artifacts import (
    BpbReport,
    Checkpoint,
    CheckReport,
    Documents,
    ExtendedTokenizer,
    FertilityReport,
    NamedBpb,
    NamedFertility,
    NamedTexts,
    PartCounts,
    RunReport,
    WordCounts,
)
from tokext.decision.findings import data_size
from tokext.storage.urls import redact
from tokext.sweep.artifacts import ArmMeasurements, BlockScores, Choice, SweepReport
from tokext.token_files.manifest import TokenFiles


def in_brief(output: Any) -> str:
    """A phrase for a step's output, or for the tuple of them. Empty if there is nothing that a user would read."""
    match output:
        case (WordCounts() as counts, Documents() as text):
            return f"{in_brief(counts)}; {in_brief(text)} to score on"
        case (BpbReport() as target, BpbReport() as kept):
            return f"bits per byte: {_bpb(target)} of the new language, {_bpb(kept)} of the text to keep"
        case tuple():
            return "; ".join(filter(None, map(in_brief, output)))
        case WordCounts(stats=stats):
            return f"counted {stats['words']:,} words in {counted(stats['training_docs'], 'document')}"
        case PartCounts(stats=stats):
            return f"counted the words of {counted(stats['training_docs'], 'document')}"
        case Documents(texts=texts):
            return f"{counted(len(texts), 'document')} of {data_size(sum(len(text.encode()) for text in texts))}"
        case NamedTexts():
            return _by_name({name: in_brief(text) for name, text in output.documents.items()})
        case ExtendedTokenizer(summary=summary):
            return "{tokens_spliced:,} new tokens, from {base_vocab_size:,} ids to {final_vocab_size:,}".format_map(
                summary
            )
        case Checkpoint(summary=summary):
            return "{new_tokens:,} new rows by `{method}`, of {padded_vocab_size:,} in all".format_map(summary)
        case FertilityReport(totals=totals):
            return f"{totals.tokens:,} tokens for {totals.words:,} words"
        case NamedFertility(pairs=pairs):
            return _by_name(
                {name: f"{in_brief(new)}, from {old.totals.tokens:,}" for name, (old, new) in pairs.items()}
            )
        case NamedBpb(reports=reports):
            return _by_name({name: _bpb(report) for name, report in reports.items()})
        case CheckReport():
            return _passed(output, "checks")
        case RunReport(gates=gates):
            return _passed(gates, "gates")
        case TokenFiles(shards=shards):
            written = f"{output.tokens:,} tokens of {counted(output.documents, 'document')}"
            return f"wrote {written} to {redact(output.path)}, in {counted(len(shards), 'shard')}"
        case ArmMeasurements(arms=arms):
            return f"built {', '.join(each.arm.name for each in arms)}"
        case BlockScores(num_bytes=sizes):
            return f"scored {data_size(sum(map(sum, sizes.values())))} of text"
        case Choice() if not isinstance(output, SweepReport):
            return f"chose {output.arm} of {counted(len(output.arms), 'tokenizer')}"
    return ""


def counted(number: int, noun: str) -> str:
    """A number with its noun, such as `1 file` or `1,200 files`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _passed(report: CheckReport, noun: str) -> str:
    ran = [check for check in report.checks if check.status != "skip"]
    return f"{sum(check.status == 'pass' for check in ran)} of {len(ran)} {noun} passed"


def _bpb(report: BpbReport) -> str:
    (result,) = report.results.values()
    return f"{result.bpb:.3f} on {data_size(result.num_bytes)}"


def _by_name(phrases: Mapping[str, str]) -> str:
    return "; ".join(f"{name}: {phrase}" for name, phrase in phrases.items())
