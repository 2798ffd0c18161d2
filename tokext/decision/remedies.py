"""What each failed gate means, and which key to change."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tokext.artifacts import RETENTION, TARGET, Check
from tokext.decision.findings import sentence
from tokext.formats.facts import RunFacts

_CALIBRATE = (
    "init_embeddings.method=calibrated",
    "init_embeddings.calibrated.retention_corpus.path=TEXT_TO_KEEP",
)


@dataclass(frozen=True)
class Remedy:
    """A failed gate in plain words: what is wrong, the advice, and the overrides that follow it."""

    fault: str
    advice: str
    overrides: Sequence[str]


@dataclass(frozen=True)
class Setup:
    """What the advice depends on: a run's figures, the names of its texts, and how it was configured."""

    metrics: Mapping[str, float]
    names: Mapping[str, str]
    method: str | None
    engine: str | None
    facts: RunFacts


def gate_text(check: Check) -> str | None:
    """The key of the text that a gate judges, or None if it judges no single text."""
    gate, _, text = check.name.partition(".")
    texts = {"min_token_reduction": TARGET, "max_target_bpb_ratio": TARGET, "max_retention_bpb_ratio": RETENTION}
    return text or texts.get(gate)


def why(failed: Sequence[Check]) -> str:
    """Which gates failed, with the first one's figure and limit."""
    first, *others = failed
    more = f" {len(others)} more failed too: see the report's gates." if others else ""
    return f"It failed a gate, a limit that a run must meet. `{first.name}`: {first.detail}.{more}"


def remedy(check: Check, setup: Setup) -> Remedy:
    """The remedy for a failed gate."""
    gate, text = check.name.partition(".")[0], gate_text(check) or TARGET
    name = setup.names.get(text, text)
    match gate:
        case "budget_delivered":
            return Remedy("the corpus supplied too few new tokens", *_fill_the_budget(setup))
        case "min_token_reduction":
            return Remedy(f"it saves too few tokens on {name}", *_save_more(text, name, setup))
        case "max_target_bpb_ratio":
            return Remedy(f"it got too much worse at {name}", *_fit_better(setup))
        case "max_retention_bpb_ratio":
            return Remedy(f"it got worse at {name}, which it should keep", *_keep(text, name, setup))
        case "keep_ids":
            guarded = re.findall(r"models:/\S+", check.detail)[:1]
            advice = "Extend the version whose ids are in use, so that its token files stay valid"
            return Remedy("it would change ids that are in use", advice, [f"model_id={uri}" for uri in guarded])
    holder = setup.metrics.get("ready_version")
    ready = f"version {holder:.0f}" if holder else "the version that holds `ready`"
    advice = f"Keep using {ready}, or learn from more text. To keep both models, give this one a name of its own"
    return Remedy(f"it does not improve on {ready}", advice, ["registry.name=NEW_NAME"])


def advice_and_command(chosen: Remedy, config_file: str = "YOUR_CONFIG") -> tuple[str, str]:
    """The last part of a failed run's verdict, and its command."""
    return sentence(chosen.advice), " ".join(["tokext run -c", config_file, *chosen.overrides])


def _fill_the_budget(setup: Setup) -> tuple[str, Sequence[str]]:
    if setup.facts.given_tokenizer:
        return "Nothing was learned here, so accept the given tokenizer's size", ["gates.budget_delivered=false"]
    advice = "Add text to the corpus, or ask for only as many tokens as it supplied"
    return advice, [f"extend.extension_size={setup.metrics['tokens_spliced']:.0f}"]


def _save_more(text: str, name: str, setup: Setup) -> tuple[str, Sequence[str]]:
    own = setup.facts.texts.get(text)
    if setup.facts.given_tokenizer:
        return f"Take a tokenizer that was extended for {name}", ["tokenizer=OTHER_TOKENIZER"]
    if text != TARGET:
        advice = f"Check the corpus for {name}, and give it more of the new tokens"
        return advice, [f"languages.{text}.weight={2 * (own.weight if own else 1):g}"]
    advice = f"Check that the corpus is in {name}, and add more tokens"
    return advice, [f"extend.extension_size={2 * setup.metrics['tokens_requested']:.0f}"]


def _fit_better(setup: Setup) -> tuple[str, Sequence[str]]:
    if setup.engine == "calibrated":
        return "Fit the new tokens on more text", ["init_embeddings.calibrated.tokens=MORE_TOKENS"]
    return "Fit the new tokens to the model with `calibrated`, which is slower", _CALIBRATE


def _keep(text: str, name: str, setup: Setup) -> tuple[str, Sequence[str]]:
    learned = not setup.facts.given_tokenizer
    if learned and text == RETENTION and setup.metrics["retention_lines_changed"]:
        if setup.method == "expand":
            return f"`expand` changed how {name} is cut, so use `add`", ["extend.method=add"]
        if setup.facts.may_restrict_script:
            advice = f"New tokens changed how {name} is cut, so learn only those of the added script"
            return advice, ["extend.target_script_only=true"]
    if setup.engine != "calibrated":
        return f"Use `calibrated`, which keeps the new tokens unlikely in {name}", _CALIBRATE
    key = "retention_corpus" if text == RETENTION else f"other_retention_corpora.{text}"
    return f"Give `calibrated` more text like {name}", [f"init_embeddings.calibrated.{key}.path=TEXT_TO_KEEP"]
