"""Phrases that the terminal and the page share."""

from collections.abc import Container, Mapping

from tokext.artifacts import Price
from tokext.decision.gates import metric_prefix

METRIC_NAMES = {"fertility": "Tokens per word", "chars_per_token": "Characters per token"}


def figure_names(called: Mapping[str, str], metrics: Container[str], headline: str = "fertility") -> dict[str, str]:
    """The label of each metric that a run has, in the order of its table. `called` has each text's name by its key."""
    names: dict[str, str] = {}
    for metric in sorted(METRIC_NAMES, key=lambda metric: metric != headline):
        names |= {metric_prefix(text) + metric: f"{METRIC_NAMES[metric]}, {name}" for text, name in called.items()}
    names |= {f"{text}_bpb": f"Bits per byte, {name}" for text, name in called.items()}
    names |= {f"{text}_probe_bpb": f"After the probe, {name}" for text, name in called.items()}
    return {key: name for key, name in names.items() if key in metrics}


def price_facts(price: Price, language: str = "the new language") -> dict[str, str]:
    """A vocabulary's cost as labelled phrases."""
    return {
        "Added parameters": f"{price.added_parameters:,} ({price.parameter_growth:+.1%})",
        "Added memory": megabytes(price.added_bytes),
        "Decoding speed": f"an estimated {price.estimated_speedup:.2f}× on {language}, "
        f"and {price.estimated_other_speedup:.2f}× on other text",
    }


def megabytes(size: int) -> str:
    """A number of bytes as text in MB."""
    return f"{size / 1e6:,.{2 if abs(size) < 1e7 else 0}f} MB"
