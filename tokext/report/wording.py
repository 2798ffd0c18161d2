"""Phrases that the terminal and the page share."""

from tokext.artifacts import Price

METRIC_NAMES = {"fertility": "Tokens per word", "chars_per_token": "Characters per token"}
RUN_FIGURES = METRIC_NAMES | {
    "target_bpb": "Bits per byte, target",
    "retention_bpb": "Bits per byte, retention",
    "target_probe_bpb": "After the probe, target",
    "retention_probe_bpb": "After the probe, retention",
}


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
