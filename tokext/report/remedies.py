"""What each failed gate means, which key to change, and the command that runs it again with that change."""

import json
import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tokext.artifacts import RETENTION, TARGET, Check
from tokext.config.corpus import ENGLISH_SAMPLE
from tokext.config.engines import CalibratedOptions
from tokext.config.pipeline import GatesConfig
from tokext.config.reader import apply_overrides
from tokext.decision.compare import reduction_name
from tokext.decision.gates import gate_text
from tokext.formats.comparison import RunFacts
from tokext.report.wording import listed, sentence

Changes = Mapping[str, Any]
_CALIBRATED = "init_embeddings.calibrated"
# Each doubling of the budget saves less than the one before. On the three test languages, it saves 0.4 as much or more.
_NEXT_DOUBLING = 0.4
# `calibrated` starts within this multiple of the base's bits per byte, and twice the text gains it a few percent.
_CALIBRATED_RATIO, _LONGER_FIT = 1.15, 1.03
_PLACEHOLDERS = {
    "YOUR_TEXT": "text like that to keep, but not the text that is tested",
    "YOUR_TEST_TEXT": "a few pages or more of such text",
    "YOUR_TOKENIZER": "its folder",
}


@dataclass(frozen=True)
class Remedy:
    """A failed gate in plain words: what is wrong, the advice, and the dotted keys that follow it."""

    fault: str
    advice: str
    changes: Changes


@dataclass(frozen=True)
class Setup:
    """What the advice depends on: a run's figures, and how it was configured."""

    metrics: Mapping[str, float]
    method: str | None
    engine: str | None
    facts: RunFacts
    model_name: str = ""

    @property
    def gates(self) -> GatesConfig:
        """The limits that the run had to meet."""
        return GatesConfig.parse(self.facts.keys.get("gates") or {})

    @property
    def calibrated(self) -> Mapping[str, Any]:
        """The keys that were set for the engine `calibrated`."""
        return (self.facts.keys.get("init_embeddings") or {}).get("calibrated") or {}


def why(failed: Sequence[Check]) -> str:
    """Which gates failed, with the first one's figure and limit."""
    first, *others = failed
    more = f" It failed {len(others)} more, which the report lists under its gates." if others else ""
    outcome = "It left undecided" if first.status == "undecided" else "It failed"
    return (
        f"{outcome} `{first.name}`. A gate is a limit that a run must meet, and this one found: {first.detail}.{more}"
    )


def remedy(check: Check, setup: Setup) -> Remedy:
    """The remedy for a failed gate."""
    gate, text = check.name.partition(".")[0], gate_text(check) or TARGET
    name = setup.facts.texts[text].name if text in setup.facts.texts else text
    if check.status == "undecided":
        return Remedy(f"there is too little of {name} to judge it on", *_test_on_more(text, name, setup))
    match gate:
        case "budget_delivered":
            return Remedy("the corpus supplied too few new tokens", *_fill_the_budget(setup))
        case "min_token_reduction":
            return Remedy(f"it saves too few tokens on {name}", *_save_more(text, name, setup))
        case "max_token_growth":
            return Remedy(f"it takes too many more tokens for {name}", *_spare_more(text, name, setup))
        case "max_target_bpb_ratio" | "max_retention_bpb_ratio" if _was_pruned_from(text, setup):
            return Remedy(f"it got worse at {name}", *_spare_more(text, name, setup))
        case "max_target_bpb_ratio":
            return Remedy(f"it got too much worse at {name}", *_fit_better(check, text, setup))
        case "max_retention_bpb_ratio" if float(setup.gates.max_retention_bpb_ratio) < 1:
            advice = "New tokens can't make other text better, so a limit below 1 can't be met. Allow what it has"
            return Remedy(f"it is no better at {name}", advice, _allow(check, setup.metrics[f"{text}_bpb_ratio"]))
        case "max_retention_bpb_ratio":
            return Remedy(f"it got worse at {name}, which should not change", *_keep(text, name, setup))
        case "keep_ids":
            return Remedy("it would change ids that are in use", *_keep_ids(setup))
        case "owners_choice":
            return Remedy(
                "its owner has ruled it out",
                "No run gives it `ready` again; `tokext promote` can. To keep it apart, give it a name of its own",
                _own_name(setup),
            )
    holder = setup.metrics.get("ready_version")
    ready = f"version {holder:.0f}" if holder else "the version that holds `ready`"
    advice = f"Keep using {ready}, or learn from more text. To keep both models, give this one a name of its own"
    return Remedy(f"it does not improve on {ready}", advice, _own_name(setup))


def next_step(failed: Sequence[Check], setup: Setup, config_file: str | None = None) -> tuple[str, str]:
    """The last part of a failed run's verdict, and the command that runs it again with the first gate's remedy."""
    chosen, keys = remedy(failed[0], setup), setup.facts.keys
    command = run_command(keys, chosen.changes, ["-c", config_file] if config_file else setup.facts.arguments)
    own = listed(f"{word} is {meaning}" for word, meaning in _PLACEHOLDERS.items() if word in command)
    again = f"Run it again with that change, where {own}:" if own else "Run it again with that change:"
    return f"{sentence(chosen.advice)} {again}", command


def _test_on_more(text: str, name: str, setup: Setup) -> tuple[str, Changes]:
    keys, changes = setup.facts.keys, {}
    languages = list(keys.get("languages", ()))
    if text in languages or (text == TARGET and languages):
        key = f"languages.{languages[0] if text == TARGET else text}.eval_corpus"
    elif text == TARGET:
        key = "eval_corpus"
        if setup.facts.given_tokenizer and not keys.get("language"):
            changes["language"] = name.lower()
    elif text == RETENTION:
        key = "retention_corpus"
    else:
        key = f"retention_corpora.{text}"
    return f"Test on more of {name}", {key: {"path": "YOUR_TEST_TEXT"}, **changes}


def _fill_the_budget(setup: Setup) -> tuple[str, Changes]:
    if setup.facts.given_tokenizer:
        return "Nothing was learned here, so accept the given tokenizer's size", {"gates.budget_delivered": False}
    advice = "Add text to the corpus, or ask for only as many tokens as it supplied"
    return advice, {"extend.extension_size": int(setup.metrics["tokens_spliced"])}


def _save_more(text: str, name: str, setup: Setup) -> tuple[str, Changes]:
    own = setup.facts.texts.get(text)
    if setup.facts.given_tokenizer:
        return f"Take a tokenizer that was extended for {name}", {"tokenizer": "YOUR_TOKENIZER"}
    saved = setup.metrics.get(reduction_name(text), 0)
    needed = 1 - (1 - float(setup.gates.min_token_reduction)) / (1 - saved)
    last_gain = own.last_doubling_gain if own else None
    is_full = setup.metrics["tokens_spliced"] >= setup.metrics["tokens_requested"]
    if not (last_gain and is_full and needed <= _NEXT_DOUBLING * last_gain):
        advice = f"More tokens are unlikely to close the gap, since the last doubling saved {last_gain or 0:.1%}. "
        advice += f"Check that the corpus is in {name}. If it is, keep the base, or accept the saving"
        return advice, {"gates.min_token_reduction": f"{math.floor(saved * 1000) / 1000:g}" if saved >= 0 else "off"}
    evidence = f"The last doubling saved {last_gain:.1%}, and {needed:.1%} more is needed"
    if text != TARGET:
        return f"{evidence}, so give {name} more of the new tokens", {f"languages.{text}.weight": f"{2 * own.weight:g}"}  # type: ignore[union-attr]
    return f"{evidence}, so add more tokens", {"extend.extension_size": 2 * int(setup.metrics["tokens_requested"])}


def _fit_better(check: Check, text: str, setup: Setup) -> tuple[str, Changes]:
    ratio, limit = setup.metrics[f"{text}_bpb_ratio"], float(setup.gates.max_target_bpb_ratio)
    if setup.engine != "calibrated" and limit >= _CALIBRATED_RATIO:
        advice = "Initialize the new embeddings with `calibrated`. It is slower, but fits them to the model"
        return advice, _calibrate(setup)
    if setup.engine == "calibrated" and ratio <= limit * _LONGER_FIT:
        options = CalibratedOptions.parse({"tokens": setup.calibrated.get("tokens")})
        most, _ = options.budget(int(setup.metrics["tokens_spliced"]), on_cuda=True)
        return "It is close to the limit, so fit the new tokens on more text", {f"{_CALIBRATED}.tokens": 2 * most}
    return "No initialization is likely to meet that limit. Training is what closes the gap, so allow it", _allow(
        check, ratio
    )


def _allow(check: Check, ratio: float) -> Changes:
    return {f"gates.{check.name.partition('.')[0]}": f"{math.ceil(ratio * 1000) / 1000:g}"}


def _was_pruned_from(text: str, setup: Setup) -> bool:
    """Whether removed tokens, and not new ones, are the likely cause of a text's loss."""
    is_longer = setup.metrics.get(reduction_name(text), 0) < 0
    return setup.facts.has_size and (is_longer or not setup.metrics["tokens_spliced"])


def _spare_more(text: str, name: str, setup: Setup) -> tuple[str, Changes]:
    if setup.facts.given_tokenizer:
        return f"Take a tokenizer that kept more of the tokens of {name}", {"tokenizer": "YOUR_TOKENIZER"}
    advice = f"Tokens that {name} needs were removed. Give more text like it to keep, or raise `extend.vocab_size`"
    return advice, {f"extend.keep.like_{text}": {"path": "YOUR_TEXT"}}


def _keep(text: str, name: str, setup: Setup) -> tuple[str, Changes]:
    learned = not setup.facts.given_tokenizer
    if learned and text == RETENTION and setup.metrics["retention_lines_changed"]:
        if setup.method == "expand":
            return f"`expand` changed how {name} is cut, so use `add`", {"extend.method": "add"}
        if setup.facts.may_restrict_script:
            advice = f"New tokens changed how {name} is cut, so learn only those of the added script"
            return advice, {"extend.target_script_only": True}
    key = "retention_corpus" if text == RETENTION else f"other_retention_corpora.{text}"
    own_text = {f"{_CALIBRATED}.{key}": {"path": "YOUR_TEXT"}}
    if setup.engine == "calibrated":
        return f"Give `calibrated` more text like {name}", own_text
    advice = f"Initialize the new embeddings with `calibrated`. It is slower, but protects {name}"
    return advice, {**_calibrate(setup), **({} if text == RETENTION else own_text)}


def _calibrate(setup: Setup) -> Changes:
    """The engine learns from no tested text, so the bundled English serves only if the gate has other English."""
    changes: dict[str, Any] = {"init_embeddings.method": "calibrated"}
    if not setup.calibrated.get("retention_corpus"):
        kept = setup.facts.texts.get(RETENTION)
        has_other_english = kept and kept.name == "English" and kept.source != ENGLISH_SAMPLE.path
        changes[f"{_CALIBRATED}.retention_corpus"] = {"path": ENGLISH_SAMPLE.path if has_other_english else "YOUR_TEXT"}
    return changes


def _keep_ids(setup: Setup) -> tuple[str, Changes]:
    guarded = setup.facts.guarded_version
    if not guarded or setup.facts.given_tokenizer or not setup.metrics["tokens_spliced"]:
        return "Give this model a name of its own", _own_name(setup)
    advice = "Add to the version whose ids are in use, so that its token files stay valid"
    appending: dict[str, Any] = {"extend.method": "add"} if setup.method == "replace" else {}
    if setup.facts.has_size:
        appending |= {"extend.vocab_size": None, "extend.keep": None}
    unpinned = {"revision": None} if setup.facts.keys.get("revision") else {}
    return advice, {"model_id": guarded, **appending, **unpinned}


def _own_name(setup: Setup) -> Changes:
    return {"registry.name": f"{setup.model_name}-b"}


def run_command(keys: Mapping[str, Any], changes: Mapping[str, Any], arguments: Sequence[str] = ()) -> str:
    """The command for `keys` with the dotted `changes`, which come first. `arguments`, if any, give `keys`."""
    if arguments:
        kept = [word for word in arguments if word.partition("=")[0] not in changes]
        return shlex.join(["tokext", "run", *kept, *overrides(changes)])
    changed = tuple(f"{key}{joint}" for key in changes for joint in ".=")
    words = _words(apply_overrides(dict(keys), overrides(changes)))
    return shlex.join(["tokext", "run", *sorted(words, key=lambda word: not word.startswith(changed))])


def overrides(changes: Mapping[str, Any]) -> list[str]:
    """Dotted keys as `key=value`. A block replaces the whole of the one that was there, and None unsets a key."""
    return [f"{key}={_spelled(value)}" for key, value in changes.items()]


def _spelled(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _words(block: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in block.items():
        if isinstance(value, Mapping) and all(_can_stand_alone(*entry) for entry in value.items()):
            yield from _words(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}={_spelled(value)}"


def _can_stand_alone(key: str, value: Any) -> bool:
    """False for text that an override would read as something else, such as a column that is named `null`."""
    if not re.fullmatch(r"[\w-]+", key):
        return False
    return not isinstance(value, str) or (value[:1] not in "[{" and apply_overrides({}, [f"k={value}"]) == {"k": value})
