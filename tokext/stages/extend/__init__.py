"""Extending a base's BPE tokenizer for a language."""

from tokext.stages.extend.extender import Extender
from tokext.stages.extend.fixed_size import read_keep_text
from tokext.stages.extend.stage import check_base, extend

__all__ = ["Extender", "check_base", "extend", "read_keep_text"]
