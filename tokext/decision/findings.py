"""A verdict's sentences on the gain, the cost, and the text that they rest on. The first of each is the answer."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from tokext.artifacts import RETENTION, Price
from tokext.config.pipeline import GatesConfig
from tokext.decision import evidence
from tokext.decision.facts import is_sample
from tokext.decision.gates import ENOUGH_TEXT_BYTES
from tokext.decision.texts import TextChange
from tokext.formats.facts import RunFacts

BPB_MEANING = "The measure is bits per byte (BPB), the model's loss on each byte of text."
_MOST_NAMED = 5
_DEFAULTS = GatesConfig()


def gain(changes: Sequence[TextChange], figures: Mapping[str, float], metric: str, price: Price | None) -> str:
    """How many tokens the added languages save. `figures` has the first one's `metric`, and the base's."""
    saved = [(each.name, each.tokens) for each in changes if each.role == "target" and each.tokens is not None]
    (name, first), *others = saved
    phrases = [f"{name} takes {direction(first, 'more', 'fewer', 'no fewer')} tokens"]
    phrases += [f"{name} {direction(change, 'more', 'fewer', 'no fewer')}" for name, change in others]
    answer = sentence(listed(phrases))
    if others:
        return f"{answer} Fewer tokens are cheaper to train on and to generate."
    unit = "tokens per word" if metric == "fertility" else "characters per token"
    detail = f"It goes from {figures[f'base_{metric}']:.2f} to {figures[metric]:.2f} {unit}"
    speed = f", and should generate about {price.estimated_speedup:.1f}× as fast" if price else ""
    return f"{answer} {detail}{speed}."


def cost(changes: Sequence[TextChange], price: Price | None) -> str:
    """How much worse the model predicts each text, and how much it grows."""
    size = ""
    if price and (added := price.added_parameters):
        size = f" The model {'grows' if added > 0 else 'shrinks'} by {millions(abs(added))} parameters"
        size += f" ({price.parameter_growth:+.1%})."
    if not (phrases := predictions(changes)):
        return f"The effect on the model's predictions was not measured.{size}"
    return f"Until it is trained, the model predicts {phrases}. {BPB_MEANING}{size}"


def predictions(changes: Sequence[TextChange]) -> str:
    """Each scored text's change in bits per byte, as in `Hindi 58% worse and English 0.1% worse`."""
    return listed(
        f"{each.name} {direction(each.bpb, 'worse', 'better', 'as before')}" for each in changes if each.bpb is not None
    )


def unusual(changes: Sequence[TextChange]) -> list[TextChange]:
    """The texts that lose more than the default gates allow, whatever gates this run had."""
    return [each for each in changes if each.bpb is not None and each.bpb > usual_loss(each)]


def usual_loss(text: TextChange) -> float:
    """The largest rise in a text's bits per byte that counts as normal: the default limit of its gate."""
    return float(_DEFAULTS.max_target_bpb_ratio if text.role == "target" else _DEFAULTS.max_retention_bpb_ratio) - 1


def normality(changes: Sequence[TextChange], passed: bool) -> str:
    """Whether the cost is normal for rows that have not been trained yet."""
    if odd := unusual(changes):
        limits = {usual_loss(each): [o.name for o in odd if usual_loss(o) == usual_loss(each)] for each in odd}
        usual = listed(f"up to {limit:.0%} worse for {listed(names)}" for limit, names in limits.items())
        return f"No. Normal is {usual}." + " The run passed only because its limits were loosened." * passed
    if not (added := [each for each in changes if each.role == "target" and each.bpb is not None]):
        return "Not known. No model was scored."
    if all((each.bpb or 0) <= 0 for each in added):
        return "Yes, and better than most. New tokens usually start out worse than the ones they replace."
    normal = f"New tokens start untrained, so up to {usual_loss(added[0]):.0%} worse is normal."
    return f"Yes. {normal} {evidence.RECOVERY}" if passed else f"Yes, this cost is. {normal}"


def sample_caution(facts: RunFacts | None) -> str | None:
    """The warning that the languages to keep were judged on the bundled sample, if they were."""
    kept = facts.texts.get(RETENTION) if facts else None
    if not kept or not is_sample(kept.source):
        return None
    return (
        f"{kept.name} was checked on a bundled sample. "
        "Set `retention_corpus` to text of the kinds that your model must keep."
    )


def little_text_notes(facts: RunFacts | None) -> list[str]:
    """The note that some bits per byte were measured on a page or two, if they were."""
    short = listed(t.name for t in (facts.texts.values() if facts else ()) if 0 < t.scored_bytes < ENOUGH_TEXT_BYTES)
    advice = "so those figures are rough. Raise `eval_init.max_docs`, or give more text to test on."
    return [f"Predictions were tested on less than {ENOUGH_TEXT_BYTES // 1000} kB of {short}, {advice}"] * bool(short)


def basis(facts: RunFacts | None) -> str:
    """When the figures were measured, from which corpus the tokens came, and on how much text they were tested."""
    if not facts:
        return ""
    texts = facts.texts.values()
    parts = [f"Measured on {datetime.fromisoformat(facts.measured_at):%Y-%m-%d at %H:%M} UTC."]
    if learned := listed(f"{t.training_words:,} words of {shown_source(t.corpus)}" for t in texts if t.corpus):
        parts.append(f"Learned from {learned}.")
    counted = listed(f"{t.words:,} words of {t.name}" for t in texts if t.words)
    tested = [f"tokens on {counted}"] if counted else []
    if scored := listed(f"{data_size(t.scored_bytes)} of {t.name}" for t in texts if t.scored_bytes):
        tested.append(f"predictions on {scored}")
    return " ".join(parts + [f"Tested {'; '.join(tested)}."] * bool(tested))


def shown_source(source: str) -> str:
    """A corpus's source within a sentence."""
    return f"the bundled {source.partition(':')[2].title()} sample" if is_sample(source) else source


def direction(change: float, up: str, down: str, level: str) -> str:
    """A relative change in words, such as `58% worse`. One that rounds to nothing is `level`."""
    if abs(change) < 0.0005:
        return level
    return f"{abs(change):,.{0 if abs(change) >= 0.1 and not -1 < change < -0.99 else 1}%} {up if change > 0 else down}"


def listed(phrases: Iterable[str]) -> str:
    """Phrases joined as `a, b and c`. Of many, the rest are only counted."""
    items = list(phrases)
    if len(items) > _MOST_NAMED:
        items[_MOST_NAMED - 1 :] = [f"{len(items) - _MOST_NAMED + 1} more as the report lists"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def sentence(text: str) -> str:
    """Text with a capital and a full stop."""
    return f"{text[:1].upper()}{text[1:]}."


def millions(count: int) -> str:
    """A count as text, in millions if it is large."""
    return f"{count / 1e6:,.1f} M" if abs(count) >= 1e6 else f"{count:,}"


def data_size(size: int) -> str:
    """A number of bytes as text, in kB or MB."""
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.{0 if size >= 1e4 else 1}f} kB"
