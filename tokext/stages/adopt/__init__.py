"""Giving a model a vocabulary that was learned for another, such as its base or its sibling."""

from tokext.stages.adopt.stage import adopt

__all__ = ["adopt"]
