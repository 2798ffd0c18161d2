"""All that a run measured, as metrics and as the checks of its gates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tokext.artifacts import RETENTION, TARGET, BpbReport, Check, FertilityReport, Role
from tokext.config.pipeline import PipelineConfig
from tokext.decision.gates import (
    compare_bpb,
    compare_fertility,
    is_too_little,
    model_gates,
    tokenizer_gates,
    undecided_on,
)
from tokext.formats.summaries import ExtendSummary


@dataclass(frozen=True)
class Evaluation:
    """One evaluation text and its measurements. Each is the base's report and the result's, or is empty."""

    language: str
    role: Role
    documents: list[str]
    fertility: Sequence[FertilityReport] = ()
    bpb: Sequence[BpbReport] = ()


@dataclass(frozen=True)
class Results:
    """A tokenizer's summary, and the evaluations by name: `target`, `retention`, and any further texts."""

    summary: ExtendSummary
    evaluations: Mapping[str, Evaluation]

    @cached_property
    def named(self) -> dict[str, Evaluation]:
        """The evaluations under the names that gates and tables use. With several targets, each is its language."""
        several = sum(each.role == "target" for each in self.evaluations.values()) > 1
        return {each.language if several and name == TARGET else name: each for name, each in self.evaluations.items()}

    @property
    def roles(self) -> dict[str, Role]:
        """The role of each text in `named`."""
        return {name: each.role for name, each in self.named.items()}

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The figures that MLflow records. Those of the first target also stand without its name."""
        summary = self.summary
        metrics: dict[str, float] = {
            "tokens_requested": summary["tokens_requested"],
            "tokens_spliced": summary["tokens_spliced"],
            "base_vocab_size": summary["base_vocab_size"],
            "final_vocab_size": summary["final_vocab_size"],
            "retention_lines": summary["retention"]["lines"],
            "retention_lines_changed": summary["retention"]["lines_changed"],
            "eval_docs_in_training": summary["corpus_stats"].get("eval_docs_in_training", 0),
        }
        for name, each in {**self.evaluations, **self.named}.items():
            metrics |= compare_fertility(name, *each.fertility) if each.fertility else {}
            metrics |= compare_bpb(name, *each.bpb) if each.bpb else {}
        return metrics

    @property
    def reports(self) -> dict[str, Mapping[str, Any]]:
        """The summary and each measurement as JSON, by the name of its file in MLflow."""
        reports: dict[str, Mapping[str, Any]] = {"summary": self.summary}
        for name, each in self.evaluations.items():
            fertility = "fertility" if name == TARGET else f"{name}_fertility"
            for measure, pair in ((fertility, each.fertility), (f"{name}_bpb", each.bpb)):
                reports |= dict(zip((f"base_{measure}", measure), (side.model_dump() for side in pair), strict=False))
        return reports

    def with_bpb(self, pairs: Mapping[str, Sequence[BpbReport]]) -> "Results":
        """These results with each text's bits per byte added."""
        return Results(self.summary, {name: replace(each, bpb=pairs[name]) for name, each in self.evaluations.items()})

    def checks(self, config: PipelineConfig) -> list[Check]:
        """The gates on tokens and, once the models have been scored, those on bits per byte."""
        checks = tokenizer_gates(config.gates, self.metrics, self.roles)
        if self.evaluations[RETENTION].bpb:
            checks += model_gates(config.gates, self.metrics, self.roles)
        if config.learns_from_a_sample:  # the demo claims nothing
            return checks
        short = [name for name, each in self.named.items() if is_too_little(each.documents, _caps(config, each))]
        return undecided_on(short, checks)


def _caps(config: PipelineConfig, evaluation: Evaluation) -> list[int]:
    """The limits that the config sets on the documents of a text."""
    corpus = config.scored_corpora.get(evaluation.language)
    return [config.eval_init.max_docs, corpus.doc_cap() if corpus else config.holdout.max_docs]
