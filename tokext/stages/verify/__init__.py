"""Audit an extended tokenizer or checkpoint against its base, whichever tool made it."""

from tokext.stages.verify.stage import audit, verify

__all__ = ["audit", "verify"]
