"""A step's outputs in one line, with a count of what it read."""

from typing import Any

from tokext.artifacts import Checkpoint, CheckReport, Documents, ExtendedTokenizer, PartCounts, RunReport, WordCounts
from tokext.formats.training import TrainSummary
from tokext.measurements import EvalSet, Measurement
from tokext.report.wording import counted, data_size
from tokext.storage.urls import redact
from tokext.sweep.artifacts import BuiltArms, Choice
from tokext.token_files.manifest import TokenFiles


def in_brief(output: Any) -> str:
    """A phrase for a step's output, or for the tuple of them. Empty if there is nothing that a user would read."""
    match output:
        case (WordCounts() as counts, Documents() as text):
            return f"{in_brief(counts)}; {in_brief(text)} to score on"
        case (Choice() as choice, *_):
            return f"chose {choice.arm} of {counted(len(choice.arms), 'tokenizer')}"
        case tuple():
            return "; ".join(filter(None, map(in_brief, output)))
        case WordCounts(stats=stats):
            return f"counted {stats['words']:,} words in {counted(stats['training_docs'], 'document')}"
        case PartCounts(stats=stats):
            return f"counted the words of {counted(stats['training_docs'], 'document')}"
        case Documents(texts=texts):
            return f"{counted(len(texts), 'document')} of {data_size(sum(len(text.encode()) for text in texts))}"
        case EvalSet(texts=named):
            return "; ".join(f"{key}: {in_brief(text.corpus)}" for key, text in named.items())
        case ExtendedTokenizer(summary=summary):
            sizes = "{tokens_spliced:,} new tokens, from {base_vocab_size:,} ids to {final_vocab_size:,}"
            return (sizes + ", after removing {removed:,}" * ("removed" in summary)).format_map(summary)
        case Checkpoint(training=TrainSummary() as training):
            return f"trained on {training.tokens:,} tokens and replayed {training.replay_tokens:,}"
        case Checkpoint(summary=summary):
            return "{new_tokens:,} new rows by `{method}`, of {padded_vocab_size:,} in all".format_map(summary)
        case Measurement():
            return _measured(output)
        case CheckReport():
            return _passed(output, "checks")
        case RunReport():
            return _passed((output.trained or output).gates, "gates")
        case TokenFiles(shards=shards):
            written = f"{output.tokens:,} tokens of {counted(output.documents, 'document')}"
            return f"wrote {written} to {redact(output.path)}, in {counted(len(shards), 'shard')}"
        case BuiltArms(arms=arms):
            return f"built {', '.join(each.arm.name for each in arms)}"
    return ""


def _measured(measurement: Measurement) -> str:
    phrases = [f"{key}: {counted(len(writing.answers), 'answer')}" for key, writing in measurement.writing.items()]
    if phrases:
        return "; ".join(phrases)
    for key, scores in measurement.scores.items():
        phrases.append(f"{key}: {scores.bpb:.3f} bits per byte on {data_size(sum(scores.num_bytes))}")
    if not phrases:
        for key, counts in measurement.counts.items():
            phrases.append(f"{key}: {sum(counts.tokens):,} tokens for {sum(counts.words):,} words")
    return "; ".join(phrases)


def _passed(report: CheckReport, noun: str) -> str:
    ran = [check for check in report.checks if check.status != "skip"]
    return f"{sum(check.status == 'pass' for check in ran)} of {len(ran)} {noun} passed"
