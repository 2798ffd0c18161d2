"""The words and phrases that the terminal, the pages and the dashboards share."""

from collections.abc import Iterable

from tokext.decision.facts import is_sample

METHODS = {
    "add": "keeps every old token, and appends the new ones",
    "replace": "swaps the script's old tokens for new ones, which renumbers the ids",
    "expand": "appends the new tokens as literal strings, without merge rules",
}
ENGINES = {
    "baseline": "starts all new tokens from an average of the old ones",
    "subword": "starts each new token from the average of its pieces",
    "focus": "starts each new token from old tokens of similar meaning",
    "calibrated": "fits the new tokens to the frozen model",
}
GATES = {
    "budget_delivered": "All the new tokens that were asked for must be there",
    "min_token_reduction": "{name} must take enough fewer tokens",
    "max_token_growth": "{name} must not take many more tokens",
    "max_target_bpb_ratio": "{name} must start close enough to the base",
    "max_retention_bpb_ratio": "{name} must be predicted about as well as before",
    "max_trained_target_bpb_ratio": "{name} must be predicted as well as by the original model",
    "max_trained_retention_bpb_ratio": "{name} must not be forgotten",
    "max_trained_broken_rise": "What it writes from {name} must not be faulty more often",
    "owners_choice": "Its owner must not have rolled it back or deleted it",
    "keep_ids": "Ids that have been trained on must keep their meaning",
    "min_gain_over_ready": "It must improve on the version that was `ready` before",
}
NO_CHANGE = 0.0005
"""A relative change below this rounds to nothing."""
_MOST_NAMED = 5


def method_meaning(method: str, has_size: bool) -> str:
    """What a method does, as a predicate. With `vocab_size`, it treats the ids in another way."""
    if not has_size:
        return METHODS[method]
    removed = "the script's old tokens and the least needed ones" if method == "replace" else "the least needed tokens"
    return f"with `vocab_size` removes {removed}, and reuses their ids"


def direction(change: float, up: str, down: str, level: str) -> str:
    """A relative change in words, such as `58% worse`. One that rounds to nothing is `level`."""
    if abs(change) < NO_CHANGE:
        return level
    would_round_to_all = -1 < change < -0.99
    decimals = 1 if abs(change) < 0.1 or would_round_to_all else 0
    return f"{abs(change):,.{decimals}%} {up if change > 0 else down}"


def listed(phrases: Iterable[str]) -> str:
    """Phrases joined as `a, b and c`. Of many, the rest are only counted."""
    items = list(phrases)
    if len(items) > _MOST_NAMED:
        items[_MOST_NAMED - 1 :] = [f"{len(items) - _MOST_NAMED + 1} more as the report lists"]
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"


def capitalized(text: str) -> str:
    """Text with a capital first letter, and the rest as it is."""
    return text[:1].upper() + text[1:]


def sentence(text: str) -> str:
    """Text with a capital and a full stop."""
    return f"{capitalized(text)}."


def counted(number: int, noun: str) -> str:
    """A number with its noun, such as `1 file` or `1,200 files`."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def millions(count: int) -> str:
    """A count as text, in millions if it is large."""
    return f"{count / 1e6:,.1f} M" if abs(count) >= 1e6 else f"{count:,}"


def data_size(size: int) -> str:
    """A number of bytes of text, in kB or MB."""
    if size >= 1e6:
        return f"{size / 1e6:,.1f} MB"
    return f"{size / 1e3:.0f} kB" if size >= 1e4 else f"{size / 1e3:.1f} kB"


def megabytes(size: int) -> str:
    """A number of bytes of weights, in MB."""
    return f"{size / 1e6:,.2f} MB" if abs(size) < 1e7 else f"{size / 1e6:,.0f} MB"


def shown_source(source: str) -> str:
    """A corpus's source within a sentence."""
    return f"the bundled {source.partition(':')[2].title()} sample" if is_sample(source) else source
