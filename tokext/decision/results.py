"""All that a run or a registration measured, as its comparisons, its gates and its records for MLflow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokext.artifacts import TARGET, Check, CheckReport, ExtendedTokenizer
from tokext.config.pipeline import PipelineConfig, TrainedLimits
from tokext.decision.compare import compare, flat_metrics, metric_name
from tokext.decision.facts import run_facts
from tokext.decision.gates import gate_report, model_gates, short_texts, token_gates, trained_gates, undecided_on
from tokext.formats.comparison import Comparison, RunFacts
from tokext.formats.summaries import ExtendSummary
from tokext.formats.training import TrainSummary
from tokext.measurements import EvalSet, Measurement, Scores


@dataclass(frozen=True)
class Results:
    """A run's tokenizer, and the measurements of its base and of its result on its texts."""

    config: PipelineConfig
    tokenizer: ExtendedTokenizer
    texts: EvalSet
    base: Measurement
    extended: Measurement
    arguments: Sequence[str] = ()
    """Those of `tokext run` that give the config, if it came from a file."""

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
        return facts.model_copy(update={"texts": self._by_reported_key(facts.texts), "arguments": list(self.arguments)})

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
            **({"tokens_removed": summary["removed"]} if "removed" in summary else {}),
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


@dataclass(frozen=True)
class TrainedResults:
    """The measurements of a trained model, and of those that it is compared with, on the same texts."""

    limits: TrainedLimits
    texts: EvalSet
    short_texts: list[str]
    """The keys of those that are too short to pass a gate on."""
    facts: RunFacts
    base: Measurement | None
    """The original base's, if that could be loaded."""
    parent: Measurement
    trained: Measurement
    control: Measurement | None = None
    training: TrainSummary | None = None

    @cached_property
    def against_parent(self) -> Comparison:
        """The trained model against the version that it was trained from."""
        return compare(self.texts, self.parent, self.trained)

    @cached_property
    def against_base(self) -> Comparison | None:
        """The trained model against the original base."""
        return compare(self.texts, self.base, self.trained) if self.base else None

    @cached_property
    def against_control(self) -> Comparison | None:
        """The trained model against the base after the same training, which nothing has probed."""
        if not self.control:
            return None
        scores = {key: _without_probe(each) for key, each in self.trained.scores.items()}
        return compare(self.texts, self.control, self.trained.model_copy(update={"scores": scores}))

    @cached_property
    def gates(self) -> CheckReport:
        """Whether it is fit to use."""
        return gate_report(undecided_on(self.short_texts, trained_gates(self.limits, self.against_base)))

    @property
    def bpb(self) -> dict[str, dict[str, float]]:
        """By text, each model's bits per byte, with the trained one's last."""
        models = {"base": self.base, "control": self.control, "parent": self.parent, "trained": self.trained}
        return {key: {name: each.scores[key].bpb for name, each in models.items() if each} for key in self.texts.texts}


def _without_probe(scores: Scores) -> Scores:
    return scores.model_copy(update={"report": scores.report.model_copy(update={"probe": None}), "probe_bits": []})
