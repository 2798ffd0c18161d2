"""Temporary."""

from tokext.steps.support.pinning import fingerprint_engine

__all__ = ["fingerprint_engine"]
