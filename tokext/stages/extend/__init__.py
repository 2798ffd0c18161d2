"""Extending a base's BPE tokenizer for a language."""

from tokext.stages.extend.stage import Extender, extend, extend_from_counts

__all__ = ["Extender", "extend", "extend_from_counts"]
