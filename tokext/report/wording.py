"""Phrases that the terminal and the page share."""

from collections.abc import Collection, Container

from tokext.artifacts import TARGET, Price
from tokext.decision.gates import metric_prefix

METRIC_NAMES = {"fertility": "Tokens per word", "chars_per_token": "Characters per token"}


def figure_names(texts: Collection[str], metrics: Container[str], headline: str = "fertility") -> dict[str, str]:
    """The label of each metric that a run has for the named texts, in the order of its table."""
    names: dict[str, str] = {}
    for metric in sorted(METRIC_NAMES, key=lambda metric: metric != headline):
        names |= {metric_prefix(t) + metric: METRIC_NAMES[metric] + ("" if t == TARGET else f", {t}") for t in texts}
    names |= {f"{text}_bpb": f"Bits per byte, {text}" for text in texts}
    names |= {f"{text}_probe_bpb": f"After the probe, {text}" for text in texts}
    return {key: name for key, name in names.items() if key in metrics}


def price_facts(price: Price) -> dict[str, str]:
    """A vocabulary's cost as labelled phrases."""
    return {
        "Added parameters": f"{price.added_parameters:,} ({price.parameter_growth:+.1%})",
        "Added memory": megabytes(price.added_bytes),
        "Decoding speed": f"an estimated {price.estimated_speedup:.2f}× on target text, "
        f"and {price.estimated_other_speedup:.2f}× on other text",
    }


def megabytes(size: int) -> str:
    """A number of bytes as text in MB."""
    return f"{size / 1e6:,.{2 if abs(size) < 1e7 else 0}f} MB"


def millions(count: int) -> str:
    """A count as text, in millions if it is large."""
    return f"{count / 1e6:,.1f} M" if abs(count) >= 1e6 else f"{count:,}"
