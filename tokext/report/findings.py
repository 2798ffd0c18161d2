"""A verdict's sentences on the gain, the cost, and the text that they rest on. The first of each is the answer."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from tokext.artifacts import RETENTION, Price
from tokext.config.pipeline import GatesConfig
from tokext.decision.compare import METRICS
from tokext.decision.facts import is_sample
from tokext.decision.gates import ENOUGH_TEXT_BYTES
from tokext.formats.comparison import Comparison, RunFacts, TextComparison
from tokext.report.wording import data_size, direction, listed, millions, sentence, shown_source

BPB_MEANING = "The measure is bits per byte (BPB), the model's loss on each byte of text."
_DEFAULT_GATES = GatesConfig()
# A paragraph has about a hundred tokens, so less than this is a word or two.
_NOTABLE_GROWTH = 0.03


def gain(comparison: Comparison, price: Price | None) -> str:
    """How many tokens the added languages save."""
    answer = tokens_saved(comparison)
    if len(comparison.targets) > 1:
        return f"{answer} Fewer tokens are cheaper to train on and to generate."
    figure, unit = comparison.first.figures[comparison.headline_metric], METRICS[comparison.headline_metric].label
    speed = f", and should generate about {price.estimated_speedup:.1f}× as fast" if price else ""
    return f"{answer} It goes from {figure.before:.2f} to {figure.after:.2f} {unit.lower()}{speed}."


def tokens_saved(comparison: Comparison) -> str:
    """A sentence such as `Hindi takes 70% fewer tokens and Thai 40% fewer.`"""
    phrases: list[str] = []
    for text in comparison.targets.values():
        change = direction(-text.token_reduction, "more", "fewer", "no fewer")
        phrases.append(f"{text.name} {change}" if phrases else f"{text.name} takes {change} tokens")
    return sentence(listed(phrases))


def cost(comparison: Comparison, price: Price | None) -> str:
    """How much worse an untrained checkpoint predicts each text, and how much it grows."""
    size = ""
    if price and price.added_parameters:
        verb = "grows" if price.added_parameters > 0 else "shrinks"
        size = f" The model {verb} by {millions(abs(price.added_parameters))} parameters"
        size += f" ({price.parameter_growth:+.1%})."
    phrases = predictions([*comparison.targets.values(), *comparison.kept.values()])
    if not phrases:
        return f"The effect on the model's predictions was not measured.{size}"
    return f"Until it is trained, the model predicts {phrases}. {BPB_MEANING}{size}"


def pruning_cost(comparison: Comparison, facts: RunFacts) -> str:
    """How many more tokens the kept texts take under `vocab_size`, and other languages after any removal."""
    phrases = (
        f"{text.name} takes {direction(-text.token_reduction, 'more', 'fewer', 'no more')} tokens"
        for text in comparison.kept.values()
    )
    kept = sentence(listed(phrases)) if facts.has_size and comparison.kept else ""
    return " ".join(filter(None, [kept, _other_languages(facts.other_languages)]))


def _other_languages(changes: Mapping[str, float]) -> str:
    dearer = sorted((name for name in changes if changes[name] >= _NOTABLE_GROWTH), key=lambda name: -changes[name])
    if not dearer:
        return ""
    growths = ", ".join(f"{name} {changes[name]:+.0%}" for name in dearer)
    return f"On a sample paragraph, other languages take more tokens: {growths}."


def predictions(texts: Iterable[TextComparison]) -> str:
    """Each scored text's change in bits per byte, as in `Hindi 58% worse and English 0.1% worse`."""
    changes = {text.name: text.bpb.change.value for text in texts if text.bpb}
    return listed(f"{name} {direction(change, 'worse', 'better', 'as before')}" for name, change in changes.items())


def unusual(comparison: Comparison) -> list[TextComparison]:
    """The texts that lose more than the default gates allow, whatever gates this run had."""
    texts = [*comparison.targets.values(), *comparison.kept.values()]
    return [text for text in texts if text.bpb and text.bpb.change.value > _usual_loss(text)]


def normality(comparison: Comparison, passed: bool) -> str:
    """Whether the cost is normal for rows that have not been trained yet."""
    names_by_limit: dict[float, list[str]] = {}
    for text in unusual(comparison):
        names_by_limit.setdefault(_usual_loss(text), []).append(text.name)
    if names_by_limit:
        usual = listed(f"up to {limit:.0%} worse for {listed(names)}" for limit, names in names_by_limit.items())
        loosened = " The run passed only because its limits were loosened." if passed else ""
        return f"No. Normal is {usual}.{loosened}"
    changes = [text.bpb.change.value for text in comparison.targets.values() if text.bpb]
    if not changes:
        return "Not known. No model was scored."
    if max(changes) <= 0:
        return "Yes, and better than most. New tokens usually start out worse than the ones they replace."
    answer = "Yes." if passed else "Yes, this cost is."
    return f"{answer} New tokens start untrained, so up to {_usual_loss(comparison.first):.0%} worse is normal."


def sample_caution(facts: RunFacts) -> str:
    """The warning that the languages to keep were judged on a bundled sample. Empty if they were not."""
    kept = facts.texts[RETENTION]
    if not is_sample(kept.source):
        return ""
    advice = "Set `retention_corpus` to text of the kinds that your model must keep."
    return f"{kept.name} was checked on a bundled sample. {advice}"


def notes(facts: RunFacts) -> list[str]:
    """What else a reader should know, beginning with any bits per byte that were measured on a page or two."""
    found = list(facts.notes)
    short = listed(text.name for text in facts.texts.values() if 0 < text.scored_bytes < ENOUGH_TEXT_BYTES)
    if short:
        advice = "so those figures are rough. Raise `eval_init.max_docs`, or give more text to test on."
        found.insert(0, f"Predictions were tested on less than {ENOUGH_TEXT_BYTES // 1000} kB of {short}, {advice}")
    if facts.multiword_tokens:
        found.append("Multiword tokens are harder to learn, and only training can show what they cost.")
    return found


def basis(facts: RunFacts) -> str:
    """When the figures were measured, from which corpus the tokens came, and on how much text they were tested."""
    texts = facts.texts.values()
    learned = listed(f"{text.training_words:,} words of {shown_source(text.corpus)}" for text in texts if text.corpus)
    counted = listed(f"{text.words:,} words of {text.name}" for text in texts)
    scored = listed(f"{data_size(text.scored_bytes)} of {text.name}" for text in texts if text.scored_bytes)
    sentences = [f"Measured on {datetime.fromisoformat(facts.measured_at):%Y-%m-%d at %H:%M} UTC."]
    if learned:
        sentences.append(f"Learned from {learned}.")
    sentences.append(
        f"Tested tokens on {counted}; predictions on {scored}." if scored else f"Tested tokens on {counted}."
    )
    return " ".join(sentences)


def _usual_loss(text: TextComparison) -> float:
    """The largest rise in a text's bits per byte that counts as normal: the default limit of its gate."""
    if text.role == "target":
        return float(_DEFAULT_GATES.max_target_bpb_ratio) - 1
    return float(_DEFAULT_GATES.max_retention_bpb_ratio) - 1
