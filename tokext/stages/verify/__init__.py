"""Audit an extended tokenizer or checkpoint against its base, whichever tool made it."""

from tokext.stages.verify.stage import audit, require_weight_checks, verify

__all__ = ["audit", "require_weight_checks", "verify"]
