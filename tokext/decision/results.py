"""All that a run or a registration measured, as its comparisons, its gates and its records for MLflow."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokext.artifacts import TARGET, Check, CheckReport, ExtendedTokenizer, Report
from tokext.config.pipeline import PipelineConfig
from tokext.decision.compare import compare, flat_metrics, metric_name
from tokext.decision.facts import run_facts
from tokext.decision.gates import model_gates, short_texts, token_gates, undecided_on
from tokext.formats.comparison import Comparison, Role, RunFacts
from tokext.formats.summaries import ExtendSummary
from tokext.measurements import EvalSet, Measurement


@dataclass(frozen=True)
class Results:
    """A run's tokenizer, and the measurements of its base and of its result on its texts."""

    config: PipelineConfig
    tokenizer: ExtendedTokenizer
    texts: EvalSet
    base: Measurement
    extended: Measurement

    @cached_property
    def summary(self) -> ExtendSummary:
        """The tokenizer's summary."""
        return self.tokenizer.summary

    @cached_property
    def comparison(self) -> Comparison:
        """The result against the base."""
        comparison = compare(self.texts, self.base, self.extended)
        return comparison.model_copy(update={"texts": self._by_reported_key(comparison.texts)})

    @cached_property
    def facts(self) -> RunFacts:
        """What the figures rest on."""
        facts = run_facts(self.config, self.summary, self.texts, self.extended)
        return facts.model_copy(update={"texts": self._by_reported_key(facts.texts)})

    @cached_property
    def checks(self) -> list[Check]:
        """The gates on tokens and, once the models have been scored, those on bits per byte."""
        checks = token_gates(self.config.gates, self.summary, self.comparison)
        if self.extended.scores:
            checks += model_gates(self.config.gates, self.comparison)
        if self.facts.is_demo:  # it claims nothing
            return checks
        short = short_texts(self.texts, self.config.eval_init.max_docs)
        return undecided_on([self._reported_key(key) for key in short], checks)

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The figures that MLflow records."""
        summary = self.summary
        return {
            "tokens_requested": summary["tokens_requested"],
            "tokens_spliced": summary["tokens_spliced"],
            "base_vocab_size": summary["base_vocab_size"],
            "final_vocab_size": summary["final_vocab_size"],
            "retention_lines": summary["retention"]["lines"],
            "retention_lines_changed": summary["retention"]["lines_changed"],
            "eval_docs_in_training": summary["corpus_stats"].get("eval_docs_in_training", 0),
            **flat_metrics(self.comparison),
        }

    @property
    def reports(self) -> dict[str, Mapping[str, Any]]:
        """The summary, and each measurement as its stage would report it, by the name of its file in MLflow."""
        reports: dict[str, Mapping[str, Any]] = {"summary": self.summary}
        for prefix, measurement in (("base_", self.base), ("", self.extended)):
            for key, text in self.texts.texts.items():
                reports[prefix + metric_name("fertility", key)] = measurement.fertility_report(key, text).model_dump()
            for key, scores in measurement.scores.items():
                reports[prefix + metric_name("bpb", key)] = scores.report.model_dump()
        return reports

    def _reported_key(self, key: str) -> str:
        """The key that a text has in gates and metrics. With several languages, the first goes by its name too."""
        targets = [text.language for text in self.texts.texts.values() if text.role == "target"]
        return targets[0] if key == TARGET and len(targets) > 1 else key

    def _by_reported_key(self, by_key: Mapping[str, Any]) -> dict[str, Any]:
        return {self._reported_key(key): value for key, value in by_key.items()}


class TrainedReport(Report):
    """What `tokext register` returns: the new version, and how it scores against its parent and the original base."""

    model_uri: str
    parent: str
    alias: str | None
    """None if it did not pass its gates."""
    new_version: bool
    bpb: dict[str, dict[str, float]]
    """By text, the bits per byte of `base` (if it could be loaded), `parent` and `trained`."""
    token_reduction: dict[str, float]
    """By text, the share of the base's tokens that the extended tokenizer saves."""
    warnings: list[str]
    mlflow_run_id: str
    report_uri: str
    lineage: dict[str, str]
    texts: dict[str, Role]
    gates: CheckReport
    facts: RunFacts
    against_parent: Comparison
    against_base: Comparison | None
